"""Producers: aiokafka's, used in record batches for volume, and kafka-python's for occasional messages.

A record batch costs aiokafka about as much as a single message. kafka-python takes several times longer per message.
"""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import aiokafka.errors
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2
from kafka import KafkaProducer

from ...core.errors import BrokerError
from ...core.time import get_wall_time_ms
from ..config.kafka import ConnectionSettings
from .connection import MAX_MESSAGE_BYTES, build_client_options, create_client, translate_kafka_errors

type BulkSend = Callable[[str, Iterable[bytes]], None]
"""Sends values to a topic, each exactly once, and returns when all are acknowledged."""

_ACK_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 2

_hash_key = lru_cache(2**15)(murmur2)  # murmur2 runs in Python, and the key of an active effort recurs often

logging.getLogger("aiokafka").addHandler(logging.NullHandler())  # otherwise each retry is printed to stderr


class ProducerMessage(NamedTuple):
    """A message to send. If `partition` is None, `key` selects it."""

    value: bytes
    key: bytes | None = None
    partition: int | None = None


def create_batch_producer(settings: ConnectionSettings, *, idempotent: bool) -> Any:
    """Return an unstarted aiokafka producer for `send_in_batches`, bound to the running event loop."""
    return AIOKafkaProducer(
        **build_client_options(settings),
        max_batch_size=2**19,
        max_request_size=MAX_MESSAGE_BYTES,
        acks="all",
        enable_idempotence=idempotent,
    )


async def send_in_batches(producer: Any, topic: str, messages: Iterable[ProducerMessage]) -> dict[int, int]:
    """Send `messages` to `topic` as record batches, and return when the cluster has acknowledged all of them.

    Returns the offset of the last batch in each partition.
    """
    messages_by_partition = _group_by_partition(messages, len(await producer.partitions_for(topic)))
    results = await asyncio.gather(
        *(
            _send_to_partition(producer, TopicPartition(topic, partition), partition_messages)
            for partition, partition_messages in messages_by_partition.items()
        ),
        return_exceptions=True,  # so that no send is still in progress when the caller retries
    )
    offsets = {}
    for partition, result in zip(messages_by_partition, results, strict=True):
        if isinstance(result, BaseException):
            raise result
        offsets[partition] = result
    return offsets


async def _send_to_partition(producer: Any, partition: Any, messages: list[ProducerMessage]) -> int:
    """Send `messages` in order. A topic's `max.message.bytes` limits whole batches, so halve one that it rejects."""
    start, max_count, offset = 0, len(messages), -1
    while start < len(messages):
        batch = _build_batch(producer, islice(messages, start, start + max_count))
        count = batch.record_count()
        try:
            offset = (await (await producer.send_batch(batch, partition.topic, partition=partition.partition))).offset
            start += count
        except aiokafka.errors.MessageSizeTooLargeError:
            if count == 1:
                raise aiokafka.errors.MessageSizeTooLargeError(
                    f"a message of {len(messages[start].value):,} bytes exceeds max.message.bytes of {partition.topic}"
                ) from None
            max_count = count // 2
            if sequences := producer._txn_manager:  # an idempotent producer must reuse the rejected sequence numbers
                sequences.increment_sequence_number(partition, -count)
    return offset


def _group_by_partition(messages: Iterable[ProducerMessage], partition_count: int) -> dict[int, list[ProducerMessage]]:
    """Partition keyed messages as Kafka's default partitioner does, and the others round-robin."""
    messages_by_partition = defaultdict(list)
    for counter, message in enumerate(messages, random.randrange(partition_count)):
        _, key, partition = message
        if partition is None:
            partition = (counter if key is None else _hash_key(key) & 0x7FFFFFFF) % partition_count
        messages_by_partition[partition].append(message)
    return messages_by_partition


def _build_batch(producer: Any, messages: Iterable[ProducerMessage]) -> Any:
    """Return a batch of as many of the first `messages` as fit. An empty batch accepts any message."""
    batch, now_ms = producer.create_batch(), get_wall_time_ms()
    for value, key, _ in messages:
        if not batch.append(key=key, value=value, timestamp=now_ms):
            break
    return batch


@contextmanager
def open_bulk_producer(settings: ConnectionSettings) -> Iterator[BulkSend]:
    """Yield a blocking send function over an idempotent batch producer, for publishing entire logs."""

    async def create_producer() -> Any:
        return create_batch_producer(settings, idempotent=True)

    def send_values(topic: str, values: Iterable[bytes]) -> None:
        runner.run(asyncio.wait_for(send_in_batches(producer, topic, map(ProducerMessage, values)), _ACK_TIMEOUT_S))

    with asyncio.Runner() as runner:
        producer = runner.run(create_producer())
        try:
            runner.run(asyncio.wait_for(producer.start(), _ACK_TIMEOUT_S))
            yield send_values
        except aiokafka.errors.KafkaError as error:
            raise BrokerError(f"Kafka: {error}") from None
        except TimeoutError:
            raise BrokerError(f"Kafka sent no acknowledgement within {_ACK_TIMEOUT_S} s") from None
        finally:
            with suppress(TimeoutError):  # after a failure, `stop` would retry indefinitely
                runner.run(asyncio.wait_for(producer.stop(), _STOP_TIMEOUT_S))


class BlockingProducer:
    """A kafka-python producer whose `flush` raises delivery errors instead of discarding them."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._errors: list[Exception] = []

    def send(self, topic: str, value: bytes | None, key: bytes | None = None, partition: int | None = None) -> None:
        """Enqueue one message for `topic`. If `partition` is None, `key` selects it. No `value` is a tombstone."""
        self._producer.send(topic, value, key, partition=partition).add_errback(self._errors.append)

    def flush(self) -> None:
        """Wait for every enqueued message, and raise the first delivery error."""
        self._producer.flush()
        if self._errors:
            raise self._errors[0]


@contextmanager
def open_producer(settings: ConnectionSettings) -> Iterator[BlockingProducer]:
    """Yield a `BlockingProducer`, and flush it on normal exit."""
    options = {"linger_ms": 20, "batch_size": 2**15, "max_request_size": MAX_MESSAGE_BYTES}
    with translate_kafka_errors(), closing(create_client(KafkaProducer, settings, **options)) as client:
        producer = BlockingProducer(client)
        yield producer
        producer.flush()
