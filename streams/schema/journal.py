"""Journal blocks. Every change to a shard is one of these, so its state is a deterministic function of its journal."""

import msgspec
import polars as pl
from msgspec import field

from ...core.errors import CorruptStateError, StateConflictError
from ...core.serialization import deserialize, serialize
from ...core.time import get_wall_time_ms

BLOCK_FORMAT_VERSION = 1
_MAX_BLOCK_BYTES = 2 * 2**20  # encoded; it bounds the memory of the queues, and leaves room for one maximal message


class PartitionProgress(msgspec.Struct):
    """How far intake has read one input partition, this block included. Times are Unix milliseconds."""

    max_event_time_ms: int | None = field(name="newest", default=None)
    drained_at_ms: int | None = field(name="drained_at", default=None)
    """A wall-clock time at which the broker held no further record."""
    active_at_ms: int | None = None
    """The wall-clock time at which the partition last delivered an event."""


class SnapshotPart(msgspec.Struct):
    """Part `index` of the compressed snapshot `snapshot_id`, which resumes at journal offset `offset`."""

    snapshot_id: str
    offset: int
    index: int
    data: bytes
    total_bytes: int | None = None
    """The size of all parts' data. Only the last part has it."""


class JournalBlock(msgspec.Struct, omit_defaults=True):
    """One message of a journal topic: rows and input progress, a model update, erasures, or a part of a snapshot."""

    format: int
    ingestion_time_ms: int = field(name="arrival")
    rows: pl.DataFrame | None = None
    source_ids: dict[int, str] = field(name="epochs", default_factory=dict)
    """For each input partition, the id of the sequence that its offsets belong to."""
    partition_count: int = field(name="partitions", default=0)
    """That of the stream's main input topic."""
    extra_partitions: list[int] = []
    """The keys of all partitions of its extra input topics. `progress` and `source_positions` use such keys."""
    progress: dict[int, PartitionProgress] = {}
    model: bytes | None = None
    erased_users: list[int] = field(name="forget", default_factory=list)
    source_positions: dict[int, tuple[int, str]] = {}
    """For each input partition, the offset and source id at which intake continues after this block."""
    min_offset: int = 0
    """The journal's end offset as the writer knew it. A block at a lower offset followed a truncation, and is void."""
    published_offset: int | None = None
    """The output of every block below this offset has been published. Unlike a group's offset, this never expires."""
    snapshot_part: SnapshotPart | None = None
    requests_retraining: bool = False


class BlockHeader(msgspec.Struct):
    """The fields of a `JournalBlock` that recovery searches for. Decoding them skips the rows."""

    format: int
    published_offset: int | None = None
    snapshot_part: SnapshotPart | None = None


class _BlockVersion(msgspec.Struct):
    format: int


def encode_model_block(model: bytes) -> bytes:
    """Encode a block that delivers the serialized `model` to a shard's processor."""
    return serialize(JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms(), model=model))


def encode_retraining_block(time_ms: int) -> bytes:
    """Encode a block that requests a retraining at the wall-clock time `time_ms`."""
    return serialize(JournalBlock(BLOCK_FORMAT_VERSION, time_ms, requests_retraining=True))


def encode_erasure_block(users: list[int]) -> bytes:
    """Encode a block that erases the stored ids `users`."""
    return serialize(JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms(), erased_users=users))


def encode_published_offset_block(offset: int) -> bytes:
    """Encode a block which records that the output of every block below `offset` has been published."""
    return serialize(JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms(), published_offset=offset))


def encode_snapshot_block(part: SnapshotPart) -> bytes:
    """Encode a block that carries `part`."""
    return serialize(JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms(), snapshot_part=part))


def encode_split_block(block: JournalBlock) -> list[bytes]:
    """Encode `block`, split if it is too large. One message's rows stay together; the last part has the progress."""
    data = serialize(block)
    if len(data) <= _MAX_BLOCK_BYTES or block.rows is None:
        return [data]
    message_indices = block.rows.select(pl.struct("partition", "position").rle_id()).to_series()
    if not (split_index := int((message_indices < (message_indices[-1] + 1) // 2).sum())):
        return [data]
    first = msgspec.structs.replace(block, rows=block.rows[:split_index], progress={}, source_positions={})
    second = msgspec.structs.replace(block, rows=block.rows[split_index:])
    return encode_split_block(first) + encode_split_block(second)


def decode_block(data: bytes, location: str) -> JournalBlock:
    """Decode `data`. `location` names its topic, partition and offset in an error message."""
    return _decode_as(data, JournalBlock, location)


def decode_block_header(data: bytes, location: str) -> BlockHeader:
    """Decode the header fields of `data`. `location` is as for `decode_block`."""
    return _decode_as(data, BlockHeader, location)


def _decode_as[T](data: bytes, block_type: type[T], location: str) -> T:
    try:
        if (version := deserialize(data, _BlockVersion).format) > BLOCK_FORMAT_VERSION:
            raise StateConflictError(
                f"{location} has format {version}, and this release reads up to {BLOCK_FORMAT_VERSION}: upgrade"
            )
        return deserialize(data, block_type)
    except msgspec.DecodeError, TypeError:
        raise CorruptStateError(f"{location} is not a journal block: only Ripplecast may write to this topic") from None
