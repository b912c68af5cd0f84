"""Admission control: bounds the threads, the queue and the request bodies that HTTP clients can take from a process."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from ..core.errors import InvalidInputError, UnavailableError

CLIENT_TIMEOUT_S = 60
"""How long a client may take to send its body, or to receive one chunk of a response."""

_MAX_FULL_BODY_COUNT = 4  # bodies of the maximum size that a pool holds at once


class RequestTooLargeError(InvalidInputError):
    """A request's body exceeds its limit."""


class OverloadedError(UnavailableError):
    """A request was not admitted, because too many are in progress."""


class RequestPool:
    """A bulkhead for one class of requests: at most `max_request_count` in progress, on `thread_count` threads.

    The threads are the pool's own, so a flood cannot delay the work on the event loop's default executor, such as
    confirming the group membership. They are few, because each one competes with the shards for the GIL.
    """

    def __init__(self, name: str, *, thread_count: int, max_request_count: int, max_body_bytes: int) -> None:
        self._name, self._max_request_count, self._max_body_bytes = name, max_request_count, max_body_bytes
        self._executor = ThreadPoolExecutor(thread_count, f"http {name}")
        self._request_count = self._body_bytes = 0

    @contextmanager
    def admit_request(self, request: web.Request) -> Iterator[None]:
        """Count `request` as in progress, or reject it from its headers alone."""
        body_bytes = request.content_length or 0
        if body_bytes > self._max_body_bytes:
            raise self._create_size_error()
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise InvalidInputError("the request body must not be compressed")
        if request.body_exists and not body_bytes:
            body_bytes = self._max_body_bytes  # chunked, so the size is unknown
        if (
            self._request_count >= self._max_request_count
            or self._body_bytes + body_bytes > _MAX_FULL_BODY_COUNT * self._max_body_bytes
        ):
            raise OverloadedError(f"too many {self._name} are in progress: retry later")
        self._request_count += 1
        self._body_bytes += body_bytes
        try:
            yield
        finally:
            self._request_count -= 1
            self._body_bytes -= body_bytes

    async def read_body(self, request: web.Request) -> bytes:
        """Return the body of an admitted `request`. Reading stops at the limit."""
        try:
            async with asyncio.timeout(CLIENT_TIMEOUT_S):
                return await request.clone(client_max_size=self._max_body_bytes).read()
        except web.HTTPRequestEntityTooLarge:
            raise self._create_size_error() from None
        except web.RequestPayloadError:
            raise InvalidInputError("the request body is malformed") from None
        except TimeoutError:
            raise InvalidInputError(f"the request body did not arrive within {CLIENT_TIMEOUT_S} s") from None

    async def run_in_thread[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the blocking `function` when a thread is free. A cancelled call that has not started never runs."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, partial(function, *args, **kwargs))

    def _create_size_error(self) -> RequestTooLargeError:
        return RequestTooLargeError(f"the request body is larger than {self._max_body_bytes:,} bytes")
