"""Assignment, revocation, catch-up, restore and redelivery, with real shards and an in-memory journal."""

import asyncio
import threading

import pytest

from ripplecast.core.errors import BrokerError, JournalLossError, StateConflictError, UnavailableError
from ripplecast.streams.processing.queries import ShardQuery
from ripplecast.streams.processing.status import get_shard_record
from ripplecast.streams.worker.shards.journal_reader import TransientJournalError
from ripplecast.streams.worker.shards.lifecycle import ALLOWED_TRANSITIONS, ShardState, validate_transition
from ripplecast.streams.worker.shards.maintenance import send_control_blocks
from support.shards import TIMEOUT_S, InMemoryJournal, run_in_event_loop, start_worker, wait_until


async def snapshot_and_trim(journal, state_directory, snapshot_directory):
    """Process the journal's blocks on another worker, which snapshots after each one and trims the journal."""
    overrides = {"snapshot_dir": str(snapshot_directory), "snapshot_interval_s": 1e-9}
    async with start_worker(journal, state_directory, **overrides) as worker:
        for offset in range(3):
            journal.append_visits(offset)
            await worker.submit_blocks(offset)
            await asyncio.sleep(0.02)  # file times are coarser than the wall clock
            await worker.maintenance.run_once()
    journal.committed_offset = 3
    assert journal.start_offset == 2


@pytest.fixture
def journal():
    return InMemoryJournal()


def test_every_state_can_close_and_closed_is_final():
    for state in set(ShardState) - {ShardState.CLOSED}:
        validate_transition(state, ShardState.CLOSED)
    assert not ALLOWED_TRANSITIONS[ShardState.CLOSED]


@pytest.mark.parametrize("state", [ShardState.OPENING, ShardState.SUSPENDED, ShardState.FAILED])
def test_running_is_reachable_only_through_restoring(state):
    with pytest.raises(RuntimeError, match=f"from {state.name} to RUNNING"):
        validate_transition(state, ShardState.RUNNING)


@run_in_event_loop
async def test_assigned_shard_rejects_queries_until_it_reaches_journal_end(journal, tmp_path):
    journal.append_visits(0, 1)
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(0)
        assert worker.task.state is ShardState.RESTORING
        with pytest.raises(UnavailableError, match="recovering"):
            worker.count_events()
        await worker.submit_blocks(1)
        assert worker.task.state is ShardState.RUNNING
        assert worker.count_events() == journal.published_count == 2
        assert worker.manager.get_uncommitted_offsets() == {worker.task: 2}


@run_in_event_loop
async def test_directory_is_complete_only_while_assignment_is_confirmed(journal, tmp_path):
    async with start_worker(journal, tmp_path) as worker:
        assert not worker.spec.directory.is_complete
        worker.confirm_assignment()
        assert worker.spec.directory.is_complete
    assert not worker.spec.directory.is_complete


@run_in_event_loop
async def test_revocation_suspends_queries_and_commits_but_not_processing(journal, tmp_path):
    async with start_worker(journal, tmp_path) as worker:
        journal.append_visits(0)
        worker.manager.revoke_partitions()
        await worker.submit_blocks(0)
        assert (worker.task.state, worker.task.status.offset) == (ShardState.SUSPENDED, 1)
        assert worker.manager.get_uncommitted_offsets() == {}
        with pytest.raises(UnavailableError):
            worker.count_events()


@run_in_event_loop
async def test_retained_shard_catches_up_with_interim_owner_without_republishing(journal, tmp_path):
    async with start_worker(journal, tmp_path) as worker:
        task = worker.task
        worker.manager.revoke_partitions()
        journal.append_visits(0, 1)
        journal.committed_offset = 2
        await worker.assign_shard()
        assert worker.task is task
        assert task.state is ShardState.SUSPENDED
        worker.confirm_assignment()
        assert task.state is ShardState.RESTORING
        await worker.wait_for_offset(2)
        assert (worker.count_events(), journal.published_count) == (2, 0)


@run_in_event_loop
async def test_immediate_reassignment_reopens_store_after_previous_task_closes(journal, tmp_path):
    journal.append_visits(0)
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(0)
        previous_task = worker.task
        worker.manager.assign_partitions([])
        await worker.assign_shard()
        assert previous_task.state is ShardState.CLOSED
        assert worker.count_events() == 1


@run_in_event_loop
async def test_close_waits_for_query_in_progress(journal, tmp_path):
    started, released = threading.Event(), threading.Event()

    def read_after_release(reader):
        started.set()
        released.wait(TIMEOUT_S)
        return get_shard_record(reader).offset

    async with start_worker(journal, tmp_path) as worker:
        query = ShardQuery("visits.blocking", "visits", read_after_release)
        result = asyncio.create_task(asyncio.to_thread(worker.task.run_query, query))
        await wait_until(started.is_set)
        worker.manager.assign_partitions([])
        worker.manager.assign_partitions([worker.spec.partition])
        await asyncio.sleep(0.2)
        assert worker.task.state is ShardState.OPENING
        released.set()
        assert await result == 0
        await wait_until(lambda: worker.task.is_running)


