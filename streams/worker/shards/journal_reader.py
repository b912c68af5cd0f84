"""Random access to one shard's journal partition, for catching up. Faust's own consumer cannot seek."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from ...config.kafka import ConnectionSettings
from ...kafka.admin import ClusterAdmin
from ...kafka.connection import MAX_MESSAGE_BYTES, build_client_options
from ...kafka.consumer import RawRecordConsumer
from ...kafka.journal import KafkaJournalPartition
from ...schema.journal import decode_block_header
from ..supervision import retry_in_thread
from .spec import ShardSpec


class JournalOffsetError(Exception):
    """The journal does not contain the requested offset, usually because it was trimmed."""


class TransientJournalError(Exception):
    """A read of the journal failed, and can be retried."""


class JournalOffsets(NamedTuple):
    """The offsets that a journal partition contains, and the offset below which its output has been published."""

    available: range
    committed: int


class JournalReader(Protocol):
    """Reads one journal partition."""

    async def fetch_offsets(self) -> JournalOffsets:
        """Return the partition's current offsets, retrying transient errors."""

    def read_blocks(self, start_offset: int) -> AsyncGenerator[tuple[int, bytes]]:
        """Yield each offset and encoded block from `start_offset`, waiting for more at the end of the partition.

        Raises `JournalOffsetError` or `TransientJournalError`.
        """


class KafkaJournalReader:
    """A `JournalReader` of the shard `spec`, whose offsets are committed by `group`."""

    def __init__(self, settings: ConnectionSettings, admin: ClusterAdmin, group: str, spec: ShardSpec) -> None:
        self._settings, self._admin, self._group, self._spec = settings, admin, group, spec

    async def fetch_offsets(self) -> JournalOffsets:
        """Return the partition's current offsets, retrying transient errors."""
        return await retry_in_thread(self._request_offsets)

    async def read_blocks(self, start_offset: int) -> AsyncGenerator[tuple[int, bytes]]:
        """Yield each offset and encoded block from `start_offset`, with a consumer that belongs to no group."""
        partition = TopicPartition(*self._spec.partition)
        try:
            async with RawRecordConsumer(
                **build_client_options(self._settings),
                auto_offset_reset="none",
                max_partition_fetch_bytes=MAX_MESSAGE_BYTES,
                fetch_max_wait_ms=100,
            ) as consumer:
                consumer.assign([partition])
                consumer.seek(partition, start_offset)
                while True:
                    record = await consumer.getone()
                    yield record.offset, record.value
        except OffsetOutOfRangeError as error:
            raise JournalOffsetError(repr(error)) from error
        except KafkaError as error:
            raise TransientJournalError(repr(error)) from error

    def _request_offsets(self) -> JournalOffsets:
        journal = KafkaJournalPartition(self._settings, self._admin, self._spec.partition)
        committed = self._admin.get_committed_offsets(self._group).get(self._spec.partition)
        offsets = journal.get_offsets()
        if committed or self._spec.stream != "feedback":  # only feedback shards have output
            return JournalOffsets(offsets, committed.offset if committed else 0)
        published_offset = 0  # the group's offsets have expired, or this is the first start
        for offset, encoded_block in journal.read_range(offsets):
            header = decode_block_header(encoded_block, f"offset {offset} of {self._spec.journal_location},")
            if header.published_offset and published_offset < header.published_offset <= offset:
                published_offset = header.published_offset
        return JournalOffsets(offsets, published_offset)
