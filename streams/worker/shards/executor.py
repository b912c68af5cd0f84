"""Runs a shard's processor and state store outside the event loop.

Only plain values cross the `ShardExecutor` interface, never a `Shard` or a store, so an implementation can run in
another process.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from ....core.errors import UnavailableError
from ....core.time import MIN_TIMESTAMP_MS
from ....state.storage.store import StateStore, StoreReader
from ....state.tables.journal import JournalState
from ...config.settings import Settings
from ...kafka.journal import JournalPartition
from ...processing.queries import ShardQuery
from ...processing.status import get_journal_state, get_shard_record
from ...shard.journal import BlockResult, apply_retention_if_due
from ...shard.shard import Shard
from .blocks import apply_encoded_block
from .recovery import recover_shard
from .spec import ShardSpec

type SnapshotWriter = Callable[[StoreReader, int], None]
"""Durably stores a view as the snapshot at a journal offset."""


class ShardStatus(NamedTuple):
    """A summary of what a shard has committed to disk. Times are Unix milliseconds."""

    offset: int = 0
    """The next journal offset to process."""
    ingestion_time_ms: int = 0
    watermark_ms: int = MIN_TIMESTAMP_MS
    retention_time_ms: int = 0
    """When the last retention pass ran."""
    erased_users: frozenset[int] = frozenset()
    journal: JournalState = JournalState()


class ShardExecutor(Protocol):
    """Executes one shard.

    The caller awaits the coroutines one at a time. The other methods block, may be called concurrently from any
    thread, read only committed state, and raise `UnavailableError` unless the shard is open.
    """

    async def open(self) -> ShardStatus:
        """Recover the shard at an offset from which its journal continues."""

    async def process_block(self, encoded_block: bytes) -> BlockResult:
        """Apply the next journal block in memory."""

    async def commit(self) -> ShardStatus:
        """Apply retention if it is due, and write the changes and the journal offset in one atomic batch."""

    async def close(self) -> None:
        """Wait for the calls in progress, and close the shard if it is open. Uncommitted changes are discarded."""

    def run_query[**P, T](self, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on a consistent view of the store."""

    def write_snapshot(self, write: SnapshotWriter) -> int:
        """Pass a consistent view of the store to `write`, and return its journal offset."""

    def compact_store(self) -> None:
        """Remove deleted values from the store's files."""


class ThreadShardExecutor:
    """A `ShardExecutor` that runs in the event loop's default thread pool."""

    def __init__(self, spec: ShardSpec, settings: Settings, journal: JournalPartition) -> None:
        self._spec, self._settings, self._journal = spec, settings, journal
        self._shard: Shard | None = None
        self._erased_users: frozenset[int] = frozenset()
        self._lease_count = 0
        self._leases_changed = threading.Condition()

    async def open(self) -> ShardStatus:
        """See `ShardExecutor.open`."""
        self._shard = await asyncio.to_thread(recover_shard, self._spec, self._settings, self._journal)
        self._erased_users = frozenset(self._shard.erased_users)
        return self._build_status()

    async def process_block(self, encoded_block: bytes) -> BlockResult:
        """See `ShardExecutor.process_block`."""
        return await asyncio.to_thread(self._decode_and_process, encoded_block)

    async def commit(self) -> ShardStatus:
        """See `ShardExecutor.commit`."""
        await asyncio.to_thread(self._commit_shard)
        return self._build_status()

    async def close(self) -> None:
        """See `ShardExecutor.close`."""
        shard, self._shard = self._shard, None
        if shard:
            await asyncio.to_thread(self._close_after_leases, shard)

    def run_query[**P, T](self, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """See `ShardExecutor.run_query`."""
        with self._lease_store() as store, store.open_view() as view:
            return query.handler(view, *args, **kwargs)

    def write_snapshot(self, write: SnapshotWriter) -> int:
        """See `ShardExecutor.write_snapshot`."""
        with self._lease_store() as store, store.open_view() as view:
            offset = get_shard_record(view).offset
            write(view, offset)
        return offset

    def compact_store(self) -> None:
        """See `ShardExecutor.compact_store`."""
        with self._lease_store() as store:
            store.compact()

    def _get_open_shard(self) -> Shard:
        if (shard := self._shard) is None:
            raise UnavailableError(f"shard {self._spec.index} of {self._spec.stream} is not open")
        return shard

    def _decode_and_process(self, encoded_block: bytes) -> BlockResult:
        return apply_encoded_block(self._get_open_shard(), encoded_block, self._spec.journal_location, self._settings)

    def _commit_shard(self) -> None:
        shard = self._get_open_shard()
        apply_retention_if_due(shard, self._settings)
        shard.commit()

    def _build_status(self) -> ShardStatus:
        shard = self._get_open_shard()
        if len(shard.erased_users) != len(self._erased_users):  # the set only grows; avoid a copy for each block
            self._erased_users = frozenset(shard.erased_users)
        record = shard.record
        return ShardStatus(
            offset=record.offset,
            ingestion_time_ms=record.ingestion_time_ms,
            watermark_ms=record.watermark.time_ms,
            retention_time_ms=record.retention_time_ms,
            erased_users=self._erased_users,
            journal=get_journal_state(shard.store),
        )

    @contextmanager
    def _lease_store(self) -> Iterator[StateStore]:
        """Yield the store, which `close` keeps open until the lease ends."""
        with self._leases_changed:
            store = self._get_open_shard().store
            self._lease_count += 1
        try:
            yield store
        finally:
            with self._leases_changed:
                self._lease_count -= 1
                self._leases_changed.notify_all()

    def _close_after_leases(self, shard: Shard) -> None:
        with self._leases_changed:
            self._leases_changed.wait_for(lambda: not self._lease_count)
        shard.close()
