"""Reads an output topic, for `ripplecast tail`."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from ...core.errors import NotFoundError
from ..config.kafka import ConnectionSettings
from ..kafka.admin import open_cluster_admin
from ..kafka.connection import create_client


def tail_topic(topic: str, settings: ConnectionSettings, *, from_start: bool, to_end: bool) -> Iterator[bytes]:
    """Yield the values of `iter_topic_records`, except tombstones."""
    records = iter_topic_records(topic, settings, from_start=from_start, to_end=to_end)
    return (record.value for record in records if record.value is not None)


def iter_topic_records(topic: str, settings: ConnectionSettings, *, from_start: bool, to_end: bool) -> Iterator[Any]:
    """Yield the records of `topic`, without joining a group or committing.

    `from_start` begins at the log start offsets instead of the end offsets. `to_end` stops at the current end offsets.
    """
    with open_cluster_admin(settings) as admin:
        if not (partitions := [TopicPartition(*partition) for partition in admin.list_partitions([topic])]):
            raise NotFoundError(f"the topic {topic} does not exist: start a worker first")
        end_offsets = admin.get_end_offsets(partitions)
        start_offsets = admin.get_start_offsets(partitions) if from_start else end_offsets
    consumer = create_client(KafkaConsumer, settings, auto_offset_reset="earliest", max_poll_records=5000)
    with closing(consumer):
        consumer.assign(partitions)
        for partition in partitions:
            consumer.seek(partition, start_offsets[partition])
        while not to_end or any(consumer.position(partition) < end_offsets[partition] for partition in partitions):
            for records in consumer.poll(timeout_ms=500).values():
                yield from records
