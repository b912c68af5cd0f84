"""The worker's producer, for forecasts, alerts, dead letters, journal blocks and control records."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import polars as pl
import tenacity
from aiokafka.errors import KafkaError, KafkaTimeoutError, UnknownTopicOrPartitionError

from ...core.errors import BrokerError
from ...core.time import HOUR_MS, get_wall_time_ms
from ..config.kafka import KafkaSettings
from ..kafka.admin import PartitionKey
from ..kafka.producers import ProducerMessage, create_batch_producer, send_in_batches
from ..kafka.topics import TopicNames
from ..processing.processor import ProcessorOutput
from ..schema.dead_letters import DeadLetter, build_dead_letters
from . import metrics
from .supervision import Watchdog, create_retry_policy

_SEND_BATCH_SIZE = 2000
_MAX_ALERT_DELAY_MS = HOUR_MS  # an older breakout is history, from a backfill or a long outage


class OutputProducer:
    """An at-least-once producer. Each method returns when the cluster has acknowledged all of its messages.

    A retry may duplicate a message. That is safe: shards drop rows by source offset, and forecasts have a `sequence`.
    """

    def __init__(self, producer: Any, names: TopicNames, watchdog: Watchdog) -> None:
        self._producer, self._names, self._watchdog = producer, names, watchdog
        self.on_dead_letters: Callable[[Sequence[DeadLetter]], None] | None = None
        self.alerts_topic_problem: str | None = None
        """Why the alerts topic is unavailable. No alert is sent meanwhile."""
        self.alerts_send_problem: str | None = None
        """Why the latest alerts were rejected."""

    async def publish_output(self, output: ProcessorOutput) -> None:
        """Send the forecasts, alerts and rejects of `output` to their topics."""
        if output.forecasts.height:
            await self.send_messages(self._names.forecasts, _build_messages(output.forecasts))
            metrics.FORECASTS.inc(output.forecasts.height)
        if output.alerts.height and not self.alerts_topic_problem:
            await self._publish_alerts(output.alerts)
        if output.rejects.height:
            await self.publish_dead_letters(build_dead_letters(output.rejects))

    async def publish_dead_letters(self, dead_letters: Sequence[DeadLetter]) -> None:
        """Send `dead_letters` to their topic, and then pass them to `on_dead_letters`."""
        messages = [ProducerMessage(msgspec.json.encode(dead_letter)) for dead_letter in dead_letters]
        await self.send_messages(self._names.dead_letters, messages)
        metrics.DEAD_LETTERS.inc(len(dead_letters))
        if self.on_dead_letters:
            await asyncio.to_thread(self.on_dead_letters, dead_letters)

    async def send_messages(self, topic: str, messages: Sequence[ProducerMessage]) -> None:
        """Send `messages` to `topic`, retrying transient errors until the watchdog's timeout."""
        for start in range(0, len(messages), _SEND_BATCH_SIZE):
            await self._send_with_retries(topic, messages[start : start + _SEND_BATCH_SIZE])

    async def append_block(self, journal: PartitionKey, encoded_block: bytes) -> int:
        """Send `encoded_block` to the partition `journal` as `send_messages` does, and return its offset."""
        topic, index = journal
        return (await self._send_with_retries(topic, [ProducerMessage(encoded_block, partition=index)]))[index]

    async def _publish_alerts(self, alerts: pl.DataFrame) -> None:
        """A deployment may lack the topic or the permission, so a rejection is reported and stops nothing."""
        if (recent := alerts.filter(pl.col("time_ms") >= get_wall_time_ms() - _MAX_ALERT_DELAY_MS)).height:
            try:
                await self.send_messages(self._names.alerts, _build_messages(recent))
                self.alerts_send_problem = None
            except BrokerError as error:
                self.alerts_send_problem = f"alerts are not sent: {error}"

    async def _send_with_retries(self, topic: str, messages: Sequence[ProducerMessage]) -> dict[int, int]:
        operation = f"sending to {topic}"

        def should_retry(error: BaseException) -> bool:
            return _is_transient(error) and not (topic == self._names.alerts and self.alerts_topic_problem)

        policy = create_retry_policy(operation, tenacity.retry_if_exception(should_retry))
        with self._watchdog.watch_operation(operation):
            try:
                offsets: dict[int, int] = await policy(send_in_batches, self._producer, topic, messages)
            except KafkaError as error:
                raise BrokerError(f"Kafka rejected a message for {topic}: {error}") from None
        return offsets


def _build_messages(frame: pl.DataFrame) -> list[ProducerMessage]:
    keys, values = (frame[column].cast(pl.Binary).to_list() for column in ("key", "json"))
    return list(map(ProducerMessage, values, keys, strict=True))


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, KafkaTimeoutError | UnknownTopicOrPartitionError):
        return True
    return isinstance(error, KafkaError) and bool(error.retriable)


@asynccontextmanager
async def open_output_producer(settings: KafkaSettings, watchdog: Watchdog) -> AsyncIterator[OutputProducer]:
    """Yield a connected `OutputProducer` whose sends `watchdog` monitors."""
    async with create_batch_producer(settings, idempotent=False) as producer:
        yield OutputProducer(producer, TopicNames(settings), watchdog)
