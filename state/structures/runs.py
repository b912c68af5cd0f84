"""A log-structured table of fixed-width rows, each with a 64-bit `key` and an `hour`, written in batches.

A RocksDB key for each row would cost microseconds, and rocksdict has no merge operator. So each append becomes one
sorted run, split into chunks, and size-tiered compaction merges runs so that a lookup reads few of them.

    <name>/runs                 the list of runs
    <name>/fences/<run>         fence pointers: the first key that each of the run's chunks was written with
    <name>/chunk/<run><chunk>   the chunk's rows, as the bytes of a NumPy structured array
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import BoolArray, IdArray, StructuredArray
from ...core.records import concatenate_records
from ..storage.store import StateStore, StoreReader

HourRange = tuple[int, int]
"""A half-open range of hours since 1970."""
ALL_HOURS: HourRange = (-(2**31), 2**31 - 1)

_Layout = tuple[tuple[str, str], ...]
_ROWS_PER_CHUNK = 256
_CHUNK_BATCH_SIZE = 12
_MERGE_FAN_IN = 4
_MAX_MERGED_RUN_BYTES = 8 * 2**20  # larger runs are never merged, which bounds the time and memory of a merge


class _Run(msgspec.Struct, frozen=True):
    number: int
    layout: _Layout
    row_count: int = msgspec.field(name="rows")
    chunk_count: int = msgspec.field(name="chunks")
    first_hour: int
    last_hour: int

    @property
    def dtype(self) -> np.dtype[np.void]:
        return _get_dtype(self.layout)

    def overlaps(self, hours: HourRange) -> bool:
        return self.first_hour < hours[1] and self.last_hour >= hours[0]

    def is_within(self, hours: HourRange) -> bool:
        return hours[0] <= self.first_hour and self.last_hour < hours[1]

    def can_merge(self, other: _Run) -> bool:
        is_same_tier = self.row_count.bit_length() // 2 == other.row_count.bit_length() // 2
        is_small = self.row_count * self.dtype.itemsize < _MAX_MERGED_RUN_BYTES
        return is_same_tier and self.layout == other.layout and is_small


class RunTable:
    """The rows of `dtype` under the key prefix `name`. Byte-string fields may differ in width between appends.

    `compaction_filter` drops redundant rows when runs merge. Until then readers see such rows, and must allow for them.
    """

    def __init__(
        self,
        name: str,
        dtype: np.dtype[np.void],
        compaction_filter: Callable[[StructuredArray], StructuredArray] = lambda rows: rows,
    ) -> None:
        self.dtype = dtype
        self._prefix = name.encode()
        self._compaction_filter = compaction_filter

    def append(self, store: StateStore, rows: StructuredArray) -> None:
        """Write `rows`, in any order, as a new run, and merge runs of a similar size."""
        if not len(rows):
            return
        runs = self._load_runs(store)
        runs.append(self._write_run(store, rows, runs))
        while len(tier := [run for run in runs if run.can_merge(runs[-1])]) >= _MERGE_FAN_IN:
            merged = self._compaction_filter(concatenate_records(*(self._pop_run(store, run) for run in tier)))
            runs = [*(run for run in runs if run not in tier), self._write_run(store, merged, runs)]
        store.put_object(self._prefix + b"/runs", runs)

    def get_extent(self, reader: StoreReader) -> tuple[int, HourRange | None]:
        """Return an upper bound of the row count, and the hours that the rows span."""
        if not (runs := self._load_runs(reader)):
            return 0, None
        hours = min(run.first_hour for run in runs), max(run.last_hour for run in runs) + 1
        return sum(run.row_count for run in runs), hours

    def get_rows(self, reader: StoreReader, keys: ArrayLike, hours: HourRange = ALL_HOURS) -> StructuredArray:
        """Return all rows in `hours` that have one of `keys`, in no particular order."""
        return concatenate_records(np.empty(0, self.dtype), *self.create_lookup(reader, hours)(keys))

    def create_lookup(self, reader: StoreReader, hours: HourRange) -> Callable[[ArrayLike], Iterator[StructuredArray]]:
        """Return a function that yields its keys' rows in `hours` in batches, for repeated or partial lookups."""
        runs = [run for run in self._load_runs(reader) if run.overlaps(hours)]
        runs.sort(key=lambda run: (run.layout, -run.row_count))
        run_fences = [(run, self._load_fences(reader, run)) for run in runs]

        def look_up_rows(keys: ArrayLike) -> Iterator[StructuredArray]:
            sorted_keys = np.sort(np.asarray(keys, np.uint64))
            key_list = sorted_keys.tolist()
            chunks = ((run, index) for run, fences in run_fences for index in _find_chunks(fences, key_list))
            batches = groupby(enumerate(chunks), lambda item: (item[1][0].dtype, item[0] // _CHUNK_BATCH_SIZE))
            for (dtype, _), batch in batches:
                rows = _decode_rows([reader.get_required(self._get_chunk_key(*chunk)) for _, chunk in batch], dtype)
                rows = rows.compress(_mask_keys(rows["key"].copy(), sorted_keys))
                yield rows.compress(mask_hours(rows, hours))

        return look_up_rows

    def scan(
        self, reader: StoreReader, hours: HourRange = ALL_HOURS, part: int = 0, part_count: int = 1
    ) -> StructuredArray:
        """Return the rows in `hours` whose keys lie in key range `part` of `part_count` equal ranges."""
        min_key, max_key = part * 2**64 // part_count, (part + 1) * 2**64 // part_count - 1
        batches = [np.empty(0, self.dtype)]
        for run in self._load_runs(reader):
            if run.overlaps(hours):
                fences = self._load_fences(reader, run)
                chunk_indices = range(max(bisect_left(fences, min_key) - 1, 0), bisect_right(fences, max_key))
                rows = self._read_chunks(reader, run, chunk_indices)
                rows = rows[bisect_left(rows["key"], min_key) : bisect_right(rows["key"], max_key)]
                batches.append(rows if run.is_within(hours) else rows.compress(mask_hours(rows, hours)))
        return concatenate_records(*batches)

    def iter_runs(self, reader: StoreReader) -> Iterator[StructuredArray]:
        """Yield all rows, one run at a time."""
        return (self._read_chunks(reader, run, range(run.chunk_count)) for run in self._load_runs(reader))

    def delete_rows(
        self, store: StateStore, keys: ArrayLike, predicate: Callable[[StructuredArray], BoolArray]
    ) -> None:
        """Delete the rows that `predicate` selects, reading only the chunks that may hold `keys`."""
        key_list = np.sort(np.asarray(keys, np.uint64)).tolist()
        for run in self._load_runs(store):
            for chunk_index in _find_chunks(self._load_fences(store, run), key_list):
                rows = self._read_chunks(store, run, [chunk_index])
                if (mask := predicate(rows)).any():
                    store.put(self._get_chunk_key(run, chunk_index), rows[~mask].tobytes())

    def delete_hours(self, store: StateStore, hours: HourRange) -> None:
        """Delete the rows in `hours`."""
        runs = self._load_runs(store)
        for run in [run for run in runs if run.overlaps(hours)]:
            if run.is_within(hours):
                self._delete_run(store, run)
            else:
                rows = self._pop_run(store, run)
                if len(retained := rows.compress(~mask_hours(rows, hours))):
                    runs.append(self._write_run(store, retained, runs))
            runs.remove(run)
            store.put_object(self._prefix + b"/runs", runs)

    def _load_runs(self, reader: StoreReader) -> list[_Run]:
        return reader.get_object(self._prefix + b"/runs", list[_Run]) or []

    def _get_chunk_key(self, run: _Run, chunk_index: int) -> bytes:
        return self._prefix + b"/chunk/" + struct.pack(">QI", run.number, chunk_index)

    def _get_fences_key(self, run: _Run) -> bytes:
        return self._prefix + b"/fences/" + struct.pack(">Q", run.number)

    def _load_fences(self, reader: StoreReader, run: _Run) -> Sequence[int]:
        return memoryview(reader.get_required(self._get_fences_key(run))).cast("Q")

    def _read_chunks(self, reader: StoreReader, run: _Run, chunk_indices: Iterable[int]) -> StructuredArray:
        values = [reader.get_required(self._get_chunk_key(run, index)) for index in chunk_indices]
        return _decode_rows(values, run.dtype)

    def _pop_run(self, store: StateStore, run: _Run) -> StructuredArray:
        rows = self._read_chunks(store, run, range(run.chunk_count))
        self._delete_run(store, run)
        return rows

    def _delete_run(self, store: StateStore, run: _Run) -> None:
        store.delete(self._get_fences_key(run))
        for chunk_index in range(run.chunk_count):
            store.delete(self._get_chunk_key(run, chunk_index))

    def _write_run(self, store: StateStore, rows: StructuredArray, existing_runs: list[_Run]) -> _Run:
        rows = rows.take(np.argsort(rows["key"]))
        number = max((run.number for run in existing_runs), default=0) + 1
        hours = rows["hour"] if len(rows) else np.zeros(1)
        chunk_count = -(-len(rows) // _ROWS_PER_CHUNK)
        run = _Run(number, _get_layout(rows.dtype), len(rows), chunk_count, int(hours.min()), int(hours.max()))
        store.put(self._get_fences_key(run), rows["key"][::_ROWS_PER_CHUNK].tobytes())
        content, size = rows.view(np.uint8).data, _ROWS_PER_CHUNK * rows.itemsize
        store.put_many(
            {
                self._get_chunk_key(run, index): bytes(content[index * size : (index + 1) * size])
                for index in range(chunk_count)
            }
        )
        return run


def mask_hours(rows: StructuredArray, hours: HourRange) -> BoolArray:
    """Return whether the `hour` of each of `rows` lies in `hours`."""
    mask: BoolArray = (rows["hour"] >= hours[0]) & (rows["hour"] < hours[1])
    return mask


def _mask_keys(keys: IdArray, sorted_keys: IdArray) -> BoolArray:
    """Return whether each of `keys` is in `sorted_keys`. Most lookups have one or two, which need no search."""
    mask: BoolArray = (keys == sorted_keys[0]) | (keys == sorted_keys[-1])
    return mask if len(sorted_keys) <= 2 else sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys


def _decode_rows(values: Sequence[bytes], dtype: np.dtype[np.void]) -> StructuredArray:
    return np.frombuffer(b"".join(values), dtype)


def _find_chunks(fences: Sequence[int], sorted_keys: list[int]) -> Iterator[int]:
    """Yield the chunks that may hold `sorted_keys`. A key's rows may begin one chunk before a fence equal to it."""
    next_chunk = key_index = 0
    while key_index < len(sorted_keys):
        stop = bisect_right(fences, sorted_keys[key_index])
        yield from range(max(bisect_left(fences, sorted_keys[key_index]) - 1, next_chunk), stop)
        next_chunk = stop
        key_index = bisect_left(sorted_keys, fences[stop], key_index) if stop < len(fences) else len(sorted_keys)


@cache
def _get_dtype(layout: _Layout) -> np.dtype[np.void]:
    return np.dtype(list(layout))


@cache
def _get_layout(dtype: np.dtype[np.void]) -> _Layout:
    return tuple((field[0], str(field[1])) for field in dtype.descr)
