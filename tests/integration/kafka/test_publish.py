import asyncio
import json
import subprocess
import time

import pytest
from kafka import KafkaConsumer
from kafka.partitioner.default import murmur2

from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.kafka.producers import ProducerMessage, create_batch_producer, send_in_batches
from support.commands import RIPPLECAST_EXECUTABLE, build_environment, wait_until
from support.traffic import TrafficGenerator, assert_tables_match_oracle, wait_for_watermark, write_log

pytestmark = pytest.mark.kafka


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def count_input_messages(deployment):
    partitions = deployment.cluster.list_partitions(deployment.topic_names.inputs.values())
    return sum(deployment.cluster.get_end_offsets(partitions).values())


def consume_records(deployment, topic, count):
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=deployment.overrides["broker"],
        auto_offset_reset="earliest",
        consumer_timeout_ms=60_000,
    )
    try:
        return [next(consumer) for _ in range(count)]
    finally:
        consumer.close()


def test_batches_preserve_order_and_use_the_default_partitioner(deployment):
    async def send_messages(messages):
        async with create_batch_producer(deployment.settings, idempotent=False) as producer:
            await send_in_batches(producer, deployment.topic_names.forecasts, messages)

    deployment.create_topics()
    messages = [ProducerMessage(b"%05d" % index * 400, b"effort %d" % (index % 50)) for index in range(3000)]
    asyncio.run(send_messages(messages))
    records = consume_records(deployment, deployment.topic_names.forecasts, len(messages))
    assert all(record.partition == (murmur2(record.key) & 0x7FFFFFFF) % 3 for record in records)
    by_key = sorted((ProducerMessage(record.value, record.key) for record in records), key=lambda message: message.key)
    assert by_key == sorted(messages, key=lambda message: message.key)


def test_speed_delays_each_event_until_its_scaled_event_time(deployment, tmp_path):
    (tmp_path / "clicks.csv").write_text("user_id,ts\nu0,1704067200\nu1,1704067300\nu2,1704067500\nbad,soon\n")
    start_time_s = time.time()
    deployment.run_command("publish", tmp_path / "clicks.csv", "--speed", 100)
    records = consume_records(deployment, deployment.topic_names.inputs["clicks"], 3)
    delays_s = {json.loads(record.value)["user_id"]: record.timestamp / 1000 - start_time_s for record in records}
    assert delays_s["u0"] <= delays_s["u1"] <= delays_s["u2"]
    assert delays_s["u1"] >= 1
    assert delays_s["u2"] >= 3
    assert [dead_letter["line"] for dead_letter in deployment.read_messages("dead_letters")] == [5]


def test_interrupted_repeated_and_overlapping_runs_count_each_event_once(deployment, tmp_path, cache_directory):
    traffic = TrafficGenerator(60)
    events = traffic.generate_events(1500)
    first_log, first_end_s = write_log(tmp_path / "first", events), traffic.time_s
    # The second export repeats the later part of the first, and lists its efforts again.
    overlap = [item for item in events if item[1]["ts"] >= events[700][1]["ts"] or item[1].get("type") == "effort"]
    second_log = write_log(
        tmp_path / "second", overlap + traffic.generate_events(300) + traffic.generate_final_events(), "csv"
    )
    worker = deployment.add_worker().start(dedupe_days=1e-6, sweep_interval_s=0.1)

    command = [RIPPLECAST_EXECUTABLE, "publish", first_log, "--speed", "20000"]
    with subprocess.Popen(command, env=build_environment(**deployment.overrides)) as process:
        wait_until(lambda: count_input_messages(deployment) > 500)
        process.kill()
    sent_count = count_input_messages(deployment)
    summary = json.loads(deployment.run_command("publish", first_log, "--json").stdout)
    event_count = sum(summary["events"].values())
    assert event_count > sent_count
    assert summary["notes"][-1].startswith("Resumed after the ")
    assert count_input_messages(deployment) < event_count + sent_count / 2
    assert not list(cache_directory.glob("*/*"))

    wait_for_watermark(worker, first_end_s + 5)  # by then every `event_id` has expired
    deployment.run_command("publish", second_log)
    deployment.run_command("publish", first_log)
    deployment.wait_until_processed()
    wait_for_watermark(worker, traffic.time_s)
    worker.query_when_available(lambda shard_reader: assert_tables_match_oracle(shard_reader, traffic))
    assert not worker.query_when_available(load_history).efforts["incomplete"].any()


def test_message_rejected_by_the_broker_fails_the_command(deployment, tmp_path):
    deployment.admin.create_topics(
        {
            deployment.topic_names.inputs["clicks"]: {
                "num_partitions": 1,
                "replication_factor": 1,
                "configs": {"max.message.bytes": "100"},
            }
        }
    )
    (tmp_path / "clicks.csv").write_text(f"user_id,ts\n{'u' * 200},1704067200\n")
    stderr = deployment.run_command("publish", tmp_path / "clicks.csv", expected_status=1).stderr
    assert stderr.startswith("ripplecast: Kafka:")
    assert stderr.count("\n") == 1
