"""Backfills, fast clocks and slow partitions, on real workers."""

import json
import os
import time

import pytest

from ripplecast.core.time import DAY_MS, MINUTE_MS, get_wall_time_ms
from ripplecast.streams.feedback.queries.brands import get_brand_report
from ripplecast.streams.feedback.queries.efforts import get_effort_report
from ripplecast.streams.feedback.queries.event_time import get_event_time_status, get_retraining_state
from ripplecast.streams.kafka.producers import open_producer
from support.commands import wait_until
from support.delivery import index_last_messages
from support.feedback import START_MS, FeedbackHarness, generate_events
from support.feedback_oracle import compute_expected_tables
from support.traffic import wait_for_watermark

pytestmark = pytest.mark.kafka


def build_event(event_type, effort_id, time_ms, brand_id="acme", **fields):
    return {"type": event_type, "effort_id": effort_id, "brand_id": brand_id, "ts": time_ms, **fields}


def send_to_partitions(deployment, events_by_partition):
    with open_producer(deployment.settings) as producer:
        for partition, events in events_by_partition.items():
            for event in events:
                producer.send(
                    deployment.topic_names.inputs["feedback"], json.dumps(event).encode(), partition=partition
                )


def test_backfill_behind_a_live_post_is_learned_by_itself_and_through_a_kill(deployment, tmp_path):
    rows = generate_events(900, day_count=180)
    rows = [row for row in rows if row["ts"] < START_MS + 200 * DAY_MS]
    reference = FeedbackHarness(tmp_path / "reference").replay_events(rows, until_ms=400 * DAY_MS)
    expected_usual = get_brand_report(reference.shard_reader, "cove").usual
    reference.store.close()
    worker, now_ms = deployment.add_worker().start(), get_wall_time_ms()
    deployment.send_events([("feedback", build_event("effort", "live", now_ms, "other"))])
    wait_for_watermark(worker, now_ms / 1000)

    def convert_row(row):
        fields = {name: value for name, value in row.items() if name != "is_effort"}
        return {"type": "effort" if row["is_effort"] else "feedback", "brand_id": row["effort_id"][:4], **fields}

    def get_status():
        return worker.query_when_available(get_event_time_status)

    deployment.send_events([("feedback", convert_row(row)) for row in rows])
    wait_until(lambda: get_status().retraining == "running")
    worker.kill()
    worker.start()
    deployment.send_events([("feedback", build_event("feedback", "live", get_wall_time_ms(), "other"))])
    wait_until(lambda: (status := get_status()).retrainings and status.retraining == "idle", 120)
    assert worker.query_when_available(lambda reader: get_brand_report(reader, "cove")).usual == expected_usual
    last_messages = index_last_messages(deployment.read_messages("forecasts"))
    expected_counts = {name: counts.total() for name, counts in compute_expected_tables(rows)["feedback"].items()}
    assert {name: message["observed"] for name, message in last_messages.items()} == expected_counts | {"live": 1}

    retraining_count = get_status().retrainings
    assert "is retrained" in worker.run_command("retrain").stdout
    (state,) = worker.query_when_available(lambda reader: list(reader.query_all_shards(get_retraining_state)))
    assert state.completed_count == retraining_count + 1
    assert json.loads(worker.http_get("/api/health")[1])["event_time"]["retrainings"] == retraining_count + 1
    wait_until(lambda: f"ripplecast_retrainings {retraining_count + 1}.0" in worker.http_get("/metrics")[1])


def test_fast_clock_moves_neither_an_age_nor_the_watermark_of_a_catch_up(deployment):
    deployment.overrides |= {"horizons": "2s,1h", "lateness_s": 0.5}
    worker, launch_ms = deployment.add_worker().start(), get_wall_time_ms()
    fast_response = build_event("feedback", "fast", launch_ms + 50 * MINUTE_MS)
    send_to_partitions(deployment, {0: [build_event("effort", "fast", launch_ms)], 1: [fast_response]})
    wait_until(lambda: any(message["observed"] for message in deployment.read_messages("forecasts")))
    report = worker.query_when_available(lambda reader: get_effort_report(reader, "fast"))
    assert report.forecast.age_s <= (get_wall_time_ms() - launch_ms) / 1000
    worker.stop()

    # The backlog is several fetches long, and its responses come last.
    start_ms = get_wall_time_ms() + 1000
    time.sleep(4)
    efforts = [build_event("effort", f"e{index}", start_ms + index) for index in range(100)]
    padding = [build_event("effort", "padding", start_ms, text=os.urandom(50_000).hex()) for _ in range(80)]
    responses = [build_event("feedback", f"e{index}", start_ms + 1000) for index in range(100)]
    send_to_partitions(deployment, {0: efforts, 1: [fast_response, *padding, *responses]})
    worker.start()
    wait_for_watermark(worker, start_ms / 1000 + 3)
    messages = [message for message in deployment.read_messages("forecasts") if message["effort_id"].startswith("e")]
    assert [m["observed"] for m in messages if (m["trigger"], m["age_s"]) == ("checkpoint", 2)] == [1] * 100
    assert max(message["age_s"] for message in deployment.read_messages("forecasts")) < 600


def test_busy_partition_that_runs_behind_holds_the_watermark(deployment):
    deployment.overrides |= {"horizons": "6s,1h", "idle_s": 3}
    worker, topic = deployment.add_worker().start(), deployment.topic_names.inputs["feedback"]
    launch_ms, response_times_ms = get_wall_time_ms() - 2 * MINUTE_MS, []
    with open_producer(deployment.settings) as producer:
        producer.send(topic, json.dumps(build_event("effort", "slow", launch_ms)).encode(), partition=0)
        while not response_times_ms or response_times_ms[-1] < launch_ms + 7000:
            now_ms = get_wall_time_ms()
            response_times_ms.append(now_ms - 2 * MINUTE_MS)
            events = build_event("feedback", "slow", response_times_ms[-1]), build_event("effort", "live", now_ms)
            for partition, event in enumerate(events):
                producer.send(topic, json.dumps(event).encode(), partition=partition)
            producer.flush()
            time.sleep(0.05)
    wait_for_watermark(worker, launch_ms / 1000 + 6)
    messages = [message for message in deployment.read_messages("forecasts") if message["effort_id"] == "slow"]
    expected_count = sum(time_ms <= launch_ms + 6000 for time_ms in response_times_ms)
    assert [m["observed"] for m in messages if (m["trigger"], m["age_s"]) == ("checkpoint", 6)] == [expected_count]
    assert not any(message["trigger"] == "correction" for message in messages)
