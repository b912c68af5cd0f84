"""Event-time timers: records that are stored until the watermark reaches their `due_ms` field.

<name>/<time><suffix>   records sorted by `due_ms`, none before <time>; times are biased so that the keys sort
"""

import struct
from collections.abc import Callable

import numpy as np
from xxhash import xxh3_64_intdigest

from ...core.arrays import BoolArray, StructuredArray
from ...core.records import concatenate_records
from ..storage.store import StateStore, StoreReader

_KEY = struct.Struct(">QQ")
_TIME_BIAS = 2**63
_NEVER_MS = 2**62


def scan_timers(reader: StoreReader, name: str, dtype: np.dtype[np.void]) -> StructuredArray:
    """Return every committed record of the timer queue `name`."""
    return np.frombuffer(b"".join(value for _, value in reader.scan(name.encode() + b"/")), dtype)


class TimerQueue:
    """A persistent priority queue of `dtype` records, with up to `rows_per_value` of them under each key.

    Scans see only committed keys, so between two commits call `remove_matching` and `update_rows` first, and then
    `pop_due` at most once.
    """

    def __init__(self, store: StateStore, name: str, dtype: np.dtype[np.void], rows_per_value: int) -> None:
        self._store = store
        self._prefix = name.encode() + b"/"
        self._dtype = dtype
        self._rows_per_value = rows_per_value
        first_entry = next(store.scan(self._prefix), None)
        self.next_due_ms: int = _KEY.unpack(first_entry[0])[0] - _TIME_BIAS if first_entry else _NEVER_MS
        """No timer is due before this time. Scans start here, which skips the tombstones that would slow them."""

    def push(self, rows: StructuredArray) -> None:
        """Add `rows`, in any order."""
        rows = rows.take(rows["due_ms"].argsort(kind="stable"))
        for start in range(0, len(rows), self._rows_per_value):
            due_ms, value = int(rows["due_ms"][start]), rows[start : start + self._rows_per_value].tobytes()
            suffix = xxh3_64_intdigest(value, start)
            while self._store.get(key := self._prefix + _KEY.pack(due_ms + _TIME_BIAS, suffix)) is not None:
                suffix = (suffix + 1) % 2**64  # equal records are separate events
            self._store.put(key, value)
            self.next_due_ms = min(self.next_due_ms, due_ms)

    def pop_due(self, watermark_ms: int) -> StructuredArray:
        """Remove and return the records whose `due_ms` is at most `watermark_ms`."""
        values = []
        if watermark_ms >= self.next_due_ms:
            start, self.next_due_ms = _KEY.pack(self.next_due_ms + _TIME_BIAS, 0), _NEVER_MS
            for key, _ in self._store.scan(self._prefix, start):
                if (due_ms := _KEY.unpack(key)[0] - _TIME_BIAS) > watermark_ms:
                    self.next_due_ms = due_ms
                    break
                values.append(self._store.get_required(self._prefix + key))
                self._store.delete(self._prefix + key)
        rows = np.frombuffer(b"".join(values), self._dtype)
        self.push(rows.compress(rows["due_ms"] > watermark_ms))
        return rows.compress(rows["due_ms"] <= watermark_ms)

    def find_watermark_limit(self, row_count: int) -> int:
        """Return a watermark at which `pop_due` reads about `row_count` of the committed records."""
        for key, value in self._store.scan(self._prefix, _KEY.pack(self.next_due_ms + _TIME_BIAS, 0)):
            if (row_count := row_count - len(value) // self._dtype.itemsize) < 0:
                return int(_KEY.unpack(key)[0] - _TIME_BIAS)
        return _NEVER_MS

    def remove_matching(self, predicate: Callable[[StructuredArray], BoolArray]) -> StructuredArray:
        """Remove and return the records that `predicate` selects, whatever their `due_ms`."""
        removed = [np.empty(0, self._dtype)]

        def drop_matching(rows: StructuredArray) -> StructuredArray:
            removed.append(rows[mask := predicate(rows)])
            return rows[~mask]

        self.update_rows(drop_matching)
        return concatenate_records(*removed)

    def update_rows(self, transform: Callable[[StructuredArray], StructuredArray]) -> None:
        """Pass the records of each key through `transform`, which must not change `due_ms`."""
        for key, _ in self._store.scan(self._prefix):
            value = self._store.get_required(self._prefix + key)
            if (new_value := transform(np.frombuffer(value, self._dtype)).tobytes()) != value:
                self._store.put(self._prefix + key, new_value)
