"""A resharded stream continues as if it had always had the new number of shards."""

import json
from contextlib import ExitStack, closing

import polars as pl
import pytest

from ripplecast.core.errors import StateConflictError
from ripplecast.core.ids import hash_name
from ripplecast.state.storage.store import StateStore
from ripplecast.streams.config.settings import Settings
from ripplecast.streams.feedback.queries.statistics import get_feedback_counters
from ripplecast.streams.processing.processor import TimeContext
from ripplecast.streams.processing.store_reader import StoreShardReader
from ripplecast.streams.schema.rows import STREAMS
from ripplecast.streams.shard.resharding.networks import SHARD_KEYS
from ripplecast.streams.shard.resharding.stream import reshard_stream
from ripplecast.streams.shard.shard import Shard
from ripplecast.streams.worker.intake.partitioning import partition_by_shard
from support.ingest import START_MS, decode_to_frames
from support.traffic import TrafficGenerator, assert_tables_match_oracle, extract_checkpoint_counts


class ShardedPipeline(ExitStack):
    """Shards of all streams, which receive their events as intake partitions them."""

    def __init__(self, directory, shard_count):
        super().__init__()
        self._directory, self.messages = directory, []
        self.shards = {stream: self._open_shards(stream, shard_count) for stream in STREAMS}

    def send_events(self, events, watermark_ms):
        for stream, shards in self.shards.items():
            rows, rejects = decode_to_frames(stream, [event for name, event in events if name == stream])
            assert rejects.is_empty()
            rows_by_shard = partition_by_shard(rows, stream, len(shards))
            for index, shard in enumerate(shards):
                output = shard.process_batch(rows_by_shard.get(index, rows.clear()), TimeContext(watermark_ms))
                self.messages += map(json.loads, output.forecasts["json"])
                shard.commit()

    def reshard(self, shard_count):
        for stream, shards in self.shards.items():
            with ExitStack() as stack:
                targets = [stack.enter_context(StateStore(path)) for path in self._list_paths(stream, shard_count)]
                reshard_stream(stream, [shard.store for shard in shards], targets)
            self.shards[stream] = self._open_shards(stream, shard_count)

    def create_reader(self):
        return StoreShardReader({stream: [shard.store for shard in shards] for stream, shards in self.shards.items()})

    def _list_paths(self, stream, shard_count):
        return [self._directory / f"{stream}-{index}-of-{shard_count}" for index in range(shard_count)]

    def _open_shards(self, stream, shard_count):
        paths = self._list_paths(stream, shard_count)
        return [self.enter_context(closing(Shard(path, stream, Settings(), shard_count))) for path in paths]


def test_tables_checkpoints_and_sequences_continue_across_shard_counts(tmp_path):
    traffic = TrafficGenerator(70)
    with ShardedPipeline(tmp_path, 1) as pipeline:
        for shard_count in (3, 2):
            events = traffic.generate_events(700)
            pipeline.send_events(events, traffic.time_s * 1000 - 1_800_000)  # some feedback stays buffered
            pipeline.reshard(shard_count)
            pipeline.send_events([item for item in events if "event_id" in item[1]], traffic.time_s * 1000)
        pipeline.send_events(traffic.generate_final_events(), traffic.time_s * 1000)
        assert_tables_match_oracle(pipeline.create_reader(), traffic)
        assert get_feedback_counters(pipeline.create_reader())["checkpoints"] == len(pipeline.messages)
    assert extract_checkpoint_counts(pipeline.messages) == traffic.compute_checkpoint_counts() | {("last", 0): 1}
    sequences = pl.DataFrame(pipeline.messages).select(pl.col("sequence") == pl.int_range(pl.len()).over("effort_id"))
    assert sequences["sequence"].all()


