"""Copies an input topic to its journal, as one columnar block for each fetch and shard. It stores no state."""

import asyncio
from collections.abc import Callable

import aiokafka.errors
import kafka.errors
import polars as pl
import tenacity

from ....core.time import get_wall_time_ms
from ...ingest.messages import MessageDecoder
from ...ingest.registry.client import SchemaRegistryUnavailableError
from ...kafka.topics import InputTopic, get_shard_count
from ...schema.dead_letters import DeadLetter, build_dead_letters
from ...schema.journal import BLOCK_FORMAT_VERSION, JournalBlock, encode_split_block
from ...schema.redaction import redact_dead_letter
from ...schema.rows import Stream
from ...shard.progress import ProgressTracker
from .. import metrics
from ..context import WorkerContext
from ..integrity import verify_end_offsets
from ..supervision import create_retry_policy
from .input_reader import InputReader
from .partitioning import FetchedRecords, decode_fetch, partition_by_shard
from .positions import PositionResolver

# A tick is a block without rows. It advances the watermark of a shard that receives no events.
_TICK_INTERVAL_MS: dict[Stream, int] = {"visits": 30_000, "clicks": 30_000, "feedback": 2000}
_FLUSH_TICK_DELAY_MS = 20  # when the next feedback block is this overdue, a tick flushes the throttled updates
_MAX_INLINE_DECODE_MESSAGES = 5000  # in a thread, a smaller fetch would wait for the GIL longer than it takes to decode

type _PartitionedFetch = tuple[dict[int, pl.DataFrame], pl.DataFrame | None]
"""The valid rows by shard index, and the rejects if there are any."""


