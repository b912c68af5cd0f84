"""Simulated delivery: the journal that a worker would have written for a log, on the log's own wall time.

An event is delivered at its `received_at`, or else at its `ts`, on a single input partition. Wall time jumps from one
delivery to the next, so one tick replaces all those that intake would have written in between.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import polars as pl

from ...core.arrays import find_run_starts
from ..ingest.external_sort import ExternalSorter
from ..schema.journal import BLOCK_FORMAT_VERSION, JournalBlock, PartitionProgress
from ..shard.progress import ProgressTracker

_MAX_BLOCK_ROWS = 100_000  # as many as intake fetches at most


def iter_journal_blocks(
    frames: Iterable[pl.DataFrame], linger_ms: int, spill_directory: Path
) -> Iterator[JournalBlock]:
    """Yield a tick and then a block for each interval of `linger_ms` in which rows of `frames` are delivered.

    The blocks depend on the rows alone, and not on how `frames` divides them. The sort spills to `spill_directory`.
    """
    sorter = ExternalSorter(spill_directory / "deliveries.runs", time_column="received_at")
    for frame in frames:
        sorter.add_rows(frame.with_columns(pl.coalesce("received_at", "ts")))
    tracker, previous_time_ms = ProgressTracker(), None
    for rows, time_ms in _split_deliveries(sorter.iter_sorted_frames(), linger_ms):
        if previous_time_ms is not None and (drained_at_ms := time_ms // linger_ms * linger_ms - 1) > previous_time_ms:
            yield _build_block(drained_at_ms, None, tracker.build_progress(0, drained_at_ms))
        previous_time_ms = time_ms
        tracker.record_event_times(0, rows["ts"].to_numpy(), time_ms)
        yield _build_block(time_ms, rows, tracker.build_progress(0, None))
    if previous_time_ms is not None:  # flushes the throttled updates
        end_ms = previous_time_ms + linger_ms
        yield _build_block(end_ms, None, tracker.build_progress(0, end_ms))


def _split_deliveries(frames: Iterable[pl.DataFrame], linger_ms: int) -> Iterator[tuple[pl.DataFrame, int]]:
    """Yield the rows of each block, with their latest delivery time."""
    pending = pl.DataFrame()
    for frame in frames:
        pending = pl.concat([pending, frame], rechunk=True)
        if pending.is_empty():
            continue
        delivery_times_ms = pending["received_at"].to_numpy()
        boundaries = [*find_run_starts(delivery_times_ms // linger_ms).tolist(), len(pending)]
        starts = [index for start, stop in pairwise(boundaries) for index in range(start, stop, _MAX_BLOCK_ROWS)]
        for start, stop in pairwise(starts):
            yield pending.slice(start, stop - start), int(delivery_times_ms[stop - 1])
        pending = pending.slice(starts[-1])  # the next frame may continue the last block
    if len(pending):
        yield pending, pending["received_at"][-1]


def _build_block(time_ms: int, rows: pl.DataFrame | None, progress: PartitionProgress) -> JournalBlock:
    return JournalBlock(BLOCK_FORMAT_VERSION, time_ms, rows, partition_count=1, progress={0: progress})
