"""One ridge regression for each stage and later horizon. Its targets are a forecast's correction and error scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.arrays import FloatArray, IntArray
from .calibration import (
    ALL_LEVELS,
    HISTOGRAM_SHAPE,
    bin_remaining_counts,
    bin_residuals,
    compute_max_residuals,
    compute_residual_quantiles,
)
from .mean import MEAN_STATISTIC_COUNT, compute_mean_statistics, fit_mean_ratio, predict_mean
from .ridge import RidgePrior, create_initial_penalties, solve_ridge
from .timeline import Timeline

_TARGET_COUNT = 2
_WEIGHT_UNIT = 2.0**20


class Prediction(NamedTuple):
    """The predicted log(1 + count) and its expected absolute error, by effort and horizon."""

    log_count: FloatArray
    scale: FloatArray


def apply_corrections(baseline: FloatArray, corrections: FloatArray, observed_log_count: FloatArray) -> Prediction:
    """Correct `baseline`, bounded below by `observed_log_count`. The last axis of `corrections` is the two targets."""
    log_count = np.maximum(baseline + corrections[..., 0], observed_log_count)
    scale = compute_baseline_scale(baseline, observed_log_count) + corrections[..., 1]
    return Prediction(log_count, np.maximum(scale, 0.02 + 0.1 * np.sqrt(log_count - observed_log_count)))


def compute_baseline_scale(baseline: FloatArray, observed_log_count: FloatArray) -> FloatArray:
    """Return the absolute error to expect of `baseline` before any residual has been observed."""
    return 0.1 + 0.9 * np.sqrt(np.maximum(baseline - observed_log_count, 0))


@dataclass(frozen=True, slots=True)
class RegressionStatistics:
    """Sufficient statistics for each of `Timeline.stage_horizon_pairs`. Those of several shards add."""

    gram: FloatArray
    """XᵀX, where the columns of X are the features and then the two targets."""
    residual_histograms: FloatArray
    """Of residuals divided by their predicted scale, by size bin."""
    mean_statistics: FloatArray
    """The sums of `compute_mean_statistics`."""

    @classmethod
    def create_empty(cls, timeline: Timeline, feature_count: int) -> RegressionStatistics:
        """Return the statistics of no examples. `feature_count` includes the intercept."""
        pair_count, column_count = len(timeline.stage_horizon_pairs[0]), feature_count + _TARGET_COUNT
        shapes = (column_count, column_count), HISTOGRAM_SHAPE, (MEAN_STATISTIC_COUNT,)
        return cls(*(np.zeros((pair_count, *shape)) for shape in shapes))

    def __add__(self, other: RegressionStatistics) -> RegressionStatistics:
        return RegressionStatistics(
            self.gram + other.gram,
            self.residual_histograms + other.residual_histograms,
            self.mean_statistics + other.mean_statistics,
        )

    def add_examples(
        self,
        pairs: IntArray,
        decay_factor: float,
        design: FloatArray,
        prediction: Prediction,
        observed: IntArray,
        y_true: FloatArray,
        weights: FloatArray,
    ) -> None:
        """Multiply the statistics of `pairs` by `decay_factor`, then add examples in place.

        `design` (the rows of X, which is overwritten), `prediction` and `observed` are by pair and effort. `y_true`
        is each effort's actual log(1 + count), and `weights` is its sample weight.
        """
        design *= np.sqrt(weights)[:, None]
        for pair, rows in zip(pairs.tolist(), design, strict=True):  # a scalar index gives a view; an array would copy
            self.gram[pair] *= decay_factor
            self.gram[pair] += rows.T @ rows
            self.residual_histograms[pair] *= decay_factor
        residual_bins = bin_residuals((y_true - prediction.log_count) / prediction.scale)
        size_bins = bin_remaining_counts(prediction.log_count, observed)
        np.add.at(self.residual_histograms, (pairs[:, None], size_bins, residual_bins), weights)
        mean_statistics = weights @ compute_mean_statistics(*prediction, observed, np.expm1(y_true))
        self.mean_statistics[pairs] = decay_factor * self.mean_statistics[pairs] + mean_statistics


@dataclass(frozen=True, slots=True)
class RegressionModel:
    """The fitted regressions, and the quantiles of their residuals."""

    weights: FloatArray
    """By stage, horizon, feature and target."""
    penalties: FloatArray
    """By stage and feature."""
    quantiles: FloatArray
    """Residuals in units of the predicted scale, by stage, horizon, size bin and level."""
    mean_ratios: FloatArray
    """By stage and horizon."""
    max_residuals: FloatArray
    """Of log(1 + count), by stage, horizon and level."""

    @classmethod
    def fit(
        cls,
        statistics: RegressionStatistics,
        timeline: Timeline,
        previous: RegressionModel | None,
        prior: RidgePrior | None = None,
    ) -> RegressionModel:
        """Fit to `statistics` and the `prior`, starting from the penalties of the `previous` model if there is one."""
        (stages, horizons), horizon_count = timeline.stage_horizon_pairs, timeline.horizon_count
        feature_count = statistics.gram.shape[-1] - _TARGET_COUNT
        weights = np.zeros((horizon_count + 1, horizon_count, feature_count, _TARGET_COUNT))
        penalties = previous.penalties if previous else create_initial_penalties(horizon_count, feature_count)
        if prior and not previous:
            penalties.fill(prior.penalty)
        weights[stages, horizons], penalties = solve_ridge(statistics.gram, stages, penalties, prior)
        quantiles = np.zeros((horizon_count + 1, horizon_count, HISTOGRAM_SHAPE[0], len(ALL_LEVELS)))
        quantiles[stages, horizons] = compute_residual_quantiles(statistics.residual_histograms)
        mean_ratios = np.ones((horizon_count + 1, horizon_count))
        mean_ratios[stages, horizons] = fit_mean_ratio(statistics.mean_statistics)
        example_counts = np.zeros_like(mean_ratios)
        example_counts[stages, horizons] = statistics.gram[:, 0, 0]
        max_residuals = compute_max_residuals(example_counts)
        # With fixed-point weights and features a prediction is exact, so it cannot depend on the rest of its batch.
        return cls(np.rint(weights * _WEIGHT_UNIT) / _WEIGHT_UNIT, penalties, quantiles, mean_ratios, max_residuals)

    def predict_means(self, prediction: Prediction, stages: IntArray, observed: IntArray) -> FloatArray:
        """Return the mean count, by effort and horizon, of a `prediction` made at `stages`."""
        return predict_mean(*prediction, observed[:, None], self.mean_ratios[stages])

    def predict_residual_quantiles(self, prediction: Prediction, stages: IntArray, observed: IntArray) -> FloatArray:
        """Return the residual at `ALL_LEVELS`, by effort and horizon, of a `prediction` made at `stages`."""
        size_bins = bin_remaining_counts(prediction.log_count, observed[:, None])
        quantiles: FloatArray = self.quantiles[stages[:, None], np.arange(size_bins.shape[1]), size_bins]
        return np.minimum(quantiles * prediction.scale[..., None], self.max_residuals[stages])
