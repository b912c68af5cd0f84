"""Opens a shard from its local store, a snapshot or else empty, and verifies that its journal continues it."""

import logging
from contextlib import closing

from ....core.errors import JournalLossError, RipplecastError, StateConflictError
from ....state.storage.directory import ShardDirectory
from ....state.storage.snapshots import SnapshotStore
from ....state.storage.store import StateStore, StoreReader
from ....state.tables.shard import load_shard_record
from ...config.settings import Settings
from ...kafka.journal import JournalPartition
from ...kafka.topics import get_shard_count
from ...processing.status import get_journal_state
from ...shard.journal import apply_retention_if_due
from ...shard.shard import Shard
from .blocks import apply_encoded_block, compute_block_checksum
from .journal_snapshots import restore_journal_snapshot
from .spec import ShardSpec

logger = logging.getLogger(__name__)


def recover_shard(spec: ShardSpec, settings: Settings, journal: JournalPartition) -> Shard:
    """Open the shard of `spec` at an offset from which `journal` continues."""
    directory = spec.directory
    directory.set_complete(False)
    with StateStore(directory.path) as store:
        record = load_shard_record(store)
        if is_own_store := not record or record.journal_id == spec.journal_id:  # `Shard` rejects any other
            verify_journal_continues(store, journal, spec.name)
    if is_own_store:
        _restore_newer_snapshot(spec, journal, record.offset if record else 0)
    return Shard(directory.path, spec.stream, settings, get_shard_count(settings, spec.stream), spec.journal_id)


def rebuild_shard(spec: ShardSpec, settings: Settings, journal: JournalPartition) -> Shard:
    """Open the shard of `spec` outside a worker, and process `journal` to its end. The output is discarded."""
    spec.state_directory.mkdir(parents=True, exist_ok=True)
    shard = recover_shard(spec, settings, journal)
    for _, encoded_block in journal.read_range(range(shard.record.offset, journal.get_offsets().stop)):
        apply_encoded_block(shard, encoded_block, spec.journal_location, settings)
        apply_retention_if_due(shard, settings)
        shard.commit()
    return shard


def verify_journal_continues(store: StoreReader, journal: JournalPartition, shard_name: str) -> None:
    """Raise `JournalLossError` if `journal` ends before the last block that `store` processed, or has another there."""
    if not (record := load_shard_record(store)):
        return
    offsets, checksum = journal.get_offsets(), get_journal_state(store).last_checksum
    if record.offset > offsets.stop:
        raise JournalLossError(
            f"shard {shard_name} is at journal offset {record.offset},"
            f" but the broker has lost every block from offset {offsets.stop}"
        )
    if checksum is not None and record.offset > offsets.start:
        with closing(journal.read_range(range(record.offset - 1, record.offset))) as blocks:
            if compute_block_checksum(next(blocks)[1]) != checksum:
                raise JournalLossError(
                    f"the broker has lost the block that shard {shard_name} processed at offset {record.offset - 1}"
                )


def restore_external_snapshot(snapshots: SnapshotStore, offset: int, directory: ShardDirectory) -> bool:
    """Replace the store in `directory` with the snapshot at `offset`. Return False if it is damaged or was deleted."""
    try:
        with directory.replace_atomically() as temporary_path, StateStore(temporary_path) as store:
            snapshots.restore_snapshot(offset, store)
    except RipplecastError as error:
        logger.error("cannot restore %s from its snapshot at offset %d: %s", directory.path, offset, error)
        return False
    return True


def _restore_newer_snapshot(spec: ShardSpec, journal: JournalPartition, store_offset: int) -> None:
    """Restore from `snapshot_dir` if that saves work, and from the journal if it is trimmed past `store_offset`."""
    directory, offsets = spec.directory, journal.get_offsets()
    if snapshots := spec.snapshots:
        for offset in snapshots.list_offsets():
            is_newer = offset > store_offset and offset >= offsets.start
            if is_newer and restore_external_snapshot(snapshots, offset, directory):
                logger.info("restored %s from its snapshot at offset %d", directory.path, offset)
                with StateStore(directory.path) as store:
                    verify_journal_continues(store, journal, spec.name)
                return
    if store_offset >= offsets.start:
        return
    if (snapshot_offset := restore_journal_snapshot(journal, offsets, directory)) is None:
        raise StateConflictError(
            f"{directory.path} is at journal offset {store_offset}, but the journal is trimmed to {offsets.start} and"
            " contains no snapshot: set snapshot_dir to this deployment's snapshots or, if they are lost,"
            " run `ripplecast recover`"
        )
    logger.info("restored %s from the journal's snapshot at offset %d", directory.path, snapshot_offset)
