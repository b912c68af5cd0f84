"""The predictive distribution of a count, from which every published estimate and probability is derived."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ...core.arrays import BoolArray, FloatArray, IntArray
from .calibration import ALL_LEVELS, PUBLISHED_INDICES
from .mean import MAX_LOG_COUNT

_Z_SCORES = ndtri(ALL_LEVELS)


class PredictiveDistribution(NamedTuple):
    """The distribution of the count, by effort and horizon."""

    estimate: FloatArray
    quantiles: FloatArray
    """The unrounded count at each of `ALL_LEVELS`."""
    mean: FloatArray
    """At least `estimate`, as an arithmetic mean is never below the geometric mean."""


def build_distribution(
    log_counts: FloatArray, residual_quantiles: FloatArray, observed: IntArray, is_future: BoolArray, means: FloatArray
) -> PredictiveDistribution:
    """Combine predicted `log_counts`, by effort and horizon, with their `residual_quantiles` at `ALL_LEVELS`.

    `observed` is the count so far within each horizon: a lower bound where `is_future`, and exact elsewhere.
    `means` come from `predict_mean`.
    """
    estimate = np.where(is_future, np.maximum(np.expm1(np.minimum(log_counts, MAX_LOG_COUNT)), observed), observed)
    quantiles = np.expm1(np.minimum(log_counts[..., None] + residual_quantiles, MAX_LOG_COUNT))
    quantiles = np.where(is_future[..., None], np.maximum(quantiles, observed[..., None]), observed[..., None])
    for horizon in range(1, log_counts.shape[1]):
        np.maximum(quantiles[:, horizon], quantiles[:, horizon - 1], out=quantiles[:, horizon])
    mean = np.maximum.accumulate(np.where(is_future, np.maximum(means, estimate), observed), axis=1)
    return PredictiveDistribution(np.maximum.accumulate(estimate, axis=1), quantiles, mean)


def interpolate_quantiles(
    quantiles: FloatArray, observed: int, current_position: float, target_position: float
) -> FloatArray:
    """Interpolate one effort's `quantiles`, by horizon and level, at `target_position`.

    The count is `observed` at `current_position`. Positions are in stages, as in `CorrectionModel.stage_positions`.
    """
    current_stage = int(current_position)
    knots = np.array([current_position, *range(current_stage + 1, len(quantiles) + 1)])
    values = np.vstack([np.full(len(ALL_LEVELS), observed), quantiles[current_stage:]])
    return np.array([np.interp(target_position, knots, level_values) for level_values in values.T])


def round_quantiles(quantiles: FloatArray) -> IntArray:
    """Select `PUBLISHED_LEVELS` from `quantiles` at `ALL_LEVELS`, and round half up."""
    return np.floor(quantiles[..., PUBLISHED_INDICES] + 0.5).astype(np.int64)


def compute_exceedance_probability(quantiles: FloatArray, target: int, observed: int) -> float:
    """Return P(count ≥ `target`) from `quantiles` at `ALL_LEVELS`, given that the count is at least `observed`.

    Beyond the outermost levels the tails are log-normal.
    """
    if target <= observed:
        return 1.0
    log_quantiles, log_target = np.log1p(quantiles), np.log1p(target - 0.5)
    upper = int(log_quantiles.searchsorted(log_target).clip(1, len(log_quantiles) - 1))
    width = log_quantiles[upper] - log_quantiles[upper - 1]
    if width <= 0:
        return float(log_target <= log_quantiles[upper])
    fraction = (log_quantiles[upper] - log_target) / width
    return float(ndtr(-_Z_SCORES[upper] + fraction * (_Z_SCORES[upper] - _Z_SCORES[upper - 1])))
