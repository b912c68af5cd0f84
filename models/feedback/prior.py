"""The Bayesian baseline: an effort's prior at launch, and the conjugate update by its own feedback.

Feedback is Poisson with mean θ · L · F(t). L is the brand's typical lifetime count, F the Gamma mixture of its
responders (Xie et al., SDM 2013), and θ the effort's rate multiplier, whose Gamma prior has mean 1.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import FloatArray, IntArray
from .gamma import compute_response_curves
from .timeline import Timeline
from .trends import TrendRecords

_RATE_PRIOR_SHAPE = 1.0
_INITIAL_COUNT, _INITIAL_STD = 10.0, 1.3  # the prior before any effort has been observed
_PARENT_WEIGHT = 2.0  # in efforts: the weight of a category in a brand's prior, and of the shard in a category's


class Prior(NamedTuple):
    """The prior at launch. Each array has shape (efforts, horizons)."""

    mean: FloatArray
    """Of log(1 + count), as is `std`."""
    std: FloatArray
    curve: FloatArray
    """The share of the lifetime count that is expected by each horizon."""


def compute_launch_prior(hierarchy: list[TrendRecords], timeline: Timeline) -> Prior:
    """Shrink each trend of `hierarchy` toward its predecessor. The order is global, category, brand."""
    empty_statistics = np.zeros((len(hierarchy[-1]), 3), np.int64)
    curve = compute_response_curves(empty_statistics, empty_statistics[0], timeline.horizons_s)
    for trends in hierarchy:
        curve = (trends.mixture + _PARENT_WEIGHT * curve) / (trends.mixture[:, -1:] + _PARENT_WEIGHT)
    curve = np.maximum(curve, 1e-3)
    mean, variance = np.log1p(_INITIAL_COUNT * curve), np.full(curve.shape, _INITIAL_STD**2)
    for trends in hierarchy:
        mean, variance = _refine_moments(mean, variance, trends)
    return Prior(np.maximum.accumulate(mean, axis=1), np.sqrt(variance), curve)


def estimate_rate_multiplier(observed: FloatArray | IntArray, expected: FloatArray) -> FloatArray:
    """Return the posterior mean of θ, given `observed` responses where the prior mean was `expected`."""
    return (_RATE_PRIOR_SHAPE + observed) / (_RATE_PRIOR_SHAPE + expected)


def compute_conjugate_forecast(
    prior_mean: FloatArray, curve: FloatArray, observed: FloatArray, stages: IntArray
) -> FloatArray:
    """Return log(1 + count) by effort and horizon, given the counts `observed` at `stages`.

    `prior_mean` and `curve` are as in `Prior`. A horizon that has passed gets the observed count.
    """
    lifetime_count = np.expm1(prior_mean[:, -1])
    elapsed_share = np.where(stages > 0, curve[np.arange(len(stages)), stages - 1], 0)
    rate = lifetime_count * estimate_rate_multiplier(observed, lifetime_count * elapsed_share)
    return np.log1p(observed[:, None] + rate[:, None] * np.maximum(curve - elapsed_share[:, None], 0))


def _refine_moments(mean: FloatArray, variance: FloatArray, trends: TrendRecords) -> tuple[FloatArray, FloatArray]:
    """A horizon that few efforts have reached inherits the previous horizon's offset from the parent's `mean`."""
    shrinkage_weights = trends.effort_counts / (trends.effort_counts + _PARENT_WEIGHT)
    differences = trends.slow_means - mean
    offset = np.zeros(len(mean))
    refined_mean = np.empty_like(mean)
    for horizon in range(mean.shape[1]):
        offset = offset + shrinkage_weights[:, horizon] * (differences[:, horizon] - offset)
        refined_mean[:, horizon] = mean[:, horizon] + offset
    sample_variance = np.maximum(trends.slow_mean_squares - trends.slow_means**2, 0)
    return np.maximum(refined_mean, 0), variance + shrinkage_weights**2 * (sample_variance - variance)
