"""Applies the consumer group's assignments: it starts, suspends and stops this worker's shard tasks."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from ...kafka.admin import NO_COMMIT, CommittedOffset, PartitionKey
from ...schema.rows import Stream
from ..supervision import supervise_task
from .spec import ShardSpec
from .task import ShardTask

logger = logging.getLogger(__name__)

# A shard is often reassigned to its previous worker after another one restarts, and then resumes from the local store.
UNASSIGNED_DIRECTORY_TTL_S = 3600


class ShardManager:
    """Owns a `ShardTask` for each assigned shard in `specs`. `create_task` builds one, and `task_group` runs it."""

    def __init__(
        self, specs: Iterable[ShardSpec], create_task: Callable[[ShardSpec], ShardTask], task_group: asyncio.TaskGroup
    ) -> None:
        self._specs = {spec.partition: spec for spec in specs}
        self._journal_topics = {spec.stream: spec.journal_topic for spec in self._specs.values()}
        self._create_task, self._task_group = create_task, task_group
        self._tasks: dict[PartitionKey, ShardTask] = {}
        self._runners: dict[PartitionKey, asyncio.Task[None]] = {}
        self._released_at = dict.fromkeys(self._specs, time.monotonic())
        self.assigned_at: float | None = None
        """The monotonic time of the last assignment, or None before the first and during a rebalance."""

    def get_task(self, stream: Stream, shard_index: int) -> ShardTask | None:
        """Return the task of shard `shard_index` of `stream`, or None if it is not assigned to this worker."""
        return self._tasks.get((self._journal_topics[stream], shard_index))

    def list_tasks(self) -> list[ShardTask]:
        """Return the assigned tasks, as a copy that a rebalance does not change."""
        return list(self._tasks.values())

    def get_max_latency_ms(self, stream: Stream) -> int:
        """Return the highest block latency among the RUNNING shards of `stream`, or 0 if there is none."""
        tasks = self._tasks.values()
        return max((task.latency_ms for task in tasks if task.spec.stream == stream and task.is_running), default=0)

    def get_uncommitted_offsets(self) -> dict[ShardTask, int]:
        """Return the stored offsets that are ahead of the group's committed ones. Empty during a rebalance."""
        if not self.assigned_at:
            return {}
        return {task: task.status.offset for task in self._tasks.values() if task.status.offset > task.published_offset}

    def revoke_partitions(self) -> None:
        """Suspend every shard at the start of a rebalance. The stores stay open, as most shards are reassigned here."""
        self.assigned_at = None
        for task in self._tasks.values():
            task.suspend()

    def assign_partitions(self, partitions: Collection[PartitionKey]) -> None:
        """Make `partitions` the complete assignment: start the new shards, and close those that it omits."""
        for partition in self._specs.keys() - set(partitions):
            self._specs[partition].directory.set_complete(False)
            if self._tasks.pop(partition, None):
                self._runners[partition].cancel()
                self._released_at[partition] = time.monotonic()
        for partition in set(partitions) - self._tasks.keys():
            task = self._tasks[partition] = self._create_task(self._specs[partition])
            self._runners[partition] = self._task_group.create_task(_run_shard(task, self._runners.get(partition)))
        self.assigned_at = time.monotonic()
        logger.info("assigned shards: %s", ", ".join(sorted(task.spec.name for task in self._tasks.values())) or "none")

    def confirm_assignment(
        self, end_offsets: Mapping[PartitionKey, int], committed_offsets: Mapping[PartitionKey, CommittedOffset]
    ) -> None:
        """Pass each task its journal's offsets, which must have been fetched during the current assignment."""
        for partition, task in self._tasks.items():
            task.confirm_assignment(end_offsets[partition], committed_offsets.get(partition, NO_COMMIT).offset)

    def remove_unassigned_directories(self, ttl_s: float = UNASSIGNED_DIRECTORY_TTL_S) -> None:
        """Delete the stores of shards unassigned for over `ttl_s`, which would retain expired and erased data."""
        for partition in self._specs.keys() - self._tasks.keys():
            if self.assigned_at and time.monotonic() - self._released_at[partition] > ttl_s:
                self._specs[partition].directory.remove()


async def _run_shard(task: ShardTask, previous_runner: asyncio.Task[None] | None) -> None:
    if previous_runner:
        await asyncio.wait([previous_runner])  # the shard's previous task must close the store first
    await supervise_task(task.run())
