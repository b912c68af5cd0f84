"""External merge sort of rows by event time, in bounded memory.

Rows within `MAX_BUFFER_BYTES` never touch the disk. Beyond that, each sorted run is spilled as small segments. The
merge loads segments in the order of their first keys: every row that sorts before the next segment's is final.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

MAX_BUFFER_BYTES = 512 << 20
SEGMENTS_PER_RUN = 256

TIEBREAK_COLUMN = "rank"
"""An optional column that orders rows with equal times."""

_NULL_TIME_KEY = -(2**62)
_STRING_VIEW_BYTES = 16


class _SpillSegment(NamedTuple):
    first_key: tuple[int, int]
    file_offset: int
    file_bytes: int
    memory_bytes: int


class ExternalSorter:
    """Sorts rows by `time_column` and `TIEBREAK_COLUMN`, spilling to the file at `spill_path`."""

    def __init__(self, spill_path: Path, time_column: str = "ts") -> None:
        self._spill_path, self._time_column = spill_path, time_column
        self._buffer: list[pl.DataFrame] = []
        self._buffer_bytes = 0
        self._segments: list[_SpillSegment] = []

    def add_rows(self, rows: pl.DataFrame) -> None:
        """Add `rows`, whose columns may differ from those of earlier calls."""
        self._buffer.append(rows)
        self._buffer_bytes += _estimate_memory_bytes(rows)
        if self._buffer_bytes > MAX_BUFFER_BYTES:
            self._spill_buffer()

    def iter_sorted_frames(self) -> Iterator[pl.DataFrame]:
        """Yield all rows in order, null times first. The same sequence of `add_rows` calls gives the same order."""
        if self._segments:
            self._spill_buffer()
            yield from self._merge_segments()
        elif self._buffer:
            self._buffer = [_sort_frames(self._buffer, self._time_column)]
            yield self._buffer[0]

    def _spill_buffer(self) -> None:
        if not self._buffer:
            return
        run, self._buffer, self._buffer_bytes = _sort_frames(self._buffer, self._time_column), [], 0
        with self._spill_path.open("ab" if self._segments else "wb") as file:
            for rows in run.iter_slices(max(1, len(run) // SEGMENTS_PER_RUN)):
                data = rows.write_ipc(None, compression="lz4").getbuffer()
                first_key = rows.head(1).select(_get_key_expressions(rows, self._time_column)).row(0)
                self._segments.append(_SpillSegment(first_key, file.tell(), len(data), _estimate_memory_bytes(rows)))
                file.write(data)

    def _merge_segments(self) -> Iterator[pl.DataFrame]:
        frames: list[pl.DataFrame] = []
        loaded_bytes = 0
        with self._spill_path.open("rb") as file:
            for segment in sorted(self._segments):
                if loaded_bytes > MAX_BUFFER_BYTES // 4:
                    rows = _sort_frames(frames, self._time_column)
                    final_count = _count_rows_up_to(rows, self._time_column, segment.first_key)
                    yield rows[:final_count]
                    # Serializing copies the remaining rows, so they do not retain the string buffers of the others.
                    frames, loaded_bytes = [pl.read_ipc(rows[final_count:].write_ipc(None).getvalue())], 0
                file.seek(segment.file_offset)
                frames.append(pl.read_ipc(file.read(segment.file_bytes)))
                loaded_bytes += segment.memory_bytes
        yield _sort_frames(frames, self._time_column)


def rebatch_frames(frames: Iterable[pl.DataFrame], batch_size: int) -> Iterator[pl.DataFrame]:
    """Yield the rows of `frames` in frames of `batch_size` rows; the last one may be shorter."""
    pending = pl.DataFrame()
    for frame in frames:
        pending = pl.concat([pending, frame], how="diagonal") if len(pending) else frame
        while len(pending) >= batch_size:
            yield pending[:batch_size]
            pending = pending[batch_size:]
    if len(pending):
        yield pending


def _sort_frames(frames: list[pl.DataFrame], time_column: str) -> pl.DataFrame:
    rows = pl.concat(frames, how="diagonal")
    if TIEBREAK_COLUMN in rows:
        return rows.with_columns(pl.col(TIEBREAK_COLUMN).fill_null(0)).sort(
            time_column, TIEBREAK_COLUMN, maintain_order=True
        )
    return rows if rows[time_column].is_sorted() else rows.rechunk()[_argsort_stable(rows[time_column])]


def _argsort_stable(timestamps: pl.Series) -> NDArray[np.uint32]:
    """Sort `timestamps` with the row index packed into the low bits, which is several times faster than `argsort`."""
    non_null = timestamps.drop_nulls().to_numpy()
    null_key, index_bits = int(non_null.min()) - 1, len(timestamps).bit_length()
    values = timestamps.fill_null(null_key).to_numpy()
    if (int(non_null.max()) - null_key).bit_length() + index_bits > 63:
        return np.argsort(values, kind="stable").astype(np.uint32)
    keys: NDArray[np.int64] = (values - null_key) << index_bits | np.arange(len(timestamps))
    keys.sort()
    return (keys & (1 << index_bits) - 1).astype(np.uint32)


def _get_key_expressions(rows: pl.DataFrame, time_column: str) -> tuple[pl.Expr, pl.Expr]:
    return pl.col(time_column).fill_null(_NULL_TIME_KEY), pl.col(
        TIEBREAK_COLUMN
    ) if TIEBREAK_COLUMN in rows else pl.lit(0)


def _count_rows_up_to(rows: pl.DataFrame, time_column: str, max_key: tuple[int, int]) -> int:
    time, tiebreak = _get_key_expressions(rows, time_column)
    max_time, max_tiebreak = max_key
    return int(rows.select(((time < max_time) | (time == max_time) & (tiebreak <= max_tiebreak)).sum()).item())


def _estimate_memory_bytes(rows: pl.DataFrame) -> int:
    """Polars' estimate includes the bytes of strings, but not the view that points to each."""
    return int(rows.estimated_size()) + _STRING_VIEW_BYTES * len(rows) * rows.dtypes.count(pl.String())
