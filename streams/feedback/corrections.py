"""Corrections: what follows when the count of a published checkpoint changes."""

import numpy as np

from ...core.arrays import BoolArray, IdArray, IntArray, get_sorted_unique
from ...core.time import SECOND_MS
from ...models.feedback.forecaster import forecast_at_checkpoints, predict_checkpoint
from ...models.feedback.trend_revision import revise_moving_averages
from ...state.tables.feedback import FeedbackShardState
from ..processing.processor import TimeContext
from .batch import EffortBatch
from .drift import record_drift, record_missed_efforts
from .messages import build_forecast_records
from .nowcasting import Nowcaster
from .records import ForecastRecords
from .repository import ModelRepository

_CORRECTION_INTERVAL_MS = SECOND_MS  # a burst of late blocks gives one correction for each effort, not one per block


class CorrectionDetector:
    """Compares the efforts of `batch` with what they were at construction."""

    def __init__(self, batch: EffortBatch) -> None:
        records = batch.records
        self._batch, self._stage_counts = batch, records.compute_stage_counts(batch.timeline)
        self._launches_ms, self._was_trainable = records.launch_ms.copy(), records.is_trainable.copy()

    def record_changes(self, complete_indices: IntArray, ingestion_time_ms: int | None) -> None:
        """Queue corrections, revise the trends and record the drift. Call this before making any checkpoint.

        `complete_indices` are the efforts with a new launch version that is not `incomplete`.
        """
        batch, records = self._batch, self._batch.records
        stage_counts = records.compute_stage_counts(batch.timeline)
        is_published = np.arange(batch.timeline.horizon_count + 1) < records.next_stage[:, None]
        is_changed = is_published & (stage_counts != self._stage_counts)
        is_corrected = is_changed.any(axis=1) | is_published[:, 0] & (records.launch_ms != self._launches_ms)
        if is_corrected.any():
            mark_pending_corrections(batch.state, batch.ids[is_corrected])
            self._revise_trends(is_changed & records.is_trainable[:, None], stage_counts, ingestion_time_ms)
        should_be_learned = self._was_trainable & records.is_registered
        should_be_learned[complete_indices] = True
        record_missed_efforts(batch, np.flatnonzero(should_be_learned & ~records.is_trainable), ingestion_time_ms)

    def _revise_trends(self, is_changed: BoolArray, stage_counts: IntArray, ingestion_time_ms: int | None) -> None:
        batch, records = self._batch, self._batch.records
        old_log_counts, new_log_counts = np.log1p(self._stage_counts), np.log1p(stage_counts)
        errors = (np.abs(new_log_counts - old_log_counts) * is_changed).max(axis=1)
        record_drift(batch.state, float(np.minimum(errors, 1).sum()), ingestion_time_ms)
        indices, horizons = np.nonzero(is_changed[:, 1:])
        log_counts = old_log_counts[indices, horizons + 1], new_log_counts[indices, horizons + 1]
        for level, ids in enumerate(records.get_trend_ids(indices)):
            trend_ids, trend_indices = np.unique(ids, return_inverse=True)
            trends = batch.layout.trends.load(batch.store, trend_ids)
            positions = records.trend_positions[indices, level].astype(np.int64)
            revise_moving_averages(trends, trend_indices, horizons, positions, *log_counts)
            batch.layout.trends.save(batch.store, trend_ids, trends)


def mark_pending_corrections(state: FeedbackShardState, ids: IdArray) -> None:
    """Add the stored `ids` to the efforts that need a correction."""
    pending_ids = np.frombuffer(state.pending_correction_ids, np.uint64)
    state.pending_correction_ids = get_sorted_unique(pending_ids, ids).tobytes()


def are_corrections_due(state: FeedbackShardState, ingestion_time_ms: int | None) -> bool:
    """Return whether `emit_corrections` may run at `ingestion_time_ms`."""
    return ingestion_time_ms is None or ingestion_time_ms - state.corrected_at_ms >= _CORRECTION_INTERVAL_MS


def emit_corrections(
    batch: EffortBatch, model: ModelRepository, nowcaster: Nowcaster, time: TimeContext
) -> list[ForecastRecords]:
    """Forecast every effort that needs a correction, at its current age. Each correction replaces a pending update."""
    state, records, timeline = batch.state, batch.records, batch.timeline
    if not state.pending_correction_ids:
        return []
    indices = batch.find_indices(np.frombuffer(state.pending_correction_ids, np.uint64))
    indices = indices[records.is_registered[indices]]
    is_finished = records.next_stage[indices] > timeline.horizon_count
    corrections = []
    if len(finished := indices[is_finished]):
        efforts, stages = records.take(finished), np.full(len(finished), timeline.horizon_count)
        prediction = predict_checkpoint(efforts, stages, model.correction, timeline).prediction
        forecasts = forecast_at_checkpoints(efforts, stages, prediction, model.correction, timeline)
        ages_ms = timeline.stage_ages_ms[stages]
        corrections.append(build_forecast_records(forecasts, batch.layout, batch.ids[finished], ages_ms))
    if len(live := indices[~is_finished]):
        ages_ms = np.minimum(nowcaster.compute_ages(records)[live], timeline.lifetime_ms - 1)
        forecasts = nowcaster.forecast(records.take(live), ages_ms, model.correction)
        corrections.append(build_forecast_records(forecasts, batch.layout, batch.ids[live], ages_ms))
    for correction in corrections:
        correction.sequence = records.next_sequence[batch.find_indices(correction.effort)]
    records.record_updates(indices, time.ingestion_time_ms or 0)
    pending_update_ids = np.frombuffer(state.pending_update_ids, np.uint64)
    state.pending_update_ids = np.setdiff1d(pending_update_ids, batch.ids[indices], assume_unique=True).tobytes()
    state.pending_correction_ids, state.corrected_at_ms = b"", time.ingestion_time_ms or 0
    state.counters.corrections += len(indices)
    return corrections
