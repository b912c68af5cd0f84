import asyncio

import pytest
from aiokafka.errors import KafkaTimeoutError, MessageSizeTooLargeError, NotLeaderForPartitionError

from ripplecast.core.errors import BrokerError
from ripplecast.streams.config.kafka import TopicSettings
from ripplecast.streams.kafka.producers import ProducerMessage
from ripplecast.streams.kafka.topics import TopicNames
from ripplecast.streams.worker import producer
from ripplecast.streams.worker.supervision import Watchdog


def send_with_errors(monkeypatch, errors):
    """Send one message through a client that first raises each of `errors`, and return the number of attempts."""
    attempts = []

    async def send_in_batches(client, topic, messages):
        attempts.append(messages)
        if len(attempts) <= len(errors):
            raise errors[len(attempts) - 1]

    monkeypatch.setattr(producer, "send_in_batches", send_in_batches)
    output_producer = producer.OutputProducer(None, TopicNames(TopicSettings()), Watchdog(60))
    asyncio.run(output_producer.send_messages("topic", [ProducerMessage(b"value")]))
    return len(attempts)


def test_transient_errors_are_retried(monkeypatch):
    assert send_with_errors(monkeypatch, [NotLeaderForPartitionError(), KafkaTimeoutError()]) == 3


def test_permanent_error_raises_broker_error(monkeypatch):
    with pytest.raises(BrokerError, match="rejected a message for topic"):
        send_with_errors(monkeypatch, [MessageSizeTooLargeError()])
