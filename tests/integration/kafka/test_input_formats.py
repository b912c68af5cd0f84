"""Framed messages and extra input topics, on a real broker with a mock Schema Registry."""

import json

import pytest

from ripplecast.core.time import HOUR_MS, get_wall_time_ms
from ripplecast.streams.kafka.producers import open_producer
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from support import feedback_oracle, network_oracle
from support.commands import wait_until
from support.ingest import write_files
from support.schema_registry import run_schema_registry
from support.traffic import wait_for_watermark

pytestmark = pytest.mark.kafka

START_MS = get_wall_time_ms() - 240 * HOUR_MS
STREAMS_BY_KIND = {"visits": "visits", "clicks": "clicks", "efforts": "feedback", "feedback": "feedback"}
# The last comment is dated after every horizon, so that a replay and a worker end with the same checkpoints.
COMMENT_TIMES_MS = [*(START_MS + index * HOUR_MS // 4 for index in range(1, 40)), START_MS + 230 * HOUR_MS]
EVENTS = {
    "visits": [
        {"user_id": f"u{index % 7}", "page": f"https://a.com/{index % 5}", "ts": START_MS + index}
        for index in range(40)
    ],
    "clicks": [{"user_id": f"u{index % 7}", "category": "Tea", "ts": START_MS + index} for index in range(40)],
    "efforts": [
        {"type": "effort", "effort_id": f"e{index}", "brand_id": "b", "ts": START_MS + index, "text": "é"}
        for index in range(4)
    ],
    "feedback": [
        {"type": "feedback", "effort_id": f"e{index % 4}", "brand_id": "b", "user_id": f"u{index % 7}", "ts": time_ms}
        for index, time_ms in enumerate(COMMENT_TIMES_MS)
    ],
}


def assert_tables_equal_those_of_a_replay(deployment, worker, directory):
    write_files(directory / "log", {f"{kind}.jsonl": events for kind, events in EVENTS.items()})
    deployment.run_command("replay", directory / "log", "--out", directory / "out")
    deployment.wait_until_processed()
    wait_for_watermark(worker, COMMENT_TIMES_MS[-1] / 1000)
    assert deployment.read_messages("dead_letters") == []
    with DirectoryShardReader(directory / "out" / "state") as replayed:
        for oracle in (network_oracle, feedback_oracle):
            assert worker.query_when_available(oracle.read_stored_tables) == oracle.read_stored_tables(replayed)


def test_framed_messages_give_the_tables_of_plain_json_after_a_registry_outage(deployment, tmp_path):
    with run_schema_registry() as registry:
        messages = []
        for kind, events in EVENTS.items():
            encodings = [events, *(registry.frame_events(name, events) for name in ("AVRO", "PROTOBUF", "JSON"))]
            messages += [(STREAMS_BY_KIND[kind], encodings[index % 4][index]) for index in range(len(events))]
        registry.failure = (503, {})
        deployment.create_topics()
        deployment.send_events(messages)
        worker = deployment.add_worker().start(schema_registry_url=registry.url)
        wait_until(lambda: registry.request_count > 6)
        assert "Schema Registry" in worker.read_log()
        registry.failure = None
        assert_tables_equal_those_of_a_replay(deployment, worker, tmp_path)


def test_extra_topics_with_their_own_mappings_give_the_same_tables_across_a_restart(deployment, tmp_path):
    deployment.overrides |= {
        "extra_topics": "efforts=db.posts,feedback=comments,clicks=app",
        "preset": "db.posts:debezium",
        "map": "db.posts:effort_id=id,comments:ts=at,comments:effort_id=post,app:user_id=device",
        "set": "comments:brand_id=b",
    }
    posts = [{"id": event["effort_id"], "brand_id": "b", "ts": event["ts"], "text": "é"} for event in EVENTS["efforts"]]
    messages = {
        "db.posts": [{"op": "c", "after": post, "source": {"table": "posts"}} for post in posts],
        "comments": [
            {"post": event["effort_id"], "at": event["ts"], "user_id": event["user_id"]}
            for event in EVENTS["feedback"][1::2]
        ],
        "brand-feedback": EVENTS["feedback"][::2],
        "app": [event | {"device": event["user_id"], "user_id": None} for event in EVENTS["clicks"][1::2]],
        "ad-clicks": EVENTS["clicks"][::2],
        "page-visits": EVENTS["visits"],
    }
    deployment.create_topics()
    with open_producer(deployment.settings) as producer:
        for topic, events in messages.items():
            for event in events:
                producer.send(deployment.settings.prefix + topic, json.dumps(event).encode())
    worker = deployment.add_worker().start()
    deployment.wait_until_processed()
    worker.stop()
    for stream, group in deployment.topic_names.intake_groups.items():  # so that it resumes from the journal
        partitions = deployment.cluster.list_partitions(deployment.topic_names.list_input_names(stream))
        deployment.cluster.set_committed_offsets(group, dict.fromkeys(partitions, -1))
    assert_tables_equal_those_of_a_replay(deployment, worker.start(), tmp_path)
