"""Follows the dead-letter topic, so that every worker reports the rejections of the whole deployment."""

import asyncio
from typing import Any

import aiokafka.errors
import kafka.errors
import tenacity
from aiokafka import TopicPartition

from ..kafka.connection import build_client_options
from ..kafka.consumer import BulkConsumer
from ..service.rejections import RejectionStatistics, decode_dead_letter
from .context import WorkerContext
from .supervision import create_retry_policy

_MAX_BACKLOG = 100_000  # for each partition; it bounds the work of a start
_MAX_BATCH_RECORDS, _MAX_BATCH_BYTES = 2000, 2**22


class RejectionMonitor:
    """The `rejections` and `dead_letters` of a worker's health. `notes` says what they omit."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._topic = context, context.names.dead_letters
        self._statistics = RejectionStatistics(keep_latest=True)
        self.notes: list[str] = []

    async def run(self) -> None:
        """Read the topic until cancelled. Without permission to, count what this worker writes to it."""
        denied = aiokafka.errors.TopicAuthorizationFailedError
        retry = tenacity.retry_if_exception_type((aiokafka.errors.KafkaError, kafka.errors.KafkaError))
        try:
            policy = create_retry_policy(f"reading {self._topic}", retry & tenacity.retry_if_not_exception_type(denied))
            await policy(self._consume_topic)
        except denied:
            self.notes = [f"Without READ on {self._topic}, rejections cover only this worker, since its start."]
            self._context.producer.on_dead_letters = self._statistics.add_dead_letters

    def to_health(self) -> dict[str, Any]:
        """Return the two fields. Blocking."""
        return self._statistics.to_health(self._context.control.erased_users)

    async def _consume_topic(self) -> None:
        options = build_client_options(self._context.settings)
        async with BulkConsumer(**options, auto_offset_reset="earliest", fetch_max_wait_ms=10_000) as consumer:
            await self._seek_to_backlog(consumer)
            self._statistics = RejectionStatistics(keep_latest=True)
            while True:
                batch = await consumer.get_records(60_000, _MAX_BATCH_RECORDS, _MAX_BATCH_BYTES)
                messages = (record.value or b"" for records in batch.values() for record in records)
                await asyncio.to_thread(self._statistics.add_dead_letters, map(decode_dead_letter, messages))

    async def _seek_to_backlog(self, consumer: Any) -> None:
        keys = await asyncio.to_thread(self._context.admin.list_partitions, [self._topic])
        if not (partitions := [TopicPartition(*key) for key in keys]):
            raise aiokafka.errors.UnknownTopicOrPartitionError(self._topic)
        consumer.assign(partitions)
        start_offsets, skipped_count = await consumer.beginning_offsets(partitions), 0
        for partition, end_offset in (await consumer.end_offsets(partitions)).items():
            offset = max(start_offsets[partition], end_offset - _MAX_BACKLOG)
            consumer.seek(partition, offset)
            skipped_count += offset
        self.notes = [f"The rejections omit the oldest {skipped_count:,} dead letters."] if skipped_count else []
