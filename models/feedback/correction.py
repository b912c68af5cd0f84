"""The learned correction to the Bayesian baseline, and its sufficient statistics.

The increment of log(1 + count) between two consecutive horizons has one regression for each earlier stage, and a
forecast sums the increments. An effort therefore yields training examples from its first horizon on.

An increment is a share of the baseline's, plus the regression. A regression with few examples is shrunk toward the
rest of the log's mean increment, which is extrapolated from the horizons that efforts have reached, and toward the
default slopes.
"""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from ...core.arrays import AnyFloatArray, FloatArray, IndexArray, IntArray
from ...core.time import DAY_MS
from .defaults import get_defaults
from .features import FEATURE_COUNT, FEATURE_UNIT, FeatureLogs, FeatureMatrix, TrainingExamples
from .interim import INTERIM_FEATURE_COUNT, InterimFeatures, build_interim_features
from .regression import Prediction, RegressionModel, RegressionStatistics, apply_corrections, compute_baseline_scale
from .ridge import RidgePrior
from .timeline import Timeline

_TIMING_PRIOR_WEIGHT = 5.0
_HALF_LIFE_MS = 90 * DAY_MS
_MIN_MEMORY_EXAMPLES = 2000  # on a slow or interrupted log, examples decay no faster than they are replaced
_BASELINE_SHARE = 0.5
_SCALE_RATIO_BOUNDS = 0.2, 2.0  # of a scale to that of `_compute_prior_scale`
_PENALTY, _HYPERPRIOR_WEIGHT, _INTERCEPT_PENALTY = 25.0, 1.5, 5.0
_DEFAULT_INCREMENT_WEIGHT, _DEFAULT_SLOPE_WEIGHT, _SHORT_LOG_SIZE = 5.0, 5.0, 1000.0  # in examples
_INCREMENT_ELASTICITY = 0.5  # of an increment with respect to the previous one
# An example's weight is (n + the first) / (n + the second), where n efforts had reached the horizon at its launch.
_EXAMPLE_WEIGHT_OFFSETS = 3.0, 20.0


@dataclass(frozen=True, slots=True)
class TrainingStatistics:
    """The sufficient statistics of a `CorrectionModel`. Those of several shards add."""

    checkpoints: RegressionStatistics
    interim: RegressionStatistics
    bin_totals: FloatArray
    """The weighted response count of each age bin."""
    increment_totals: FloatArray
    """Three rows, by horizon: the number of efforts, and their total log(1 + count) at the previous stage and at it."""

    @classmethod
    def create_empty(cls, timeline: Timeline) -> TrainingStatistics:
        """Return the statistics of no examples."""
        return cls(
            RegressionStatistics.create_empty(timeline, FEATURE_COUNT),
            RegressionStatistics.create_empty(timeline, INTERIM_FEATURE_COUNT),
            np.zeros(len(timeline.bin_edges_ms)),
            np.zeros((3, timeline.horizon_count)),
        )

    def __add__(self, other: TrainingStatistics) -> TrainingStatistics:
        return TrainingStatistics(
            self.checkpoints + other.checkpoints,
            self.interim + other.interim,
            self.bin_totals + other.bin_totals,
            self.increment_totals + other.increment_totals,
        )

    def compute_mean_log_counts(self) -> FloatArray:
        """Return the mean of log(1 + count) at each stage, over the efforts that have reached it."""
        start_means, end_means = self.increment_totals[1:] / np.maximum(self.increment_totals[0], 1e-9)
        return np.append(start_means[0], end_means)


@dataclass(frozen=True, slots=True)
class CorrectionModel:
    """The fitted corrections, at checkpoints and between them."""

    checkpoints: RegressionModel
    interim: RegressionModel
    stage_positions: FloatArray
    """Each bin edge in stages: at 1.5, half of the feedback between stages 1 and 2 has arrived."""
    effective_sample_size: float
    """The decayed number of finished efforts in the training statistics."""

    def predict(
        self, features: FeatureMatrix, stages: IntArray, baseline: FloatArray, observed_log_count: FloatArray
    ) -> Prediction:
        """Correct `baseline`, by effort and horizon, for efforts at the checkpoints `stages`."""
        corrections = np.zeros((*baseline.shape, 2))
        for stage in np.flatnonzero(np.bincount(stages)):
            by_horizon = features[stages == stage].astype(float) @ self.checkpoints.weights[stage]
            corrections[stages == stage] = by_horizon.transpose(1, 0, 2) / FEATURE_UNIT
        growth = _BASELINE_SHARE * (baseline - observed_log_count[:, None]) + corrections[..., 0].cumsum(axis=1)
        growth = np.maximum.accumulate(np.maximum(growth, 0), axis=1)
        prior_scale = _compute_prior_scale(growth)
        scale = (prior_scale + corrections[..., 1]).clip(*np.multiply.outer(_SCALE_RATIO_BOUNDS, prior_scale))
        return Prediction(observed_log_count[:, None] + growth, scale)

    def predict_interim(self, interim: InterimFeatures, stages: IntArray, horizons: slice) -> Prediction:
        """Correct the baseline of `interim`, which covers `horizons`, for efforts past the checkpoints `stages`."""
        corrections = (interim.features[..., None, :] @ self.interim.weights[stages, horizons])[..., 0, :]
        return apply_corrections(interim.baseline, corrections, np.log1p(interim.observed)[:, None])


