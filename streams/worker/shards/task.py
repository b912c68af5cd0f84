"""An assigned shard. It processes its journal partition in offset order, each block exactly once."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import aclosing, suppress
from typing import Any, Protocol

import tenacity

from ....core.errors import BrokerError, UnavailableError
from ....core.time import get_wall_time_ms
from ...kafka.producers import ProducerMessage
from ...processing.processor import ProcessorOutput
from ...processing.queries import ShardQuery
from ...schema.journal import encode_erasure_block, encode_published_offset_block
from .. import metrics
from ..supervision import create_retry_policy
from .executor import ShardExecutor, ShardStatus, SnapshotWriter
from .journal_reader import JournalOffsetError, JournalReader, TransientJournalError
from .lifecycle import OPEN_STATES, ShardState, validate_transition
from .spec import ShardSpec

logger = logging.getLogger(__name__)


class ShardProducer(Protocol):
    """The producer of a `ShardTask`. Each method returns when its messages are acknowledged."""

    async def publish_output(self, output: ProcessorOutput) -> None:
        """Send the forecasts and rejects of `output` to their topics."""

    async def send_messages(self, topic: str, messages: Sequence[ProducerMessage]) -> None:
        """Send `messages` to `topic`."""


class ShardTask:
    """Drives one shard through the states of `lifecycle`.

    The agent submits the blocks that Faust consumes. Faust's consumer cannot seek, so after an offset gap the task
    catches up through `journal`. Call every method on the event loop, except those documented as blocking.
    """

    def __init__(
        self, spec: ShardSpec, executor: ShardExecutor, journal: JournalReader, producer: ShardProducer
    ) -> None:
        self.spec = spec
        self._executor, self._journal, self._producer = executor, journal, producer
        self._state = ShardState.OPENING
        self._status = ShardStatus()
        self._published_offset = 0
        self._output_offset = self._journaled_output_offset = 0
        """The offset after the last block that had output, and its value when it was last journaled."""
        self._latency_ms = 0
        self._recovery_target = 0
        """The offset at which RESTORING ends."""
        self._catch_up_target = 0
        """The offset up to which blocks are read through `journal`."""
        self._catch_up_requested = asyncio.Event()
        self._lagging_offset: int | None = None
        """The shard's offset at the previous confirmation, if it was behind the journal's end."""
        self._requested_erasures: set[int] = set()
        self._compacted_retention_time_ms = 0
        """The time of the last retention pass whose deletions were compacted."""
        self._executor_lock = asyncio.Lock()

    @property
    def state(self) -> ShardState:
        """The current lifecycle state."""
        return self._state

    @property
    def is_open(self) -> bool:
        """Whether the shard processes blocks."""
        return self._state in OPEN_STATES

    @property
    def is_running(self) -> bool:
        """Whether the shard is caught up, and so serves queries."""
        return self._state is ShardState.RUNNING

    @property
    def status(self) -> ShardStatus:
        """What the shard had on disk after its last commit."""
        return self._status

    @property
    def published_offset(self) -> int:
        """The group's committed offset. Some worker has published the output of every block below it."""
        return self._published_offset

    @property
    def latency_ms(self) -> int:
        """The latest block's time from intake to disk."""
        return self._latency_ms

    async def run(self) -> None:
        """Open the shard and serve catch-up requests until cancelled. Then close it."""
        open_policy = create_retry_policy(f"opening {self.spec.name}", tenacity.retry_if_exception_type(BrokerError))
        try:
            while True:
                await open_policy(self._fetch_offsets_and_open)
                with suppress(JournalOffsetError):  # another worker trimmed the journal, so a newer snapshot exists
                    await self._serve_catch_up_requests()
                await self._run_exclusively(self._close_shard(ShardState.OPENING))
        finally:
            await self._run_exclusively(self._close_shard(ShardState.CLOSED))

    async def submit_block(self, offset: int, encoded_block: bytes) -> None:
        """Process the block at `offset` if it is the next one. Ignore an earlier one, and catch up to a later one."""
        if self.is_open and offset == self._status.offset and not self._catch_up_requested.is_set():
            await self._run_exclusively(self._process_block(offset, encoded_block))
        else:
            self._request_catch_up(offset + 1)

    def suspend(self) -> None:
        """Stop serving queries at the start of a rebalance, until `confirm_assignment` sets a new recovery target."""
        if self._state in (ShardState.RESTORING, ShardState.RUNNING):
            self._transition_to(ShardState.SUSPENDED)

    def confirm_assignment(self, end_offset: int, committed_offset: int) -> None:
        """Handle the periodic confirmation that this worker owns the shard, with the journal's current offsets."""
        self.record_committed_offset(committed_offset)
        if self._state is ShardState.SUSPENDED:
            self._start_restoring(end_offset)
        self._request_catch_up(committed_offset)
        offset, previous_offset, self._lagging_offset = self._status.offset, self._lagging_offset, None
        if offset == previous_offset:  # no progress: Faust's consumer is past this offset, or busy with another shard
            self._request_catch_up(end_offset)
        elif offset < end_offset:
            self._lagging_offset = offset
        if self.is_running and not self.spec.directory.is_complete:
            self.spec.directory.set_complete(True)

    def record_committed_offset(self, offset: int) -> None:
        """Record that the group committed `offset`, so the output of earlier blocks is not published again."""
        self._published_offset = max(self._published_offset, offset)

    async def request_erasures(self, erased_users: frozenset[int]) -> None:
        """Journal an erasure of those `erased_users` (hashed ids) that a RUNNING shard has not applied or requested."""
        if self.is_running and (users := erased_users - self._status.erased_users - self._requested_erasures):
            message = ProducerMessage(encode_erasure_block(sorted(users)), partition=self.spec.index)
            await self._producer.send_messages(self.spec.journal_topic, [message])
            self._requested_erasures |= users

    async def journal_published_offset(self) -> None:
        """Journal how far the output has been published, if there has been any since the previous call."""
        if (offset := self._output_offset) > self._journaled_output_offset:
            message = ProducerMessage(encode_published_offset_block(offset), partition=self.spec.index)
            await self._producer.send_messages(self.spec.journal_topic, [message])
            self._journaled_output_offset = offset

    def run_query[**P, T](self, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on the shard, which must be RUNNING. Blocking."""
        self._require_running()
        return self._executor.run_query(query, *args, **kwargs)

    def write_snapshot(self, write: SnapshotWriter) -> int:
        """Pass a view of the RUNNING shard to `write`, and return its journal offset. Blocking."""
        self._require_running()
        return self._executor.write_snapshot(write)

    def compact_store(self, *, force: bool = False) -> None:
        """Compact the RUNNING shard's store if `force`, or if a retention pass ran since the last call. Blocking."""
        retention_time_ms = self._status.retention_time_ms
        # A shard's first retention pass deletes nothing.
        if force or 0 < self._compacted_retention_time_ms < retention_time_ms:
            self._require_running()
            self._executor.compact_store()
        self._compacted_retention_time_ms = retention_time_ms

    def _transition_to(self, state: ShardState) -> None:
        validate_transition(self._state, state)
        logger.debug("%s: %s -> %s", self.spec.name, self._state.name, state.name)
        self._state = state

    def _require_running(self) -> None:
        if not self.is_running:
            raise UnavailableError(f"shard {self.spec.index} of {self.spec.stream} is still recovering")

    def _start_restoring(self, recovery_target: int) -> None:
        self._recovery_target = recovery_target
        self._transition_to(ShardState.RESTORING)
        self._finish_restoring_if_caught_up()

    def _finish_restoring_if_caught_up(self) -> None:
        if self._state is ShardState.RESTORING and self._status.offset >= self._recovery_target:
            self._transition_to(ShardState.RUNNING)

    async def _fetch_offsets_and_open(self) -> None:
        offsets = await self._journal.fetch_offsets()
        self.record_committed_offset(offsets.committed)
        await self._run_exclusively(self._open_shard(offsets.available))

    async def _open_shard(self, available_offsets: range) -> None:
        self._status = await self._executor.open()
        self._compacted_retention_time_ms = self._status.retention_time_ms
        self._start_restoring(available_offsets.stop)
        self._request_catch_up(self._published_offset)
        logger.info(
            "opened %s at offset %d of %d", self.spec.directory.path, self._status.offset, available_offsets.stop
        )

    async def _close_shard(self, next_state: ShardState) -> None:
        has_failed = self._state is ShardState.FAILED
        self._transition_to(next_state)
        try:
            await self._executor.close()
        except Exception:
            if not has_failed:  # otherwise it would mask the block's error, which is the cause
                raise

    async def _process_block(self, offset: int, encoded_block: bytes) -> None:
        """Process in memory, publish the output, then write to disk. The group's offset is committed later.

        With this order, a crash at any point neither loses output nor counts an event twice.
        """
        if not self.is_open or offset != self._status.offset:
            return
        try:
            result = await self._executor.process_block(encoded_block)
            if result.event_count:
                metrics.EVENTS.labels(self.spec.stream).inc(result.event_count)
                metrics.LATE_EVENTS.labels(self.spec.stream).inc(result.late_event_count)
            if offset >= self._published_offset:
                await self._producer.publish_output(result.output)
            if result.output.forecasts.height or result.output.rejects.height:
                self._output_offset = offset + 1
            self._status = await self._executor.commit()
        except BaseException:
            self._transition_to(ShardState.FAILED)
            raise
        self._latency_ms = get_wall_time_ms() - self._status.ingestion_time_ms
        self._finish_restoring_if_caught_up()

    def _request_catch_up(self, target_offset: int) -> None:
        self._catch_up_target = max(self._catch_up_target, target_offset)
        if self._status.offset < self._catch_up_target:
            self._catch_up_requested.set()

    async def _serve_catch_up_requests(self) -> None:
        retry = tenacity.retry_if_exception_type(TransientJournalError)
        while True:
            await self._catch_up_requested.wait()
            while self._status.offset < self._catch_up_target:  # the target can advance while the reader closes
                await create_retry_policy(f"catching up on {self.spec.name}", retry)(self._catch_up)
            self._catch_up_requested.clear()

    async def _catch_up(self) -> None:
        async with aclosing(self._journal.read_blocks(self._status.offset)) as blocks:
            while self._status.offset < self._catch_up_target:
                await self._run_exclusively(self._process_block(*await anext(blocks)))

    async def _run_exclusively(self, operation: Coroutine[Any, Any, None]) -> None:
        """Run `operation` under the executor's lock, shielded from cancellation: a thread cannot be interrupted."""

        async def run_with_lock() -> None:
            async with self._executor_lock:
                await operation

        await asyncio.shield(run_with_lock())
