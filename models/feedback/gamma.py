"""Reaction times: a Gamma distribution for each user, fitted from three sums (Xie et al., SDM 2013, section 3.4).

With s = ln(Σx / n) − Σ ln x / n, the shape k solves ln k − ψ(k) = s, and the scale is Σx / (n k).
The sums are integers, so they add in any order and a reaction can be subtracted exactly.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammainc, polygamma

from ...core.arrays import FloatArray, IndexArray, IntArray

GammaStatistics = IntArray
"""The last axis holds n, Σx in milliseconds, and Σ ln(x in seconds) in units of 1 / `LOG_UNIT`."""

LOG_UNIT = 2**30
_MIN_DELAY_MS = 1000
_MIN_LOG_MEAN_GAP = 1e-6
_NEWTON_ITERATIONS = 4
_PRIOR_REACTION_COUNT = 2.0
_INITIAL_STATISTICS = np.array([1.0, 6 * 3600.0, np.log(3600.0)])  # one pseudo-observation, in seconds
_LOG_MEAN_GRID = np.linspace(0, 18, 145)
_LOG_GAP_GRID = np.linspace(-4, 3, 57)


def compute_gamma_statistics(delays_ms: IntArray) -> GammaStatistics:
    """Return what each first response adds to its user's statistics: zeros where `delays_ms` is negative."""
    clipped_ms = np.maximum(delays_ms, _MIN_DELAY_MS)
    log_delays = np.rint(np.log(clipped_ms / 1000) * LOG_UNIT).astype(np.int64)
    terms = np.stack([np.ones_like(clipped_ms), clipped_ms, log_delays], axis=-1)
    statistics: GammaStatistics = terms * (delays_ms >= 0)[:, None]
    return statistics


def convert_to_seconds(statistics: GammaStatistics) -> FloatArray:
    """Convert fixed-point `statistics` to n, Σx and Σ ln x, with x in seconds."""
    converted: FloatArray = statistics / np.array([1, 1000, LOG_UNIT])
    return converted


def fit_gamma(n: ArrayLike, total: ArrayLike, total_log: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return the maximum-likelihood shape and scale for `n` values with Σx = `total` and Σ ln x = `total_log`.

    Identical values give a very large shape, not an infinite one.
    """
    mean = np.divide(total, n)
    log_mean_gap = np.maximum(np.log(mean) - np.divide(total_log, n), _MIN_LOG_MEAN_GAP)
    shape = (3 - log_mean_gap + np.sqrt((log_mean_gap - 3) ** 2 + 24 * log_mean_gap)) / (12 * log_mean_gap)
    for _ in range(_NEWTON_ITERATIONS):
        shape = shape - (np.log(shape) - digamma(shape) - log_mean_gap) / (1 / shape - polygamma(1, shape))
    return shape, mean / shape


def shrink_statistics(
    statistics: GammaStatistics, population: GammaStatistics
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the arguments of `fit_gamma` for a user's `statistics` plus two mean reactions of the `population`.

    Most users have only one reaction, which alone determines no distribution.
    """
    prior = convert_to_seconds(population) + _INITIAL_STATISTICS
    posterior = convert_to_seconds(statistics) + _PRIOR_REACTION_COUNT * prior / prior[..., :1]
    n, total, total_log = np.moveaxis(posterior, -1, 0)
    return n, total, total_log


def compute_response_curves(
    statistics: GammaStatistics, population: GammaStatistics, ages_s: tuple[float, ...]
) -> FloatArray:
    """Return, by user and age, the probability of a reaction by each of `ages_s`, given one by the last of them."""
    n, total, total_log = shrink_statistics(statistics, population)
    log_mean = np.log(total / n)
    log_gap = np.log(np.maximum(log_mean - total_log / n, _MIN_LOG_MEAN_GAP))
    table = _build_curve_table(ages_s)
    curves: FloatArray = table[_find_nearest(_LOG_MEAN_GRID, log_mean), _find_nearest(_LOG_GAP_GRID, log_gap)]
    return curves


def _find_nearest(grid: FloatArray, values: FloatArray) -> IndexArray:
    indices: IndexArray = np.rint((values - grid[0]) / (grid[1] - grid[0])).astype(np.intp)
    return indices.clip(0, len(grid) - 1)


@cache
def _build_curve_table(ages_s: tuple[float, ...]) -> FloatArray:
    """Tabulate the curves: a lookup is far cheaper than a fit and its incomplete Gamma functions."""
    shape, _ = fit_gamma(1, 1, -np.exp(_LOG_GAP_GRID))
    scale = np.exp(_LOG_MEAN_GRID)[:, None] / shape
    probabilities: FloatArray = gammainc(shape[:, None], np.array(ages_s) / scale[..., None]) + 1e-300
    return probabilities / probabilities[..., -1:]
