"""The interval of a sum of counts, from each count's published quantiles.

Quantiles do not add, so the sum is simulated. The efforts of one brand and day share an audience and the news of that
day, so their errors are correlated: a Gaussian copula with one common factor joins them.
"""

import numpy as np
from scipy.special import ndtri

from ...core.arrays import FloatArray, IntArray
from .calibration import PUBLISHED_LEVELS

INTERVAL_LEVELS = (0.1, 0.9)
CORRELATION = 0.03
_DRAW_COUNT = 1000
_MAX_EFFORTS_PER_DRAW = 1000  # bounds the memory
_Z_SCORES = ndtri(PUBLISHED_LEVELS)
_DRAW_Z_SCORES = ndtri((np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT)


def compute_total_interval(quantiles: IntArray | FloatArray, observed: IntArray) -> FloatArray:
    """Return the sum's quantiles at `INTERVAL_LEVELS`.

    `quantiles` has shape (efforts, `PUBLISHED_LEVELS`), and `observed` is each effort's lower bound. Beyond the
    outermost levels the tails are log-normal. The result depends on nothing but the arguments.
    """
    is_certain = quantiles[:, 0] == quantiles[:, -1]
    totals = np.full(_DRAW_COUNT, float(quantiles[is_certain, 0].sum()))
    log_quantiles, lower_bounds = np.log1p(quantiles[~is_certain]), np.minimum(observed, quantiles[:, 0])[~is_certain]
    upper = _Z_SCORES.searchsorted(_DRAW_Z_SCORES).clip(1, len(_Z_SCORES) - 1)
    fractions = (_DRAW_Z_SCORES - _Z_SCORES[upper - 1]) / (_Z_SCORES[upper] - _Z_SCORES[upper - 1])
    rng = np.random.default_rng(0)
    for start in range(0, len(log_quantiles), _MAX_EFFORTS_PER_DRAW):
        rows = slice(start, start + _MAX_EFFORTS_PER_DRAW)
        below, above = log_quantiles[rows, upper - 1], log_quantiles[rows, upper]
        counts = np.maximum(np.expm1(below + (above - below) * fractions), lower_bounds[rows, None])
        scores = np.sqrt(CORRELATION) * _DRAW_Z_SCORES + np.sqrt(1 - CORRELATION) * rng.normal(size=counts.shape)
        # Reordering the same stratified counts keeps each effort's own distribution exact.
        totals += np.take_along_axis(counts, scores.argsort(axis=1).argsort(axis=1), 1).sum(axis=0)
    return np.rint(np.quantile(totals, INTERVAL_LEVELS))