def test_every_network_row_moves_to_the_shard_that_intake_would_choose(tmp_path):
    events = [item for item in TrafficGenerator(71).generate_events(400) if item[0] != "feedback"]
    for index in range(10):
        events += [
            ("visits", {"type": "tie", "user_id": "u1", "peer_id": f"p{index}", "network": f"n{index}"}),
            ("visits", {"type": "alias", "user_id": f"u{index}", "previous_id": f"cookie{index}"}),
            ("clicks", {"user_id": f"u{index}", "ts": START_MS, "category": "c0", "ad_text": f"sale {index}"}),
            ("clicks", {"user_id": f"u{index}", "ts": START_MS, "ad_text": f"offer {index}"}),
        ]
    for name in ("actual", "expected"):
        (tmp_path / name).mkdir()
    with ShardedPipeline(tmp_path / "actual", 2) as actual, ShardedPipeline(tmp_path / "expected", 3) as expected:
        for pipeline in (actual, expected):
            pipeline.send_events(events, START_MS)
        actual.reshard(3)
        for stream in ("visits", "clicks"):
            for shard, expected_shard in zip(actual.shards[stream], expected.shards[stream], strict=True):
                assert list_tables(shard.store) >= list_tables(expected_shard.store)
                for table, get_shard_keys in SHARD_KEYS.items():
                    rows, expected_rows = (
                        {
                            row
                            for run in table.iter_runs(item.store)
                            for row in (run if get_shard_keys else run["key"]).tolist()
                        }
                        for item in (shard, expected_shard)
                    )
                    assert rows == expected_rows if get_shard_keys else rows >= expected_rows


def list_tables(store):
    return {key for key, _ in store.scan(b"") if key.endswith(b"/runs")}


def test_orphans_polls_retractions_erasures_and_fingerprints_survive(tmp_path):
    def build_event(event_type, effort_id, age_s=0, **fields):
        event = {
            "type": event_type,
            "effort_id": effort_id,
            "brand_id": f"brand-{effort_id}",
            "ts": START_MS + age_s * 1000,
        }
        return "feedback", event | fields

    published = build_event("feedback", "a", 2, ripplecast_occurrence=0)
    with ShardedPipeline(tmp_path, 3) as pipeline:
        pipeline.shards["feedback"][0].erase_user(hash_name("erased"))
        events = [build_event("effort", effort_id) for effort_id in "abc"] + [published]
        events += [
            build_event("count", "b", 5, kind="like", count=7),
            build_event("count", "c", 5, kind="share", count=4),
        ]
        events += [build_event("feedback", "d", 1), build_event("count", "e", 1, kind="view", count=9)]
        pipeline.send_events([*events, build_event("feedback", "a", 9, event_id="x", deleted=True)], START_MS + 10_000)
        for shard_count in (2, 1):
            pipeline.reshard(shard_count)
        events = [build_event("effort", effort_id) for effort_id in "de"] + [published]
        events += [build_event("feedback", "a", 3, event_id="x"), build_event("feedback", "a", 4, user_id="erased")]
        pipeline.send_events(events, START_MS + 600_000)
        assert get_feedback_counters(pipeline.create_reader())["waiting_for_effort"] == 0
    last_messages = {message["effort_id"]: message for message in pipeline.messages}
    assert {key: message["observed"] for key, message in last_messages.items()} == {
        "a": 1,
        "b": 7,
        "c": 4,
        "d": 1,
        "e": 9,
    }
    assert [
        last_messages[key]["kinds"][kind]["observed"]
        for key, kind in zip("bce", ("like", "share", "view"), strict=True)
    ] == [7, 4, 9]


def test_shards_with_the_same_effort_id_are_not_merged(tmp_path):
    efforts = [
        ("feedback", {"type": "effort", "effort_id": "p1", "brand_id": brand, "ts": START_MS}) for brand in "abcdef"
    ]
    with ShardedPipeline(tmp_path, 2) as pipeline:
        pipeline.send_events(efforts, START_MS)
        with pytest.raises(StateConflictError, match=r"feedback_shards .* 'p1'"):
            pipeline.reshard(1)
