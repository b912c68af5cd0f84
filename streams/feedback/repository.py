"""Loads and saves a shard's forecast model, converting between the model's classes and their stored form."""

from functools import cached_property

import numpy as np

from ...core.arrays import IntArray
from ...core.records import concatenate_records
from ...core.serialization import deserialize
from ...models.feedback.content import CONTENT_TABLE_COUNT
from ...models.feedback.correction import CorrectionModel, TrainingStatistics, fit_correction
from ...models.feedback.estimator import ForecastEstimator
from ...models.feedback.features import TrainingExamples
from ...models.feedback.hashing import HASH_TABLE_SIZE, HashedWeights, create_hashed_weights
from ...models.feedback.regression import RegressionModel, RegressionStatistics
from ...models.feedback.trends import TrendRecords
from ...state.storage.store import StateStore, StoreReader
from ...state.tables.forecaster import (
    ACTIVE_POOLED_MODEL_KEY,
    CORRECTION_KEY,
    EXAMPLE_SEGMENT_KEY,
    PENDING_POOLED_MODEL_KEY,
    STATISTICS_KEY,
    TRAINING_STATE_KEY,
    WEIGHT_SEGMENT_KEY,
    PooledModel,
    StoredCorrectionModel,
    StoredRegressionModel,
    StoredRegressionStatistics,
    StoredTrainingStatistics,
    TrainingState,
)
from .layout import FeedbackLayout

_MAX_WEIGHT_SEGMENTS = 64


class ModelRepository:
    """Read access to the stored model. Each part is loaded on first use, as most queries need only some."""

    def __init__(self, reader: StoreReader, layout: FeedbackLayout) -> None:
        self._reader, self._layout = reader, layout
        initial_state = TrainingState(scores=[[0] * 4] * layout.timeline.horizon_count)
        self.state = reader.get_object(TRAINING_STATE_KEY, TrainingState) or initial_state

    @cached_property
    def statistics(self) -> TrainingStatistics:
        """The sufficient statistics of this shard's own examples."""
        stored = self._reader.get_object(STATISTICS_KEY, StoredTrainingStatistics)
        return decode_statistics(stored) if stored else TrainingStatistics.create_empty(self._layout.timeline)

    @cached_property
    def correction(self) -> CorrectionModel:
        """The active correction model, which before the first refit is fitted to no examples."""
        stored = self._reader.get_object(CORRECTION_KEY, StoredCorrectionModel)
        return _decode_correction(stored) if stored else fit_correction(self.statistics, self._layout.timeline)

    @cached_property
    def hashed_weights(self) -> HashedWeights:
        """The weights of the hashed features."""
        weights = create_hashed_weights(CONTENT_TABLE_COUNT)
        for segment in range(self.state.weight_segment_count):
            value = self._reader.get_required(WEIGHT_SEGMENT_KEY % segment)
            hashes, rows = deserialize(value, tuple[np.ndarray, np.ndarray])
            weights[hashes] = rows
        return weights

    @cached_property
    def remote_trends(self) -> list[TrendRecords]:
        """The merged global trend of the other shards: one record, or an empty list without a pooled model."""
        pooled = self._reader.get_object(ACTIVE_POOLED_MODEL_KEY, PooledModel)
        return [TrendRecords(np.frombuffer(pooled.trend, self._layout.trends.dtype))] if pooled else []


