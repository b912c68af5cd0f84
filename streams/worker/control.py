"""The worker's in-memory view of the control topic, whose formats are in `kafka.control_records`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiokafka import TopicPartition

from ...core.errors import JournalLossError
from ..config.kafka import KafkaSettings
from ..kafka.admin import ClusterAdmin
from ..kafka.connection import build_client_options
from ..kafka.consumer import RawRecordConsumer
from ..kafka.control_records import build_fit_error_key, build_refusal_key, parse_erasure_key
from ..kafka.producers import ProducerMessage
from ..kafka.topics import TopicNames
from .producer import OutputProducer


class ControlTable:
    """The latest value of each control key, and the hashed ids of all erased users."""

    def __init__(self, consumer: Any, names: TopicNames, admin: ClusterAdmin, producer: OutputProducer) -> None:
        self._consumer, self._admin, self._producer = consumer, admin, producer
        self._partition = TopicPartition(names.control, 0)
        self._refusal_key, self._fit_error_key = build_refusal_key(names), build_fit_error_key(names)
        self._values: dict[bytes, bytes] = {}
        self.erased_users: frozenset[int] = frozenset()
        consumer.assign([self._partition])

    async def get_value(self, key: str, value_type: Any) -> Any:
        """Return the value of `key` as `value_type`, or None if it has none. Call this only before `run`."""
        await self._read_to_end()
        return msgspec.json.decode(self._values.get(key.encode(), b"null"), type=value_type | None)

    async def set_value(self, key: str, value: object) -> None:
        """Write `value` under `key`."""
        message = ProducerMessage(msgspec.json.encode(value), key.encode(), 0)
        await self._producer.send_messages(self._partition.topic, [message])

    async def get_or_create_value[T](self, key: str, default: T, value_type: type[T]) -> T:
        """Return the value of `key`, first writing `default` if it has none. Call this only before `run`."""
        if await self.get_value(key, value_type) is None:
            await self.set_value(key, default)
        value: T = await self.get_value(key, value_type)
        return value

    def get_fit_error(self) -> str | None:
        """Return why the latest network fit failed, or None if it did not."""
        error: str | None = msgspec.json.decode(self._values.get(self._fit_error_key.encode(), b"null"))
        return error

    async def set_fit_error(self, error: str) -> None:
        """Record that a network fit failed with `error`."""
        await self.set_value(self._fit_error_key, error)

    def get_refusal(self) -> str | None:
        """Return the cause of the journal loss that some worker has recorded, if any."""
        cause: str | None = msgspec.json.decode(self._values.get(self._refusal_key.encode(), b"null"))
        return cause

    async def set_refusal(self, cause: str | None) -> None:
        """Stop every worker of the deployment because of `cause`, or let them run again if it is None."""
        await self.set_value(self._refusal_key, cause)

    def raise_if_refused(self) -> None:
        """Raise `JournalLossError` if a refusal is recorded."""
        if cause := self.get_refusal():
            raise JournalLossError(cause)

    async def run(self) -> None:
        """Apply new control records until cancelled, or until one of them is a refusal."""
        while True:
            await self._poll_records(timeout_ms=60_000)
            self.raise_if_refused()

    async def _read_to_end(self) -> None:
        end_offset = self._admin.get_end_offsets([self._partition])[self._partition]
        while await self._consumer.position(self._partition) < end_offset:
            await self._poll_records(timeout_ms=200)

    async def _poll_records(self, timeout_ms: int) -> None:
        erased_users = set()
        for record in (await self._consumer.getmany(timeout_ms=timeout_ms)).get(self._partition, []):
            if (user := parse_erasure_key(record.key)) is None:
                self._values[record.key] = record.value
            else:
                erased_users.add(user)
        self.erased_users |= erased_users


@asynccontextmanager
async def open_control_table(
    settings: KafkaSettings, admin: ClusterAdmin, producer: OutputProducer
) -> AsyncIterator[ControlTable]:
    """Yield a `ControlTable` positioned at the start of the control topic."""
    options = build_client_options(settings)
    async with RawRecordConsumer(**options, auto_offset_reset="earliest", fetch_max_wait_ms=10_000) as consumer:
        yield ControlTable(consumer, TopicNames(settings), admin, producer)
