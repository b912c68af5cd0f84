"""Snapshots in the journal: when they are written, what is trimmed, and what is restored."""

import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from ripplecast.core.errors import JournalLossError
from ripplecast.core.ids import hash_name
from ripplecast.core.serialization import serialize
from ripplecast.state.storage.directory import ShardDirectory
from ripplecast.state.storage.store import StateStore
from ripplecast.state.tables.journal import JournalState
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.schema.journal import decode_block
from ripplecast.streams.schema.rows import STREAMS
from ripplecast.streams.worker.shards.journal_snapshots import (
    restore_journal_snapshot,
    seed_journal,
    write_journal_snapshot,
)
from ripplecast.streams.worker.shards.maintenance import is_journal_snapshot_due, send_control_blocks
from ripplecast.streams.worker.shards.recovery import rebuild_shard
from ripplecast.streams.worker.shards.spec import build_shard_specs
from support.shards import InMemoryJournal, run_in_event_loop, start_worker

NO_INTERVAL = {"snapshot_interval_s": 1e-9}


@pytest.fixture
def journal():
    return InMemoryJournal()


def restore_entries(journal, directory):
    shard_directory = ShardDirectory(directory, "visits", 0)
    assert restore_journal_snapshot(journal, journal.get_offsets(), shard_directory) is not None
    with StateStore(shard_directory.path) as store:
        return dict(store.scan(b""))


@pytest.mark.parametrize(
    ("changes", "start_offset", "age_s", "expected"),
    [
        ({"bytes_since_snapshot": 999}, 10, 10**6, False),
        ({"bytes_since_snapshot": 1001}, 10, 899, False),
        ({"bytes_since_snapshot": 1001}, 10, 900, True),
        ({"bytes_since_snapshot": 2**30}, 10, 1, True),
        ({"bytes_since_snapshot": 2**30, "snapshot_bytes": 2**31}, 10, 900, False),
        ({"erasure_offset": 11}, 10, 899, False),
        ({"erasure_offset": 11}, 10, 900, True),
        ({"erasure_offset": 10}, 10, 900, False),
        ({}, 11, 0, True),
    ],
)
def test_snapshot_is_due_for_growth_erasure_or_a_missing_snapshot(changes, start_offset, age_s, expected):
    state = replace(JournalState(snapshot_offset=10, snapshot_bytes=1000), **changes)
    assert is_journal_snapshot_due(state, start_offset, 900, age_s * 1000) is expected


def test_restore_skips_an_unfinished_snapshot_and_interleaved_or_repeated_parts(journal, tmp_path):
    with StateStore(tmp_path / "source") as store:
        store.put_many({b"t/%d" % number: os.urandom(500_000) for number in range(12)})
        store.commit()
        expected, unfinished, complete = dict(store.scan(b"")), InMemoryJournal(), InMemoryJournal()
        for target in (unfinished, complete):
            with store.open_view() as view:
                write_journal_snapshot(target, view, 0)
    assert len(complete.blocks) > 3
    for index, (other, block) in enumerate(zip(unfinished.blocks[:-1], complete.blocks, strict=False)):
        journal.append_blocks([other, block, block])
        journal.append_visits(index)
    assert restore_journal_snapshot(journal, journal.get_offsets(), ShardDirectory(tmp_path, "visits", 0)) is None
    journal.append_blocks(complete.blocks[-1:])
    assert restore_entries(journal, tmp_path) == expected


@run_in_event_loop
async def test_empty_disk_is_restored_from_the_trimmed_journal(journal, tmp_path):
    async with start_worker(journal, tmp_path / "first", **NO_INTERVAL) as worker:
        journal.append_visits(0, 1, 2)
        await worker.snapshot_and_trim()
    assert journal.start_offset == 3
    journal.append_visits(2, 3)
    async with start_worker(journal, tmp_path / "second") as worker:
        await worker.process_journal()
        assert worker.count_events() == 4


