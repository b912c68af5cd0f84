"""The learned correction of one series: a ridge regression for each age group and each horizon from that age on.

The group is chosen by the age of the latest count, so an effort whose polling has stopped keeps the forecast of its
last poll. Group 0 has no count yet. Each horizon then has two groups: ages well before it, and ages just up to it.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IntArray
from ....core.time import DAY_MS
from ..calibration import (
    ALL_LEVELS,
    HISTOGRAM_SHAPE,
    bin_remaining_counts,
    bin_residuals,
    compute_max_residuals,
    compute_residual_quantiles,
)
from ..distribution import PredictiveDistribution, build_distribution
from ..mean import MEAN_STATISTIC_COUNT, compute_mean_statistics, fit_mean_ratio, predict_mean
from ..regression import Prediction, apply_corrections, compute_baseline_scale
from ..ridge import create_initial_penalties, solve_ridge
from ..timeline import Timeline
from .features import FEATURE_COUNT

_NEAR_AGE_SHARE = 0.7
_WEIGHT_UNIT = 2.0**20
_HALF_LIFE_MS = 120 * DAY_MS
_MIN_MEMORY_EXAMPLES = 1000
_INHERITED_WEIGHT = 10.0  # in examples: the weight of the previous horizon's correction


class SeriesInputs(NamedTuple):
    """The inputs of the correction, with one row for each snapshot of one series."""

    features: FloatArray
    groups: IntArray
    baseline: FloatArray
    """By horizon."""
    observed: IntArray


@dataclass(frozen=True, slots=True)
class SeriesStatistics:
    """The sufficient statistics of each pair of a group and a horizon."""

    gram: FloatArray
    """XᵀX, where the columns of X are the features, the baseline's residual and the residual of its error scale."""
    residual_histograms: FloatArray
    mean_statistics: FloatArray

    @classmethod
    def create_empty(cls, timeline: Timeline) -> SeriesStatistics:
        """Return the statistics of no examples."""
        pair_count = len(_list_pairs(timeline.horizon_count)[0])
        gram = np.zeros((pair_count, FEATURE_COUNT + 2, FEATURE_COUNT + 2))
        return cls(gram, np.zeros((pair_count, *HISTOGRAM_SHAPE)), np.zeros((pair_count, MEAN_STATISTIC_COUNT)))

    def add_examples(
        self, model: SeriesModel, inputs: SeriesInputs, y_true: FloatArray, is_labelled: BoolArray, elapsed_ms: int
    ) -> None:
        """Decay over `elapsed_ms` and add examples, in place. `model` is the one that was in use.

        `y_true` is log(1 + count). It is by row of `inputs` and horizon, as is `is_labelled`.
        """
        prediction = model.predict(inputs)
        residuals = y_true - prediction.log_count
        scale_targets = np.abs(residuals) - compute_baseline_scale(inputs.baseline, np.log1p(inputs.observed)[:, None])
        size_bins = bin_remaining_counts(prediction.log_count, inputs.observed[:, None])
        residual_bins = bin_residuals(residuals / prediction.scale)
        mean_terms = compute_mean_statistics(*prediction, inputs.observed[:, None], np.expm1(y_true))
        for pair, (group, horizon) in enumerate(zip(*_list_pairs(y_true.shape[1]), strict=True)):
            if len(rows := np.flatnonzero((inputs.groups == group) & is_labelled[:, horizon])):
                cells = rows, horizon
                targets = y_true[cells] - inputs.baseline[cells], scale_targets[cells]
                design = np.column_stack([inputs.features[rows], *targets])
                decay_factor = max(0.5 ** (elapsed_ms / _HALF_LIFE_MS), np.exp(-len(rows) / _MIN_MEMORY_EXAMPLES))
                self.gram[pair] = decay_factor * self.gram[pair] + design.T @ design
                self.residual_histograms[pair] *= decay_factor
                np.add.at(self.residual_histograms[pair], (size_bins[cells], residual_bins[cells]), 1)
                self.mean_statistics[pair] = decay_factor * self.mean_statistics[pair] + mean_terms[cells].sum(axis=0)


