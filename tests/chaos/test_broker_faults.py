import asyncio
import json

import pytest
from kafka import TopicPartition

from ripplecast.streams.kafka.consumer import RawRecordConsumer
from support.brokers import create_broker
from support.commands import wait_until
from support.deployment import Deployment
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = [pytest.mark.kafka, pytest.mark.chaos]


def test_worker_recovers_from_a_broker_restart(tmp_path):
    with create_broker(tmp_path / "kafka") as kafka, Deployment(kafka.address, tmp_path) as deployment:
        traffic, worker = TrafficGenerator(8), deployment.add_worker().start()
        deployment.send_events(traffic.generate_events(5000))
        kafka.stop()
        wait_until(lambda: worker.http_get("/readyz")[0] == 503)
        assert worker.http_get("/healthz")[0] == 200
        kafka.start()
        deployment.send_events(traffic.generate_events())
        assert_exactly_once(worker, traffic)
        assert len(worker.read_log().splitlines()) < 1000


def test_closing_a_consumer_during_retry_backoff_does_not_cancel_its_caller(tmp_path, caplog):
    async def consume_until_broker_stops(kafka, topic):
        async with RawRecordConsumer(topic, bootstrap_servers=kafka.address, retry_backoff_ms=5000) as consumer:
            await consumer.position(*consumer.assignment())
            await asyncio.to_thread(kafka.stop)
            assert "Failed fetch" in caplog.text
        return asyncio.all_tasks() - {asyncio.current_task()}

    with create_broker(tmp_path / "kafka") as kafka, Deployment(kafka.address, tmp_path) as deployment:
        deployment.create_topics()
        assert not asyncio.run(consume_until_broker_stops(kafka, deployment.topic_names.control))


def test_recreated_input_topic_loses_no_new_event(deployment):
    traffic, worker = TrafficGenerator(9), deployment.add_worker().start()
    deployment.send_events(traffic.generate_events(600))
    deployment.wait_until_processed()
    topics = list(deployment.topic_names.inputs.values())
    deployment.admin.delete_topics(topics)
    wait_until(lambda: not deployment.cluster.describe_topics(topics))
    deployment.create_topics()
    deployment.send_events(traffic.generate_events(3000))  # so that the new offsets exceed the stored source offsets
    assert_exactly_once(worker, traffic)
    assert "deleted and made again" in worker.read_log()


def test_input_deleted_by_retention_is_reported_in_log_dead_letters_and_metrics(deployment):
    traffic, worker = TrafficGenerator(10), deployment.add_worker().start()
    deployment.send_events(traffic.generate_events())
    deployment.wait_until_processed()
    worker.stop()
    deployment.send_events([("clicks", {"user_id": "lost", "category": "c0", "ts": traffic.time_s})] * 50)
    end_offsets = deployment.cluster.get_end_offsets(
        deployment.cluster.list_partitions([deployment.topic_names.inputs["clicks"]])
    )
    deployment.admin.delete_records({TopicPartition(*partition): end for partition, end in end_offsets.items()})
    deployment.send_events(traffic.generate_events())

    assert_exactly_once(worker.start(), traffic)
    errors = [entry for entry in map(json.loads, worker.read_log().splitlines()) if entry["level"] == "error"]
    assert any("deleted before they were read" in entry["message"] for entry in errors)
    assert all(
        "deleted before they were read" in dead_letter["reason"]
        for dead_letter in deployment.read_messages("dead_letters")
    )
    assert 'ripplecast_input_gaps_total{stream="clicks"}' in worker.http_get("/metrics")[1]


def test_invalid_events_become_dead_letters_and_processing_continues(deployment):
    click = {"user_id": "u1", "category": "c0", "ts": 1_704_067_200}
    invalid_utf8 = b"\xff\xfe not text"
    invalid_messages = [
        b"",
        invalid_utf8,
        b'{"user_id": "u1"',
        b"[" * 100_000,
        json.dumps({"__faust": {"ns": "os.system"}}).encode(),
        json.dumps({**click, "user_id": "x" * 900_000}).encode(),
        json.dumps({**click, "ts": "2199-01-01T00:00:00Z"}).encode(),
    ]
    traffic, worker = TrafficGenerator(11), deployment.add_worker().start()
    for message in invalid_messages:
        deployment.send_events(
            [*traffic.generate_events(200), *((stream, message) for stream in traffic.unique_events)]
        )
    assert_exactly_once(worker, traffic)

    dead_letters = deployment.read_messages("dead_letters")
    assert len(dead_letters) == 3 * len(invalid_messages)
    assert all({"reason", "topic", "partition", "offset"} <= dead_letter.keys() for dead_letter in dead_letters)
    originals = {dead_letter.get("original", "").encode() for dead_letter in dead_letters}
    assert originals >= set(invalid_messages) - {invalid_utf8}
