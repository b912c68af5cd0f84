"""Runs a worker's analytical requests in a child process, so that they share neither its GIL nor its memory.

The child serves the JSON API on a loopback port, and reads the shards through the worker as the command line does.
It starts with the first request. It ends when it is idle, exceeds `query_memory_mb`, or loses its standard input.
"""

import asyncio
import dataclasses
import io
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiohttp
import msgspec
import psutil  # type: ignore[import-untyped]
from aiohttp import web

from ..core.errors import RipplecastError, UnavailableError
from ..streams.client.remote_reader import build_authorization_headers
from ..streams.config.settings import Settings
from .handlers import RESPONSE_HEADERS, stream_response
from .server import InsufficientMemoryError

logger = logging.getLogger(__name__)

_CHILD_MODULE = f"{__package__}.query_server"
_IDLE_TIMEOUT_S = 600
_MEMORY_POLL_INTERVAL_S = 0.05
_FORWARDED_HEADERS = ("Content-Type", "Content-Disposition", "Retry-After")


class _Child:
    """One run of the child process with `settings`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._request_count, self._used_at = 0, time.monotonic()
        self._is_started = asyncio.Event()
        self._url = ""
        self.has_ended = False
        self.error: RipplecastError = UnavailableError("the query process did not respond: retry")
        """What a request that loses its connection to the child reports."""
        self._task = asyncio.create_task(self._run_process())

    @contextmanager
    def track_request(self) -> Iterator[None]:
        """Keep the child from counting as idle."""
        self._request_count += 1
        try:
            yield
        finally:
            self._request_count -= 1
            self._used_at = time.monotonic()

    async def wait_for_url(self) -> str:
        """Return the URL that the child serves, once it has started."""
        await self._is_started.wait()
        if not self._url:
            raise self.error
        return self._url

    async def _run_process(self) -> None:
        pipe, process = asyncio.subprocess.PIPE, None
        try:
            # In its own process group, the child is not interrupted by the terminal's Ctrl-C.
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", _CHILD_MODULE, stdin=pipe, stdout=pipe, process_group=0
            )
            assert process.stdin and process.stdout  # noqa: PT018
            process.stdin.write(msgspec.json.encode(self._settings) + b"\n")
            self._url = (await process.stdout.readline()).decode().strip()
            self._is_started.set()
            with suppress(psutil.NoSuchProcess):
                await self._monitor_process(process)
        finally:
            self.has_ended = True
            self._is_started.set()
            if process and process.returncode is None:
                process.kill()

    async def _monitor_process(self, process: asyncio.subprocess.Process) -> None:
        """Return when `process` has exited or must be killed."""
        # Polled, because a resource limit counts address space, and makes a native library abort without a reason.
        statistics, limit_mb = psutil.Process(process.pid), self._settings.query_memory_mb
        while process.returncode is None:
            if statistics.memory_info().rss > limit_mb * 2**20:
                self.error = InsufficientMemoryError(
                    f"the analytical queries need more than query_memory_mb = {limit_mb}: raise it, ask for less,"
                    " or use the command line, which computes in its own process"
                )
                logger.error("%s", self.error)
                return
            if not self._request_count and time.monotonic() > self._used_at + _IDLE_TIMEOUT_S:
                return
            await asyncio.sleep(_MEMORY_POLL_INTERVAL_S)


class QueryProcess:
    """The worker's proxy to the child. Set `worker_url`, where the worker listens, before the first request."""

    def __init__(self, settings: Settings) -> None:
        self.worker_url = ""
        self._settings = settings
        self._headers = build_authorization_headers(settings)
        self._child: _Child | None = None

    async def forward_request(self, request: web.Request, body: bytes) -> web.StreamResponse:
        """Serve `request`, whose `body` has been read, from the child."""
        if not (child := self._child) or child.has_ended:
            settings = dataclasses.replace(self._settings, worker_url=self.worker_url, host="127.0.0.1", port=0)
            child = self._child = _Child(settings)
        with child.track_request():
            url = await child.wait_for_url() + request.path_qs
            try:
                async with aiohttp.request(
                    "POST", url, data=io.BytesIO(body), headers=self._headers, timeout=aiohttp.ClientTimeout()
                ) as upstream:
                    headers = {name: upstream.headers[name] for name in _FORWARDED_HEADERS if name in upstream.headers}
                    response = web.StreamResponse(status=upstream.status, headers=RESPONSE_HEADERS | headers)
                    return await stream_response(request, response, upstream.content.iter_any())
            except aiohttp.ClientError:
                raise child.error from None
