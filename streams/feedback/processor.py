"""Processes the feedback stream: efforts and feedback in, forecasts out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from threadpoolctl import ThreadpoolController

from ...core.arrays import IdArray, IntArray, get_sorted_unique
from ...core.records import build_records
from ...core.time import DAY_MS, MIN_TIMESTAMP_MS
from ...state.storage.store import StateStore
from ...state.tables.feedback import (
    CHECKPOINT_TIMER_DTYPE,
    FEEDBACK_DTYPE,
    FeedbackRecords,
    load_feedback_state,
    open_checkpoint_timers,
    open_feedback_buffer,
    save_feedback_state,
)
from ...state.tables.responses import anonymize_records
from ..config.feedback import FeedbackSettings
from ..processing.processor import ProcessorOutput, TimeContext
from ..schema.rows import ROW_SCHEMAS
from .batch import EffortBatch, RecordCaches
from .checkpoints import CheckpointRunner
from .corrections import CorrectionDetector, are_corrections_due, emit_corrections
from .events import apply_to_efforts, read_events
from .kinds.processor import KindProcessor
from .layout import get_layout
from .nowcasting import Nowcaster
from .orphans import expire_orphans, is_orphan_expiry_due
from .output import OutputBuilder
from .repository import WritableModelRepository
from .responses import concatenate_feedback, count_feedback, store_responses, subtract_from_counters
from .retention import delete_expired_state, erase_user_data
from .retraction import remove_efforts
from .trainer import OnlineTrainer
from .updates import MAX_LIVE_LAG_MS, emit_updates, mark_pending_updates

_MIN_BACKLOG_ROWS = 2000
_EMPTY_OUTPUT = ProcessorOutput()
_NO_IDS, _NO_FEEDBACK = np.empty(0, np.uint64), FeedbackRecords(np.empty(0, FEEDBACK_DTYPE))
_THREAD_POOLS = ThreadpoolController()


class BatchChanges(NamedTuple):
    """What one batch changed, for a running retraining."""

    launched_ids: IdArray
    """The efforts whose launch version is new or has been replaced."""
    stored: FeedbackRecords
    """The responses that entered the response table."""
    other_rows: pl.DataFrame
    """The events that are neither effort versions nor responses."""
    checkpointed_ids: IdArray


NO_CHANGES = BatchChanges(_NO_IDS, _NO_FEEDBACK, ROW_SCHEMAS["feedback"].to_frame(), _NO_IDS)


class FeedbackProcessor:
    """Maintains one set of effort, user and model tables in `store`, under the rules of `Processor`.

    It emits checkpoints, live updates and corrections, unless it is a retraining's shadow of the processor `shadow_of`.
    """

    def __init__(
        self, store: StateStore, settings: FeedbackSettings, *, shadow_of: FeedbackProcessor | None = None
    ) -> None:
        self.store, self.settings, self._is_silent = store, settings, shadow_of is not None
        self.layout = get_layout(settings.horizons_s)
        self.state = load_feedback_state(store)
        self.caches = RecordCaches(store, self.layout)
        self._trainer = OnlineTrainer(WritableModelRepository(store, self.layout))
        self._feedback_buffer = open_feedback_buffer(store)
        self._checkpoint_timers = open_checkpoint_timers(store)
        self.kinds: KindProcessor = KindProcessor(
            store, self.layout, shadow_of.kinds.repository.names if shadow_of else None
        )

    def apply_events(
        self, rows: pl.DataFrame, time: TimeContext, history: FeedbackRecords = _NO_FEEDBACK
    ) -> tuple[ProcessorOutput, BatchChanges]:
        """Process `rows`, the already encoded responses in `history`, and the timers that are due at `time`.

        The rejects are the expired orphans, the events whose effort id belongs to another brand, and the polls of a
        kind beyond the limit.
        """
        state, output, changes = self.state, _EMPTY_OUTPUT, NO_CHANGES
        expired = _EMPTY_OUTPUT.rejects
        if time.ingestion_time_ms and is_orphan_expiry_due(state, time.ingestion_time_ms):
            expired = expire_orphans(self.store, state, time.ingestion_time_ms)
        next_due_ms = min(
            self._feedback_buffer.next_due_ms, self._checkpoint_timers.next_due_ms, self.kinds.timers.next_due_ms
        )
        has_pending_messages = state.pending_update_ids or state.pending_correction_ids
        if rows.height or len(history) or has_pending_messages or time.watermark_ms >= next_due_ms:
            output, changes = self._process_events(rows, time, history)
        state.watermark_ms = time.watermark_ms
        save_feedback_state(self.store, state)
        return replace(output, rejects=pl.concat([expired, output.rejects])) if expired.height else output, changes

    def apply_retention(self, watermark_ms: int) -> None:
        """Delete the efforts that finished more than `effort_retention_days` before `watermark_ms`."""
        delete_expired_state(self.store, self.layout, watermark_ms - self.settings.effort_retention_days * DAY_MS)
        self.caches = RecordCaches(self.store, self.layout)

    def erase_user(self, user: int) -> None:
        """Delete the statistics of the stored id `user`, and make that user's feedback anonymous."""
        self._feedback_buffer.update_rows(lambda rows: anonymize_records(rows, user))
        erase_user_data(self.store, self.layout, self.state, user)
        self.caches = RecordCaches(self.store, self.layout)
        save_feedback_state(self.store, self.state)

    def apply_model_update(self, model: bytes) -> None:
        """Store `model`, a serialized `PooledModel` of the other shards."""
        self._trainer.add_pooled_model(model)

    def find_watermark_limit(self, effort_count: int, response_count: int) -> int:
        """Return the watermark up to which about `effort_count` efforts and `response_count` responses are due."""
        return min(
            self._checkpoint_timers.find_watermark_limit(effort_count * self.layout.timeline.horizon_count),
            self._feedback_buffer.find_watermark_limit(response_count),
        )

    def reload_model(self) -> None:
        """Discard the model in memory, after the stored one was replaced."""
        self._trainer = OnlineTrainer(WritableModelRepository(self.store, self.layout))
        self.kinds.reload_model()

    def reload_tables(self) -> None:
        """After a rebuild, which covers only the stored responses, count the buffered ones again."""
        self.caches = RecordCaches(self.store, self.layout)
        self._checkpoint_timers.next_due_ms = self.kinds.timers.next_due_ms = MIN_TIMESTAMP_MS
        buffered = FeedbackRecords(self._feedback_buffer.remove_matching(lambda rows: np.ones(len(rows), bool)))
        batch = EffortBatch(self.store, self.layout, self.caches, self.state, buffered.effort)
        subtract_from_counters(batch, buffered)
        counted = count_feedback(batch, buffered, self.settings)
        self._feedback_buffer.push(counted.array)
        self.kinds.count_events(batch, counted)
        batch.save()

    def _process_events(
        self, rows: pl.DataFrame, time: TimeContext, history: FeedbackRecords
    ) -> tuple[ProcessorOutput, BatchChanges]:
        state, watermark_ms, ingestion_time_ms = self.state, time.watermark_ms, time.ingestion_time_ms
        events = read_events(self.store, rows, self.settings, state.counters)
        polls = self.kinds.read_polls(events.feedback_rows, events.poll_rows, state)
        unbuffered = self._unbuffer_feedback(events.recounted_ids)
        due_feedback = FeedbackRecords(self._feedback_buffer.pop_due(watermark_ms))
        due_efforts = self._checkpoint_timers.pop_due(watermark_ms)["effort"]
        labelled_ids = self.kinds.timers.pop_due(watermark_ms)["effort"]
        is_live = ingestion_time_ms is not None and time.emits_updates
        emits_updates = is_live and not _is_backlog(rows, time)
        emits_corrections = are_corrections_due(state, ingestion_time_ms)
        pending = state.pending_update_ids * emits_updates + state.pending_correction_ids * emits_corrections
        affected_ids = (
            *events.list_effort_ids(),
            polls.efforts,
            history.effort,
            due_feedback.effort,
            due_efforts,
            labelled_ids,
        )
        batch = EffortBatch(
            self.store, self.layout, self.caches, state, *affected_ids, np.frombuffer(pending, np.uint64)
        )

        detector = CorrectionDetector(batch)
        feedback = apply_to_efforts(batch, events, unbuffered, self.settings, ingestion_time_ms)
        counted = count_feedback(batch, concatenate_feedback(feedback, history), self.settings)
        self._feedback_buffer.push(counted.compress(counted.due_ms > watermark_ms).array)
        stored = concatenate_feedback(due_feedback, counted.compress(counted.due_ms <= watermark_ms))
        nowcaster = Nowcaster.advance(self.store, batch.timeline, time)
        nowcaster.record_delivery(batch, events.changes.ids, counted)
        with nowcaster.observe_responders(batch.records, stored):
            store_responses(batch, stored)
        nowcaster.save(self.store)
        output = OutputBuilder(batch, self.kinds, watermark_ms, self._is_silent)
        if len(events.deleted_ids):
            output.add_messages(remove_efforts(batch, events.deleted_ids, watermark_ms, ingestion_time_ms))
        polled_ids = self.kinds.count_events(batch, counted, polls, events.changes.ids, events.recounted_ids, time)
        detector.record_changes(batch.find_indices(events.changes.complete_ids), ingestion_time_ms)

        checkpoints, model = CheckpointRunner(batch, self._trainer, watermark_ms), self._trainer.repository
        with _THREAD_POOLS.limit(limits=1, user_api="blas"):  # on matrices this small, extra threads only spin
            changed_series = get_sorted_unique(polled_ids, labelled_ids, events.recounted_ids)
            is_polled, closings = self.kinds.run_checkpoints(batch, checkpoints.is_due, changed_series, watermark_ms)
            for forecasts in checkpoints.run(is_polled):
                output.add_records(forecasts, "checkpoint")
        if closings:
            output.merge_closings(closings)
        rescheduled = get_sorted_unique(checkpoints.effort_indices, batch.find_indices(events.changes.ids))
        self._schedule_checkpoints(batch, rescheduled)
        if is_live:
            changed_ids = events.changes.ids, events.recounted_ids, counted.effort, polled_ids
            mark_pending_updates(batch, checkpoints.effort_indices, *changed_ids)
        if emits_corrections:
            for forecasts in emit_corrections(batch, model, nowcaster, time):
                output.add_records(forecasts, "correction")
        if emits_updates and (updates := emit_updates(batch, model, nowcaster, time, self.settings.update_interval_ms)):
            output.add_records(updates, "update")
        batch.save()

        if len(events.changes.backdated_ids):  # a retraining recounts these efforts from its own copy
            stored = stored.compress(~np.isin(stored.effort, events.changes.backdated_ids))
        changes = BatchChanges(events.changes.ids, stored, events.other_rows, batch.ids[checkpoints.effort_indices])
        rejects = pl.concat([events.rejects, polls.rejects]) if polls.rejects.height else events.rejects
        return output.build_output(rejects), changes

    def _unbuffer_feedback(self, efforts: IdArray) -> FeedbackRecords:
        """Remove and return the buffered feedback of `efforts`."""
        if not len(efforts):
            return _NO_FEEDBACK
        return FeedbackRecords(self._feedback_buffer.remove_matching(lambda rows: np.isin(rows["effort"], efforts)))

    def _schedule_checkpoints(self, batch: EffortBatch, indices: IntArray) -> None:
        """Set a timer for the next checkpoint of each unfinished effort at `indices`."""
        records, timeline = batch.records, batch.timeline
        indices = indices[records.next_stage[indices] <= timeline.horizon_count]
        due_ms = records.launch_ms[indices] + timeline.stage_ages_ms[records.next_stage[indices]]
        self._checkpoint_timers.push(build_records(CHECKPOINT_TIMER_DTYPE, due_ms=due_ms, effort=batch.ids[indices]))


def _is_backlog(rows: pl.DataFrame, time: TimeContext) -> bool:
    live_since_ms = (time.ingestion_time_ms or 0) - time.hold_ms - MAX_LIVE_LAG_MS
    return rows.height >= _MIN_BACKLOG_ROWS and int(rows["ts"].to_numpy().max()) < live_since_ms
