"""Applies an encoded journal block to a shard, and keeps the shard's `JournalState`."""

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from ....state.tables.journal import JournalState, load_journal_state, save_journal_state
from ...config.settings import Settings
from ...schema.journal import JournalBlock, SnapshotPart, decode_block
from ...shard.journal import BlockResult, process_block
from ...shard.shard import Shard

# A block counts as at least this size toward the next snapshot, because even an empty one adds to the recovery time.
_MIN_BLOCK_BYTES = 1024


def compute_block_checksum(encoded_block: bytes) -> int:
    """Return the value of `JournalState.last_checksum` after `encoded_block`."""
    return xxh3_64_intdigest(encoded_block)


def apply_encoded_block(shard: Shard, encoded_block: bytes, location: str, settings: Settings) -> BlockResult:
    """Apply the next block to `shard` in memory. `location` names its journal partition in an error message."""
    offset, suppressed_count = shard.record.offset, shard.record.suppressed_count
    block = decode_block(encoded_block, f"offset {offset} of {location},")
    if offset < block.min_offset:  # its input positions belong to a history that the broker has lost
        block = JournalBlock(block.format, block.ingestion_time_ms)
    state = load_journal_state(shard.store) or JournalState(
        erasure_offset=offset if shard.erased_users else 0, snapshot_time_ms=block.ingestion_time_ms
    )
    erased_count = len(shard.erased_users)
    result = process_block(shard, block, settings)
    part = block.snapshot_part
    if (
        len(shard.erased_users) > erased_count
        or shard.record.suppressed_count > suppressed_count
        or (part and part.offset < state.erasure_offset)
    ):
        state = replace(state, erasure_offset=offset + 1)
    if part:
        state = _record_snapshot_part(state, part, offset, block.ingestion_time_ms)
    state = replace(
        state,
        last_checksum=compute_block_checksum(encoded_block),
        source_positions=_merge_positions(state.source_positions, block.source_positions),
        model_time_ms=state.model_time_ms if block.model is None else block.ingestion_time_ms,
        bytes_since_snapshot=state.bytes_since_snapshot + (0 if part else max(len(encoded_block), _MIN_BLOCK_BYTES)),
    )
    save_journal_state(shard.store, state)
    return result


def _record_snapshot_part(state: JournalState, part: SnapshotPart, offset: int, time_ms: int) -> JournalState:
    if part.total_bytes is None or not state.snapshot_offset < part.offset <= offset:
        return state
    return replace(
        state,
        snapshot_offset=part.offset,
        snapshot_bytes=part.total_bytes,
        snapshot_time_ms=time_ms,
        bytes_since_snapshot=0,
    )


def _merge_positions(
    stored: dict[int, tuple[int, str]], received: dict[int, tuple[int, str]]
) -> dict[int, tuple[int, str]]:
    """A position never decreases within one source id, although intake rereads input after a crash."""
    merged = stored | received
    for partition, position in stored.items():
        if merged[partition][1] == position[1]:
            merged[partition] = max(merged[partition], position)
    return merged
