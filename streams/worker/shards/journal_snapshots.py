"""Snapshots that a shard stores in its own journal partition, as one zstd stream split into `SnapshotPart`s.

A snapshot's parts follow its offset, so a journal that is trimmed to that offset still contains it.
"""

import secrets
from collections.abc import Generator, Iterator
from compression import zstd
from contextlib import closing

from msgspec.structs import replace

from ....core.errors import BrokerError, CorruptStateError
from ....core.serialization import serialize
from ....core.time import get_wall_time_ms
from ....state.storage.directory import ShardDirectory
from ....state.storage.snapshots import decode_snapshot, encode_snapshot
from ....state.storage.store import StateStore, StoreReader
from ....state.tables.journal import JournalState, save_journal_state
from ....state.tables.shard import save_shard_record
from ...kafka.journal import JournalPartition
from ...processing.status import get_journal_state, get_shard_record
from ...schema.journal import (
    BLOCK_FORMAT_VERSION,
    JournalBlock,
    SnapshotPart,
    decode_block_header,
    encode_snapshot_block,
)

_PART_BYTES = 2**20
_COMPRESSION_LEVEL = 1


def write_journal_snapshot(journal: JournalPartition, view: StoreReader, offset: int) -> None:
    """Append every entry of `view` to `journal`, as the snapshot that resumes at `offset`."""
    journal.append_blocks(map(encode_snapshot_block, _encode_parts(view, offset)))


def restore_journal_snapshot(journal: JournalPartition, offsets: range, directory: ShardDirectory) -> int | None:
    """Replace the store in `directory` with the first complete snapshot in `offsets` of `journal`.

    Returns the snapshot's offset, or None if there is no snapshot from which `offsets` continue.
    """
    with closing(_read_parts(journal, offsets)) as parts:
        for block_offset, part in parts:
            if part.index or not offsets.start <= part.offset <= block_offset:
                continue
            try:
                with (
                    closing(_decompress_parts(journal, range(block_offset, offsets.stop), part.snapshot_id)) as chunks,
                    directory.replace_atomically() as temporary_path,
                    StateStore(temporary_path) as store,
                ):
                    decode_snapshot(chunks, store, f"the snapshot at offset {part.offset}")
            except CorruptStateError, zstd.ZstdError:
                continue  # its writer stopped before the last part
            return part.offset
    return None


def seed_journal(
    journal: JournalPartition, store: StateStore, journal_id: str, *, keep_source_positions: bool = False
) -> int:
    """Make `store` the state from which workers continue `journal`, and return the offset at which they do.

    No worker may be running. The blocks already in `journal` are deleted, and `store` gets its offset and `journal_id`.
    With `keep_source_positions`, an intake group without offsets continues the input where `store` had reached.
    """
    offset = journal.get_offsets().stop + 1  # above 0, because only a trimmed journal is searched for a snapshot
    save_shard_record(store, replace(get_shard_record(store), journal_id=journal_id, offset=offset))
    positions = get_journal_state(store).source_positions if keep_source_positions else {}
    save_journal_state(store, JournalState(source_positions=positions))
    store.commit()
    journal.append_blocks([serialize(JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms()))])
    with store.open_view() as view:
        write_journal_snapshot(journal, view, offset)
    if not journal.trim_before(offset):
        raise BrokerError("writing a journal's first snapshot needs the DELETE permission on its topic")
    return offset


def _encode_parts(view: StoreReader, offset: int) -> Iterator[SnapshotPart]:
    snapshot_id, compressor = secrets.token_hex(8), zstd.ZstdCompressor(_COMPRESSION_LEVEL)
    buffer, index = bytearray(), 0
    for chunk in encode_snapshot(view):
        buffer += compressor.compress(chunk)
        while len(buffer) > _PART_BYTES:
            yield SnapshotPart(snapshot_id, offset, index, bytes(buffer[:_PART_BYTES]))
            del buffer[:_PART_BYTES]
            index += 1
    buffer += compressor.flush()
    yield SnapshotPart(snapshot_id, offset, index, bytes(buffer), total_bytes=index * _PART_BYTES + len(buffer))


def _read_parts(journal: JournalPartition, offsets: range) -> Generator[tuple[int, SnapshotPart]]:
    with closing(journal.read_range(offsets)) as blocks:
        for offset, encoded_block in blocks:
            if part := decode_block_header(encoded_block, f"offset {offset} of the journal").snapshot_part:
                yield offset, part


def _decompress_parts(journal: JournalPartition, offsets: range, snapshot_id: str) -> Generator[bytes]:
    decompressor, next_index = zstd.ZstdDecompressor(), 0
    with closing(_read_parts(journal, offsets)) as parts:
        for _, part in parts:
            if (part.snapshot_id, part.index) == (snapshot_id, next_index):  # a producer's retry can repeat a part
                next_index += 1
                yield decompressor.decompress(part.data)
                if decompressor.eof:
                    return
