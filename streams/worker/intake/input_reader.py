"""Consumes one input topic in its consumer group, one complete fetch at a time, and tracks its positions."""

import asyncio
import logging
import time
from typing import Any

from aiokafka import ConsumerRebalanceListener, OffsetAndMetadata
from aiokafka.errors import CommitFailedError, IllegalStateError, NoOffsetForPartitionError, OffsetOutOfRangeError

from ....core.errors import UnavailableError
from ...kafka.admin import TopicInfo
from ...kafka.connection import build_client_options
from ...kafka.consumer import BulkConsumer
from ...kafka.topics import InputTopic
from ...schema.dead_letters import DeadLetter
from .. import metrics
from ..context import WorkerContext
from .linger import compute_linger_ms
from .partitioning import FetchedRecords
from .positions import PositionResolver

logger = logging.getLogger(__name__)

_MAX_FETCH_BYTES = 8 * 2**20
_MAX_FETCH_RECORDS = 100_000
_MAX_UNCOMPRESSED_BYTES = 16 * 2**20
_LINGER_MIN_BYTES = 2**20
_IDLE_FETCH_WAIT_MS = 1000
_COMMIT_INTERVAL_S = 0.5
_PENDING_WORK_TIMEOUT_MS = 600  # caps a fetch's timeout while a commit or a seek is pending


