"""Jobs that span all shards. The owner of a stream's shard 0 is their leader; a duplicate run is harmless."""

import asyncio
import dataclasses
import importlib.util
import logging
import sys
import time
from contextlib import suppress

import msgspec

from ...core.errors import UnavailableError
from ..client.audience_topic import remove_erased_members
from ..feedback.pooling import pool_models
from ..feedback.queries.event_time import get_event_time_status
from ..feedback.queries.statistics import get_running_accuracy
from ..kafka.control_records import build_erasure_message
from ..kafka.producers import ProducerMessage
from ..networks.shard_queries import get_fit_version, get_pending_erasures
from ..processing.queries import ShardReader
from ..processing.status import JOURNAL_STATE_QUERIES, get_stream_status
from ..schema.journal import encode_model_block
from ..schema.rows import Stream
from . import metrics
from .context import WorkerContext
from .shards.manager import ShardManager

logger = logging.getLogger(__name__)

_REFIT_MODULE = importlib.util.resolve_name("..client.refit", __package__)


class PeriodicJobs:
    """The network refit, forecaster pooling and accuracy metrics. The refit process queries this worker at `url`."""

    def __init__(self, context: WorkerContext, shards: ShardManager, reader: ShardReader, url: str) -> None:
        self._context, self._shards, self._reader = context, shards, reader
        self._refit_settings_json = msgspec.json.encode(dataclasses.replace(context.settings, worker_url=url))
        self._observed_event_count = self._fitted_event_count = self._pooled_event_count = 0
        self._propagated_erasure_count = 0
        self._fitted_at: float | None = None
        self._started_at = time.monotonic()

    async def refit_if_due(self) -> None:
        """Refit the networks if there are new events and `refit_interval_s` has elapsed.

        The first fit runs as soon as the input is idle, so that a backfill does not wait for a full interval.
        """
        interval_s = self._context.settings.refit_interval_s
        event_count = await self._count_events_if_leader("clicks", "visits") if interval_s else None
        if event_count is None or event_count == self._fitted_event_count:
            return
        is_input_idle = event_count == self._observed_event_count
        self._observed_event_count = event_count
        elapsed_s = time.monotonic() - (self._fitted_at or self._started_at)
        if elapsed_s >= interval_s or (is_input_idle and self._fitted_at is None):
            self._fitted_at = time.monotonic()
            await self._run_refit_process()
            self._fitted_event_count = event_count
            duration_s = time.monotonic() - self._fitted_at
            metrics.REFIT_DURATION.set(duration_s)
            logger.info("refitted the networks in %.1f s", duration_s)

    async def update_refit_metric(self) -> None:
        """Set the time of the last fit from the stored one, whichever worker or command made it."""
        with suppress(UnavailableError):
            state = await asyncio.to_thread(self._reader.query_shard, 0, JOURNAL_STATE_QUERIES["clicks"])
            if state.model_time_ms:
                metrics.REFITTED_AT.set(state.model_time_ms / 1000)

    async def propagate_erasures(self) -> None:
        """Erase the aliases of erased users, and remove erased users from the topic of audiences."""
        context = self._context
        with suppress(UnavailableError):
            if self._shards.get_task("visits", 0):
                users = await asyncio.to_thread(self._reader.query_shard, 0, get_pending_erasures)
                if messages := [build_erasure_message(user) for user in set(users) - context.control.erased_users]:
                    await context.producer.send_messages(context.names.control, messages)
            if context.names.audiences and self._shards.get_task("clicks", 0):
                erased_count = (await asyncio.to_thread(self._reader.query_shard, 0, get_fit_version)).erased_count
                if erased_count != self._propagated_erasure_count:
                    await asyncio.to_thread(
                        remove_erased_members, self._reader, context.settings, context.names.audiences
                    )
                    self._propagated_erasure_count = erased_count

    async def pool_forecasters(self) -> None:
        """Send each feedback shard, through its journal, the model statistics of the other shards."""
        if self._reader.get_shard_count("feedback") == 1:
            return
        event_count = await self._count_events_if_leader("feedback")
        if event_count and event_count != self._pooled_event_count:
            models = await asyncio.to_thread(pool_models, self._reader, self._context.settings)
            blocks = [ProducerMessage(encode_model_block(model), partition=index) for index, model in enumerate(models)]
            await self._context.producer.send_messages(self._context.names.journals["feedback"], blocks)
            self._pooled_event_count = event_count

    async def update_accuracy_metrics(self) -> None:
        """Set the forecast error and coverage gauges."""
        if await self._count_events_if_leader("feedback"):
            for row in await asyncio.to_thread(get_running_accuracy, self._reader):
                metrics.FORECAST_ERROR.labels(row.age_s).set(row.mean_squared_error)
                metrics.FORECAST_COVERAGE.labels(row.age_s).set(row.coverage)

    async def update_event_time_metrics(self) -> None:
        """Set the gauges of the feed's delay, the corrections and the retraining."""
        if await self._count_events_if_leader("feedback") is None:
            return
        status = await asyncio.to_thread(get_event_time_status, self._reader)
        for level, delay_s in (("0.5", status.median_delay_s), ("0.99", status.p99_delay_s)):
            if delay_s is not None:
                metrics.FEED_DELAY.labels(level).set(delay_s)
        metrics.WATERMARK_HOLD.set(status.hold_s)
        metrics.CORRECTIONS.set(status.corrections)
        metrics.RETRAININGS.set(status.retrainings)
        metrics.RETRAINING.set(status.retraining != "idle")

    async def _count_events_if_leader(self, *streams: Stream) -> int | None:
        """Return the event count of `streams`, or None unless this worker leads the first and all are available."""

        def count_events() -> int:
            return sum(get_stream_status(self._reader, stream)["events"] for stream in streams)

        if self._shards.get_task(streams[0], 0):
            with suppress(UnavailableError):
                return await asyncio.to_thread(count_events)
        return None

    async def _run_refit_process(self) -> None:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", _REFIT_MODULE, stdin=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
        )
        try:
            _, stderr = await process.communicate(self._refit_settings_json)
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            message = stderr.decode(errors="replace").strip()
            message = message or f"the refit process exited with status {process.returncode}"
            await self._context.control.set_fit_error(message.splitlines()[-1])  # the process may have been killed
            raise ChildProcessError(message)