@run_in_event_loop
async def test_snapshots_do_not_cause_further_snapshots(journal, tmp_path):
    async with start_worker(journal, tmp_path, **NO_INTERVAL) as worker:
        journal.append_visits(0)
        for _ in range(3):
            await worker.snapshot_and_trim()
        assert len(journal.blocks) == 2


@pytest.mark.parametrize("straggler", [None, "row", "snapshot"])
@run_in_event_loop
async def test_erasure_leaves_no_copy_in_the_journal(journal, tmp_path, straggler):
    """A straggler is written after the erasure, by a worker that has not seen it yet."""
    async with start_worker(journal, tmp_path / "state", **NO_INTERVAL) as worker:
        journal.append_visits(*range(50))
        await worker.snapshot_and_trim()
        assert any(b"user-7" in value for value in restore_entries(journal, tmp_path).values())
        old_snapshot = journal.blocks[-1]
        await send_control_blocks(worker.manager, frozenset({hash_name("user-7")}))
        await worker.snapshot_and_trim()
        if straggler == "row":
            journal.append_visits(50, user_id="user-7")
        elif straggler == "snapshot":
            journal.append_blocks([old_snapshot])
        end_offset = len(journal.blocks)
        await worker.snapshot_and_trim()
        assert journal.start_offset == (end_offset if straggler else end_offset - 1)
        assert not any(b"user-7" in value for value in restore_entries(journal, tmp_path).values())


@run_in_event_loop
async def test_erasure_deletes_the_older_snapshot_in_snapshot_dir(journal, tmp_path):
    async with start_worker(journal, tmp_path / "state", snapshot_dir=str(tmp_path), **NO_INTERVAL) as worker:
        journal.append_visits(0)
        await worker.snapshot_and_trim()
        await send_control_blocks(worker.manager, frozenset({hash_name("user-0")}))
        await worker.snapshot_and_trim()
        assert worker.spec.snapshots.list_offsets() == [journal.start_offset] == [2]


@run_in_event_loop
async def test_without_permission_to_trim_no_snapshot_is_written_and_health_says_so(journal, tmp_path):
    journal.can_trim = False
    async with start_worker(journal, tmp_path, **NO_INTERVAL) as worker:
        journal.append_visits(0)
        await worker.snapshot_and_trim()
        assert len(journal.blocks) == 1
        assert "lacks the DELETE permission" in worker.maintenance.notes[0]


@run_in_event_loop
async def test_journal_that_regrew_after_a_truncation_is_refused(journal, tmp_path):
    journal.append_visits(0, 1)
    async with start_worker(journal, tmp_path) as worker:
        await worker.process_journal()
    del journal.blocks[1:]
    journal.append_visits(5, 6, 7)
    with pytest.RaisesGroup(pytest.RaisesExc(JournalLossError, match="processed at offset 1")):
        async with start_worker(journal, tmp_path):
            pass


@run_in_event_loop
async def test_block_written_across_a_truncation_is_void(journal, tmp_path):
    journal.append_visits(100, 0)
    journal.blocks[0] = serialize(replace(decode_block(journal.blocks[0], ""), min_offset=5))
    async with start_worker(journal, tmp_path) as worker:
        await worker.process_journal()
        assert worker.count_events() == 1


@run_in_event_loop
async def test_rebuilt_shard_seeds_another_journal(journal, tmp_path):
    journal.append_visits(0, 1)
    settings, seeded = create_settings(state=str(tmp_path / "old"), shards=1), InMemoryJournal()
    spec = build_shard_specs(settings, dict.fromkeys(STREAMS, "old-id"))[0]
    with closing(rebuild_shard(spec, settings, journal)) as shard:
        seed_journal(seeded, shard.store, "journal-id")
    seeded.append_visits(2)
    async with start_worker(seeded, tmp_path / "new") as worker:
        await worker.process_journal()
        assert worker.count_events() == 3
