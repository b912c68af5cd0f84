"""Retraining: a shadow processor replays the stored history in event-time order, and the shard adopts its model.

The shadow's tables are in the shard's own store and advance by one bounded step with each block. So a retraining is a
deterministic function of the journal, survives a crash at any block, and never stops the live updates.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...core.arrays import IdArray, get_sorted_unique
from ...core.ids import hash_names
from ...state.storage.store import StateStore
from ...state.tables.efforts import list_launches
from ...state.tables.feedback import load_effort_headers, save_feedback_state
from ...state.tables.retraining import load_retraining_state, open_shadow_store, save_retraining_state
from ..config.feedback import FeedbackSettings
from ..processing.processor import Processor, ProcessorOutput, TimeContext
from .adoption import adopt_finished_efforts, adopt_model
from .drift import is_drift_large, poll_drift
from .layout import load_feedback_settings
from .processor import NO_CHANGES, BatchChanges, FeedbackProcessor
from .responses import concatenate_feedback
from .retraction import build_event_scopes
from .stored_history import load_effort_rows, load_stored_history


class StepBudget(NamedTuple):
    """About how many efforts and responses one step may replay."""

    effort_count: int
    response_count: int


_BLOCKING_BUDGET = StepBudget(10_000, 500_000)
# A background step is proportional to the ingestion time since the previous one: about a quarter of one core.
_MIN_STEP_INTERVAL_MS, _MAX_STEP_INTERVAL_MS = 200, 2000
_EFFORTS_PER_MS, _RESPONSES_PER_MS = 0.25, 50
_MIN_STEP_EFFORTS = 50


class RetrainingProcessor(Processor[FeedbackSettings]):
    """The processor of the feedback stream: the `live` one, and a shadow while a retraining runs."""

    def __init__(self, store: StateStore, settings: FeedbackSettings) -> None:
        super().__init__(store, settings)
        self.live = FeedbackProcessor(store, settings)
        self._state = load_retraining_state(store)
        self._shadow = self._open_shadow() if self._state.is_running else None

    def process_batch(self, rows: pl.DataFrame, time: TimeContext) -> ProcessorOutput:
        """Process `rows` in the live processor. With an ingestion time, also start or advance a retraining."""
        output, changes = self.live.apply_events(rows, time)
        state, now_ms = self._state, time.ingestion_time_ms
        if self._shadow:
            budget = self._take_budget(now_ms, rows.height)
            self._run_step(self._shadow, changes, budget, sends_updates=bool(now_ms and time.emits_updates))
        elif now_ms is not None and (state.is_requested or poll_drift(self.live.state, now_ms)):
            self._start(now_ms)
        save_feedback_state(self.store, self.live.state)
        return output

    def apply_retention(self, watermark_ms: int) -> None:
        """See `FeedbackProcessor.apply_retention`."""
        self.live.apply_retention(watermark_ms)

    def erase_user(self, user: int) -> None:
        """See `FeedbackProcessor.erase_user`."""
        for processor in filter(None, (self.live, self._shadow)):
            processor.erase_user(user)

    def apply_model_update(self, model: bytes) -> None:
        """See `FeedbackProcessor.apply_model_update`."""
        self.live.apply_model_update(model)

    def get_event_scopes(self, rows: pl.DataFrame) -> pl.Series:
        """See `build_event_scopes`."""
        return build_event_scopes(self.store, rows)

    def request_retraining(self) -> None:
        """Start a retraining with the next batch, or after the running one."""
        self._state.is_requested = True
        save_retraining_state(self.store, self._state)

    def is_retraining_due(self) -> bool:
        """Return whether a retraining is running, requested, or justified by late events."""
        return self._state.is_running or self._state.is_requested or is_drift_large(self.live.state)

    def finish_retraining(self, *, only_rebuild: bool = False) -> None:
        """See `Processor.finish_retraining`. The store must hold no partial batch."""
        while self._state.rebuild_reason or (not only_rebuild and self.is_retraining_due()):
            if self._shadow:
                self._run_step(self._shadow, NO_CHANGES, _BLOCKING_BUDGET, sends_updates=False)
            else:
                self._start(self._state.started_at_ms)
            save_feedback_state(self.store, self.live.state)
            self.store.commit()

    def _open_shadow(self) -> FeedbackProcessor:
        return FeedbackProcessor(open_shadow_store(self.store), self.settings, shadow_of=self.live)

    def _start(self, now_ms: int) -> None:
        state, self._shadow = self._state, self._open_shadow()
        state.is_requested, state.is_running, state.cursor, state.loaded_effort_count = False, True, b"", 0
        state.started_at_ms = state.stepped_at_ms = now_ms
        save_retraining_state(self.store, state)

    def _take_budget(self, now_ms: int | None, live_row_count: int) -> StepBudget | None:
        if now_ms is None or (elapsed_ms := now_ms - self._state.stepped_at_ms) < _MIN_STEP_INTERVAL_MS:
            return None
        self._state.stepped_at_ms, elapsed_ms = now_ms, min(elapsed_ms, _MAX_STEP_INTERVAL_MS)
        # The model is refitted each time that its examples grow by a fixed share, so this bounds a step's refits.
        growth_limit = max(self._state.loaded_effort_count // 2, _MIN_STEP_EFFORTS)
        effort_count = min(round(elapsed_ms * _EFFORTS_PER_MS), growth_limit)
        return StepBudget(effort_count, elapsed_ms * _RESPONSES_PER_MS + 2 * live_row_count)

    def _run_step(
        self, shadow: FeedbackProcessor, changes: BatchChanges, budget: StepBudget | None, *, sends_updates: bool
    ) -> None:
        """Give `shadow` the live `changes` of the efforts that it holds, and the history of as many more as fit."""
        state, live_watermark_ms = self._state, self.live.state.watermark_ms
        next_efforts, watermark_ms = np.empty(0, np.uint64), shadow.state.watermark_ms
        is_last_step = False
        if budget:
            next_efforts, next_launch_ms = self._advance_cursor(budget)
            limits_ms = [live_watermark_ms, shadow.find_watermark_limit(*budget)]
            watermark_ms = max(watermark_ms, min(limits_ms + ([] if next_launch_ms is None else [next_launch_ms - 1])))
            is_last_step = next_launch_ms is None and watermark_ms >= live_watermark_ms

        def mask_loaded(efforts: IdArray) -> np.ndarray:
            distinct_efforts, codes = np.unique(efforts, return_inverse=True)
            return load_effort_headers(shadow.store, distinct_efforts)["is_registered"][codes]

        # An effort of this batch is not in the committed launch index, so the cursor could pass it.
        candidates = get_sorted_unique(next_efforts, changes.launched_ids)
        new_efforts = candidates[~mask_loaded(candidates)]
        history = load_stored_history(self.store, new_efforts)
        new_versions = load_effort_rows(self.store, np.setdiff1d(changes.launched_ids, new_efforts))
        other_rows = changes.other_rows.filter(mask_loaded(hash_names(changes.other_rows["effort_id"])))
        _, shadow_changes = shadow.apply_events(
            pl.concat([history.rows, new_versions, other_rows], how="diagonal_relaxed"),
            TimeContext(watermark_ms),
            concatenate_feedback(history.feedback, changes.stored.compress(mask_loaded(changes.stored.effort))),
        )
        state.loaded_effort_count += len(new_efforts)
        adopt_finished_efforts(self.live, shadow, shadow_changes.checkpointed_ids, state.rebuild_reason)
        if is_last_step:
            adopt_model(self.live, shadow, state.rebuild_reason, sends_updates)
            shadow.store.delete_prefix(b"")
            self._shadow, state.is_running, state.rebuild_reason = None, False, None
            state.completed_count, state.history_as_of_ms = state.completed_count + 1, state.started_at_ms
        save_retraining_state(self.store, state)

    def _advance_cursor(self, budget: StepBudget) -> tuple[IdArray, int | None]:
        """Return the next efforts in launch order that fit `budget`, and the launch time of the one after them."""
        launches = list_launches(self.store, self._state.cursor, budget.effort_count + 1)
        efforts = np.array([launch.effort for launch in launches[: budget.effort_count]], np.uint64)
        response_totals = load_effort_headers(self.store, efforts)["stored_count"].cumsum()
        efforts = efforts[: response_totals.searchsorted(budget.response_count) + 1]
        if len(efforts):
            self._state.cursor = launches[len(efforts) - 1].cursor + b"\0"
        return efforts, launches[len(efforts)].time_ms if len(efforts) < len(launches) else None


def finish_rebuild(store: StateStore) -> None:
    """Complete the rebuild that the feedback shard in `store` needs, if any, with its stored settings."""
    RetrainingProcessor(store, load_feedback_settings(store)).finish_retraining(only_rebuild=True)