def accumulate_statistics(
    statistics: TrainingStatistics,
    correction: CorrectionModel,
    examples: TrainingExamples,
    elapsed_ms: int,
    timeline: Timeline,
) -> TrainingStatistics:
    """Return `statistics`, decayed over `elapsed_ms`, plus `examples`. `correction` is the model that was in use."""
    statistics = deepcopy(statistics)  # deserialised arrays are read-only
    feature_logs = examples.feature_logs
    for horizon in (np.unique(examples.stage) - 1).tolist():
        rows = np.flatnonzero(examples.stage == horizon + 1)
        decay_factor = max(0.5 ** (elapsed_ms / _HALF_LIFE_MS), np.exp(-len(rows) / _MIN_MEMORY_EXAMPLES))
        cumulative_counts = examples.bin_counts[rows].cumsum(axis=1)
        stage_counts = cumulative_counts[:, timeline.stage_bins]
        # The first efforts had no reliable prior, so their errors say little about those of later forecasts.
        weights = np.divide(*np.add.outer(_EXAMPLE_WEIGHT_OFFSETS, examples.prior_effort_counts[rows, horizon]))
        _add_checkpoint_examples(
            statistics.checkpoints, decay_factor, weights, feature_logs, rows, stage_counts, horizon, timeline
        )
        log_counts = feature_logs.log_counts[rows, : horizon + 1]
        _add_interim_examples(
            statistics.interim, decay_factor, weights, correction, log_counts, cumulative_counts, horizon, timeline
        )
        bins = slice(timeline.stage_bins[horizon] + 1, timeline.stage_bins[horizon + 1] + 1)
        bin_counts = examples.bin_counts[rows, bins]
        weighted_counts = (bin_counts / np.sqrt(1 + bin_counts.sum(axis=1)[:, None])).sum(axis=0)
        statistics.bin_totals[bins] = decay_factor * statistics.bin_totals[bins] + weighted_counts
        statistics.increment_totals[:, horizon] *= decay_factor
        statistics.increment_totals[:, horizon] += (
            len(rows),
            *np.log1p(stage_counts[:, horizon : horizon + 2]).sum(axis=0),
        )
    return statistics


def fit_correction(
    statistics: TrainingStatistics, timeline: Timeline, previous: CorrectionModel | None = None
) -> CorrectionModel:
    """Fit to `statistics`, starting from the ridge penalties of the `previous` model if there is one."""
    prior = build_ridge_prior(statistics, timeline)
    return CorrectionModel(
        RegressionModel.fit(statistics.checkpoints, timeline, previous.checkpoints if previous else None, prior),
        RegressionModel.fit(statistics.interim, timeline, previous.interim if previous else None),
        _estimate_stage_positions(statistics.bin_totals, timeline),
        float(statistics.increment_totals[0, -1]),
    )


def _compute_prior_scale(growth: FloatArray) -> FloatArray:
    """Return the absolute error to expect of a predicted `growth` of log(1 + count), before any has been observed."""
    return 0.08 + 0.62 * np.sqrt(growth.clip(0, 2.5))


def build_ridge_prior(statistics: TrainingStatistics, timeline: Timeline) -> RidgePrior:
    """Return what the checkpoints' regressions are shrunk toward, given `statistics` and the defaults."""
    defaults, (stages, horizons) = get_defaults(timeline.horizons_s), timeline.stage_horizon_pairs
    increments, ratio = defaults.increments.copy(), 1.0
    for horizon, (effort_count, start_total, end_total) in enumerate(statistics.increment_totals.T):
        total = max(end_total - start_total, 0)
        expected = defaults.increments[horizon] * ratio**_INCREMENT_ELASTICITY
        increments[horizon] = (total + _DEFAULT_INCREMENT_WEIGHT * expected) / (
            effort_count + _DEFAULT_INCREMENT_WEIGHT
        )
        ratio = increments[horizon] / defaults.increments[horizon]
    # A stage's first regression has the most examples, and so the best estimate of its feature means.
    totals = statistics.checkpoints.gram[stages == horizons, 0, :FEATURE_COUNT][stages]
    sample_weights = totals[:, :1]
    # The default slopes need feature means to be centred on, and a long log is better off with its own slopes.
    slope_shares = sample_weights / (sample_weights + _DEFAULT_SLOPE_WEIGHT) / (1 + sample_weights / _SHORT_LOG_SIZE)
    return RidgePrior(
        target_means=(1 - _BASELINE_SHARE) * increments[horizons],
        slopes=defaults.slopes * slope_shares,
        feature_means=totals[:, 1:] / np.maximum(sample_weights, 1e-9),
        penalty=_PENALTY,
        hyperprior_weight=_HYPERPRIOR_WEIGHT,
        intercept_penalty=_INTERCEPT_PENALTY,
    )


