"""Moving averages over the recent efforts of a brand, a category or a whole shard.

Every checkpoint updates a trend sequentially, so the update is a Python loop over a flat array of floats.
"""

from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from math import exp

import numpy as np

from ...core.arrays import FloatArray, IndexArray, IntArray
from ...core.records import Column, RecordArray
from ...core.time import HOUR_MS

TrendUpdate = tuple[int, int, float, Sequence[float] | None]
"""A checkpoint's time in Unix milliseconds, its stage (-1 to leave the trend unchanged), log(1 + count), and, at the
final stage only, the effort's fan count, its response count and its responders' mean curve."""

# The flat array holds these scalars, then `_AVERAGE_FIELDS` for each horizon, then the mixture curve.
_SCALAR_FIELDS = (
    *("launch_count", "last_launch_ms", "hourly_launches", "daily_launches", "last_residual_ms"),
    *("short_residual_sum", "short_residual_weight", "long_residual_sum", "long_residual_weight"),
    *("fan_total", "fan_response_total"),
)
_LAUNCH_COUNT, _LAST_LAUNCH_MS, _HOURLY_LAUNCHES, _DAILY_LAUNCHES, _LAST_RESIDUAL_MS = range(5)
_SHORT_SUM, _SHORT_WEIGHT, _LONG_SUM, _LONG_WEIGHT, _FAN_TOTAL, _FAN_RESPONSE_TOTAL = range(5, len(_SCALAR_FIELDS))
_AVERAGE_FIELDS = ("effort_count", "slow_mean", "slow_mean_square", "fast_mean")
SLOW_RATE, FAST_RATE = 1 / 100, 1 / 12
_SHORT_DECAY_MS, _LONG_DECAY_MS = 6 * HOUR_MS, 72 * HOUR_MS


class TrendRecords(RecordArray):
    """One trend in each record. The moving averages are of log(1 + count), with a column for each horizon."""

    launch_count = Column[np.float64]()
    last_launch_ms = Column[np.float64]()
    hourly_launches = Column[np.float64]()
    """Launches as of `last_launch_ms`, decayed exponentially with a time constant of one hour."""
    daily_launches = Column[np.float64]()
    last_residual_ms = Column[np.float64]()
    short_residual_sum = Column[np.float64]()
    """Residuals from `slow_means` as of `last_residual_ms`, decayed with a time constant of 6 hours."""
    short_residual_weight = Column[np.float64]()
    long_residual_sum = Column[np.float64]()
    """The same with a time constant of 72 hours."""
    long_residual_weight = Column[np.float64]()
    fan_total = Column[np.float64]()
    """Summed over the finished efforts whose fan count is known, as is `fan_response_total`."""
    fan_response_total = Column[np.float64]()
    mixture = Column[np.float64]()
    """The decayed sum of finished efforts' mean response curves."""

    @property
    def effort_counts(self) -> FloatArray:
        """The number of efforts that have reached each horizon."""
        return self._get_average("effort_count")

    @property
    def slow_means(self) -> FloatArray:
        """The moving average over about 100 efforts."""
        return self._get_average("slow_mean")

    @property
    def slow_mean_squares(self) -> FloatArray:
        """The moving average of the square, over about 100 efforts."""
        return self._get_average("slow_mean_square")

    @property
    def fast_means(self) -> FloatArray:
        """The moving average over about 12 efforts."""
        return self._get_average("fast_mean")

    def apply_updates(self, indices: IndexArray, updates: Iterable[TrendUpdate]) -> TrendRecords:
        """Apply each of `updates`, in time order, to the trend at its entry of `indices`.

        Return, for each update, that trend as it was just before the update.
        """
        dtype = self.array.dtype
        _validate_field_order(dtype)
        distinct_indices, codes = np.unique(indices, return_inverse=True)
        flat_trends = self.array.take(distinct_indices).view(float).reshape(len(distinct_indices), -1)
        states = [array("d", row.tobytes()) for row in flat_trends]
        snapshots = bytearray()
        for code, (time_ms, stage, log_count, final_totals) in zip(codes.tolist(), updates, strict=True):
            state = states[code]
            snapshots += state
            if stage == 0:
                _record_launch(state, time_ms)
            elif stage > 0:
                offset = len(_SCALAR_FIELDS) + (stage - 1) * len(_AVERAGE_FIELDS)
                _update_moving_averages(state, time_ms, offset, log_count)
                if final_totals:
                    _record_final_totals(state, final_totals)
        self.array.put(distinct_indices, np.frombuffer(b"".join(states), dtype))
        return TrendRecords(np.frombuffer(snapshots, dtype))

    def _get_average(self, name: str) -> FloatArray:
        return self.array["averages"][name]


