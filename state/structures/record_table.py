"""A table of fixed-width NumPy records, read and written for an array of ids at a time.

<name>/<id>   the record's bytes; ids are 64-bit big-endian
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...core.arrays import IdArray, StructuredArray
from ...core.records import encode_keys, encode_values, view_as_bytes
from ..storage.store import StateStore, StoreReader

_SCAN_BATCH_SIZE = 20_000


class RecordTable:
    """One `dtype` record for each id, under the key prefix `name`."""

    def __init__(self, name: str, dtype: np.dtype[np.void]) -> None:
        self._prefix = name.encode() + b"/"
        self.dtype = dtype

    def load(self, reader: StoreReader, ids: IdArray) -> StructuredArray:
        """Return a writable record for each of `ids`. An absent record reads as all zeros."""
        zero_record = bytes(self.dtype.itemsize)
        values = reader.get_many(encode_keys(self._prefix, ids))
        return np.frombuffer(bytearray().join([value or zero_record for value in values]), self.dtype)

    def save(self, store: StateStore, ids: IdArray, rows: StructuredArray) -> None:
        """Write `rows`, one for each of `ids`."""
        store.put_many(dict(zip(encode_keys(self._prefix, ids), encode_values(rows), strict=True)))

    def delete(self, store: StateStore, ids: IdArray) -> None:
        """Delete the records of `ids`."""
        for key in encode_keys(self._prefix, ids):
            store.delete(key)

    def scan(self, reader: StoreReader) -> Iterator[tuple[IdArray, StructuredArray]]:
        """Yield all committed ids and their records, in batches."""
        entries = reader.scan(self._prefix)
        while batch := list(islice(entries, _SCAN_BATCH_SIZE)):
            keys, values = map(b"".join, zip(*batch, strict=True))
            yield np.frombuffer(keys, ">u8").astype(np.uint64), np.frombuffer(values, self.dtype)


class CachedRecordTable:
    """A direct-mapped, write-through cache of `memory_bytes` bytes, for the only writer of `table`."""

    def __init__(self, store: StateStore, table: RecordTable, memory_bytes: int) -> None:
        self._store, self._table = store, table
        self._slot_count = np.uint64(memory_bytes // table.dtype.itemsize)
        self._ids = np.zeros(self._slot_count, np.uint64)
        self._rows = view_as_bytes(np.zeros(self._slot_count, table.dtype))

    def load(self, ids: IdArray) -> StructuredArray:
        """Return a writable record for each of `ids`, reading the store on a cache miss."""
        slots = (ids % self._slot_count).astype(np.intp)
        rows = self._rows[slots]
        if len(misses := np.flatnonzero(self._ids[slots] != ids)):
            rows[misses] = view_as_bytes(self._table.load(self._store, ids[misses]))
        return rows.view(self._table.dtype)

    def save(self, ids: IdArray, rows: StructuredArray) -> None:
        """Write `rows`, one for each of `ids`, to the store and the cache."""
        self._table.save(self._store, ids, rows)
        slots = (ids % self._slot_count).astype(np.intp)
        self._ids[slots] = ids
        owns_slot = self._ids[slots] == ids
        self._rows[slots[owns_slot]] = view_as_bytes(rows)[owns_slot]
