"""The part of the feedback processor that maintains the series. Its methods are in the order of their calls."""

import numpy as np
import polars as pl

from ....core.arrays import BoolArray, IdArray, IntArray, get_sorted_unique
from ....core.serialization import serialize
from ....state.storage.store import StateStore
from ....state.structures.timer_queue import TimerQueue
from ....state.tables.efforts import load_published_forecasts
from ....state.tables.feedback import CHECKPOINT_TIMER_DTYPE, FeedbackRecords, FeedbackShardState
from ....state.tables.kinds import KIND_NAMES_KEY, KIND_STATE_KEY, MAX_KIND_COUNT, OUTCOME_TIMERS, KindNames
from ....state.tables.responses import UNKNOWN_KIND, load_responses
from ...processing.processor import TimeContext
from ...schema.forecasts import Forecast
from ...schema.rows import ROW_SCHEMAS
from ..batch import EffortBatch
from ..corrections import mark_pending_corrections
from ..drift import record_drift
from ..layout import FeedbackLayout
from ..messages import build_forecasts
from ..records import ForecastRecords
from ..responses import concatenate_feedback, convert_to_feedback
from .aggregation import EffortEntries, SeriesAggregator
from .checkpoints import Closings, SeriesRunner
from .messages import attach_series
from .polls import PollEvents, encode_polls, match_polls
from .registry import NO_KIND, OVERFLOW_KIND, find_kind_index, find_kind_indices, record_first_seen, register_kind_names
from .repository import KindRepository
from .trainer import SeriesTrainer

_NO_IDS = np.empty(0, np.uint64)


