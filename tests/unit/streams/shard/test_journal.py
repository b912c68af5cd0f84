"""Journal processing, on real stores but with no broker."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripplecast.core.errors import CorruptStateError, StateConflictError
from ripplecast.core.ids import hash_name
from ripplecast.core.serialization import serialize
from ripplecast.core.time import DAY_MS
from ripplecast.streams.config.settings import Settings
from ripplecast.streams.schema.journal import (
    BLOCK_FORMAT_VERSION,
    JournalBlock,
    PartitionProgress,
    decode_block,
    encode_split_block,
)
from ripplecast.streams.shard.journal import apply_retention_if_due, process_block
from ripplecast.streams.shard.shard import Shard
from support.processing import build_rows

START_MS = 1_704_067_200_000


def build_clicks(positions, partition=0, **columns):
    common = {"user_id": "u", "category": "c", "ts": START_MS, "partition": partition}
    return build_rows("clicks", [{**common, "position": position, **columns} for position in positions])


def commit_block(shard, block):
    process_block(shard, decode_block(serialize(block), "test block"), Settings())
    apply_retention_if_due(shard, Settings())
    shard.commit()


@pytest.fixture
def shard(tmp_path):
    with closing(Shard(tmp_path / "clicks-0", "clicks", Settings(), journal_id="j")) as shard:
        yield shard


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 20), st.integers(1, 20)), max_size=12))
def test_redelivered_messages_count_once(fetches):
    next_offsets = [0, 0]
    with tempfile.TemporaryDirectory() as directory, closing(Shard(Path(directory), "clicks", Settings())) as shard:
        for partition, rewind_count, size in fetches:
            start = max(next_offsets[partition] - rewind_count, 0)
            commit_block(
                shard,
                JournalBlock(
                    BLOCK_FORMAT_VERSION,
                    START_MS,
                    build_clicks(range(start, start + size), partition),
                    {partition: "topic"},
                ),
            )
            next_offsets[partition] = max(next_offsets[partition], start + size)
        assert shard.record.event_count == sum(next_offsets)


def test_new_source_id_restarts_offsets(shard):
    for source_id in ("old", "old", "new"):
        commit_block(shard, JournalBlock(BLOCK_FORMAT_VERSION, START_MS, build_clicks(range(5)), {0: source_id}))
    assert shard.record.event_count == 10


def test_event_id_is_deduplicated_within_window_and_then_expires(shard):
    counted_days = []
    for day in range(40):
        now_ms, previous_count = START_MS + day * DAY_MS, shard.record.event_count
        rows = build_clicks([day], event_id="again" if day in (0, 7, 14, 39) else f"other-{day}", ts=now_ms)
        commit_block(
            shard,
            JournalBlock(BLOCK_FORMAT_VERSION, now_ms, rows, {0: "topic"}, 1, progress={0: PartitionProgress(now_ms)}),
        )
        counted_days += [day] * (shard.record.event_count - previous_count)
    assert set(range(40)) - set(counted_days) == {7, 14}
    assert len(list(shard.store.scan(b"seen/"))) <= 2 * 7 + 2


def test_later_events_of_erased_user_are_suppressed(shard):
    commit_block(shard, JournalBlock(BLOCK_FORMAT_VERSION, START_MS, erased_users=[hash_name("u")]))
    commit_block(
        shard,
        JournalBlock(
            BLOCK_FORMAT_VERSION,
            START_MS,
            pl.concat([build_clicks([0]), build_clicks([1], user_id="other")]),
            {0: "topic"},
        ),
    )
    assert (shard.record.event_count, shard.record.suppressed_count) == (1, 1)


def test_large_block_is_split_between_messages_with_progress_last():
    rows = build_clicks([position // 3 for position in range(300)])
    rows = rows.with_columns(campaign=pl.Series([os.urandom(15_000).hex() for _ in range(300)]))
    block = JournalBlock(
        BLOCK_FORMAT_VERSION, START_MS, rows, {0: "topic"}, 1, progress={0: PartitionProgress(START_MS)}
    )
    parts = [decode_block(part, "test block") for part in encode_split_block(block)]
    assert len(parts) > 2
    assert pl.concat([part.rows for part in parts]).equals(rows)
    assert all(part.rows.height % 3 == 0 for part in parts)
    assert [bool(part.progress) for part in parts] == [False] * (len(parts) - 1) + [True]


@pytest.mark.parametrize(
    ("data", "error_class", "cause"),
    [(b"{}", CorruptStateError, "not a journal block"), (serialize({"format": 99}), StateConflictError, "upgrade")],
)
def test_foreign_or_newer_block_is_rejected(data, error_class, cause):
    with pytest.raises(error_class, match=cause):
        decode_block(data, "test block")