def merge_trends(trends: TrendRecords) -> TrendRecords:
    """Return one trend with the weighted moving averages and the summed mixture of all `trends`."""
    merged, weights = TrendRecords(np.zeros(1, trends.array.dtype)), np.minimum(trends.effort_counts, 1 / SLOW_RATE)
    merged.mixture, merged.effort_counts[:] = trends.mixture.sum(axis=0), weights.sum(axis=0)
    for target, averages in (
        (merged.slow_means, trends.slow_means),
        (merged.slow_mean_squares, trends.slow_mean_squares),
        (merged.fast_means, trends.fast_means),
    ):
        target[:] = (weights * averages).sum(axis=0) / np.maximum(weights.sum(axis=0), 1)
    return merged


def compute_launch_rates(trends: TrendRecords, times_ms: IntArray) -> tuple[FloatArray, FloatArray]:
    """Estimate the number of launches in the hour, and in the day, before each of `times_ms`."""
    hours = np.maximum(times_ms - trends.last_launch_ms, 0) / HOUR_MS
    return trends.hourly_launches * np.exp(-hours), trends.daily_launches * np.exp(-hours / 24)


def compute_mean_residuals(trends: TrendRecords, times_ms: IntArray) -> list[FloatArray]:
    """Return the 6-hour and the 72-hour mean residual of log(1 + count) at `times_ms`, shrunk toward zero."""
    elapsed_ms = np.maximum(times_ms - trends.last_residual_ms, 0)
    short_decay, long_decay = np.exp(-elapsed_ms / _SHORT_DECAY_MS), np.exp(-elapsed_ms / _LONG_DECAY_MS)
    return [
        trends.short_residual_sum * short_decay / (trends.short_residual_weight * short_decay + 2),
        trends.long_residual_sum * long_decay / (trends.long_residual_weight * long_decay + 2),
    ]


@cache
def _validate_field_order(dtype: np.dtype[np.void]) -> None:
    """The update loop addresses fields by offset, so a reordered dtype would corrupt trends silently."""
    if dtype.names != (*_SCALAR_FIELDS, "averages", "mixture") or dtype["averages"].base.names != _AVERAGE_FIELDS:
        raise TypeError(f"trend dtype {dtype} does not have the field order that `apply_updates` requires")


def _record_launch(state: array[float], time_ms: int) -> None:
    hours = max(time_ms - state[_LAST_LAUNCH_MS], 0) / HOUR_MS
    state[_LAUNCH_COUNT] += 1
    state[_LAST_LAUNCH_MS] = max(time_ms, state[_LAST_LAUNCH_MS])
    state[_HOURLY_LAUNCHES] = state[_HOURLY_LAUNCHES] * exp(-hours) + 1
    state[_DAILY_LAUNCHES] = state[_DAILY_LAUNCHES] * exp(-hours / 24) + 1


def _update_moving_averages(state: array[float], time_ms: int, offset: int, log_count: float) -> None:
    effort_count, slow_mean = state[offset], state[offset + 1]
    mean_square, fast_mean = state[offset + 2], state[offset + 3]
    if effort_count:
        elapsed_ms = time_ms - state[_LAST_RESIDUAL_MS] if time_ms > state[_LAST_RESIDUAL_MS] else 0
        short_decay, long_decay = exp(-elapsed_ms / _SHORT_DECAY_MS), exp(-elapsed_ms / _LONG_DECAY_MS)
        state[_LAST_RESIDUAL_MS] += elapsed_ms
        state[_SHORT_SUM] = state[_SHORT_SUM] * short_decay + log_count - slow_mean
        state[_SHORT_WEIGHT] = state[_SHORT_WEIGHT] * short_decay + 1
        state[_LONG_SUM] = state[_LONG_SUM] * long_decay + log_count - slow_mean
        state[_LONG_WEIGHT] = state[_LONG_WEIGHT] * long_decay + 1
    uniform_rate = 1 / (effort_count + 1)  # an arithmetic mean, until there are enough efforts for exponential decay
    slow_rate = uniform_rate if uniform_rate > SLOW_RATE else SLOW_RATE
    fast_rate = uniform_rate if uniform_rate > FAST_RATE else FAST_RATE
    state[offset] = effort_count + 1
    state[offset + 1] = slow_mean + slow_rate * (log_count - slow_mean)
    state[offset + 2] = mean_square + slow_rate * (log_count * log_count - mean_square)
    state[offset + 3] = fast_mean + fast_rate * (log_count - fast_mean)


def _record_final_totals(state: array[float], final_totals: Sequence[float]) -> None:
    fan_count, response_count, *curve = final_totals
    if fan_count:
        state[_FAN_TOTAL] += fan_count
        state[_FAN_RESPONSE_TOTAL] += response_count
    if curve[-1]:
        for offset, share in enumerate(curve, len(state) - len(curve)):
            state[offset] = state[offset] * (1 - SLOW_RATE) + share