@dataclass(frozen=True, slots=True)
class SeriesModel:
    """The fitted regressions of one series. Each array is by group and horizon, except `penalties`."""

    weights: FloatArray
    """Then by feature and target."""
    penalties: FloatArray
    """By group and feature."""
    quantiles: FloatArray
    """Then by size bin and level: residuals in units of the predicted scale."""
    mean_ratios: FloatArray
    sample_sizes: FloatArray

    @classmethod
    def fit(cls, statistics: SeriesStatistics, timeline: Timeline, previous: SeriesModel | None = None) -> SeriesModel:
        """Fit to `statistics`, starting from the penalties of the `previous` model if there is one."""
        pairs, shape = _list_pairs(timeline.horizon_count), (2 * timeline.horizon_count + 1, timeline.horizon_count)
        weights, sample_sizes, mean_ratios = np.zeros((*shape, FEATURE_COUNT, 2)), np.zeros(shape), np.ones(shape)
        penalties = previous.penalties if previous else create_initial_penalties(shape[0], FEATURE_COUNT)
        weights[pairs], penalties = solve_ridge(statistics.gram, pairs[0], penalties)
        sample_sizes[pairs] = statistics.gram[:, 0, 0]
        mean_ratios[pairs] = fit_mean_ratio(statistics.mean_statistics)
        for horizon in range(1, timeline.horizon_count):  # a horizon that few efforts have reached
            inherited_share = (_INHERITED_WEIGHT / (_INHERITED_WEIGHT + sample_sizes[:, horizon]))[:, None] ** 2
            weights[:, horizon, :, 0] += inherited_share * (weights[:, horizon - 1, :, 0] - weights[:, horizon, :, 0])
        quantiles = np.zeros((*shape, HISTOGRAM_SHAPE[0], len(ALL_LEVELS)))
        quantiles[pairs] = compute_residual_quantiles(statistics.residual_histograms)
        return cls(np.rint(weights * _WEIGHT_UNIT) / _WEIGHT_UNIT, penalties, quantiles, mean_ratios, sample_sizes)

    def predict(self, inputs: SeriesInputs) -> Prediction:
        """Correct the baseline of `inputs`."""
        corrections = np.zeros((*inputs.baseline.shape, 2))
        for group in np.flatnonzero(np.bincount(inputs.groups)):
            rows = inputs.groups == group
            corrections[rows] = (inputs.features[rows] @ self.weights[group]).transpose(1, 0, 2)
        return apply_corrections(inputs.baseline, corrections, np.log1p(inputs.observed)[:, None])

    def predict_distribution(
        self, inputs: SeriesInputs, counts: FloatArray, is_open: BoolArray
    ) -> PredictiveDistribution:
        """Forecast each row of `inputs` at the horizons where `is_open`. The other horizons show `counts`."""
        prediction, observed = self.predict(inputs), inputs.observed[:, None]
        size_bins = bin_remaining_counts(prediction.log_count, observed)
        residuals = self.quantiles[inputs.groups[:, None], np.arange(counts.shape[1]), size_bins]
        residuals = np.minimum(
            residuals * prediction.scale[..., None], compute_max_residuals(self.sample_sizes)[inputs.groups]
        )
        means = predict_mean(*prediction, observed, self.mean_ratios[inputs.groups])
        # A count may fall, so a passed horizon is no lower bound for a later one.
        lower_bounds = np.where(is_open, observed, 0)
        estimate, quantiles, mean = build_distribution(prediction.log_count, residuals, lower_bounds, is_open, means)
        return PredictiveDistribution(
            np.where(is_open, estimate, counts),
            np.where(is_open[..., None], quantiles, counts[..., None]),
            np.where(is_open, mean, counts),
        )


def assign_age_groups(known_ages_ms: IntArray, timeline: Timeline) -> IntArray:
    """Return the group of each of `known_ages_ms`, which are at most the last horizon."""
    stages = timeline.stage_ages_ms.searchsorted(known_ages_ms)
    groups: IntArray = 2 * stages - (known_ages_ms < _NEAR_AGE_SHARE * timeline.stage_ages_ms[stages])
    return groups


@cache
def _list_pairs(horizon_count: int) -> tuple[IntArray, IntArray]:
    groups, horizons = np.nonzero(np.arange(2 * horizon_count + 1)[:, None] <= 2 * np.arange(horizon_count) + 2)
    return groups, horizons
