"""Real shards on an in-memory journal, driven as a worker drives them."""

import asyncio
import functools
from contextlib import asynccontextmanager

import polars as pl

from ripplecast.core.serialization import serialize
from ripplecast.core.time import get_wall_time_ms
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.kafka.admin import CommittedOffset
from ripplecast.streams.processing.status import SHARD_RECORD_QUERIES
from ripplecast.streams.schema.journal import BLOCK_FORMAT_VERSION, JournalBlock
from ripplecast.streams.schema.rows import STREAMS
from ripplecast.streams.worker.shards.executor import ThreadShardExecutor
from ripplecast.streams.worker.shards.journal_reader import JournalOffsetError, JournalOffsets
from ripplecast.streams.worker.shards.maintenance import StorageMaintenance
from ripplecast.streams.worker.shards.manager import ShardManager
from ripplecast.streams.worker.shards.spec import build_shard_specs
from ripplecast.streams.worker.shards.task import ShardTask
from support.processing import build_rows

TIMEOUT_S = 30


class InMemoryJournal:
    """One journal partition, which implements `JournalReader`, `JournalPartition` and `ShardProducer`."""

    def __init__(self):
        self.blocks = []
        self.start_offset = self.committed_offset = self.published_count = 0
        self.read_errors = []
        self.publish_error = None
        self.can_trim = True

    def append_visits(self, *source_offsets, user_id=None):
        """Append one block with one visit for each of `source_offsets`."""
        for offset in source_offsets:
            visit = {
                "user_id": user_id or f"user-{offset}",
                "page": "page",
                "network": "network",
                "ts": 1_700_000_000_000,
            }
            rows = build_rows("visits", pl.DataFrame([visit | {"source": "input", "partition": 0, "position": offset}]))
            self.blocks.append(serialize(JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms(), rows, {0: "source"})))

    async def fetch_offsets(self):
        return JournalOffsets(range(self.start_offset, len(self.blocks)), self.committed_offset)

    async def read_blocks(self, start_offset):
        if self.read_errors:
            raise self.read_errors.pop()
        if start_offset < self.start_offset:
            raise JournalOffsetError
        for offset in range(start_offset, len(self.blocks)):
            yield offset, self.blocks[offset]

    async def publish_output(self, output):
        if self.publish_error:
            raise self.publish_error
        self.published_count += 1

    async def send_messages(self, topic, messages):
        self.blocks.extend(message.value for message in messages)

    def get_offsets(self):
        return range(self.start_offset, len(self.blocks))

    def read_range(self, offsets):
        assert offsets.start >= self.start_offset
        for offset in offsets:
            yield offset, self.blocks[offset]

    def append_blocks(self, encoded_blocks):
        self.blocks.extend(encoded_blocks)

    def trim_before(self, offset):
        if self.can_trim:
            self.start_offset = max(self.start_offset, offset)
        return self.can_trim


class WorkerHarness:
    """Drives a `ShardManager` of one visits shard, as the agents and the cluster monitor do."""

    def __init__(self, journal, settings, task_group):
        self.journal, self.settings = journal, settings
        self.spec = build_shard_specs(settings, dict.fromkeys(STREAMS, "journal-id"))[0]
        self.manager = ShardManager([self.spec], self._create_task, task_group)
        self.maintenance = StorageMaintenance(self.manager, lambda _: journal, settings.snapshot_interval_s)

    @property
    def task(self):
        return self.manager.get_task("visits", 0)

    async def assign_shard(self):
        self.manager.assign_partitions([self.spec.partition])
        await wait_until(lambda: self.task.is_open)

    def confirm_assignment(self):
        partition, committed = self.spec.partition, CommittedOffset(self.journal.committed_offset, "")
        self.manager.confirm_assignment({partition: len(self.journal.blocks)}, {partition: committed})

    async def submit_blocks(self, *offsets):
        for offset in offsets:
            await self.task.submit_block(offset, self.journal.blocks[offset])

    async def wait_for_offset(self, offset):
        await wait_until(lambda: self.task.status.offset == offset)

    async def process_journal(self):
        await self.submit_blocks(*range(self.task.status.offset, len(self.journal.blocks)))

    async def snapshot_and_trim(self):
        """Run maintenance twice: a snapshot is trimmed to only after the shard has read it back."""
        for _ in range(2):
            await self.process_journal()
            await self.maintenance.run_once()

    def count_events(self):
        return self.task.run_query(SHARD_RECORD_QUERIES["visits"]).event_count

    def _create_task(self, spec):
        return ShardTask(spec, ThreadShardExecutor(spec, self.settings, self.journal), self.journal, self.journal)


@asynccontextmanager
async def start_worker(journal, state_directory, **overrides):
    """Yield a `WorkerHarness` whose shard is assigned and open."""
    state_directory.mkdir(exist_ok=True)
    settings = create_settings(state=str(state_directory), shards=1, **overrides)
    async with asyncio.TaskGroup() as task_group:
        worker = WorkerHarness(journal, settings, task_group)
        await worker.assign_shard()
        yield worker
        worker.manager.assign_partitions([])


async def wait_until(predicate):
    while not predicate():
        await asyncio.sleep(0.002)


def run_in_event_loop(test):
    @functools.wraps(test)
    def run_test(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), TIMEOUT_S))

    return run_test
