"""Quantiles from histograms of past residuals, by stage, horizon and the amount of feedback still expected."""

import numpy as np
from scipy.special import stdtr, stdtrit

from ...core.arrays import FloatArray, IndexArray, IntArray

PUBLISHED_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
ALL_LEVELS = np.sort([*PUBLISHED_LEVELS, 0.002, 0.01, 0.025, 0.175, 0.375, 0.625, 0.825, 0.975, 0.99, 0.998])
PUBLISHED_INDICES = ALL_LEVELS.searchsorted(PUBLISHED_LEVELS)

_SIZE_EDGES = 2.0 ** np.arange(-2, 12)
_BINS_PER_SIDE, _BIN_WIDTH = 48, 1 / 15
# In mean absolute errors. The bins are narrowest near 0.
_RESIDUAL_EDGES = np.sinh(np.arange(-_BINS_PER_SIDE, _BINS_PER_SIDE + 1) * _BIN_WIDTH)
_SIZE_BIN_COUNT, _RESIDUAL_BIN_COUNT = len(_SIZE_EDGES) + 1, len(_RESIDUAL_EDGES) - 1
HISTOGRAM_SHAPE = (_SIZE_BIN_COUNT, _RESIDUAL_BIN_COUNT)
_PRIOR_HISTOGRAM = np.diff(stdtr(6, _RESIDUAL_EDGES * 0.92))  # Student's t, with a mean absolute value of 1
_PRIOR_WEIGHT, _MARGINAL_WEIGHT = 20.0, 40.0
_UPPER_PRIOR_QUANTILES = np.maximum(stdtrit(6, ALL_LEVELS) / 0.92, 0)
_MAX_RESIDUAL_OFFSET, _MAX_INITIAL_SCALE, _EXAMPLES_PER_SCALE = 0.5, 1.2, 500.0
_SIZE_KERNEL = 0.2 ** np.abs(np.subtract.outer(np.arange(_SIZE_BIN_COUNT), np.arange(_SIZE_BIN_COUNT)))


def bin_remaining_counts(log_counts: FloatArray, observed: IntArray) -> IndexArray:
    """Return the size bin of the feedback still expected, given predicted `log_counts` and the `observed` counts."""
    remaining: FloatArray = np.expm1(log_counts) - observed
    return _SIZE_EDGES.searchsorted(remaining)


def bin_residuals(residuals: FloatArray) -> IndexArray:
    """Return the histogram bin of each of `residuals`, which are in units of the predicted mean absolute error."""
    bins: IndexArray = (np.arcsinh(residuals) / _BIN_WIDTH + _BINS_PER_SIDE).astype(np.intp)
    return bins.clip(0, _RESIDUAL_BIN_COUNT - 1)


def compute_residual_quantiles(histograms: FloatArray) -> FloatArray:
    """Return the residual at `ALL_LEVELS` for each size bin of `histograms`, whose shape ends in `HISTOGRAM_SHAPE`.

    A size bin with few observations is smoothed toward its neighbours and toward the marginal histogram.
    """
    marginal = histograms.sum(axis=-2, keepdims=True) + _PRIOR_WEIGHT * _PRIOR_HISTOGRAM
    mass = _SIZE_KERNEL @ histograms + _MARGINAL_WEIGHT * marginal / marginal.sum(axis=-1, keepdims=True)
    mass /= mass.sum(axis=-1, keepdims=True)
    # The concatenated histograms have one monotonic cumulative sum, so a single interpolation inverts them all.
    offsets = np.arange(mass.size // _RESIDUAL_BIN_COUNT)[:, None]
    flat_bins = np.interp(offsets + ALL_LEVELS, np.append(0, mass.cumsum()), np.arange(mass.size + 1.0))
    bins = flat_bins - offsets * _RESIDUAL_BIN_COUNT
    quantiles: FloatArray = np.sinh((bins - _BINS_PER_SIDE) * _BIN_WIDTH)
    return quantiles.reshape(*mass.shape[:-1], -1)


def compute_max_residuals(example_counts: FloatArray) -> FloatArray:
    """Return an upper bound on the residual of log(1 + count) at `ALL_LEVELS`, for each of `example_counts`.

    A quantile is the product of a scale and a standardised residual, which a few early errors can both inflate. The
    bound is a quantile of Student's t, whose scale grows with the examples that could support a heavier tail.
    """
    scales = _MAX_INITIAL_SCALE + example_counts[..., None] / _EXAMPLES_PER_SCALE
    bounds: FloatArray = _MAX_RESIDUAL_OFFSET + scales * _UPPER_PRIOR_QUANTILES
    return bounds
