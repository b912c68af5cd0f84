"""Shard queries over HTTP. The worker that receives one forwards it if another worker owns the shard.

A request is `POST /shards/<index>/<query name>`. Its body maps each parameter name to the serialized argument.
"""

import inspect
from contextlib import suppress
from functools import cache
from typing import Any, get_type_hints
from urllib.parse import urlsplit

import msgspec
import urllib3

from ...core.errors import (
    InvalidInputError,
    NotFoundError,
    RipplecastError,
    StateConflictError,
    StorageError,
    UnavailableError,
)
from ...core.serialization import deserialize, serialize
from ..config.kafka import HttpSettings
from ..kafka.secrets import read_secret
from ..processing.queries import ShardQuery, ShardReader
from ..processing.status import SHARD_RECORD_QUERIES
from ..schema.rows import Stream

REQUEST_TIMEOUT_S = 600
_CONNECT_TIMEOUT_S = 10
_MAX_IDLE_CONNECTIONS = 64  # for each worker; one for each thread that may forward a query
_ERROR_CLASSES_BY_STATUS: dict[int, type[RipplecastError]] = {
    404: NotFoundError,
    409: StateConflictError,
    429: UnavailableError,
    500: StorageError,
    503: UnavailableError,
}

# Shared by all readers. Retrying is left to callers, which first look up the shard's owner again.
_CONNECTION_POOL = urllib3.PoolManager(maxsize=_MAX_IDLE_CONNECTIONS, retries=False)


class _ErrorResponse(msgspec.Struct):
    error: str


class RemoteShardReader(ShardReader):
    """Queries the worker at `url`, with `timeout_s`. With `forwarded`, it must not forward the query again."""

    def __init__(
        self, url: str, settings: HttpSettings, *, forwarded: bool = False, timeout_s: float = REQUEST_TIMEOUT_S
    ) -> None:
        self._url = url
        self._timeout = urllib3.Timeout(connect=_CONNECT_TIMEOUT_S, read=timeout_s)
        self._query_string = "forwarded" if forwarded else ""
        self._headers = build_authorization_headers(settings)
        self._shard_counts: dict[Stream, int] = {}

    def get_shard_count(self, stream: Stream) -> int:
        """Return the number of shards of `stream`, which is requested once and cached."""
        if stream not in self._shard_counts:
            self._shard_counts[stream] = self.query_shard(0, SHARD_RECORD_QUERIES[stream]).shard_count
        return self._shard_counts[stream]

    def query_shard[**P, T](self, shard: int, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on the shard with index `shard` of its stream."""
        _, *arguments = inspect.signature(query.handler).bind(None, *args, **kwargs).arguments.items()
        request_body = serialize({name: serialize(value) for name, value in arguments})
        response_body = self.query_serialized(shard, query.name, request_body)
        try:
            result: T = deserialize(response_body, _get_handler_types(query)["return"])
        except msgspec.DecodeError:
            raise InvalidInputError(f"{self._url} is not a Ripplecast worker, or runs another release") from None
        return result

    def query_serialized(self, shard_index: int, query_name: str, arguments: bytes) -> bytes:
        """Send serialized `arguments` to `query_name` on shard `shard_index`, and return the serialized result."""
        base_url = urlsplit(self._url)
        path = f"{base_url.path.rstrip('/')}/shards/{shard_index}/{query_name}"
        url = base_url._replace(path=path, query=self._query_string, fragment="").geturl()
        try:
            response = _CONNECTION_POOL.request(
                "POST", url, body=arguments, headers=self._headers, redirect=False, timeout=self._timeout
            )
        except (OSError, urllib3.exceptions.HTTPError) as error:
            cause = error.__cause__ or error
            raise UnavailableError(f"no worker responds at {self._url} ({cause}); for a replay, give --state") from None
        if response.status == 200:
            return response.data
        with suppress(msgspec.DecodeError):
            message = msgspec.json.decode(response.data, type=_ErrorResponse).error
            raise _ERROR_CLASSES_BY_STATUS.get(response.status, InvalidInputError)(message)
        # Not one of the worker's own errors: for example, a proxy's page.
        error_class = UnavailableError if response.status in (429, 502, 503, 504) else InvalidInputError
        raise error_class(f"{self._url} responded with HTTP status {response.status}")


def build_authorization_headers(settings: HttpSettings) -> dict[str, str]:
    """Return the request headers that present the token in `settings.token_file`; none without one."""
    if not settings.token_file:
        return {}
    if not (token := read_secret(settings.token_file)).isascii():
        raise InvalidInputError(f"the token in {settings.token_file} must be ASCII, to be sent in an HTTP header")
    return {"Authorization": f"Bearer {token}"}


def deserialize_arguments(query: ShardQuery[..., Any], request_body: bytes) -> dict[str, Any]:
    """Decode `request_body` into keyword arguments for the handler of `query`."""
    types = _get_handler_types(query)
    try:
        values = deserialize(request_body, _get_request_type(query))
        arguments = {
            name: deserialize(value, types[name])
            for name, value in msgspec.structs.asdict(values).items()
            if value is not None
        }
        inspect.signature(query.handler).bind(None, **arguments)
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"invalid arguments for the shard query {query.name}: {error}") from None
    return arguments


@cache
def _get_request_type(query: ShardQuery[..., Any]) -> type[msgspec.Struct]:
    """Return a type that rejects an unknown parameter at once, however large the request is."""
    _, *names = inspect.signature(query.handler).parameters
    return msgspec.defstruct("Request", [(name, bytes | None, None) for name in names], forbid_unknown_fields=True)


@cache
def _get_handler_types(query: ShardQuery[..., Any]) -> dict[str, Any]:
    return get_type_hints(query.handler)
