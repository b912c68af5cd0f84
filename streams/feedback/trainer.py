"""Decides when a shard's model is refitted.

Refits happen on a grid of event time and depend only on the checkpoints, never on block boundaries.
"""

from functools import cached_property

import numpy as np

from ...core.arrays import BoolArray, IntArray
from ...core.records import concatenate_records
from ...core.serialization import deserialize
from ...core.time import DAY_MS, HOUR_MS, MIN_TIMESTAMP_MS
from ...models.feedback.estimator import ForecastEstimator
from ...models.feedback.features import TrainingExamples
from ...state.tables.forecaster import PooledModel
from .repository import WritableModelRepository

REFIT_GRID_MS = HOUR_MS
MAX_PENDING_EXAMPLES = 10_000
_REFIT_GROWTH_RATIO = 0.04  # a refit needs this many new examples for each trained one, within the next two bounds
_MIN_REFIT_THRESHOLD, _MAX_REFIT_THRESHOLD = 12, 2000
_MAX_REFIT_INTERVAL_MS = 7 * DAY_MS
_MAX_SCORED_EFFORTS = 2000


class OnlineTrainer:
    """Buffers training examples, refits the estimator when that is due, and saves both through `repository`."""

    def __init__(self, repository: WritableModelRepository) -> None:
        self.repository = repository
        self._state = repository.state
        self._unsaved_examples: list[TrainingExamples] = []
        self._unsaved_hashes: list[IntArray] = []

    @cached_property
    def estimator(self) -> ForecastEstimator:
        """The current estimator. After a refit it is ahead of `repository` until `save`."""
        return self.repository.load_estimator()

    def refit_if_due(self, times_ms: IntArray, is_example: BoolArray) -> int:
        """Refit if that is due before the first checkpoint, and return how many checkpoints precede the next refit.

        `times_ms` are the ascending times of the checkpoints, and `is_example` marks those that yield an example.
        """
        state, grid_times_ms = self._state, times_ms // REFIT_GRID_MS * REFIT_GRID_MS
        if self._is_refit_due(int(grid_times_ms[0]), state.pending_example_count):
            self._refit(int(grid_times_ms[0]))
        state.last_check_ms = max(state.last_check_ms, int(grid_times_ms[0]))
        pending_counts = state.pending_example_count + is_example.cumsum()
        for start in (np.flatnonzero(np.diff(grid_times_ms)) + 1).tolist():
            if self._is_refit_due(int(grid_times_ms[start]), int(pending_counts[start - 1])):
                return start
            state.last_check_ms = max(state.last_check_ms, int(grid_times_ms[start]))
        return len(times_ms)

    def buffer_examples(self, examples: TrainingExamples) -> None:
        """Buffer `examples` for the next refit, dropping those beyond `MAX_PENDING_EXAMPLES`."""
        accepted = examples[: MAX_PENDING_EXAMPLES - self._state.pending_example_count]
        if len(accepted):
            self._unsaved_examples.append(accepted)
            self._state.pending_example_count += len(accepted)

    def add_scores(self, scores: IntArray) -> None:
        """Add `scores`, which have the shape of `TrainingState.scores`, to the running accuracy."""
        self._state.scores = (self._state.scores + scores).tolist()

    def add_pooled_model(self, model: bytes) -> None:
        """Store the serialized `PooledModel` of the other shards, unless it is empty or older than a pending one."""
        as_of_ms, pending_times_ms = deserialize(model, PooledModel).as_of_ms, self._state.pending_pooled_times_ms
        if as_of_ms == MIN_TIMESTAMP_MS or (pending_times_ms and as_of_ms < pending_times_ms[-1]):
            return
        self.repository.enqueue_pooled_model(as_of_ms, model)
        self.save()

    def save(self) -> None:
        """Write the buffered examples, the estimator if it has been refitted, and the training state."""
        if self._unsaved_examples:
            self.repository.append_examples(self._unsaved_examples)
        if self._unsaved_hashes:
            self.repository.save_estimator(self.estimator, np.unique(np.concatenate(self._unsaved_hashes)))
        self.repository.save_state()
        self._unsaved_examples, self._unsaved_hashes = [], []

    def _is_refit_due(self, time_ms: int, pending_count: int) -> bool:
        state = self._state
        if time_ms <= state.last_check_ms:
            return False
        threshold = max(state.trained_example_count * _REFIT_GROWTH_RATIO, _MIN_REFIT_THRESHOLD)
        is_overdue = pending_count > 0 and time_ms - state.last_refit_ms >= _MAX_REFIT_INTERVAL_MS
        is_pooled_model_due = bool(state.pending_pooled_times_ms) and state.pending_pooled_times_ms[0] <= time_ms
        return pending_count >= min(threshold, _MAX_REFIT_THRESHOLD) or is_overdue or is_pooled_model_due

    def _refit(self, time_ms: int) -> None:
        state = self._state
        batches, self._unsaved_examples = [self.repository.pop_examples(), *self._unsaved_examples], []
        examples = TrainingExamples(concatenate_records(*(batch.array for batch in batches)))
        if remote_statistics := self.repository.activate_pooled_models(time_ms):
            self.estimator.merge(remote_statistics)
        self._unsaved_hashes.append(self.estimator.partial_fit(examples, time_ms - state.last_refit_ms))
        if (scored_count := state.scores[0][0]) > _MAX_SCORED_EFFORTS:
            state.scores = (np.array(state.scores) * (_MAX_SCORED_EFFORTS / scored_count)).round().astype(int).tolist()
        state.last_refit_ms, state.pending_example_count = time_ms, 0
        state.trained_example_count += len(examples)
