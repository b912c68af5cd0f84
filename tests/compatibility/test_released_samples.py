"""The state, snapshots and journals that each release stored can be opened and continued."""

import json
import shutil
from contextlib import closing

import msgspec
import pytest

from ripplecast.state.storage.snapshots import SnapshotStore
from ripplecast.state.storage.store import StateStore
from ripplecast.state.tables.shard import load_shard_record
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.statistics import get_orphan_rejects
from ripplecast.streams.networks.fit.job import load_latest_utility
from ripplecast.streams.networks.prediction import predict_user
from ripplecast.streams.networks.queries import get_edge
from ripplecast.streams.processing.processor import TimeContext
from ripplecast.streams.processing.store_reader import StoreShardReader
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.schema.journal import decode_block
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.shard.journal import apply_retention_if_due, process_block
from ripplecast.streams.shard.shard import Shard
from support import feedback_oracle, network_oracle
from support.brokers import create_broker
from support.deployment import TEST_DEFAULTS, Deployment
from support.processing import build_rows
from support.release_samples import BROKER_PROPERTIES, LIVE_OVERRIDES, REPLAY_OVERRIDES, generate_live_batches
from support.traffic import assert_final_results, extract_checkpoint_counts

REPLAY_SETTINGS = create_settings(**REPLAY_OVERRIDES)
LIVE_SETTINGS = create_settings(**TEST_DEFAULTS | LIVE_OVERRIDES)


def read_replay_results(output_directory, state_directory):
    messages = map(json.loads, (output_directory / "forecasts.jsonl").read_text().splitlines())
    with DirectoryShardReader(state_directory) as shard_reader:
        return (
            extract_checkpoint_counts(messages),
            network_oracle.read_stored_tables(shard_reader),
            feedback_oracle.read_stored_tables(shard_reader),
            get_edge(shard_reader, REPLAY_SETTINGS, "u1", "u2"),
            get_orphan_rejects(shard_reader).height,
        )


def read_store(directory):
    with StateStore(directory, read_only=True) as store:
        return dict(store.scan(b""))


def read_feedback_tables(directory, record):
    """Open a worker's shard, which migrates it, and read its tables once the watermark has passed all feedback."""
    with closing(Shard(directory, "feedback", LIVE_SETTINGS, record.shard_count, record.journal_id)) as shard:
        shard.process_batch(build_rows("feedback", []), TimeContext(record.ingestion_time_ms))
        shard.commit()
        return feedback_oracle.read_stored_tables(StoreShardReader({"feedback": [shard.store]}))


def test_replay_state_serves_queries_and_can_be_extended(samples):
    state_directory = samples / "state"
    with DirectoryShardReader(state_directory) as shard_reader:
        assert len(load_latest_utility(shard_reader).categories) == 5
        assert predict_user(shard_reader, "u1").shares
    run_replay([samples / "later"], samples / "extended", REPLAY_SETTINGS, state_directory=state_directory)
    run_replay([samples / "earlier", samples / "later"], samples / "fresh", REPLAY_SETTINGS)
    expected = read_replay_results(samples / "fresh", samples / "fresh/state")
    assert read_replay_results(samples / "extended", state_directory) == expected


def test_migrated_replay_state_has_the_tables_and_the_model_of_a_fresh_one(samples):
    run_replay([samples / "earlier"], samples / "fresh", REPLAY_SETTINGS)
    for name in ("visits-0", "clicks-0"):
        assert not read_store(samples / "state" / name).keys() - read_store(samples / "fresh/state" / name).keys()
    released_store = read_store(samples / "state/feedback-0")
    with DirectoryShardReader(samples / "state") as migrated, DirectoryShardReader(samples / "fresh/state") as fresh:
        assert feedback_oracle.read_stored_tables(migrated) == feedback_oracle.read_stored_tables(fresh)
        (migrated_store,), (fresh_store,) = migrated.get_stores("feedback"), fresh.get_stores("feedback")
        feedback_oracle.assert_same_model(migrated_store, fresh_store)
        published = {key: value for key, value in released_store.items() if key.startswith(b"effort/published/")}
        assert published
        assert migrated_store.get_many(list(published)) == list(published.values())
    assert read_store(samples / "state/feedback-0") == released_store


@pytest.mark.parametrize("from_snapshot", [False, True], ids=["from_empty_state", "from_snapshot"])
@pytest.mark.parametrize("stream", ["visits", "clicks", "feedback"])
def test_journal_rebuilds_the_released_tables(samples, stream, from_snapshot):
    name, rebuilt_directory = f"{stream}-0", samples / "rebuilt"
    with StateStore(samples / "live/worker-0" / name) as store:
        record, expected = load_shard_record(store), dict(store.scan(b""))
    if from_snapshot:
        (snapshot_directory,) = samples.glob(f"live/snapshots/{name}-*")
        with StateStore(rebuilt_directory) as store:
            snapshots = SnapshotStore(snapshot_directory)
            snapshots.restore_snapshot(max(snapshots.list_offsets()), store)
    with closing(Shard(rebuilt_directory, stream, LIVE_SETTINGS, record.shard_count, record.journal_id)) as shard:
        assert (shard.record.offset > 0) == from_snapshot
        for path in sorted((samples / "live/journals" / name).iterdir())[shard.record.offset : record.offset]:
            process_block(shard, decode_block(path.read_bytes(), path.name), LIVE_SETTINGS)
            apply_retention_if_due(shard, LIVE_SETTINGS)
            shard.commit()
        assert msgspec.structs.replace(shard.record, watermark=record.watermark) == record
        actual = dict(shard.store.scan(b""))
    if stream == "feedback":
        assert read_feedback_tables(rebuilt_directory, record) == read_feedback_tables(
            samples / "live/worker-0" / name, record
        )
    else:
        exact_keys = [key for key in expected if not key.startswith((b"shard/", b"format"))]
        assert [key for key in exact_keys if actual.get(key) != expected[key]] == []


@pytest.mark.kafka
@pytest.mark.parametrize("source", ["state", "snapshots"])
def test_worker_continues_a_released_deployment(samples, source):
    directory = samples / "live"
    traffic, _ = generate_live_batches()
    with (
        create_broker(directory / "kafka", properties=BROKER_PROPERTIES) as broker,
        Deployment(broker.address, directory, **LIVE_OVERRIDES) as deployment,
    ):
        worker = deployment.add_worker()
        if source == "snapshots":
            shutil.rmtree(worker.state_directory)
        # Sent before the start: once idle, the watermark advances by the wall time since the sample was recorded.
        deployment.send_events(traffic.generate_events() + traffic.generate_final_events())
        worker.start(snapshot_dir=directory / "snapshots")
        assert assert_final_results(worker, traffic) == 0
        assert ("restored" in worker.read_log()) == (source == "snapshots")
        assert len(worker.query_when_available(load_latest_utility).categories) == 5