@run_in_event_loop
async def test_unassigned_directory_is_removed_after_ttl(journal, tmp_path):
    async with start_worker(journal, tmp_path) as worker:
        worker.manager.remove_unassigned_directories(ttl_s=0)
    worker.manager.remove_unassigned_directories()
    assert worker.spec.directory.path.exists()
    worker.manager.remove_unassigned_directories(ttl_s=0)
    assert not worker.spec.directory.path.exists()


@pytest.mark.parametrize("error_count", [0, 1])
@run_in_event_loop
async def test_offset_gap_is_read_from_journal_with_retries(journal, tmp_path, error_count):
    async with start_worker(journal, tmp_path) as worker:
        journal.append_visits(0, 1, 2)
        journal.read_errors = [TransientJournalError()] * error_count
        await worker.submit_blocks(2)
        await worker.wait_for_offset(3)
        assert worker.count_events() == journal.published_count == 3


@run_in_event_loop
async def test_shard_without_progress_between_confirmations_catches_up(journal, tmp_path):
    journal.append_visits(0, 1)
    async with start_worker(journal, tmp_path) as worker:
        worker.confirm_assignment()
        await asyncio.sleep(0.05)
        assert worker.task.status.offset == 0
        worker.confirm_assignment()
        await worker.wait_for_offset(2)


@run_in_event_loop
async def test_rebuild_publishes_only_uncommitted_blocks(journal, tmp_path):
    journal.append_visits(0, 1, 2)
    journal.committed_offset = 2
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(2)
        await worker.wait_for_offset(3)
        assert (worker.count_events(), journal.published_count) == (3, 1)


@run_in_event_loop
async def test_redelivered_block_is_ignored(journal, tmp_path):
    journal.append_visits(0, 1)
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(0, 0, 1, 0, 1)
        assert worker.count_events() == journal.published_count == 2


@run_in_event_loop
async def test_rows_journaled_twice_count_once_across_restart(journal, tmp_path):
    journal.append_visits(0, 1, 0, 1, 2)
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(0, 1)
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(*range(5))
        assert worker.count_events() == 3


@run_in_event_loop
async def test_block_whose_output_was_not_published_is_reprocessed_after_restart(journal, tmp_path):
    journal.append_visits(0)
    journal.publish_error = BrokerError("rejected")
    async with start_worker(journal, tmp_path) as worker:
        with pytest.raises(BrokerError):
            await worker.submit_blocks(0)
        assert worker.task.state is ShardState.FAILED
        assert worker.manager.get_uncommitted_offsets() == {}
    journal.publish_error = None
    async with start_worker(journal, tmp_path) as worker:
        assert worker.task.status.offset == 0
        await worker.submit_blocks(0)
        assert worker.count_events() == journal.published_count == 1


@run_in_event_loop
async def test_empty_disk_is_restored_from_newest_snapshot(journal, tmp_path):
    await snapshot_and_trim(journal, tmp_path / "first", tmp_path / "snapshots")
    async with start_worker(journal, tmp_path / "second", snapshot_dir=str(tmp_path / "snapshots")) as worker:
        assert worker.task.status.offset == worker.count_events() == 3


@run_in_event_loop
async def test_open_shard_is_restored_when_journal_is_trimmed_past_its_offset(journal, tmp_path):
    async with start_worker(journal, tmp_path / "stale", snapshot_dir=str(tmp_path / "snapshots")) as worker:
        await snapshot_and_trim(journal, tmp_path / "other", tmp_path / "snapshots")
        worker.confirm_assignment()
        await worker.wait_for_offset(3)
        assert worker.count_events() == 3


@run_in_event_loop
async def test_trimmed_journal_without_snapshot_fails(journal, tmp_path):
    journal.append_visits(0, 1)
    journal.start_offset = 1
    with pytest.RaisesGroup(pytest.RaisesExc(StateConflictError, match="trimmed to 1")):
        async with start_worker(journal, tmp_path):
            pass


@run_in_event_loop
async def test_store_ahead_of_journal_fails(journal, tmp_path):
    journal.append_visits(0)
    async with start_worker(journal, tmp_path) as worker:
        await worker.submit_blocks(0)
    journal.blocks.clear()
    with pytest.RaisesGroup(pytest.RaisesExc(JournalLossError, match="lost every block")):
        async with start_worker(journal, tmp_path):
            pass


@run_in_event_loop
async def test_missing_erasure_is_journaled_once(journal, tmp_path):
    erased_users = frozenset({7})
    async with start_worker(journal, tmp_path) as worker:
        for _ in range(2):
            await send_control_blocks(worker.manager, erased_users)
        await worker.submit_blocks(0)
        assert worker.task.status.erased_users == erased_users
    async with start_worker(journal, tmp_path) as worker:
        await send_control_blocks(worker.manager, erased_users)
    assert len(journal.blocks) == 1
