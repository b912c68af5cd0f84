"""Serves the dashboard and the JSON API from a state directory, without a worker."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from ..core.errors import NotFoundError, RipplecastError
from ..state.storage.manifest import get_manifest_path, load_manifest
from ..streams.config.settings import Settings
from ..streams.processing.queries import ShardReader
from ..streams.processing.status import get_stream_status, resolve_settings
from ..streams.replay.rejected import read_dead_letters, summarize_dead_letters
from ..streams.schema.rows import STREAMS
from ..streams.service.directory_reader import DirectoryShardReader
from .routes import build_routes
from .server import create_shutdown_event, run_server


class _OpenState:
    """The stores of `state_directory` as they are now, and the handlers that serve them, by method and path."""

    def __init__(self, state_directory: Path, overrides: Mapping[str, Any]) -> None:
        def read_stored_dead_letters() -> Iterator[bytes]:
            if not get_manifest_path(state_directory).exists():
                raise NotFoundError("a worker's dead letters are in their topic: run `ripplecast tail dead-letters`")
            return read_dead_letters(state_directory, shards)

        self.version, self.erased_users = _get_version(state_directory), load_manifest(state_directory).erased_users
        with ExitStack() as resources:
            shards = resources.enter_context(DirectoryShardReader(state_directory))
            health, settings = _load_health(shards, state_directory), resolve_settings(shards, overrides)
            routes = build_routes(shards, settings, lambda: health, read_dead_letters=read_stored_dead_letters)
            self._resources = resources.pop_all()
        self.handlers = {(route.method, route.path): route.handler for route in routes}
        self._reference_count = 1

    def acquire(self) -> None:
        self._reference_count += 1

    def release(self) -> None:
        self._reference_count -= 1
        if not self._reference_count:
            self._resources.close()


class _StateReloader:
    """Routes each request to the newest complete state, and closes an older one after its last request."""

    def __init__(self, state_directory: Path, overrides: Mapping[str, Any]) -> None:
        self._state_directory, self._overrides = state_directory, overrides
        self._lock = asyncio.Lock()
        self.state = _OpenState(state_directory, overrides)

    async def handle_request(self, key: tuple[str, str], request: web.Request) -> web.StreamResponse:
        async with self._lock:
            if _get_version(self._state_directory) != self.state.version:
                await self._reopen_state()
        (state := self.state).acquire()
        try:
            return await state.handlers[key](request)
        finally:
            state.release()

    async def _reopen_state(self) -> None:
        try:
            state = await asyncio.to_thread(_OpenState, self._state_directory, self._overrides)
        except RipplecastError, OSError:
            # A command is writing. The open stores may be served until it ends, unless they hold an erased user.
            if set(load_manifest(self._state_directory).erased_users) - set(self.state.erased_users):
                raise
        else:
            self.state.release()
            self.state = state


async def serve_state_directory(
    state_directory: Path, settings: Settings, overrides: Mapping[str, Any], on_started: Callable[[str], None]
) -> None:
    """Serve `state_directory` until SIGINT or SIGTERM, and reopen it after each command that changes it.

    `settings` configure the server. Queries use the stored settings with `overrides`. `on_started` receives the URL.
    """
    reloader = _StateReloader(state_directory, overrides)
    routes = [web.route(*key, partial(reloader.handle_request, key)) for key in reloader.state.handlers]
    shutdown = create_shutdown_event()
    try:
        async with run_server(routes, settings) as url:
            on_started(url)
            await shutdown.wait()
    finally:
        reloader.state.release()


def _get_version(state_directory: Path) -> tuple[int, int] | None:
    """Identify the `summary.json`, which every command that changes the state replaces last."""
    with suppress(FileNotFoundError):
        status = (state_directory / "summary.json").stat()
        return status.st_ino, status.st_mtime_ns
    return None


def _load_health(shards: ShardReader, state_directory: Path) -> dict[str, object]:
    # Querying every stream also opens its stores, before request threads can race to open them.
    streams = {stream: get_stream_status(shards, stream) for stream in STREAMS}
    if (summary_path := state_directory / "summary.json").exists():
        summary = msgspec.json.decode(summary_path.read_bytes(), type=dict[str, object])
        return summary | summarize_dead_letters(state_directory, shards)
    note = "This is a worker's state directory, as of the server's start. Its dead letters are in their topic."
    return {
        "mode": "replay",
        "notes": [note],
        "streams": streams,
        "rejected": None,
        "rejections": [],
        "dead_letters": [],
    }
