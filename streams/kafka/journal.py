"""Blocking access to one journal partition, for snapshots and recovery."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Protocol

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import OffsetOutOfRangeError

from ...core.errors import BrokerError
from ..config.kafka import ConnectionSettings
from .admin import ClusterAdmin, PartitionKey
from .connection import create_client, translate_kafka_errors
from .producers import open_producer

_READ_TIMEOUT_S = 20


class JournalPartition(Protocol):
    """The journal of one shard. Every method blocks, and raises `BrokerError` if a retry may succeed."""

    def get_offsets(self) -> range:
        """Return the offsets that the partition contains."""

    def read_range(self, offsets: range) -> Generator[tuple[int, bytes]]:
        """Yield the offset and the encoded block at each of `offsets`."""

    def append_blocks(self, encoded_blocks: Iterable[bytes]) -> None:
        """Append `encoded_blocks` in order, and return when all are acknowledged."""

    def trim_before(self, offset: int) -> bool:
        """Delete the blocks below `offset`. Return False if the cluster does not allow it."""


class KafkaJournalPartition:
    """The `JournalPartition` in `partition` of a Kafka topic."""

    def __init__(self, settings: ConnectionSettings, admin: ClusterAdmin, partition: PartitionKey) -> None:
        self._settings, self._admin, self._partition = settings, admin, TopicPartition(*partition)

    def get_offsets(self) -> range:
        """See `JournalPartition.get_offsets`."""
        admin, partition = self._admin, self._partition
        with translate_kafka_errors():
            return range(admin.get_start_offsets([partition])[partition], admin.get_end_offsets([partition])[partition])

    def read_range(self, offsets: range) -> Generator[tuple[int, bytes]]:
        """See `JournalPartition.read_range`."""
        if not offsets:
            return
        options = {"auto_offset_reset": "none", "fetch_max_wait_ms": 50, "allow_auto_create_topics": False}
        with translate_kafka_errors(), closing(create_client(KafkaConsumer, self._settings, **options)) as consumer:
            consumer.assign([self._partition])
            consumer.seek(self._partition, offsets.start)
            deadline = time.monotonic() + _READ_TIMEOUT_S
            while time.monotonic() < deadline:
                try:
                    records = consumer.poll(timeout_ms=500).get(self._partition, [])
                except OffsetOutOfRangeError:
                    raise BrokerError(f"{self._partition.topic} was trimmed while it was being read") from None
                for record in records:
                    yield record.offset, record.value
                    if record.offset + 1 >= offsets.stop:
                        return
                    deadline = time.monotonic() + _READ_TIMEOUT_S
        raise BrokerError(f"Kafka returned no block of {self._partition.topic} within {_READ_TIMEOUT_S} s")

    def append_blocks(self, encoded_blocks: Iterable[bytes]) -> None:
        """See `JournalPartition.append_blocks`."""
        with open_producer(self._settings) as producer:
            for encoded_block in encoded_blocks:
                producer.send(self._partition.topic, encoded_block, partition=self._partition.partition)
                producer.flush()  # so that a block is never stored without all of its predecessors

    def trim_before(self, offset: int) -> bool:
        """See `JournalPartition.trim_before`."""
        with translate_kafka_errors():
            return self._admin.delete_records_before(self._partition, offset)