class WritableModelRepository(ModelRepository):
    """Read and write access for the shard's one writer. Call `save_state` after any other write."""

    def __init__(self, store: StateStore, layout: FeedbackLayout) -> None:
        super().__init__(store, layout)
        self._store = store

    def load_estimator(self) -> ForecastEstimator:
        """Return an estimator with the stored parameters. It shares `hashed_weights` with this repository."""
        return ForecastEstimator(self._layout.timeline, self.statistics, self.correction, self.hashed_weights)

    def save_estimator(self, estimator: ForecastEstimator, updated_hashes: IntArray) -> None:
        """Store the parameters of `estimator`. Of its hashed weights, only `updated_hashes` have changed."""
        self.statistics, self.correction = estimator.statistics, estimator.correction
        self.hashed_weights = estimator.hashed_weights
        self._store.put_object(STATISTICS_KEY, encode_statistics(self.statistics))
        self._store.put_object(CORRECTION_KEY, _encode_correction(self.correction))
        self._append_weight_segment(updated_hashes)

    def save_state(self) -> None:
        """Store `state`."""
        self._store.put_object(TRAINING_STATE_KEY, self.state)

    def append_examples(self, batches: list[TrainingExamples]) -> None:
        """Store `batches` as one new segment."""
        content = concatenate_records(*(examples.array for examples in batches)).tobytes()
        self._store.put(EXAMPLE_SEGMENT_KEY % self.state.example_segment_count, content)
        self.state.example_segment_count += 1

    def pop_examples(self) -> TrainingExamples:
        """Delete and return all stored examples, oldest first."""
        keys = [EXAMPLE_SEGMENT_KEY % segment for segment in range(self.state.example_segment_count)]
        examples = np.frombuffer(b"".join(map(self._store.get_required, keys)), self._layout.example_dtype)
        for key in keys:
            self._store.delete(key)
        self.state.example_segment_count = 0
        return TrainingExamples(examples)

    def enqueue_pooled_model(self, as_of_ms: int, model: bytes) -> None:
        """Queue the serialized `model`. A shard that lags keeps only the oldest pending model and the newest."""
        pending_times_ms = self.state.pending_pooled_times_ms
        if pending_times_ms and (as_of_ms == pending_times_ms[-1] or len(pending_times_ms) > 1):
            self._store.delete(PENDING_POOLED_MODEL_KEY % pending_times_ms.pop())
        pending_times_ms.append(as_of_ms)
        self._store.put(PENDING_POOLED_MODEL_KEY % as_of_ms, model)

    def activate_pooled_models(self, time_ms: int) -> TrainingStatistics | None:
        """Activate the pooled models that are due at `time_ms`, and return the statistics of the active one."""
        pending_times_ms = self.state.pending_pooled_times_ms
        while pending_times_ms and pending_times_ms[0] <= time_ms:
            key = PENDING_POOLED_MODEL_KEY % pending_times_ms.pop(0)
            self._store.put(ACTIVE_POOLED_MODEL_KEY, self._store.get_required(key))
            self._store.delete(key)
            vars(self).pop("remote_trends", None)  # invalidates the cached property
        pooled = self._store.get_object(ACTIVE_POOLED_MODEL_KEY, PooledModel)
        return decode_statistics(pooled.statistics) if pooled and pooled.statistics.increment_totals.size else None

    def _append_weight_segment(self, hashes: IntArray) -> None:
        """Store the weights of `hashes`, or compact all segments into one if they are too many or too large."""
        state, weights = self.state, self.hashed_weights
        if state.weight_delta_row_count > HASH_TABLE_SIZE or state.weight_segment_count >= _MAX_WEIGHT_SEGMENTS:
            for segment in range(state.weight_segment_count):
                self._store.delete(WEIGHT_SEGMENT_KEY % segment)
            hashes, state.weight_segment_count, state.weight_delta_row_count = np.flatnonzero(weights[:, -1]), 0, 0
        key = WEIGHT_SEGMENT_KEY % state.weight_segment_count
        self._store.put_object(key, (hashes.astype(np.uint32), weights[hashes]))
        state.weight_delta_row_count += len(hashes) if state.weight_segment_count else 0
        state.weight_segment_count += 1


def encode_statistics(statistics: TrainingStatistics) -> StoredTrainingStatistics:
    """Convert `statistics` to their stored form, without copying the arrays."""
    checkpoints, interim = (
        StoredRegressionStatistics(part.gram, part.residual_histograms, part.mean_statistics)
        for part in (statistics.checkpoints, statistics.interim)
    )
    return StoredTrainingStatistics(checkpoints, interim, statistics.bin_totals, statistics.increment_totals)


def decode_statistics(stored: StoredTrainingStatistics) -> TrainingStatistics:
    """Convert `stored` to the model's class, without copying the arrays."""
    checkpoints, interim = (
        RegressionStatistics(part.gram, part.residual_histograms, part.mean_statistics)
        for part in (stored.checkpoints, stored.interim)
    )
    return TrainingStatistics(checkpoints, interim, stored.bin_totals, stored.increment_totals)


def _encode_correction(correction: CorrectionModel) -> StoredCorrectionModel:
    checkpoints, interim = (
        StoredRegressionModel(part.weights, part.penalties, part.quantiles, part.mean_ratios, part.max_residuals)
        for part in (correction.checkpoints, correction.interim)
    )
    return StoredCorrectionModel(checkpoints, interim, correction.stage_positions, correction.effective_sample_size)


def _decode_correction(stored: StoredCorrectionModel) -> CorrectionModel:
    checkpoints, interim = (
        RegressionModel(part.weights, part.penalties, part.quantiles, part.mean_ratios, part.max_residuals)
        for part in (stored.checkpoints, stored.interim)
    )
    return CorrectionModel(checkpoints, interim, stored.stage_positions, stored.effective_sample_size)
