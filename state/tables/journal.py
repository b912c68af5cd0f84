"""What a worker's shard has read from its journal, apart from events. It is committed with every block.

shard/journal   a `JournalState`
"""

import msgspec

from ..storage.store import StateStore, StoreReader

_KEY = b"shard/journal"


class JournalState(msgspec.Struct, frozen=True):
    """A deterministic function of the blocks processed so far. Times are ingestion times, in Unix milliseconds."""

    last_checksum: int | None = None
    """The XXH3 of the last block, which reveals a journal whose offsets were reused after a truncation."""
    source_positions: dict[int, tuple[int, str]] = {}
    """For each input partition, the offset and source id below which this shard has received all of its rows."""
    erasure_offset: int = 0
    """Blocks below this offset may contain data of an erased user."""
    model_time_ms: int = 0
    snapshot_offset: int = 0
    """The offset of the newest complete snapshot in the journal, or 0 if there is none."""
    snapshot_bytes: int = 0
    """The compressed size of that snapshot."""
    snapshot_time_ms: int = 0
    """When that snapshot was written or, without one, the time of the first block."""
    bytes_since_snapshot: int = 0


def load_journal_state(reader: StoreReader) -> JournalState | None:
    """Return the shard's journal state, or None if it has processed no block that records one."""
    return reader.get_object(_KEY, JournalState)


def save_journal_state(store: StateStore, state: JournalState) -> None:
    """Write the shard's journal `state`."""
    store.put_object(_KEY, state)
