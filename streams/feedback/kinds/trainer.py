"""Refits the series' models. As in `..trainer`, refits depend only on event time, never on block boundaries."""

from dataclasses import fields

import numpy as np

from ....core.arrays import BoolArray, IntArray, StructuredArray
from ....core.records import concatenate_records
from ....core.time import DAY_MS, HOUR_MS
from ....models.feedback.kinds.forecaster import build_inputs, sample_training_ages
from ....models.feedback.kinds.regression import SeriesModel, SeriesStatistics
from ....models.feedback.kinds.series import NEVER_MS
from ....models.feedback.kinds.text_effects import fit_effects
from ....state.storage.store import StateStore
from ....state.tables.kinds import (
    FEATURE_HASHES,
    LABEL_DTYPE,
    PENDING_LABELS_KEY,
    SERIES_REGRESSION_KEY,
    SERIES_STATISTICS_KEY,
    SERIES_WEIGHTS_KEY,
)
from .repository import KindRepository

_REFIT_GRID_MS, _MAX_REFIT_INTERVAL_MS = HOUR_MS, 7 * DAY_MS
_REFIT_GROWTH_RATIO = 0.08  # a refit needs this many new labels for each trained one, within the next two bounds
_MIN_REFIT_LABELS, _MAX_REFIT_LABELS = 24, 4000
_MAX_PENDING_LABELS = 20_000


class SeriesTrainer:
    """Buffers labels and refits the models of `repository`, which is ahead of `store` until `save`.

    A label names an outcome. Its training examples are built at the refit, from the stored series.
    """

    def __init__(self, store: StateStore, repository: KindRepository) -> None:
        self._store, self._repository, self._state = store, repository, repository.state
        self._labels = np.frombuffer(store.get(PENDING_LABELS_KEY) or b"", LABEL_DTYPE)
        self._has_unsaved_labels = False
        self._unsaved_statistics: dict[int, SeriesStatistics] = {}

    def refit_if_due(self, times_ms: IntArray, is_label: BoolArray) -> int:
        """Refit if that is due before the first of the ascending `times_ms`; return how many precede the next refit.

        `is_label` marks the times at which a label will be added.
        """
        state, grid_times_ms = self._state, times_ms // _REFIT_GRID_MS * _REFIT_GRID_MS
        if self._mask_due_refits(grid_times_ms[:1], np.array([len(self._labels)]))[0]:
            self._refit(int(grid_times_ms[0]))
        state.last_check_ms = max(state.last_check_ms, int(grid_times_ms[0]))
        starts = np.flatnonzero(np.diff(grid_times_ms)) + 1
        is_due = self._mask_due_refits(grid_times_ms[starts], len(self._labels) + is_label.cumsum()[starts - 1])
        stop = int(starts[is_due][0]) if is_due.any() else len(times_ms)
        state.last_check_ms = max(state.last_check_ms, int(grid_times_ms[stop - 1]))
        return stop

    def add_labels(self, labels: StructuredArray) -> None:
        """Buffer `labels`, of `LABEL_DTYPE`, for the next refit, dropping those beyond `_MAX_PENDING_LABELS`."""
        if len(labels):
            self._labels = concatenate_records(self._labels, labels)[:_MAX_PENDING_LABELS]
            self._has_unsaved_labels = True

    def save(self) -> None:
        """Write the buffered labels, and the models that have been refitted."""
        if self._has_unsaved_labels:
            self._store.put(PENDING_LABELS_KEY, self._labels.tobytes())
        for series, statistics in self._unsaved_statistics.items():
            weights = self._repository.get_hashed_weights(series)
            hashes = np.flatnonzero(weights[:, -1]).astype(np.uint32)
            self._store.put_object(SERIES_WEIGHTS_KEY % series, [hashes, weights[hashes]])
            self._store.put_object(SERIES_STATISTICS_KEY % series, _list_arrays(statistics))
            self._store.put_object(SERIES_REGRESSION_KEY % series, _list_arrays(self._repository.get_model(series)))
        self._has_unsaved_labels, self._unsaved_statistics = False, {}

    def _mask_due_refits(self, times_ms: IntArray, pending_counts: IntArray) -> BoolArray:
        state = self._state
        threshold = min(max(state.trained_label_count * _REFIT_GROWTH_RATIO, _MIN_REFIT_LABELS), _MAX_REFIT_LABELS)
        is_overdue = (pending_counts > 0) & (times_ms >= state.last_refit_ms + _MAX_REFIT_INTERVAL_MS)
        return (times_ms > state.last_check_ms) & ((pending_counts >= threshold) | is_overdue)

    def _refit(self, time_ms: int) -> None:
        repository, state, timeline, labels = self._repository, self._state, self._repository.timeline, self._labels
        ids, rows = np.unique(labels["effort"], return_inverse=True)
        data = repository.load_data(ids)
        is_new = np.zeros(data.series.outcomes.shape, bool)
        is_new[rows, labels["series"], labels["horizon"]] = True
        is_new &= data.launches.is_set[..., None] & (data.series.outcome_ages_ms < NEVER_MS)
        samples = sample_training_ages(data, is_new, ids, timeline)
        feature_hashes = FEATURE_HASHES.load(self._store, (ids,), 1)["hashes"][:, 0]
        for series in np.flatnonzero(samples.is_labelled.any(axis=(0, 2))).tolist():
            model = repository.get_model(series)
            statistics = self._unsaved_statistics.get(series) or repository.load_statistics(series)
            inputs = build_inputs(samples.snapshots, series, data.input_series, timeline)
            y_true, is_labelled = samples.y_true[:, series], samples.is_labelled[:, series]
            statistics.add_examples(model, inputs, y_true, is_labelled, time_ms - state.last_refit_ms)
            launches, outcomes = data.launches.select_series(series), data.series.outcomes[:, series]
            fit_effects(
                repository.get_hashed_weights(series), feature_hashes, launches, outcomes, is_new[:, series], timeline
            )
            repository.models[series] = SeriesModel.fit(statistics, timeline, model)
            self._unsaved_statistics[series] = statistics
        state.last_refit_ms, state.trained_label_count = time_ms, state.trained_label_count + len(labels)
        self._labels, self._has_unsaved_labels = labels[:0], True


def _list_arrays(value: SeriesStatistics | SeriesModel) -> list[np.ndarray]:
    return [getattr(value, field.name) for field in fields(value)]
