"""Replaces a past observation in a trend's moving averages, which are linear in their observations."""

import numpy as np

from ...core.arrays import FloatArray, IndexArray, IntArray
from .trends import FAST_RATE, SLOW_RATE, TrendRecords


def revise_moving_averages(
    trends: TrendRecords,
    indices: IndexArray,
    horizons: IndexArray,
    positions: IntArray,
    old_log_counts: FloatArray,
    new_log_counts: FloatArray,
) -> None:
    """Replace each of `old_log_counts` by its entry of `new_log_counts`, in place.

    An observation belongs to its entry of `horizons` in the trend at its entry of `indices`, and had `positions`
    observations before it.
    """
    cells, differences = (indices, horizons), new_log_counts - old_log_counts
    observation_counts = trends.effort_counts[cells]
    slow_weights = _compute_weights(positions, observation_counts, SLOW_RATE)
    np.add.at(trends.slow_means, cells, slow_weights * differences)
    np.add.at(trends.slow_mean_squares, cells, slow_weights * (new_log_counts**2 - old_log_counts**2))
    np.add.at(trends.fast_means, cells, _compute_weights(positions, observation_counts, FAST_RATE) * differences)


def _compute_weights(positions: IntArray, observation_counts: FloatArray, rate: float) -> FloatArray:
    """Observation j enters at the rate max(1 / j, `rate`), and each later one discounts it by its own rate."""
    uniform_count = round(1 / rate)
    last_undiscounted = np.maximum(positions + 1, np.minimum(observation_counts, uniform_count))
    weights = (1 - rate) ** (observation_counts - last_undiscounted) / np.minimum(last_undiscounted, uniform_count)
    return np.where(positions < observation_counts, weights, 0)
