"""Forecasts from effort aggregates: at a checkpoint, or at any age between two."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ...core.arrays import AnyFloatArray, BoolArray, FloatArray, IntArray
from .aggregates import EffortAggregates, sum_through_stage
from .content import predict_content_effects
from .correction import CorrectionModel
from .distribution import PredictiveDistribution, build_distribution
from .features import FeatureLogs, FeatureMatrix, build_checkpoint_features, build_launch_features
from .hashing import HashedWeights
from .interim import build_interim_features
from .prior import compute_conjugate_forecast, compute_launch_prior
from .regression import Prediction
from .timeline import Timeline
from .trends import TrendRecords

_MIN_BRAND_EFFORTS, _MIN_MODEL_EFFORTS = 3, 30  # finished efforts, below which a forecast is cold
_INTERIM_BLEND_RATE = 10  # how quickly the interim correction replaces the checkpoint's
MIN_BREAKOUT_RATIO, MIN_BREAKOUT_PERCENTILE, MIN_BREAKOUT_COUNT = 2.0, 0.9, 5


class ForecastBatch(NamedTuple):
    """Unrounded forecasts, with one row for each effort. The names are those of the published fields."""

    distribution: PredictiveDistribution
    observed: IntArray
    cold: BoolArray
    breakout: BoolArray
    times_usual: FloatArray
    positive_share: FloatArray
    """NaN where no feedback has text."""
    volume_percentile: FloatArray


class PredictionDetails(NamedTuple):
    """A checkpoint's prediction, with the inputs that training needs later."""

    features: FeatureMatrix
    baseline: FloatArray
    prediction: Prediction


def initialize_launch(
    efforts: EffortAggregates,
    feature_logs: FeatureLogs,
    times_ms: IntArray,
    hierarchy: list[TrendRecords],
    hashed_weights: HashedWeights,
    timeline: Timeline,
) -> None:
    """Set the prior and the launch features of `efforts`, launched at `times_ms`, in place.

    `hierarchy` ends with the global, category and brand trends.
    """
    prior = compute_launch_prior(hierarchy, timeline)
    efforts.set_prior(prior, hierarchy)
    hashed_effects = predict_content_effects(hashed_weights, feature_logs.feature_hashes, efforts.brand_launch_count)
    efforts.set_launch_features(build_launch_features(feature_logs, times_ms, hierarchy, prior, hashed_effects))


def predict_checkpoint(
    efforts: EffortAggregates, stages: IntArray, correction: CorrectionModel, timeline: Timeline
) -> PredictionDetails:
    """Predict log(1 + count) at every horizon, for each of `efforts` at its entry of `stages`."""
    cumulative_counts = efforts.bin_counts.cumsum(axis=1)
    counts = np.take_along_axis(cumulative_counts, timeline.fraction_bins[stages], axis=1).astype(float)
    observed = counts[:, -1]
    baseline = compute_conjugate_forecast(
        efforts.prior_mean.astype(float), efforts.prior_curve.astype(float), observed, stages
    )
    max_ages_ms = np.maximum.accumulate(efforts.max_ages_ms, axis=1)[np.arange(len(stages)), stages]
    idle_share = 1 - max_ages_ms / np.maximum(timeline.stage_ages_ms[stages], 1)
    features = build_checkpoint_features(efforts, stages, counts, idle_share, baseline)
    return PredictionDetails(features, baseline, correction.predict(features, stages, baseline, np.log1p(observed)))


def forecast_at_checkpoints(
    efforts: EffortAggregates, stages: IntArray, prediction: Prediction, correction: CorrectionModel, timeline: Timeline
) -> ForecastBatch:
    """Calibrate the `prediction` that `predict_checkpoint` made for `efforts` at `stages`."""
    stage_counts = efforts.compute_stage_counts(timeline)
    observed = stage_counts[np.arange(len(stages)), stages]
    residual_quantiles = correction.checkpoints.predict_residual_quantiles(prediction, stages, observed)
    horizon_counts = np.minimum(stage_counts[:, 1:], observed[:, None])
    is_future = timeline.mask_future_horizons(stages)
    means = correction.checkpoints.predict_means(prediction, stages, observed)
    distribution = build_distribution(prediction.log_count, residual_quantiles, horizon_counts, is_future, means)
    return _build_forecast_batch(efforts, stages, distribution, horizon_counts[:, -1], correction)


