"""The HTTP server, with its authentication and its mapping of errors to status codes.

A server on a loopback address needs no token. On any other address a token is required.
"""

import asyncio
import base64
import hmac
import os
import secrets
import signal
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from ..core.errors import (
    InvalidInputError,
    NotFoundError,
    RipplecastError,
    SettingError,
    StateConflictError,
    StorageError,
    UnavailableError,
)
from ..streams.config.addresses import is_loopback, parse_host
from ..streams.config.kafka import HttpSettings
from ..streams.kafka.secrets import read_secret
from .admission import OverloadedError, RequestTooLargeError


class InsufficientMemoryError(RipplecastError):
    """A query needs more memory than its process may use."""


HTTP_STATUS_BY_ERROR: dict[type[RipplecastError], HTTPStatus] = {
    InvalidInputError: HTTPStatus.BAD_REQUEST,
    RequestTooLargeError: HTTPStatus.CONTENT_TOO_LARGE,
    OverloadedError: HTTPStatus.TOO_MANY_REQUESTS,
    InsufficientMemoryError: HTTPStatus.INSUFFICIENT_STORAGE,
    NotFoundError: HTTPStatus.NOT_FOUND,
    StateConflictError: HTTPStatus.CONFLICT,
    StorageError: HTTPStatus.INTERNAL_SERVER_ERROR,
    UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    RipplecastError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
"""The most specific base class of an error determines the status."""

_UNAUTHENTICATED_PATHS = ("/healthz", "/readyz")
_SHUTDOWN_TIMEOUT_S = 2


@asynccontextmanager
async def run_server(routes: Iterable[web.AbstractRouteDef], settings: HttpSettings) -> AsyncIterator[str]:
    """Serve `routes` on `settings.host` and `settings.port` for the duration of the context, and yield the base URL."""
    token = load_token(settings)

    @web.middleware
    async def authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _UNAUTHENTICATED_PATHS and (rejection := _check_access(request, token)) is not None:
            return rejection
        return await handler(request)

    application = web.Application(middlewares=[authenticate, _handle_errors])
    application.add_routes(routes)
    # With `handler_cancellation`, a queued request is dropped when its client disconnects.
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=_SHUTDOWN_TIMEOUT_S,
        handler_cancellation=True,
        auto_decompress=False,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            raise UnavailableError(f"cannot serve on {settings.host}:{settings.port}: {error.strerror}") from None
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        yield f"http://{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def create_shutdown_event() -> asyncio.Event:
    """Return an event that is set on SIGINT or SIGTERM. Must be called in the running event loop."""
    event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, event.set)
    return event


def get_http_status(error: RipplecastError) -> HTTPStatus:
    """Return the response status for `error`."""
    return next(HTTP_STATUS_BY_ERROR[base] for base in type(error).__mro__ if base in HTTP_STATUS_BY_ERROR)


def load_token(settings: HttpSettings) -> str | None:
    """Read the token from `settings.token_file`, creating the file with mode 0600 if it does not exist.

    Without a token file, return None if `settings.host` is a loopback address, and raise `SettingError` otherwise.
    """
    if not settings.token_file:
        if not is_loopback(settings.host):
            raise SettingError(f"serving on {settings.host} needs a token: set token_file")
        return None
    with suppress(FileExistsError), open(settings.token_file, "x", opener=_open_owner_only) as file:
        file.write(secrets.token_urlsafe(32) + "\n")
    return read_secret(settings.token_file)


@web.middleware
async def _handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RipplecastError as error:
        return _build_error_response(error)


def _build_error_response(error: RipplecastError) -> web.Response:
    headers = {"Retry-After": "1"} if isinstance(error, UnavailableError) else {}
    return web.json_response({"error": str(error)}, status=get_http_status(error), headers=headers)


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _check_access(request: web.Request, token: str | None) -> web.Response | None:
    """Return the response that rejects `request`, or None if it is allowed."""
    if not (host := parse_host(request.host)):
        return _build_error_response(InvalidInputError("the Host header must be HOST or HOST:PORT"))
    if _is_cross_origin(request):
        return web.json_response({"error": "requests from other web sites are not served"}, status=HTTPStatus.FORBIDDEN)
    if token is None:
        # Prevents DNS rebinding: a web page could resolve its own host name to 127.0.0.1 and read the responses.
        if is_loopback(host):
            return None
        message = "without a token, only loopback names are served"
        return web.json_response({"error": message}, status=HTTPStatus.FORBIDDEN)
    if hmac.compare_digest(_parse_token(request.headers.get("Authorization", "")), token.encode()):
        return None
    challenge = {"WWW-Authenticate": 'Basic realm="Ripplecast: any name, and the token as the password"'}
    message = "the token is missing or wrong: set token_file"
    return web.json_response({"error": message}, status=HTTPStatus.UNAUTHORIZED, headers=challenge)


def _is_cross_origin(request: web.Request) -> bool:
    """Return whether a page of another origin sent `request`, other than by a link that the user followed.

    Such a page cannot read the response, but it could keep the server busy, with the browser's saved token too.
    """
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        is_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not is_link
    # Browsers send Sec-Fetch-Site only over HTTPS and to loopback, but Origin with every POST.
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] not in (request.host, headers.get("X-Forwarded-Host"))


def _parse_token(authorization: str) -> bytes:
    """Extract the token from an Authorization header: a bearer token, or a browser's Basic password."""
    scheme, _, credentials = authorization.partition(" ")
    with suppress(ValueError):
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else credentials.encode()
    return b""
