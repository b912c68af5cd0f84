"""Serves one route of the JSON API: admission, parsing, and the encoding of its result as JSON or CSV."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, get_origin, get_type_hints

import msgspec
import polars as pl
from aiohttp import web
from multidict import MultiMapping

from ..core.errors import InvalidInputError
from ..core.json_encoding import encode_json
from ..streams.service.csv_export import encode_safe_csv, flatten_result
from ..streams.service.query_service import QueryService
from .admission import CLIENT_TIMEOUT_S, RequestPool
from .parameters import MAX_BODY_BYTES, OutputParameters, Parameters

type Forwarder = Callable[[web.Request, bytes], Awaitable[web.StreamResponse]]
"""Serves a request, given with its body, from another process."""

RESPONSE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}

_ROWS_PER_CHUNK = 5000  # as Python objects, rows take ten times the memory of their frame
_MAX_INLINE_PARSE_BYTES = 2**16
_MAX_ERROR_LENGTH = 300  # the decoder's message may quote a field name of any length


@dataclass(frozen=True)
class ApiRoute:
    """A blocking `method` of the service, called with the fields of `parameters` as keyword arguments."""

    method: Callable[..., Any]
    parameters: type[Parameters] = Parameters
    is_streamed: bool = False
    """Whether `method` returns an iterator of data frames, which is sent as JSON Lines."""
    is_lookup: bool | Callable[[Any], bool] = False
    """Whether a request, given its parameters, reads little. Any other is analytical, and runs outside a worker."""


class ApiHandler:
    """Serves routes from `service`. With `forward_request`, analytical requests are only validated here."""

    def __init__(self, service: QueryService, forward_request: Forwarder | None) -> None:
        self._service, self._forward_request = service, forward_request
        self._lookups = RequestPool("lookups", thread_count=2, max_request_count=64, max_body_bytes=MAX_BODY_BYTES)
        self._analyses = RequestPool(
            "analytical queries", thread_count=2, max_request_count=16, max_body_bytes=MAX_BODY_BYTES
        )

    async def handle_request(self, name: str, route: ApiRoute, request: web.Request) -> web.StreamResponse:
        """Respond to a `request` for `route`, which is served as `/api/<name>`."""
        with self._lookups.admit_request(request):
            body = await self._lookups.read_body(request)
            if len(body) <= _MAX_INLINE_PARSE_BYTES:
                output, parameters = _parse_request(request.query, body, route.parameters)
            else:
                output, parameters = await self._lookups.run_in_thread(
                    _parse_request, request.query, body, route.parameters
                )
            if route.is_lookup(parameters) if callable(route.is_lookup) else route.is_lookup:
                return await self._run_query(self._lookups, name, route, request, output, parameters)
        with self._analyses.admit_request(request):
            if not self._forward_request:
                return await self._run_query(self._analyses, name, route, request, output, parameters)
            del parameters  # many times the size of the body
            return await self._forward_request(request, body)

    async def _run_query(
        self,
        pool: RequestPool,
        name: str,
        route: ApiRoute,
        request: web.Request,
        output: OutputParameters,
        parameters: Parameters,
    ) -> web.StreamResponse:
        headers = {"Content-Type": "application/x-ndjson" if route.is_streamed else "application/json"}
        if output.format == "csv":
            headers = {
                "Content-Type": "text/csv; charset=utf-8",
                "Content-Disposition": f'attachment; filename="{name}.csv"',
            }

        def run_method() -> bytes | Iterator[bytes]:
            return _encode_result(route.method(self._service, **msgspec.structs.asdict(parameters)), route, output)

        async def iter_chunks(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
            while (chunk := await pool.run_in_thread(next, chunks, None)) is not None:
                yield chunk

        if isinstance(content := await pool.run_in_thread(run_method), bytes):
            return web.Response(body=content, headers=RESPONSE_HEADERS | headers)
        return await stream_response(
            request, web.StreamResponse(headers=RESPONSE_HEADERS | headers), iter_chunks(content)
        )


async def stream_response(
    request: web.Request, response: web.StreamResponse, chunks: AsyncIterator[bytes]
) -> web.StreamResponse:
    """Send `chunks` as the body of `response`. An error before the first one still determines the status."""
    chunk = await anext(chunks, None)
    await response.prepare(request)
    try:
        while chunk is not None:
            await asyncio.wait_for(response.write(chunk), CLIENT_TIMEOUT_S)
            chunk = await anext(chunks, None)
    except BaseException:
        if request.transport:  # without the final chunk, a client cannot take a partial result for a whole one
            request.transport.abort()
        raise
    return response


def _parse_request(
    query: MultiMapping[str], body: bytes, parameter_type: type[Parameters]
) -> tuple[OutputParameters, Parameters]:
    """Read parameters from the `query` string and from a JSON object in the `body`, which can hold long values."""
    try:
        decoded = msgspec.json.decode(body or b"{}", type=_get_body_type(parameter_type), strict=False)
        body_values = {name: value for name, value in msgspec.structs.asdict(decoded).items() if value is not ...}
        lists = {name: query.getall(name) for name in _get_list_parameters(parameter_type) if name in query}
        values = {**query, **lists, **body_values}
        output = {name: values.pop(name) for name in OutputParameters.__struct_fields__ if name in values}
        return (
            msgspec.convert(output, OutputParameters, strict=False),
            msgspec.convert(values, parameter_type, strict=False),
        )
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        names = ", ".join((*OutputParameters.__struct_fields__, *parameter_type.__struct_fields__))
        raise InvalidInputError(f"{str(error)[:_MAX_ERROR_LENGTH]}; the parameters are {names}") from None


@cache
def _get_list_parameters(parameter_type: type[Parameters]) -> list[str]:
    """Return the names of the parameters that a query string gives by repeating them."""
    return [name for name, hint in get_type_hints(parameter_type).items() if get_origin(hint) is tuple]


@cache
def _get_body_type(parameter_type: type[Parameters]) -> type[msgspec.Struct]:
    """Return a type with every parameter optional. Decoding into it stops at the first unexpected value."""
    fields = (*msgspec.structs.fields(OutputParameters), *msgspec.structs.fields(parameter_type))
    return msgspec.defstruct("Body", [(field.name, field.type, ...) for field in fields], forbid_unknown_fields=True)


def _encode_result(result: Any, route: ApiRoute, output: OutputParameters) -> bytes | Iterator[bytes]:
    if output.format == "csv":
        return encode_safe_csv(result if route.is_streamed else _split_frame(flatten_result(result, output.table)))
    if route.is_streamed:
        return (frame.write_ndjson().encode() for frame in result)
    if isinstance(result, pl.DataFrame) and result.height > _ROWS_PER_CHUNK:
        return _encode_json_array(result)
    return encode_json(result)


def _encode_json_array(frame: pl.DataFrame) -> Iterator[bytes]:
    for index, rows in enumerate(_split_frame(frame)):
        yield (b"," if index else b"[") + encode_json(rows)[1:-1]
    yield b"]"


def _split_frame(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return frame.iter_slices(_ROWS_PER_CHUNK) if frame.height else iter([frame])
