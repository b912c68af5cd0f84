"""The features of the learned correction at a checkpoint, and the log that keeps them until their labels arrive."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import FloatArray, IntArray
from ...core.records import Column, RecordArray
from ...core.time import HOUR_MS
from .aggregates import (
    RESPONDER_LOG_UNIT,
    ContextFeatures,
    EffortAggregates,
    FeatureColumn,
    LaunchFeatures,
    sum_through_stage,
)
from .prior import Prior
from .regression import Prediction
from .trends import TrendRecords, compute_launch_rates, compute_mean_residuals

FeatureMatrix = NDArray[np.int16]
"""Shape (efforts, `FEATURE_COUNT`), in units of 1 / `FEATURE_UNIT`."""

FEATURE_COUNT = 81
FEATURE_UNIT = 512
"""Features are integer multiples of 1 / `FEATURE_UNIT`, so their sums and products are exact in any order."""


class FeatureLogs(RecordArray):
    """An unfinished effort's description, and the features and predictions of each of its checkpoints."""

    local_hour = Column[np.float32]()
    weekday = Column[np.float32]()
    fan_count = Column[np.float64]()
    """0 where unknown."""
    text_features = Column[np.float32]()
    feature_hashes = Column[np.uint32]()
    features = Column[np.int16]()
    """By stage and feature."""
    baselines = Column[np.float32]()
    """By stage and horizon, as are `log_counts` and `scales`."""
    log_counts = Column[np.float32]()
    scales = Column[np.float32]()
    intervals = Column[np.uint32]()
    """The published 0.1 and 0.9 quantiles of the last horizon, by stage."""

    def record_checkpoints(
        self,
        indices: IntArray,
        stages: IntArray,
        features: FeatureMatrix,
        baselines: FloatArray,
        prediction: Prediction,
        intervals: NDArray[np.uint32],
    ) -> None:
        """Log one checkpoint for each entry of `indices` and `stages`. The final stage predicts nothing: skip it."""
        is_logged = stages < self.features.shape[1]
        cells = indices[is_logged], stages[is_logged]
        self.features[cells], self.baselines[cells] = features[is_logged], baselines[is_logged]
        self.log_counts[cells], self.scales[cells] = prediction.log_count[is_logged], prediction.scale[is_logged]
        self.intervals[cells] = intervals[is_logged]


class TrainingExamples(RecordArray):
    """Efforts that have just reached a stage, which labels the forecasts of their earlier stages."""

    stage = Column[np.int64]()
    bin_counts = Column[np.int32]()
    """Responses by age bin, with zeros after `stage`."""
    prior_mean = Column[np.float32]()
    """As in `EffortAggregates`, like the next two."""
    prior_effort_counts = Column[np.float32]()
    brand_launch_count = Column[np.float64]()

    @classmethod
    def create(
        cls, dtype: np.dtype[np.void], stages: IntArray, efforts: EffortAggregates, feature_logs: FeatureLogs
    ) -> Self:
        """Build one example of `dtype` for each entry of `stages`, `efforts` and `feature_logs`."""
        examples = cls(np.empty(len(stages), dtype))
        examples.stage, examples.bin_counts, examples.prior_mean = stages, efforts.bin_counts, efforts.prior_mean
        examples.prior_effort_counts = efforts.prior_effort_counts
        examples.brand_launch_count = efforts.brand_launch_count
        examples.array["feature_log"] = feature_logs.array
        return examples

    @property
    def feature_logs(self) -> FeatureLogs:
        """Each effort's feature log as of `stage`."""
        return FeatureLogs(self.array["feature_log"])


def build_launch_features(
    feature_logs: FeatureLogs,
    times_ms: IntArray,
    hierarchy: list[TrendRecords],
    prior: Prior,
    hashed_effects: FloatArray,
) -> LaunchFeatures:
    """Describe efforts launched at `times_ms`. `hierarchy` ends with the global, category and brand trends."""
    global_trends, _, brand_trends = hierarchy[-3:]
    angle = feature_logs.local_hour.astype(float) * (2 * np.pi / 24)
    finished_count = brand_trends.effort_counts[:, -1]
    reach = np.log1p(feature_logs.fan_count) / 3
    hours_since_launch = np.where(
        brand_trends.launch_count > 0, np.maximum(times_ms - brand_trends.last_launch_ms, 0) / HOUR_MS, 1000
    )
    return LaunchFeatures(
        hour=[np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle), feature_logs.weekday >= 5],
        hashed_effects=list(hashed_effects.T),
        text=list(feature_logs.text_features.T),
        reach=[reach, feature_logs.fan_count > 0, np.maximum(reach - 3, 0), np.maximum(reach - 4, 0)],
        history=[
            np.log1p(finished_count) / 2,
            1 / (1 + finished_count),
            prior.std[:, -1],
            np.log(hours_since_launch + 0.05) / 2,
            brand_trends.fast_means[:, -1] - brand_trends.slow_means[:, -1],
            global_trends.fast_means[:, -1] - global_trends.slow_means[:, -1],
        ],
    )


