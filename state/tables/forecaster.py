"""The stored form of a feedback shard's model.

forecaster/course       a `TrainingState`
forecaster/lesson/<n>   a segment of training examples that await the next refit
forecaster/sums         the `StoredTrainingStatistics` of this shard's examples
forecaster/traits/<n>   a segment of hashed weights, as hashes and their rows; later segments override earlier ones
forecaster/correction   the active `StoredCorrectionModel`
forecaster/others       the active `PooledModel`
forecaster/pooled/<t>   a `PooledModel` that becomes active when the watermark reaches <t>
"""

import msgspec
import numpy as np

from ...core.time import MIN_TIMESTAMP_MS

TRAINING_STATE_KEY = b"forecaster/course"
EXAMPLE_SEGMENT_KEY = b"forecaster/lesson/%d"
STATISTICS_KEY = b"forecaster/sums"
WEIGHT_SEGMENT_KEY = b"forecaster/traits/%d"
CORRECTION_KEY = b"forecaster/correction"
ACTIVE_POOLED_MODEL_KEY = b"forecaster/others"
PENDING_POOLED_MODEL_KEY = b"forecaster/pooled/%d"

SCORE_UNIT = 2**20
"""The squared errors in `TrainingState.scores` are integer multiples of 1 / `SCORE_UNIT`."""


class TrainingState(msgspec.Struct):
    """The refit schedule, the segment counts and the running accuracy."""

    last_refit_ms: int = msgspec.field(name="as_of", default=MIN_TIMESTAMP_MS)
    """The grid time of the latest refit. The model depends only on earlier checkpoints."""
    last_check_ms: int = msgspec.field(name="reached", default=MIN_TIMESTAMP_MS)
    """The latest grid time at which a refit was considered."""
    trained_example_count: int = msgspec.field(name="learned", default=0)
    pending_example_count: int = msgspec.field(name="waiting", default=0)
    example_segment_count: int = msgspec.field(name="parts", default=0)
    weight_segment_count: int = msgspec.field(name="trait_parts", default=0)
    weight_delta_row_count: int = msgspec.field(name="trait_rows", default=0)
    """The rows in all weight segments after the first."""
    pending_pooled_times_ms: list[int] = msgspec.field(name="pooled", default_factory=list)
    """The ascending `as_of_ms` of the pooled models that are not active yet."""
    scores: list[list[int]] = []
    """By stage, for recent forecasts of the last horizon: their count, their total squared error, and the number of
    outcomes below and above the published interval."""


class StoredRegressionStatistics(msgspec.Struct):
    """The sufficient statistics of one family of regressions."""

    gram: np.ndarray
    residual_histograms: np.ndarray = msgspec.field(name="errors")
    mean_statistics: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))


class StoredTrainingStatistics(msgspec.Struct):
    """The sufficient statistics of the correction model."""

    checkpoints: StoredRegressionStatistics
    interim: StoredRegressionStatistics = msgspec.field(name="between")
    bin_totals: np.ndarray = msgspec.field(name="timing")
    increment_totals: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))
    """Empty in a `PooledModel` of release 0.1.0, whose statistics are of other features and must be ignored."""


class StoredRegressionModel(msgspec.Struct):
    """The parameters of one family of regressions."""

    weights: np.ndarray
    penalties: np.ndarray
    quantiles: np.ndarray
    mean_ratios: np.ndarray
    max_residuals: np.ndarray


class StoredCorrectionModel(msgspec.Struct):
    """The parameters of the correction model."""

    checkpoints: StoredRegressionModel
    interim: StoredRegressionModel = msgspec.field(name="between")
    stage_positions: np.ndarray = msgspec.field(name="positions")
    effective_sample_size: float = msgspec.field(name="lessons")


class PooledModel(msgspec.Struct):
    """The statistics and the global trend of one or more shards. Journals and RPC responses also carry it."""

    as_of_ms: int = msgspec.field(name="as_of")
    statistics: StoredTrainingStatistics = msgspec.field(name="sums")
    trend: bytes
    """One trend record."""