class KindProcessor:
    """Maintains the tables of `state.tables.kinds` in `store`.

    The shadow processor of a retraining passes the live one's `names`, as stored responses hold only the kinds' ids.
    """

    def __init__(self, store: StateStore, layout: FeedbackLayout, names: KindNames | None = None) -> None:
        self._store, self._layout = store, layout
        self.timers = TimerQueue(store, OUTCOME_TIMERS, CHECKPOINT_TIMER_DTYPE, rows_per_value=64)
        self._registered_kinds: set[str | None] = set()
        self._load_model(names)
        self._no_polls = encode_polls(self.repository.names, ROW_SCHEMAS["feedback"].to_frame())

    def reload_model(self) -> None:
        """Discard the model in memory, after the stored one was replaced."""
        self._load_model(self.repository.names)

    def read_polls(self, feedback_rows: pl.DataFrame, poll_rows: pl.DataFrame, state: FeedbackShardState) -> PollEvents:
        """Register the kinds of a batch's `feedback_rows` and `poll_rows`, and encode the polls."""
        names = self.repository.names
        kinds = {kind for rows in (feedback_rows, poll_rows) if rows.height for kind in rows["kind"].unique()}
        if not kinds <= self._registered_kinds:
            if not names.names and state.has_unknown_kinds:
                names.unknown_until_ms = state.watermark_ms
            register_kind_names(names, pl.concat(rows["kind", "ts", "count"] for rows in (feedback_rows, poll_rows)))
            self._store.put_object(KIND_NAMES_KEY, names)
            if len(names.names) < MAX_KIND_COUNT:
                self._registered_kinds |= kinds
        return encode_polls(names, poll_rows) if poll_rows.height else self._no_polls

    def count_events(
        self,
        batch: EffortBatch,
        counted: FeedbackRecords,
        polls: PollEvents | None = None,
        launched_ids: IdArray = _NO_IDS,
        recounted_ids: IdArray = _NO_IDS,
        time: TimeContext | None = None,
    ) -> IdArray:
        """Add the `counted` feedback and the `polls` to the series, and return the efforts whose polls changed.

        `launched_ids` have a new launch version. The feedback of `recounted_ids` is read again from the response table,
        which must hold what the watermark of `time` has reached.
        """
        repository, records = self.repository, batch.records
        ingestion_time_ms = time.ingestion_time_ms if time else None
        matched = match_polls(batch, polls or self._no_polls, launched_ids, ingestion_time_ms)
        batch.state.counters.polls += len(matched.indices)
        self._record_kinds(batch, counted, matched)
        if not repository.is_tracking:
            return _NO_IDS
        is_cleared = np.isin(batch.ids, recounted_ids) & records.is_registered
        if time and is_cleared.any():
            counted = _reload_feedback(batch, counted, is_cleared, time.watermark_ms)
        events = self._encode_events(batch, counted)
        indices = get_sorted_unique(events.indices, matched.indices, np.flatnonzero(is_cleared))
        if not len(indices := indices[records.is_registered[indices]]):
            return _NO_IDS
        events = events.compress(records.is_registered[events.indices])
        changes = SeriesAggregator(batch, repository, indices).apply(events, matched, is_cleared)
        if len(late_ids := batch.ids[_find_late_efforts(batch, changes)]):
            mark_pending_corrections(batch.state, late_ids)
            record_drift(batch.state, len(late_ids), ingestion_time_ms)
        return batch.ids[np.unique(changes.indices)]

    def run_checkpoints(
        self, batch: EffortBatch, is_due: BoolArray, changed_ids: IdArray, watermark_ms: int
    ) -> tuple[BoolArray, Closings | None]:
        """Forecast the checkpoints that `is_due` marks, by effort and stage, and label the outcomes that are known.

        `changed_ids` are the efforts with a new poll or a due timer. Return whether each checkpoint's total comes from
        polls, and the closings.
        """
        is_polled = np.zeros_like(is_due)
        if not self.repository.is_tracking:
            return is_polled, None
        indices = np.flatnonzero((is_due.any(axis=1) | np.isin(batch.ids, changed_ids)) & batch.records.is_registered)
        if not len(indices):
            return is_polled, None
        runner = SeriesRunner(batch, self.repository, indices, is_due[indices], watermark_ms)
        is_polled[indices], closings = runner.mask_polled_checkpoints(), runner.run(self._trainer, self.timers)
        self._save_state()
        return is_polled, closings if len(closings.indices) else None

    def build_closing_messages(self, batch: EffortBatch, closings: Closings) -> list[Forecast]:
        """Return a correction for each of `closings`. Call this after the final checkpoints have been stored."""
        indices, timeline = closings.indices, batch.timeline
        content = load_published_forecasts(
            self._store, batch.ids[indices], np.full(len(indices), timeline.horizon_count)
        )
        finals = ForecastRecords(np.frombuffer(content, batch.layout.forecast_dtype))
        forecasts = build_forecasts(finals, batch.get_metadata(indices), "correction", timeline)
        for forecast, index in zip(forecasts, indices.tolist(), strict=True):
            forecast.sequence = int(batch.records.next_sequence[index])
            batch.records.next_sequence[index] += 1
        attach_series(self.repository, forecasts, closings.records, batch.records.launch_ms[indices])
        batch.state.counters.corrections += len(forecasts)
        return forecasts

    def _load_model(self, names: KindNames | None) -> None:
        self.repository = KindRepository(self._store, self._layout, names)
        self._trainer = SeriesTrainer(self._store, self.repository)
        self._saved_state = serialize(self.repository.state)

    def _save_state(self) -> None:
        if (content := serialize(self.repository.state)) != self._saved_state:
            self._store.put(KIND_STATE_KEY, content)
            self._saved_state = content

    def _encode_events(self, batch: EffortBatch, feedback: FeedbackRecords) -> EffortEntries:
        """Feedback of an unknown kind is left out, so that it goes to the base kind."""
        names = self.repository.names
        kinds = find_kind_indices(names, feedback.kind, find_kind_index(names, OVERFLOW_KIND))
        events = EffortEntries.create(batch.find_indices(feedback.effort), kinds, feedback.event_time_ms, None)
        return events.compress((feedback.kind != UNKNOWN_KIND) & (kinds != NO_KIND))

    def _record_kinds(self, batch: EffortBatch, counted: FeedbackRecords, polls: EffortEntries) -> None:
        names, state, watermark_ms = self.repository.names, self.repository.state, batch.state.watermark_ms
        is_settled = (
            len(state.first_seen_ms) == len(names.names) and max(state.rank_ms.values(), default=0) <= watermark_ms
        )
        if is_settled and not len(polls.indices):
            return
        was_empty = not state.first_seen_ms
        for (_, entries), is_poll in ((self._encode_events(batch, counted), False), (polls, True)):
            record_first_seen(state, entries.kind.astype(np.intp), entries.event_time_ms, is_poll, watermark_ms)
        if was_empty and state.first_seen_ms:
            state.base_kind = min(state.first_seen_ms, key=state.first_seen_ms.__getitem__)
        self._save_state()


def _reload_feedback(
    batch: EffortBatch, counted: FeedbackRecords, is_cleared: BoolArray, watermark_ms: int
) -> FeedbackRecords:
    """Return `counted`, with all the feedback of the efforts that `is_cleared` marks."""
    ids, records = batch.ids[is_cleared], batch.records.compress(is_cleared)
    positions, responses = load_responses(batch.store, ids, records.stored_count)
    is_stored = is_cleared[batch.find_indices(counted.effort)] & (counted.due_ms <= watermark_ms)
    stored = convert_to_feedback(responses, ids[positions], records.launch_ms[positions])
    return concatenate_feedback(stored, counted.compress(~is_stored))


def _find_late_efforts(batch: EffortBatch, changes: EffortEntries) -> IntArray:
    """Return the efforts of those polls of `changes` that a published message should have shown."""
    records, indices = batch.records, changes.indices
    last_stages = records.next_stage[indices] - 1
    published_until_ms = records.launch_ms[indices] + batch.timeline.stage_ages_ms[last_stages]
    published_until_ms[last_stages == batch.timeline.horizon_count] = batch.state.watermark_ms
    return np.unique(indices[(last_stages >= 0) & (changes.entries.event_time_ms <= published_until_ms)])
