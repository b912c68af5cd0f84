"""The mean of a count, which unlike the estimate and the quantiles can be summed over efforts.

The integral of an error distribution in log space is dominated by its least reliable part, the far tail. The mean is
instead `observed + ratio × remaining`: `remaining` is the feedback still to come under a log-normal distribution of
bounded variance, and `ratio` is the actual over the predicted total of that feedback in past forecasts.
"""

import numpy as np

from ...core.arrays import FloatArray, IntArray

MEAN_STATISTIC_COUNT = 3
MAX_LOG_COUNT = np.log1p(1e14)
_STD_PER_ABSOLUTE_ERROR, _MAX_STD = np.sqrt(np.pi / 2), 1.0
_MAX_EXAMPLE_RATIO = 100.0  # bounds the influence of one viral effort
_PRIOR_EXAMPLE_COUNT, _MAX_RATIO = 20.0, 4.0


def compute_mean_statistics(
    log_count: FloatArray, scale: FloatArray, observed: FloatArray | IntArray, actual: FloatArray | IntArray
) -> FloatArray:
    """Return the additive statistics of past forecasts, on a new last axis of length `MEAN_STATISTIC_COUNT`.

    Each forecast predicted `log_count`, which is log(1 + count), with the expected absolute error `scale`, after
    `observed` responses; the count turned out to be `actual`. The arguments broadcast.
    """
    predicted = _predict_remaining(log_count, scale, observed)
    remaining = np.clip(actual - observed, 0, _MAX_EXAMPLE_RATIO * (predicted + 1))
    return np.stack(np.broadcast_arrays(1.0, remaining, predicted), axis=-1)


def fit_mean_ratio(statistics: FloatArray) -> FloatArray:
    """Return the ratio for each sum of `compute_mean_statistics`, shrunk toward 1 while examples are few."""
    example_count, actual, predicted = np.moveaxis(statistics, -1, 0)
    ratio = ((actual + 1) / (predicted + 1)).clip(1 / _MAX_RATIO, _MAX_RATIO)
    shrunk: FloatArray = 1 + (ratio - 1) * example_count / (example_count + _PRIOR_EXAMPLE_COUNT)
    return shrunk


def predict_mean(
    log_count: FloatArray, scale: FloatArray, observed: FloatArray | IntArray, ratio: FloatArray
) -> FloatArray:
    """Return the mean count, given a `ratio` from `fit_mean_ratio` and the forecast of `compute_mean_statistics`."""
    return observed + ratio * _predict_remaining(log_count, scale, observed)


def _predict_remaining(log_count: FloatArray, scale: FloatArray, observed: FloatArray | IntArray) -> FloatArray:
    variance = np.minimum(_STD_PER_ABSOLUTE_ERROR * scale, _MAX_STD) ** 2
    remaining: FloatArray = np.maximum(np.expm1(np.minimum(log_count + variance / 2, MAX_LOG_COUNT)) - observed, 0)
    return remaining
