"""Feedback whose effort has not arrived yet.

orphan/wait/<effort>            an `_OrphanHeader`
orphan/part/<effort><number>    an `OrphanGroup`
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from ...core.arrays import IdArray
from ...core.records import encode_keys
from ...core.serialization import deserialize
from ..storage.store import StateStore, StoreReader

_HEADER_PREFIX, _GROUP_PREFIX = b"orphan/wait/", b"orphan/part/"

EventOrigin = tuple[str | None, int | None, int | None, bytes | None]
"""The source, partition, position and original bytes of an event."""


class OrphanGroup(msgspec.Struct):
    """The orphans of one effort that arrived in one block."""

    effort_id: str
    ingestion_time_ms: int | None = msgspec.field(name="arrival")
    rows: bytes
    """Records of `FEEDBACK_DTYPE`."""
    origins: msgspec.Raw
    """An `EventOrigin` for each row. Most orphans are matched with their effort, and never need these decoded."""
    polls: bytes = b""
    """Records of `POLL_LOG_DTYPE`, in a group that has no `rows`."""

    def decode_origins(self) -> list[EventOrigin]:
        """Return the origin of each row."""
        return msgspec.msgpack.decode(self.origins, type=list[EventOrigin])


class _OrphanHeader(msgspec.Struct):
    group_count: int = msgspec.field(name="parts", default=0)


def encode_origins(origins: list[EventOrigin]) -> msgspec.Raw:
    """Encode `origins` for `OrphanGroup.origins`."""
    return msgspec.Raw(msgspec.msgpack.encode(origins))


def add_orphans(store: StateStore, efforts: IdArray, groups: list[OrphanGroup]) -> None:
    """Append one of `groups` to each of the distinct `efforts`."""
    header_keys = encode_keys(_HEADER_PREFIX, efforts)
    counts = [deserialize(value, _OrphanHeader).group_count if value else 0 for value in store.get_many(header_keys)]
    group_keys = encode_keys(_GROUP_PREFIX, efforts, np.array(counts))
    for header_key, group_count, group_key, group in zip(header_keys, counts, group_keys, groups, strict=True):
        store.put_object(header_key, _OrphanHeader(group_count + 1))
        store.put_object(group_key, group)


def pop_orphans(store: StateStore, efforts: IdArray) -> Iterator[OrphanGroup]:
    """Delete and yield every group of `efforts`."""
    header_keys = encode_keys(_HEADER_PREFIX, efforts)
    for header_key, value in zip(header_keys, store.get_many(header_keys), strict=True):
        if value:
            store.delete(header_key)
            for number in range(deserialize(value, _OrphanHeader).group_count):
                group_key = _GROUP_PREFIX + header_key[len(_HEADER_PREFIX) :] + number.to_bytes(8)
                if group := store.get_object(group_key, OrphanGroup):
                    store.delete(group_key)
                    yield group


def scan_orphans(reader: StoreReader) -> Iterator[tuple[bytes, OrphanGroup]]:
    """Yield each group with its key. The groups of one effort are in order of arrival."""
    for key, _ in reader.scan(_GROUP_PREFIX):
        if group := reader.get_object(_GROUP_PREFIX + key, OrphanGroup):  # unlike the scan, sees uncommitted writes
            yield key, group


def replace_orphans(store: StateStore, key: bytes, group: OrphanGroup) -> None:
    """Store `group` under a `key` from `scan_orphans`."""
    store.put_object(_GROUP_PREFIX + key, group)


def delete_orphans(store: StateStore, key: bytes) -> None:
    """Delete the group with a `key` from `scan_orphans`. An effort's groups must be deleted in order of arrival."""
    store.delete(_GROUP_PREFIX + key)
    header_key = _HEADER_PREFIX + key[:8]
    if deserialize(store.get_required(header_key), _OrphanHeader).group_count == int.from_bytes(key[8:]) + 1:
        store.delete(header_key)
