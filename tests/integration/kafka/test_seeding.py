import json

import pytest

from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.kafka.journal import KafkaJournalPartition
from ripplecast.streams.networks.fit.job import load_latest_utility
from ripplecast.streams.replay.maintenance import erase_user_in_state
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.schema.journal import BLOCK_FORMAT_VERSION, JournalBlock, encode_split_block
from ripplecast.streams.worker.intake.partitioning import partition_by_shard
from support.ingest import decode_to_frames
from support.traffic import TrafficGenerator, assert_tables_match_oracle, wait_for_watermark, write_log

pytestmark = pytest.mark.kafka


def journal_clicks_on_one_shard(deployment, clicks):
    """Imitate a worker that was killed after it had journaled one shard's block of a fetch of `clicks`."""
    topic = deployment.topic_names.inputs["clicks"]
    (offset,) = deployment.cluster.get_end_offsets([(topic, 0)]).values()
    deployment.send_events(("clicks", click) for click in clicks)
    rows = decode_to_frames("clicks", clicks).rows
    rows = partition_by_shard(rows.with_columns(rows["position"] - 100 + offset), "clicks", 2)[0]
    block = JournalBlock(BLOCK_FORMAT_VERSION, 0, rows, {0: deployment.cluster.describe_topics([topic])[topic].id})
    journal = KafkaJournalPartition(
        deployment.settings, deployment.cluster, (deployment.topic_names.journals["clicks"], 0)
    )
    journal.append_blocks(encode_split_block(block))


def test_replay_seeds_a_deployment_that_then_changes_its_settings_and_shard_counts(deployment, tmp_path):
    deployment.overrides |= {"partitions": 1}
    traffic, state_directory = TrafficGenerator(90), tmp_path / "out/state"
    history = write_log(tmp_path / "history", traffic.generate_events(3000))
    run_replay([history], tmp_path / "out", create_settings())
    erase_user_in_state(state_directory, "erased-in-replay", create_settings())
    deployment.run_command("seed", state_directory)
    assert "has state already" in deployment.run_command("seed", state_directory, expected_status=1).stderr

    deployment.run_command("publish", history)
    deployment.send_events(traffic.generate_events(300))
    worker = deployment.add_worker().start()
    deployment.wait_until_processed()
    worker.run_command("forget", "erased-in-worker", expected_status=None)
    changes = {"generation": 2, "shards": 3, "feedback_shards": 2, "horizons": "30min,8h,7d"}
    assert "still has members" in deployment.run_command("reconfigure", expected_status=1, **changes).stderr
    worker.stop()
    events = traffic.generate_events(300)
    journal_clicks_on_one_shard(deployment, [event for stream, event in events if stream == "clicks"])
    deployment.send_events(item for item in events if item[0] != "clicks")

    worker_options = {"expected_status": 1, "state": tmp_path / "unused", "port": 0}
    assert "has no complete state" in deployment.run_command("worker", **worker_options, **changes).stderr
    assert "Changed shards: 2 -> 3" in deployment.run_command("reconfigure", **changes).stdout
    assert "has been replaced" in deployment.run_command("worker", **worker_options).stderr
    old_journals = deployment.cluster.list_partitions(deployment.topic_names.journals.values())
    assert deployment.cluster.get_start_offsets(old_journals) == deployment.cluster.get_end_offsets(old_journals)
    deployment.overrides |= changes
    erased_clicks = [
        ("clicks", {"user_id": f"erased-in-{name}", "ts": traffic.time_s}) for name in ("replay", "worker")
    ]
    deployment.send_events(erased_clicks + traffic.generate_events(300) + traffic.generate_final_events())
    worker.start()
    deployment.wait_until_processed()
    wait_for_watermark(worker, traffic.time_s)

    worker.query_when_available(lambda shard_reader: assert_tables_match_oracle(shard_reader, traffic))
    assert len(worker.query_when_available(load_latest_utility).categories) == 5
    replayed = map(json.loads, (tmp_path / "out/forecasts.jsonl").read_text().splitlines())
    last_messages = {}
    for message in [*replayed, *deployment.read_messages("forecasts")]:
        previous = last_messages.get(message["effort_id"], {"sequence": -1})
        assert message["sequence"] > previous["sequence"] or message == previous
        last_messages[message["effort_id"]] = message
    expected = {key: count for (key, age_s), count in traffic.compute_checkpoint_counts().items() if age_s == 604_800}
    assert {key: message["observed"] for key, message in last_messages.items() if message["final"]} == expected