class IntakePipeline:
    """The intake of one input `topic`. `get_latency_ms` returns a block's current time from intake to disk.

    Input offsets are committed only after the journal acknowledges the blocks, so a crash redelivers rows and never
    loses them.
    """

    def __init__(
        self,
        context: WorkerContext,
        topic: InputTopic,
        resolver: PositionResolver,
        get_latency_ms: Callable[[], int],
    ) -> None:
        self._context, self._topic, self._stream = context, topic, topic.stream
        self._resolver, self._get_latency_ms = resolver, get_latency_ms
        self._decoder = MessageDecoder(topic.stream, context.settings, topic.extra_name)
        self._shard_count = get_shard_count(context.settings, topic.stream)
        self._tick_due_ms = [0] * self._shard_count
        self._progress = ProgressTracker()
        self._name = f"intake of {topic.extra_name or topic.stream}"

    async def run(self) -> None:
        """Run until cancelled. After a Kafka error, restart from the committed offsets with a new consumer."""
        self._context.watchdog.record_heartbeat(self._name)
        retry = tenacity.retry_if_exception_type((aiokafka.errors.KafkaError, kafka.errors.KafkaError))
        await create_retry_policy(self._name, retry, failure_label="intake")(self._consume_topic)

    async def _consume_topic(self) -> None:
        reader = InputReader(self._context, self._topic, self._resolver)
        self._progress = ProgressTracker()
        async with reader.consumer:
            while True:
                await self._process_next_fetch(reader)
                self._context.watchdog.record_heartbeat(self._name)

    async def _process_next_fetch(self, reader: InputReader) -> None:
        timeout_ms = min(max(min(self._tick_due_ms) - get_wall_time_ms(), 10), 5000)
        fetched = await reader.fetch_records(timeout_ms, self._get_latency_ms())
        rows_by_shard, rejects = await self._partition_fetch(reader.topic, fetched) if fetched else ({}, None)
        if rejects is not None:  # first, because the blocks record that the input has been dealt with
            await self._context.producer.publish_dead_letters(
                await asyncio.to_thread(self._build_dead_letters, rejects)
            )
        now_ms = get_wall_time_ms()
        # Every shard learns the new input positions at once, except from the frequent fetches of feedback.
        writes_all = bool(fetched) and (self._stream != "feedback" or rejects is not None)
        await asyncio.gather(
            *(
                self._write_block(reader, shard_index, rows_by_shard.get(shard_index))
                for shard_index, tick_due_ms in enumerate(self._tick_due_ms)
                if writes_all or shard_index in rows_by_shard or tick_due_ms <= now_ms
            )
        )
        await reader.commit_offsets(force=rejects is not None)

    async def _partition_fetch(self, topic: str, fetched: FetchedRecords) -> _PartitionedFetch:
        message_count = sum(map(len, fetched.values()))
        metrics.MESSAGES.labels(self._stream).inc(message_count)
        if self._context.settings.schema_registry_url:
            return await self._decode_when_registry_answers(topic, fetched)
        if message_count <= _MAX_INLINE_DECODE_MESSAGES:
            return self._decode_and_partition(topic, fetched)
        return await asyncio.to_thread(self._decode_and_partition, topic, fetched)

    async def _decode_when_registry_answers(self, topic: str, fetched: FetchedRecords) -> _PartitionedFetch:
        """Until then nothing is written or committed, so the events wait in their topic and the watermark with them."""

        async def try_decoding() -> _PartitionedFetch:
            self._context.watchdog.record_heartbeat(self._name)  # a restart would not help
            return await asyncio.to_thread(self._decode_and_partition, topic, fetched)

        retry = tenacity.retry_if_exception_type(SchemaRegistryUnavailableError)
        result: _PartitionedFetch = await create_retry_policy(self._name, retry, failure_label="schema_registry")(
            try_decoding
        )
        return result

    def _decode_and_partition(self, topic: str, fetched: FetchedRecords) -> _PartitionedFetch:
        rows, rejects = decode_fetch(self._decoder, topic, fetched, self._context.control.erased_users)
        self._progress.record_rows(rows, get_wall_time_ms())
        return partition_by_shard(rows, self._stream, self._shard_count), rejects if rejects.height else None

    def _build_dead_letters(self, rejects: pl.DataFrame) -> list[DeadLetter]:
        erased_users = self._context.control.erased_users
        return [redact_dead_letter(dead_letter, erased_users) for dead_letter in build_dead_letters(rejects)]

    async def _write_block(self, reader: InputReader, shard_index: int, rows: pl.DataFrame | None) -> None:
        """Append `rows`, or a tick if it is None, to the journal partition `shard_index`."""
        needs_flush = rows is not None and self._stream == "feedback"
        tick_delay_ms = reader.linger_ms + _FLUSH_TICK_DELAY_MS if needs_flush else _TICK_INTERVAL_MS[self._stream]
        self._tick_due_ms[shard_index] = get_wall_time_ms() + tick_delay_ms
        if not reader.source_ids:
            return
        journal = self._context.names.journals[self._stream], shard_index
        known_end_offsets = self._context.journal_end_offsets
        names, topic = self._context.names, self._topic
        source_ids = {
            partition: topic.qualify_source_id(source_id) for partition, source_id in reader.source_ids.items()
        }
        block = JournalBlock(
            format=BLOCK_FORMAT_VERSION,
            ingestion_time_ms=get_wall_time_ms(),
            rows=rows,
            source_ids={} if rows is None else source_ids,
            partition_count=reader.partition_counts.get(names.inputs[self._stream], 0),
            extra_partitions=[
                other.get_partition_key(partition)
                for other in names.input_topics
                if other.extra_name and other.stream == self._stream
                for partition in range(reader.partition_counts.get(other.name, 0))
            ],
            progress={
                topic.get_partition_key(partition): self._progress.build_progress(
                    partition, reader.drained_at_ms.get(partition)
                )
                for partition in reader.source_ids
            },
            source_positions={
                topic.get_partition_key(partition): position
                for partition, position in reader.get_source_positions().items()
            },
            min_offset=known_end_offsets.offsets.get(journal, 0),
        )
        for encoded in encode_split_block(block):
            # Sent sequentially: if a later part arrived first, the shard would drop the earlier one as a duplicate.
            offset = await self._context.producer.append_block(journal, encoded)
            verify_end_offsets({journal: block.min_offset}, {journal: offset})
            known_end_offsets.record_offsets([(journal, offset + 1)])
