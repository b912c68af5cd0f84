import json
import shutil
import subprocess
import sys
import time

import pytest
from kafka import KafkaConsumer, KafkaProducer
from local_kafka import find_free_port

from ripplecast.core.ids import hash_name
from ripplecast.streams.client.tailing import tail_topic
from ripplecast.streams.processing.status import get_stream_status
from support.commands import run_cli, wait_until
from support.real_logs import REPOSITORY_ROOT
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = pytest.mark.kafka
CLICK = {"user_id": "u1", "category": "c0", "ts": 1_704_067_200}


def count_processed_clicks(worker):
    worker.deployment.wait_until_processed()
    return worker.query_when_available(lambda reader: get_stream_status(reader, "clicks"))["events"]


def test_example_producer_and_consumer_exchange_an_effort_and_its_forecast(deployment, broker):
    worker, names = deployment.add_worker().start(), deployment.topic_names
    command = [sys.executable, REPOSITORY_ROOT / "examples/consumer.py", broker.address, names.forecasts]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as consumer:
        try:
            producer = [
                sys.executable,
                REPOSITORY_ROOT / "examples/producer.py",
                broker.address,
                names.inputs["feedback"],
            ]
            subprocess.run(producer, check=True)
            # Nothing more is published, so only the idle advance of the watermark can trigger the checkpoint.
            wait_until(
                lambda: any(message["trigger"] == "checkpoint" for message in deployment.read_messages("forecasts"))
            )
            assert any(message["observed"] == 3 for message in deployment.read_messages("forecasts"))
            assert any("3 so far" in line for line in consumer.stdout)
        finally:
            consumer.kill()
    assert "acme" in deployment.run_command("tail", "forecasts", "--from-start", "--limit", 1).stdout
    assert 'ripplecast_events_total{stream="feedback"} 4.0' in worker.http_get("/metrics")[1]
    worker.stop()
    assert json.loads(worker.read_log().splitlines()[-1])["message"] == "stopped"


def test_periodic_refit_publishes_weights_that_a_plain_consumer_reads(deployment, broker, tmp_path):
    deployment.add_worker().start(refit_interval_s=1)
    run_cli("generate", "--out", tmp_path / "log", "--users", 1000, "--categories", 3, "--efforts", 0)
    deployment.run_command("publish", tmp_path / "log")
    options = {"bootstrap_servers": broker.address, "auto_offset_reset": "earliest", "consumer_timeout_ms": 90_000}
    consumer = KafkaConsumer(deployment.topic_names.utility, **options)
    record = next(consumer)
    consumer.close()
    message = json.loads(record.value)
    weights = message["weights"]
    assert record.key.decode() == message["category"]
    assert weights["own"] + weights["population"] + sum(weights["networks"].values()) == pytest.approx(1)


def test_start_from_latest_aborted_transactions_compression_and_resend(deployment, broker, tmp_path):
    deployment.create_topics()
    deployment.send_events([("clicks", CLICK)] * 5)
    worker, topic = deployment.add_worker().start(start_from="latest"), deployment.topic_names.inputs["clicks"]
    assert count_processed_clicks(worker) == 0

    producer = KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic, compression_type="gzip")
    producer.init_transactions()
    for end_transaction in (producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        producer.send(topic, json.dumps(CLICK).encode()).get(30)
        end_transaction()
    producer.close()
    wait_until(lambda: count_processed_clicks(worker))
    assert count_processed_clicks(worker) == 1

    deployment.send_events([("clicks", {**CLICK, "ts": "soon"})])
    deployment.wait_until_processed()
    dead_letter = deployment.run_command("tail", "dead-letters", "--to-end", "--json").stdout
    (tmp_path / "corrected.jsonl").write_text(dead_letter.replace("soon", "2024-01-02T00:00:00Z"))
    deployment.run_command("resend", tmp_path / "corrected.jsonl")
    assert count_processed_clicks(worker) == 2


def test_start_from_timestamp_skips_earlier_messages(deployment):
    deployment.create_topics()
    deployment.send_events([("clicks", CLICK)] * 5)
    time.sleep(0.05)
    start_time_ms = time.time_ns() // 1_000_000
    deployment.send_events([("clicks", CLICK)] * 2)
    assert count_processed_clicks(deployment.add_worker().start(start_from=start_time_ms)) == 2


def test_erased_user_stays_erased_after_an_older_snapshot_is_restored(deployment, tmp_path):
    snapshots = tmp_path / "snapshots"
    deployment.overrides["snapshot_dir"] = str(snapshots)
    traffic, worker = TrafficGenerator(12), deployment.add_worker().start()
    events = traffic.generate_events()
    erased_user_events = [
        (stream, {**event, "user_id": "erased-user", "event_id": None})
        for stream, event in events
        if stream != "feedback"
    ]
    deployment.send_events([*events, *erased_user_events[:200]])
    deployment.wait_until_processed()

    def find_snapshots_with_user():
        return [
            path
            for path in snapshots.glob("*/*.snapshot")
            if hash_name("erased-user").to_bytes(8, "little") in path.read_bytes()
        ]

    def is_user_stored():
        return "c0" in worker.run_command("query", "user", "erased-user", "--json", expected_status=None).stdout

    worker.stop()
    worker.start(snapshot_interval_s=0.1)
    wait_until(find_snapshots_with_user)
    worker.stop()
    worker.start()
    assert is_user_stored()
    worker.run_command("forget", "erased-user")
    assert not is_user_stored()

    worker.kill()
    shutil.rmtree(worker.state_directory)
    deployment.send_events(erased_user_events[200:])
    worker.start()
    deployment.wait_until_processed()
    assert "restored" in worker.read_log()
    assert not is_user_stored()


def test_startup_errors_name_their_cause(deployment):
    traffic, worker = TrafficGenerator(13), deployment.add_worker()

    def get_startup_error(**settings):
        lines = deployment.run_command(
            "worker", **{"state": worker.state_directory, "port": 0, "expected_status": 1, **settings}
        ).stderr.splitlines()
        assert len(lines) == 1
        return lines[0]

    assert "does not exist" in get_startup_error(create_topics=False)
    assert "cannot reach Kafka" in get_startup_error(broker=f"127.0.0.1:{find_free_port()}", broker_timeout_s=1)
    worker.start()
    deployment.send_events(traffic.generate_events(300))
    assert "locked" in get_startup_error()
    worker.stop()
    assert "holds 2 shards" in get_startup_error(shards=3)
    assert "horizons" in get_startup_error(horizons="1h,2h")
    # The check does not recognize this short form as loopback, but a server that skipped it would still bind there.
    assert "needs a token" in get_startup_error(host="127.1", expected_status=2)

    (worker.state_directory / "clicks-0" / "CURRENT").write_text("garbage")
    assert worker.start(wait=False).process.wait(60) == 1
    assert "damaged" in worker.read_log()
    shutil.rmtree(worker.state_directory / "clicks-0")
    assert_exactly_once(worker.start(), traffic)


def test_efforts_published_without_feedback_are_not_marked_incomplete(deployment, tmp_path):
    (tmp_path / "efforts.csv").write_text("effort_id,brand_id,ts\ne1,acme,2024-01-01T00:00:00Z\n")
    deployment.run_command("publish", tmp_path / "efforts.csv")
    (sent,) = tail_topic(deployment.topic_names.inputs["feedback"], deployment.settings, from_start=True, to_end=True)
    assert "incomplete" not in json.loads(sent)