def build_context_features(
    times_ms: IntArray, brand_launch_counts: FloatArray, hierarchy: list[TrendRecords]
) -> ContextFeatures:
    """Describe the other efforts of each brand and category at `times_ms`.

    `brand_launch_counts` are as of each effort's launch, and `hierarchy` is the global, category and brand trends.
    """
    _, category_trends, brand_trends = hierarchy
    brand_rates = compute_launch_rates(brand_trends, times_ms)
    category_rates = compute_launch_rates(category_trends, times_ms)
    later_launch_count = np.maximum(brand_trends.launch_count - brand_launch_counts - 1, 0)
    competitor_rates = [np.maximum(total - own, 0) for total, own in zip(category_rates, brand_rates, strict=True)]
    return ContextFeatures(
        brand_residuals=[*compute_mean_residuals(brand_trends, times_ms)],
        brand_activity=[np.log1p(later_launch_count), *map(np.log1p, brand_rates)],
        category=[*compute_mean_residuals(category_trends, times_ms), *map(np.log1p, competitor_rates)],
    )


def build_checkpoint_features(
    efforts: EffortAggregates, stages: IntArray, counts: FloatArray, idle_share: FloatArray, baseline: FloatArray
) -> FeatureMatrix:
    """Quantise an intercept and the columns of `build_feature_groups`, which takes the same parameters."""
    groups = build_feature_groups(efforts, stages, counts, idle_share, baseline)
    columns = np.array([np.ones(len(stages)), *(column for group in groups.values() for column in group)])
    return np.asarray(np.rint(columns.T * FEATURE_UNIT).clip(-32767, 32767), np.int16)


def build_feature_groups(
    efforts: EffortAggregates, stages: IntArray, counts: FloatArray, idle_share: FloatArray, baseline: FloatArray
) -> dict[str, list[FeatureColumn]]:
    """Return the feature columns of `efforts` at `stages`, by group.

    `counts` is the cumulative count at each of `AGE_FRACTIONS`, `idle_share` the share of the age that has elapsed
    since the latest response, and `baseline` the conjugate forecast. Stored weights depend on the column order.
    """
    observed = counts[:, -1]
    log_count = np.log1p(observed)
    size, prior_weight = np.tanh(log_count / 4) * 2 - 1, np.exp(-log_count / 2)
    prior_mean = efforts.prior_mean.astype(float)
    final_prior = prior_mean[:, -1]
    current_prior = np.where(stages > 0, prior_mean[np.arange(len(stages)), stages - 1], 0)
    late_shares, early_shares = np.log1p(observed - counts.T[:-1]) - log_count, np.log1p(counts.T[1:3]) - log_count
    decay, idleness, growth = np.maximum(late_shares[2], -4), np.sqrt(idle_share), baseline[:, -1] - log_count
    early_terms = early_shares * prior_weight * [[1], [2]]
    hour, effects, reach = efforts.hour_features.T, efforts.hashed_effects.T, efforts.reach_features.T
    hinges = [np.maximum(log_count - knot, 0) for knot in (1.5, 3, 4.5)]
    prior_terms = [final_prior, final_prior * prior_weight, final_prior - current_prior]
    return {
        "count": [log_count, observed < 0.5, prior_weight, *hinges],
        "speed": [*late_shares, *early_shares, idleness, decay * size, decay**2 / 2, idleness * size, *early_terms],
        "baseline": [growth, growth * size, np.maximum(log_count - current_prior, 0)],
        "history": [*efforts.history_features.T, *efforts.brand_residuals.T, *prior_terms],
        "hour": [*hour, *(hour[:2] * size), *(hour[:2] * decay / 2)],
        "hashed": [*effects, *(effects[:4] * prior_weight)],
        "reach": [*reach, reach[0] * prior_weight],
        "text": list(efforts.text_features.T),
        "brand_activity": list(efforts.brand_activity_features.T),
        "category": list(efforts.category_features.T),
        "responders": _build_responder_columns(efforts, stages, log_count),
    }


def _build_responder_columns(efforts: EffortAggregates, stages: IntArray, log_count: FloatArray) -> list[FeatureColumn]:
    totals = sum_through_stage(efforts.responder_totals, stages)
    responder_count, new_count, returning_count, log_reaction_sum, delay_offset_sum = totals.T
    return [
        log_count - np.log1p(responder_count + sum_through_stage(efforts.anonymous_counts, stages)),
        new_count / (responder_count + 1),
        returning_count / (responder_count + 1),
        log_reaction_sum / RESPONDER_LOG_UNIT / (responder_count + 1),
        delay_offset_sum / RESPONDER_LOG_UNIT / (returning_count + 1),
        np.log1p(new_count),
        np.log1p(returning_count),
    ]
