"""Background jobs on the assigned shards: erasures, snapshots, journal trimming and compaction."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from ....core.errors import UnavailableError
from ....core.time import get_wall_time_ms
from ....state.storage.snapshots import SnapshotStore
from ....state.tables.journal import JournalState
from ...kafka.journal import JournalPartition
from .. import metrics
from .journal_snapshots import write_journal_snapshot
from .manager import ShardManager
from .spec import ShardSpec
from .task import ShardTask

logger = logging.getLogger(__name__)

_FLOOD_BYTES = 256 * 2**20  # a journal that grows by this much need not wait for the snapshot interval
_PERMISSION_RETRY_INTERVAL_S = 60


async def send_control_blocks(shards: ShardManager, erased_users: frozenset[int]) -> None:
    """Journal the `erased_users` (hashed ids) that each shard lacks, and the offset that its output has reached."""
    for task in shards.list_tasks():
        await task.request_erasures(erased_users)
        await task.journal_published_offset()


def is_journal_snapshot_due(state: JournalState, start_offset: int, interval_s: float, now_ms: int) -> bool:
    """Return whether a shard in `state`, whose journal begins at `start_offset`, should append a snapshot to it.

    A snapshot is written only once the journal has outgrown the previous one, so its cost is proportional to the
    traffic. An erasure is the exception: it waits for at most `interval_s`.
    """
    if start_offset > state.snapshot_offset:
        return True  # the journal was trimmed behind a snapshot in a `snapshot_dir` that is no longer set
    if state.bytes_since_snapshot >= max(state.snapshot_bytes, _FLOOD_BYTES):
        return True
    has_outgrown = state.bytes_since_snapshot > state.snapshot_bytes
    has_erasure = state.erasure_offset > state.snapshot_offset
    return (has_outgrown or has_erasure) and now_ms - state.snapshot_time_ms >= interval_s * 1000


@dataclass
class _Progress:
    """What this worker knows of one shard's journal and snapshots, to avoid a request on every pass."""

    journal: JournalPartition
    start_offset: int
    snapshot_offset: int = 0
    snapshot_time_s: float | None = None
    can_trim: bool = True
    trim_attempted_at: float = 0


class StorageMaintenance:
    """Snapshots, trims and compacts the shards of `shards`. `open_journal` returns the journal of one."""

    def __init__(
        self, shards: ShardManager, open_journal: Callable[[ShardSpec], JournalPartition], interval_s: float
    ) -> None:
        self._shards, self._open_journal, self._interval_s = shards, open_journal, interval_s
        self._progress = WeakKeyDictionary[ShardTask, _Progress]()
        self.notes: list[str] = []
        """What the deployment lacks, for the health report."""

    async def run_once(self) -> None:
        """Delete unassigned stores, and do whatever is due for each assigned shard."""
        self._shards.remove_unassigned_directories()
        tasks = self._shards.list_tasks()
        for task in tasks:
            try:
                if task.is_running:
                    await asyncio.to_thread(self._maintain_shard, task)
            except UnavailableError:
                if task.is_running:  # otherwise a rebalance intervened, and a later pass handles the shard
                    raise
        known = [(task, self._progress[task]) for task in tasks if task in self._progress]
        metrics.SNAPSHOT_AGE.clear()
        metrics.ERASURE_PENDING.clear()
        for task, progress in known:
            labels = task.spec.stream, task.spec.index
            is_pending = task.status.journal.erasure_offset > progress.start_offset
            metrics.ERASURE_PENDING.labels(*labels).set(is_pending)
            if progress.snapshot_time_s:
                metrics.SNAPSHOT_AGE.labels(*labels).set(time.time() - progress.snapshot_time_s)
        topics = sorted({task.spec.journal_topic for task, progress in known if not progress.can_trim})
        notes = [
            f"the worker lacks the DELETE permission on {topic}, so that journal grows and keeps erased users' events"
            for topic in topics
        ]
        for note in set(notes) - set(self.notes):
            logger.warning("%s", note)
        self.notes = notes

    def _maintain_shard(self, task: ShardTask) -> None:
        progress = self._get_progress(task)
        has_erasure = task.status.journal.erasure_offset > progress.start_offset
        previous_offset = progress.snapshot_offset
        if snapshots := task.spec.snapshots:
            self._maintain_external_snapshots(task, progress, snapshots)
        else:
            self._maintain_journal_snapshots(task, progress)
        task.compact_store(force=has_erasure and progress.snapshot_offset > previous_offset)

    def _get_progress(self, task: ShardTask) -> _Progress:
        """Trimming a journal to its own start deletes nothing, and shows whether trimming is permitted."""
        if not (progress := self._progress.get(task)):
            journal = self._open_journal(task.spec)
            progress = _Progress(journal, journal.get_offsets().start)
            _trim_journal(progress, progress.start_offset)
            self._progress[task] = progress
        elif not progress.can_trim and time.monotonic() - progress.trim_attempted_at > _PERMISSION_RETRY_INTERVAL_S:
            _trim_journal(progress, progress.start_offset)
        return progress

    def _maintain_journal_snapshots(self, task: ShardTask, progress: _Progress) -> None:
        state = task.status.journal
        progress.snapshot_time_s = state.snapshot_time_ms / 1000
        if not progress.can_trim:
            return  # a snapshot would only add to the journal
        if state.snapshot_offset > progress.start_offset:  # the shard has read the snapshot's last part back
            _trim_journal(progress, state.snapshot_offset)
        is_previous_read = state.snapshot_offset >= progress.snapshot_offset
        if is_previous_read and is_journal_snapshot_due(
            state, progress.start_offset, self._interval_s, get_wall_time_ms()
        ):
            progress.snapshot_offset = task.write_snapshot(partial(write_journal_snapshot, progress.journal))
            logger.info("wrote a snapshot of %s to its journal at offset %d", task.spec.name, progress.snapshot_offset)

    def _maintain_external_snapshots(self, task: ShardTask, progress: _Progress, snapshots: SnapshotStore) -> None:
        if progress.snapshot_time_s is None:
            progress.snapshot_offset = max(snapshots.list_offsets(), default=0)
            progress.snapshot_time_s = snapshots.get_latest_time_s()
        status = task.status
        if status.offset <= progress.snapshot_offset or time.time() - progress.snapshot_time_s < self._interval_s:
            return
        offset = task.write_snapshot(snapshots.write_snapshot)
        logger.info("wrote a snapshot of %s at offset %d", task.spec.name, offset)
        if oldest_offset := snapshots.prune_snapshots(status.journal.erasure_offset):
            _trim_journal(progress, oldest_offset)
        progress.snapshot_offset, progress.snapshot_time_s = offset, time.time()


def _trim_journal(progress: _Progress, offset: int) -> None:
    progress.can_trim, progress.trim_attempted_at = progress.journal.trim_before(offset), time.monotonic()
    if progress.can_trim:
        progress.start_offset = max(progress.start_offset, offset)
