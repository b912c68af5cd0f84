"""Live updates: forecasts between checkpoints, from all feedback that has arrived, even ahead of the watermark."""

import numpy as np

from ...core.arrays import IdArray, IntArray, get_sorted_unique
from ...core.time import HOUR_MS, MINUTE_MS
from ...models.feedback.features import FeatureLogs, build_context_features
from ...models.feedback.forecaster import initialize_launch
from ...state.storage.store import StoreReader
from ..processing.processor import TimeContext
from .batch import EffortBatch
from .layout import FeedbackLayout
from .messages import build_forecast_records
from .nowcasting import Nowcaster
from .records import EffortRecords, ForecastRecords
from .repository import ModelRepository

MAX_LIVE_LAG_MS = MINUTE_MS
"""An event that is ingested within this time of its timestamp is live traffic, not backlog."""
_MAX_WATERMARK_LEAD_MS = HOUR_MS


def preview_launch(
    reader: StoreReader,
    layout: FeedbackLayout,
    model: ModelRepository,
    records: EffortRecords,
    feature_logs: FeatureLogs,
) -> None:
    """Set the prior and the features of `records`, which have had no checkpoint, without updating any trend."""
    hierarchy = [layout.trends.load(reader, ids) for ids in records.get_trend_ids()]
    launch_hierarchy = [*model.remote_trends, *hierarchy]
    initialize_launch(records, feature_logs, records.launch_ms, launch_hierarchy, model.hashed_weights, layout.timeline)
    records.set_context_features(build_context_features(records.launch_ms, records.brand_launch_count, hierarchy))


def preview_pending_launches(
    reader: StoreReader,
    layout: FeedbackLayout,
    model: ModelRepository,
    ids: IdArray,
    records: EffortRecords,
    indices: IntArray,
) -> None:
    """Apply `preview_launch` to those `records` at `indices` that have no prior yet. `ids` parallels `records`."""
    if len(pending := indices[records.prior_curve[indices, -1] == 0]):
        previewed = records.take(pending)
        preview_launch(reader, layout, model, previewed, layout.feature_logs.load(reader, ids[pending]))
        records.put(pending, previewed)


def mark_pending_updates(batch: EffortBatch, checkpointed_indices: IntArray, *changed_ids: IdArray) -> None:
    """Add `changed_ids` to the efforts that need an update, and remove the efforts at `checkpointed_indices`.

    A checkpointed effort still needs an update if it has feedback that is dated after the checkpoint.
    """
    records, state = batch.records, batch.state
    checkpoint_ages_ms = batch.timeline.stage_ages_ms[records.next_stage[checkpointed_indices] - 1]
    has_later_feedback = records.max_ages_ms[checkpointed_indices].max(axis=1) > checkpoint_ages_ms
    candidates = get_sorted_unique(np.frombuffer(state.pending_update_ids, np.uint64), *changed_ids)
    pending = np.setdiff1d(candidates, batch.ids[checkpointed_indices], assume_unique=True)
    state.pending_update_ids = get_sorted_unique(pending, batch.ids[checkpointed_indices[has_later_feedback]]).tobytes()


def emit_updates(
    batch: EffortBatch, model: ModelRepository, nowcaster: Nowcaster, time: TimeContext, interval_ms: int
) -> ForecastRecords | None:
    """Forecast the pending efforts whose previous update is at least `interval_ms` old. The others stay pending."""
    watermark_ms, ingestion_time_ms = time.watermark_ms, time.ingestion_time_ms or 0
    records, indices = batch.records, batch.find_indices(np.frombuffer(batch.state.pending_update_ids, np.uint64))
    ages_ms = nowcaster.compute_ages(records)[indices]
    times_ms = records.launch_ms[indices] + ages_ms
    # Old feedback far ahead of the watermark is a backlog, whose checkpoints are about to follow.
    is_eligible = times_ms <= watermark_ms + _MAX_WATERMARK_LEAD_MS
    is_eligible |= times_ms >= ingestion_time_ms - time.hold_ms - MAX_LIVE_LAG_MS
    is_eligible &= records.is_registered[indices] & (ages_ms < batch.timeline.lifetime_ms)
    is_due = is_eligible & (ingestion_time_ms - records.updated_at_ms[indices] >= interval_ms)
    batch.state.pending_update_ids = batch.ids[indices[is_eligible & ~is_due]].tobytes()
    if not is_due.any():
        return None
    indices, ages_ms = indices[is_due], ages_ms[is_due]
    preview_pending_launches(batch.store, batch.layout, model, batch.ids, records, indices)
    forecasts = nowcaster.forecast(records.take(indices), ages_ms, model.correction)
    updates = build_forecast_records(forecasts, batch.layout, batch.ids[indices], ages_ms)
    updates.sequence = records.next_sequence[indices]
    records.record_updates(indices, ingestion_time_ms)
    return updates