def _add_checkpoint_examples(
    statistics: RegressionStatistics,
    decay_factor: float,
    weights: FloatArray,
    feature_logs: FeatureLogs,
    rows: IndexArray,
    stage_counts: IntArray,
    horizon: int,
    timeline: Timeline,
) -> None:
    """Label every earlier checkpoint of the efforts at `rows`. The local arrays are by stage, then by effort."""
    logged = rows, slice(horizon + 1)
    observed = stage_counts[:, : horizon + 1].T
    observed_log_counts, y_true = np.log1p(observed), np.log1p(stage_counts[:, horizon + 1])
    baseline = feature_logs.baselines[logged].T.astype(float)
    baseline_increment = baseline[horizon] - np.vstack([baseline[horizon - 1, :-1], observed_log_counts[-1:]])
    prediction = Prediction(
        feature_logs.log_counts[logged][..., horizon].T.astype(float),
        feature_logs.scales[logged][..., horizon].T.astype(float),
    )
    targets = [
        y_true - observed_log_counts[-1] - _BASELINE_SHARE * baseline_increment,
        np.abs(y_true - prediction.log_count) - _compute_prior_scale(prediction.log_count - observed_log_counts),
    ]
    design = np.dstack([feature_logs.features[logged].transpose(1, 0, 2) / FEATURE_UNIT, *targets])
    pairs = np.flatnonzero(timeline.stage_horizon_pairs[1] == horizon)
    statistics.add_examples(pairs, decay_factor, design, prediction, observed, y_true, weights)


def _add_interim_examples(
    statistics: RegressionStatistics,
    decay_factor: float,
    weights: FloatArray,
    correction: CorrectionModel,
    log_counts: AnyFloatArray,
    cumulative_counts: IntArray,
    horizon: int,
    timeline: Timeline,
) -> None:
    """Sample each effort once after each earlier stage, choosing among that stage's bin edges round-robin."""
    shape = (horizon + 1, len(cumulative_counts))
    stages, rows = np.indices(shape).reshape(2, -1)
    rotation = rows + int(cumulative_counts.sum())
    ages_ms = timeline.bin_edges_ms[timeline.stage_bins[stages] + rotation % np.diff(timeline.stage_bins)[stages]]
    horizons = slice(horizon, horizon + 1)
    interim = build_interim_features(
        cumulative_counts[rows],
        stages,
        ages_ms,
        log_counts[rows, stages, stages].astype(float),
        log_counts[rows, stages, horizons].astype(float),
        correction.stage_positions,
        timeline,
    )
    log_count, scale = correction.predict_interim(interim, stages, horizons)
    prediction = Prediction(log_count.reshape(shape), scale.reshape(shape))
    y_true = np.log1p(cumulative_counts[:, timeline.stage_bins[horizon + 1]])
    observed, baseline = interim.observed.reshape(shape), interim.baseline.reshape(shape)
    targets = [
        y_true - baseline,
        np.abs(y_true - prediction.log_count) - compute_baseline_scale(baseline, np.log1p(observed)),
    ]
    design = np.dstack([interim.features.reshape(*shape, -1), *targets])
    pairs = np.flatnonzero(timeline.stage_horizon_pairs[1] == horizon)
    statistics.add_examples(pairs, decay_factor, design, prediction, observed, y_true, weights)


def _estimate_stage_positions(bin_totals: FloatArray, timeline: Timeline) -> FloatArray:
    """Under the prior, the cumulative count grows with the square root of the age."""
    stages = np.arange(timeline.horizon_count + 1)
    prior_positions = np.interp(np.sqrt(timeline.bin_edges_ms), np.sqrt(timeline.stage_ages_ms), stages)
    cumulative_totals = bin_totals.cumsum() + _TIMING_PRIOR_WEIGHT * prior_positions
    positions: FloatArray = np.interp(cumulative_totals, cumulative_totals[timeline.stage_bins], stages)
    return positions