def forecast_between_checkpoints(
    efforts: EffortAggregates, ages_ms: IntArray, correction: CorrectionModel, timeline: Timeline
) -> ForecastBatch:
    """Forecast `efforts` at `ages_ms`, each below the last horizon and at or after the effort's latest response."""
    rows, stages = np.arange(len(ages_ms)), timeline.stage_ages_ms.searchsorted(ages_ms, "right") - 1
    cumulative_counts = efforts.bin_counts.cumsum(axis=1)
    stage_counts = cumulative_counts[:, timeline.stage_bins]
    checkpoint_counts, horizon_counts = stage_counts[rows, stages], stage_counts[:, 1:]
    checkpoint = predict_checkpoint(efforts, stages, correction, timeline).prediction
    interim = build_interim_features(
        cumulative_counts,
        stages,
        ages_ms,
        checkpoint.log_count[rows, stages],
        checkpoint.log_count,
        correction.stage_positions,
        timeline,
    )
    updated = correction.predict_interim(interim, stages, slice(None))
    checkpoint_residuals = correction.checkpoints.predict_residual_quantiles(checkpoint, stages, checkpoint_counts)
    interim_residuals = correction.interim.predict_residual_quantiles(updated, stages, interim.observed)
    # Immediately after a checkpoint, and without new feedback, an update equals the checkpoint.
    growth = np.log1p(interim.observed) - np.log1p(checkpoint_counts)
    interim_weight = np.minimum(_INTERIM_BLEND_RATE * (interim.elapsed_share + growth), 1)[:, None]
    log_counts = interim.baseline + interim_weight * (updated.log_count - interim.baseline)
    residuals = checkpoint_residuals + interim_weight[..., None] * (interim_residuals - checkpoint_residuals)
    checkpoint_means, interim_means = (
        model.predict_means(Prediction(log_counts, scale), stages, interim.observed)
        for model, scale in ((correction.checkpoints, checkpoint.scale), (correction.interim, updated.scale))
    )
    means = checkpoint_means + interim_weight * (interim_means - checkpoint_means)
    is_future = timeline.mask_future_horizons(stages)
    distribution = build_distribution(log_counts, residuals, horizon_counts, is_future, means)
    return _build_forecast_batch(efforts, stages + 1, distribution, horizon_counts[:, -1], correction)


def compare_to_prior(
    distribution: PredictiveDistribution,
    observed: IntArray,
    prior_mean: AnyFloatArray,
    prior_std: AnyFloatArray,
    brand_effort_counts: AnyFloatArray,
    model_effort_count: float,
) -> ForecastBatch:
    """Compare `distribution` with the prior of log(1 + count), by effort and horizon. `positive_share` is NaN.

    The priors come from `brand_effort_counts` efforts, and the model was trained on `model_effort_count`.
    """
    log_ratio = np.log1p(distribution.estimate) - prior_mean
    percentile = ndtr(log_ratio / np.maximum(prior_std, 0.05))
    times_usual = np.exp(log_ratio[:, -1])
    has_brand_history = brand_effort_counts >= _MIN_BRAND_EFFORTS
    is_outlier = (times_usual >= MIN_BREAKOUT_RATIO) & (percentile[:, -1] >= MIN_BREAKOUT_PERCENTILE)
    return ForecastBatch(
        distribution,
        observed,
        cold=~has_brand_history | (model_effort_count < _MIN_MODEL_EFFORTS),
        breakout=has_brand_history & is_outlier & (observed >= MIN_BREAKOUT_COUNT),
        times_usual=times_usual,
        positive_share=np.full(len(observed), np.nan),
        volume_percentile=percentile,
    )


def _build_forecast_batch(
    efforts: EffortAggregates,
    stages: IntArray,
    distribution: PredictiveDistribution,
    observed: IntArray,
    correction: CorrectionModel,
) -> ForecastBatch:
    """`positive_share` is that of the feedback aggregated through `stages`."""
    prior = efforts.prior_mean, efforts.prior_std, efforts.brand_finished_count
    forecasts = compare_to_prior(distribution, observed, *prior, correction.effective_sample_size)
    sentiment_counts = sum_through_stage(efforts.sentiment_counts, stages)
    text_counts = sentiment_counts.sum(axis=1)
    return forecasts._replace(positive_share=sentiment_counts[:, 2] / np.where(text_counts > 0, text_counts, np.nan))