class InputReader(ConsumerRebalanceListener):  # type: ignore[misc]
    """Reads `topic`, in the group of its stream. After each assignment, `resolver` finds its positions."""

    def __init__(self, context: WorkerContext, topic: InputTopic, resolver: PositionResolver) -> None:
        self._context, self._stream, self._resolver = context, topic.stream, resolver
        self.topic, self._group = topic.name, context.names.intake_groups[topic.stream]
        self.partition_counts: dict[str, int] = {}
        """That of each input topic of the stream, since the watermark waits for them all."""
        self.topic_info = TopicInfo("", 0)
        self.source_ids: dict[int, str] = {}
        """The `SourcePosition.source_id` of each assigned partition. Empty until the positions are initialized."""
        self.drained_at_ms: dict[int, int] = {}
        """For each partition, the latest wall time at which the broker had no unread message."""
        self.linger_ms = 0
        self._positions: dict[Any, int] = {}
        self._committed_positions: dict[Any, int] = {}
        self._last_response_ms: dict[Any, int | None] = {}
        self._committed_at = 0.0
        self._generation = 0
        """Incremented by each rebalance callback."""
        self._positions_generation: int | None = None
        self._is_assigned = False
        settings = context.settings
        self.consumer = BulkConsumer(
            **build_client_options(settings),
            group_id=self._group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_bytes=_MAX_FETCH_BYTES,
            max_partition_fetch_bytes=_MAX_FETCH_BYTES // 4,
            metadata_max_age_ms=10_000,
            session_timeout_ms=round(settings.session_timeout_s * 1000),
            heartbeat_interval_ms=1000,
        )
        self.consumer.subscribe([self.topic], listener=self)

    def on_partitions_revoked(self, revoked: object) -> None:
        """Invalidate the positions, and suspend commits."""
        self._generation += 1
        self._is_assigned = False

    def on_partitions_assigned(self, assigned: object) -> None:
        """Make the next fetch initialize the positions of the new assignment."""
        self._generation += 1
        self._is_assigned = True

    async def fetch_records(self, timeout_ms: int, latency_ms: int) -> FetchedRecords:
        """Return the next records, waiting at most `timeout_ms`. Journal all of them before `commit_offsets`.

        `latency_ms` is a block's current time from intake to disk, which sets the linger time.
        """
        if self._is_assigned and self._positions_generation != self._generation:
            await self._initialize_positions()
        if self._positions != self._committed_positions or not self._positions:
            timeout_ms = min(timeout_ms, _PENDING_WORK_TIMEOUT_MS)
        try:
            fetched = await self.consumer.get_records(timeout_ms, _MAX_FETCH_RECORDS, _MAX_UNCOMPRESSED_BYTES)
        except NoOffsetForPartitionError, OffsetOutOfRangeError:
            await self.commit_offsets(force=True)
            self._reset_positions()
            return {}
        if self._positions_generation != self._generation:
            self._reset_positions()
            return {}
        self._update_linger(latency_ms, has_records=bool(fetched))
        positions = {partition: await self.consumer.position(partition) for partition in self._positions}
        drained_at_ms = self._detect_drained_partitions(positions)
        # A fetch addresses the topic by name, so only a later check proves that the topic was not recreated.
        if fetched and await self._describe_topic() != self.topic_info:
            self._reset_positions()
            return {}
        self._positions = positions
        self.drained_at_ms |= drained_at_ms
        return {partition.partition: records for partition, records in fetched.items()}

    def get_source_positions(self) -> dict[int, tuple[int, str]]:
        """Return the offset and source id at which each assigned partition continues after the latest fetch."""
        return {index: (offset, self.source_ids[index]) for (_, index), offset in self._positions.items()}

    async def commit_offsets(self, *, force: bool = False) -> None:
        """Commit the positions if they changed. Without `force`, commit at most once per `_COMMIT_INTERVAL_S`."""
        is_due = force or time.monotonic() > self._committed_at + _COMMIT_INTERVAL_S
        if self._positions == self._committed_positions or not is_due:
            return
        if not self._is_assigned:
            return  # the commit would be rejected after the rebalance and trigger another one, indefinitely
        offsets = {
            partition: OffsetAndMetadata(offset, self._resolver.encode_metadata(self.source_ids[partition.partition]))
            for partition, offset in self._positions.items()
        }
        try:
            await self.consumer.commit(offsets)
        except CommitFailedError, IllegalStateError:
            logger.info("%s was rebalanced before a commit; the shards will drop the redelivered rows", self.topic)
        self._committed_positions, self._committed_at = self._positions, time.monotonic()

    def _update_linger(self, latency_ms: int, *, has_records: bool) -> None:
        """While records arrive, let the broker batch them. When idle, long-poll for the first record."""
        if has_records:
            consumer_count = self.topic_info.partition_count / max(len(self._positions), 1)
            min_linger_ms = self._context.settings.linger_ms
            self.linger_ms = compute_linger_ms(self._stream, min_linger_ms, consumer_count, latency_ms)
            self.consumer.set_fetch_linger(_LINGER_MIN_BYTES, self.linger_ms)
        else:
            self.consumer.set_fetch_linger(1, _IDLE_FETCH_WAIT_MS)

    def _detect_drained_partitions(self, positions: dict[Any, int]) -> dict[int, int]:
        """Return a wall time at which each partition now at its high-water mark had no unread message.

        That is the time of the previous response: the latest fetch was sent after it, even if the process was paused.
        """
        drained_at_ms = {}
        for partition, position in positions.items():
            previous_ms = self._last_response_ms.get(partition)
            latest_ms = self.consumer.last_poll_timestamp(partition)
            if previous_ms and latest_ms != previous_ms and position >= self.consumer.highwater(partition):
                drained_at_ms[partition.partition] = previous_ms
            self._last_response_ms[partition] = latest_ms
        return drained_at_ms

    def _reset_positions(self) -> None:
        self._positions_generation = None
        self._positions, self._committed_positions, self._last_response_ms = {}, {}, {}
        self.source_ids, self.drained_at_ms = {}, {}

    async def _describe_topic(self) -> TopicInfo | None:
        names = self._context.names.list_input_names(self._stream)
        topics = await asyncio.to_thread(self._context.admin.describe_topics, names)
        self.partition_counts |= {name: info.partition_count for name, info in topics.items()}
        return topics.get(self.topic)

    async def _initialize_positions(self) -> None:
        """Seek each assigned partition to its resume point, unless another rebalance intervenes."""
        self._reset_positions()
        generation, assignment = self._generation, self.consumer.assignment()
        if not (topic_info := await self._describe_topic()):
            logger.error("the input topic %s does not exist", self.topic)
            await asyncio.sleep(1)
            return
        partitions = [partition for partition in assignment if partition.partition < topic_info.partition_count]
        try:
            resume_points = await asyncio.to_thread(self._resolver.find_resume_points, partitions, topic_info.id)
        except UnavailableError as error:
            logger.info("%s has no committed offset, so intake waits for the shards: %s", self.topic, error)
            await asyncio.sleep(1)
            return
        if generation != self._generation:
            return
        for partition in partitions:
            position = resume_points[partition].position
            self.consumer.seek(partition, position.offset)
            self._positions[partition], self.source_ids[partition.partition] = position
        self.topic_info, self._positions_generation = topic_info, generation
        for (_, partition_index), (position, data_loss) in resume_points.items():
            if data_loss:
                await self._report_data_loss(partition_index, position.offset, data_loss)
        await self.commit_offsets(force=True)

    async def _report_data_loss(self, partition_index: int, offset: int, reason: str) -> None:
        logger.error("events may be missing from %s, partition %d: %s", self.topic, partition_index, reason)
        metrics.INPUT_GAPS.labels(self._stream).inc()
        dead_letter = DeadLetter(reason=reason, topic=self.topic, partition=partition_index, offset=offset)
        await self._context.producer.publish_dead_letters([dead_letter])
