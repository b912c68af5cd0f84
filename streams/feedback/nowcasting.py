"""An effort's forecast as of now, for updates, corrections and queries: it allows for late and for early timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ...core.arrays import IdArray, IntArray, get_sorted_unique
from ...core.ids import NULL_ID
from ...core.time import MINUTE_MS, SECOND_MS
from ...models.feedback.correction import CorrectionModel
from ...models.feedback.delays import add_delays, compute_decay_factor
from ...models.feedback.forecaster import ForecastBatch, forecast_between_checkpoints
from ...models.feedback.nowcast import compress_to_effective_ages, fold_later_feedback, set_passed_horizons
from ...models.feedback.timeline import Timeline
from ...state.storage.store import StateStore, StoreReader
from ...state.tables.feedback import FeedbackRecords, load_feedback_state
from ...state.tables.nowcast import NowcastState, load_nowcast_state, save_nowcast_state
from ..processing.processor import TimeContext
from .batch import EffortBatch
from .records import EffortRecords

_DELIVERY_DURATION_MS = 5 * SECOND_MS  # the blocks of one poll arrive within this time, and count as one delivery


class Nowcaster:
    """Forecasts unfinished efforts at `watermark_ms` and at the ingestion time of `state`, which it also maintains."""

    def __init__(self, state: NowcastState, watermark_ms: int, timeline: Timeline) -> None:
        self._state, self._watermark_ms, self._timeline = state, watermark_ms, timeline

    @classmethod
    def load(cls, reader: StoreReader, timeline: Timeline) -> Nowcaster:
        """Return the nowcaster of the latest committed batch, for a query."""
        return cls(load_nowcast_state(reader), load_feedback_state(reader).watermark_ms, timeline)

    @classmethod
    def advance(cls, reader: StoreReader, timeline: Timeline, time: TimeContext) -> Nowcaster:
        """Return the nowcaster of a new batch at `time`. Call `save` after the batch."""
        state = load_nowcast_state(reader)
        state.ingestion_time_ms, state.hold_ms = time.ingestion_time_ms, time.hold_ms
        return cls(state, time.watermark_ms, timeline)

    def save(self, store: StateStore) -> None:
        """Store the state."""
        save_nowcast_state(store, self._state)

    def compute_ages(self, records: EffortRecords) -> IntArray:
        """Return each effort's current age in milliseconds: that of its latest news, but never beyond the present."""
        state, watermark_ms = self._state, self._watermark_ms
        ages_ms = records.compute_current_ages(watermark_ms)
        if state.ingestion_time_ms is None:
            return ages_ms
        if self._is_feed_late():
            ages_ms = np.maximum(ages_ms, records.delivery_times_ms[:, 0] - records.launch_ms)
            ages_ms = np.where(
                watermark_ms - records.launch_ms < self._timeline.lifetime_ms,
                np.minimum(ages_ms, self._timeline.lifetime_ms - 1),
                ages_ms,
            )
        return np.minimum(ages_ms, np.maximum(max(state.ingestion_time_ms, watermark_ms) - records.launch_ms, 0))

    def forecast(self, records: EffortRecords, ages_ms: IntArray, correction: CorrectionModel) -> ForecastBatch:
        """Forecast `records` at `ages_ms`, which are below the last horizon. This overwrites `records`."""
        timeline, effective_ages_ms = self._timeline, ages_ms
        if not self._is_feed_late() and (records.max_ages_ms.max(axis=1) <= ages_ms).all():
            return forecast_between_checkpoints(records, ages_ms, correction, timeline)
        horizon_counts = records.compute_stage_counts(timeline)[:, 1:]
        fold_later_feedback(records, ages_ms, timeline)
        if self._is_feed_late():
            complete_ages_ms = (self._watermark_ms - records.launch_ms).clip(0, ages_ms)
            lag_histogram, stage_positions = self._state.lag_histogram, correction.stage_positions
            self._impute_responders(records)
            effective_ages_ms = compress_to_effective_ages(
                records, complete_ages_ms, ages_ms, lag_histogram, stage_positions, timeline
            )
        forecasts = forecast_between_checkpoints(records, effective_ages_ms, correction, timeline)
        set_passed_horizons(forecasts.distribution, horizon_counts, ages_ms, timeline)
        return forecasts

    def record_delivery(self, batch: EffortBatch, launched_ids: IdArray, feedback: FeedbackRecords) -> None:
        """Record that `launched_ids` and `feedback` have just arrived, and which of it an earlier delivery missed.

        Nothing is missed behind a poller that returns all feedback so far, however rarely it polls.
        """
        state, times_ms = self._state, batch.records.delivery_times_ms
        if not state.hold_ms or (now_ms := state.ingestion_time_ms) is None:
            return
        indices = batch.find_indices(get_sorted_unique(launched_ids, feedback.effort))
        indices = indices[now_ms - times_ms[indices, 0] >= _DELIVERY_DURATION_MS]
        times_ms[indices, 1], times_ms[indices, 0] = times_ms[indices, 0], now_ms
        if len(feedback := feedback.compress(now_ms - feedback.event_time_ms <= state.hold_ms)):
            previous_ms = times_ms[batch.find_indices(feedback.effort), 1]
            # Each delivery that missed a response stands for one interval, and earlier intervals are assumed equal.
            intervals_ms = np.maximum(now_ms - previous_ms, 1)
            lags_ms = ((previous_ms - feedback.event_time_ms) // intervals_ms + 1) * intervals_ms
            state.lag_histogram = add_delays(state.lag_histogram, lags_ms, now_ms - state.observed_at_ms)
            state.observed_at_ms = now_ms

    @contextmanager
    def observe_responders(self, records: EffortRecords, stored: FeedbackRecords) -> Iterator[None]:
        """Record the responder features that the block adds to `records` when it stores the responses in `stored`."""
        state, response_count = self._state, int((stored.user != NULL_ID).sum())
        if not (state.hold_ms and response_count):
            yield
            return
        previous_totals = records.responder_totals.sum(axis=(0, 1))
        yield
        sums = np.append(records.responder_totals.sum(axis=(0, 1)) - previous_totals, response_count)
        decay_factor = compute_decay_factor(state.hold_ms, response_count)
        state.responder_sums = (sums + np.multiply(state.responder_sums or 0, decay_factor)).tolist()

    def _is_feed_late(self) -> bool:
        """Whether the watermark is held for a live feed, rather than trailing a backlog."""
        state = self._state
        if not (state.hold_ms and state.lag_histogram and state.ingestion_time_ms):
            return False
        return state.ingestion_time_ms - self._watermark_ms <= 2 * state.hold_ms + MINUTE_MS

    def _impute_responders(self, records: EffortRecords) -> None:
        """A responder is described once the watermark reaches the response. Until then, assume a typical one."""
        if not (sums := self._state.responder_sums):
            return
        stage_counts = records.compute_stage_counts(self._timeline)
        counts = np.diff(stage_counts, prepend=0)
        buffered_counts = np.diff(np.maximum(stage_counts - records.stored_count[:, None], 0), prepend=0)
        identified_counts = buffered_counts * (1 - records.anonymous_counts / np.maximum(counts, 1)).clip(0)
        typical_features = np.divide(sums[:-1], sums[-1])
        records.responder_totals += np.rint(identified_counts[..., None] * typical_features).astype(np.int32)
