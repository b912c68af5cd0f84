"""The worker process: runs a worker and its HTTP server, and shuts them down on a signal or a failure."""

import asyncio
import logging
import os
from typing import NoReturn

from ..core.errors import RipplecastError
from ..streams.config.settings import Settings
from ..streams.worker.logs import configure_json_logging
from ..streams.worker.worker import open_worker
from ..web.operations import build_operation_routes
from ..web.query_process import QueryProcess
from ..web.routes import build_routes
from ..web.server import create_shutdown_event, load_token, run_server

logger = logging.getLogger(__name__)
_SHUTDOWN_TIMEOUT_S = 25  # below the 30 s grace period that schedulers commonly allow


def run_worker(settings: Settings) -> NoReturn:
    """Run a worker with `settings` until the process exits. Start-up errors are raised; later ones are logged."""
    load_token(settings)  # validates the token settings, and creates the file before the worker reads it
    asyncio.run(_run_until_shutdown(settings))


async def _run_until_shutdown(settings: Settings) -> NoReturn:
    async with open_worker(settings) as worker:
        query_process = QueryProcess(settings)
        api_routes = build_routes(
            worker.shard_reader, settings, worker.get_health, forward_request=query_process.forward_request
        )
        async with run_server([*build_operation_routes(worker), *api_routes], settings) as url:
            query_process.worker_url = url
            configure_json_logging(settings.log_level)
            logger.info("serving on %s", url)
            worker_task = asyncio.create_task(worker.run(url))
            shutdown_task = asyncio.create_task(create_shutdown_event().wait())
            await asyncio.wait([worker_task, shutdown_task], return_when=asyncio.FIRST_COMPLETED)
            worker_task.cancel()
            await asyncio.wait([worker_task], timeout=_SHUTDOWN_TIMEOUT_S)
            _log_shutdown_reason(worker_task)
            # Faust's threads, or a snapshot in progress, would block a normal interpreter exit.
            os._exit(0 if worker_task.cancelled() else 1)


def _log_shutdown_reason(worker_task: asyncio.Task[None]) -> None:
    if worker_task.cancelled():
        logger.info("stopped")
    elif not worker_task.done():
        logger.critical("could not stop within %d s", _SHUTDOWN_TIMEOUT_S)
    else:
        error = worker_task.exception()
        logger.critical("%s", error, exc_info=None if isinstance(error, RipplecastError) else error)
