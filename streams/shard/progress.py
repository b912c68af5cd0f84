"""Tracks how far each input partition has been read, for intake and for a replay's simulated delivery."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...core.arrays import IntArray
from ..schema.journal import PartitionProgress


@dataclass
class _PartitionTimes:
    max_event_time_ms: int | None = None
    active_at_ms: int | None = None
    future_event_time_ms: int | None = None


class ProgressTracker:
    """Builds each partition's `PartitionProgress`. All times are Unix milliseconds.

    An event that is dated after its arrival comes from a fast clock, and says nothing about the unread events. It
    counts only once its partition is known to have been drained at its time.
    """

    def __init__(self) -> None:
        self._partitions = defaultdict[int, _PartitionTimes](_PartitionTimes)

    def record_rows(self, rows: pl.DataFrame, now_ms: int) -> None:
        """Record that `rows`, which have a `partition`, were read at `now_ms`."""
        dated_rows = rows.select("partition", "ts").drop_nulls()
        partitions, event_times_ms = dated_rows["partition"].to_numpy(), dated_rows["ts"].to_numpy()
        for partition in np.unique(partitions).tolist():
            self.record_event_times(partition, event_times_ms[partitions == partition], now_ms)

    def record_event_times(self, partition: int, event_times_ms: IntArray, now_ms: int) -> None:
        """Record that events dated `event_times_ms` were read from `partition` at `now_ms`."""
        times, is_future = self._partitions[partition], event_times_ms > now_ms
        if is_future.any():
            earliest_ms = int(event_times_ms[is_future].min())
            times.future_event_time_ms = min(earliest_ms, times.future_event_time_ms or earliest_ms)
        if not is_future.all():
            times.max_event_time_ms = max(int(event_times_ms[~is_future].max()), times.max_event_time_ms or 0)
            times.active_at_ms = now_ms

    def build_progress(self, partition: int, drained_at_ms: int | None) -> PartitionProgress:
        """Return the progress of `partition`, which held no unread message at `drained_at_ms`."""
        times = self._partitions[partition]
        if times.future_event_time_ms and drained_at_ms and times.future_event_time_ms <= drained_at_ms:
            times.max_event_time_ms, times.future_event_time_ms = max(drained_at_ms, times.max_event_time_ms or 0), None
        return PartitionProgress(times.max_event_time_ms, drained_at_ms, times.active_at_ms)
