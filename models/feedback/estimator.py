"""The online estimator that trains and applies the forecast model. It performs no I/O."""

from dataclasses import dataclass

from ...core.arrays import IntArray
from .aggregates import EffortAggregates
from .content import fit_content_effects
from .correction import CorrectionModel, TrainingStatistics, accumulate_statistics, fit_correction
from .features import TrainingExamples
from .forecaster import ForecastBatch, PredictionDetails, forecast_at_checkpoints, predict_checkpoint
from .hashing import HashedWeights
from .timeline import Timeline


@dataclass
class ForecastEstimator:
    """One shard's model: log(1 + count) = conjugate baseline + ridge correction, with calibrated quantiles."""

    timeline: Timeline
    statistics: TrainingStatistics
    """Of this shard's examples only, so that pooling never counts an example twice."""
    correction: CorrectionModel
    hashed_weights: HashedWeights
    remote_statistics: TrainingStatistics | None = None

    def merge(self, remote_statistics: TrainingStatistics) -> None:
        """Include the other shards' `remote_statistics` in later fits, replacing any merged earlier."""
        self.remote_statistics = remote_statistics

    def partial_fit(self, examples: TrainingExamples, elapsed_ms: int) -> IntArray:
        """Decay the statistics over `elapsed_ms`, add `examples` and refit. Return the hashes whose weights changed."""
        self.statistics = accumulate_statistics(self.statistics, self.correction, examples, elapsed_ms, self.timeline)
        pooled = self.statistics + self.remote_statistics if self.remote_statistics else self.statistics
        self.correction = fit_correction(pooled, self.timeline, self.correction)
        return fit_content_effects(self.hashed_weights, examples, pooled.compute_mean_log_counts(), self.timeline)

    def predict(self, efforts: EffortAggregates, stages: IntArray) -> tuple[ForecastBatch, PredictionDetails]:
        """Forecast each of `efforts` at its entry of `stages`, and return the details to log for training."""
        details = predict_checkpoint(efforts, stages, self.correction, self.timeline)
        return forecast_at_checkpoints(efforts, stages, details.prediction, self.correction, self.timeline), details
