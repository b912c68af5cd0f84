"""Runs a batch's series in event-time order: their launches, their checkpoints, and the outcomes that label them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, IndexArray, IntArray, StructuredArray
from ....core.records import build_records
from ....models.feedback.kinds.series import NEVER_MS, TOTAL_SERIES
from ....state.structures.timer_queue import TimerQueue
from ....state.tables.feedback import CHECKPOINT_TIMER_DTYPE
from ....state.tables.kinds import FEATURE_HASHES, LABEL_DTYPE, SERIES_HEADERS
from ..batch import EffortBatch
from .messages import forecast_series_records
from .repository import KindRepository, list_trend_ids, offset_trend_ids
from .trainer import SeriesTrainer

_MAX_CHUNK_STEPS = 16_384
_STEP_DTYPE = np.dtype([("time_ms", "<i8"), ("type", "i1"), ("row", "<i8"), ("series", "<i8"), ("stage", "<i8")])


class _StepType(IntEnum):
    LABEL = 0
    CHECKPOINT = 1
    CLOSING = 2


class Closings(NamedTuple):
    """The forecasts that follow a final checkpoint, when a poll completes the count at the last horizon."""

    indices: IndexArray
    """The batch index of each one's effort."""
    records: StructuredArray
    """By closing and series."""


class SeriesRunner:
    """The steps of the registered efforts at the ascending batch `indices` that are due at `watermark_ms`.

    `is_due` marks their due checkpoints, by effort and stage. A row is an index into `indices`.
    """

    def __init__(
        self, batch: EffortBatch, repository: KindRepository, indices: IndexArray, is_due: BoolArray, watermark_ms: int
    ) -> None:
        self._batch, self._repository, self._timeline, self._indices = batch, repository, batch.timeline, indices
        self._ids, self._records = batch.ids[indices], batch.records.take(indices)
        self._is_due, self._watermark_ms = is_due, watermark_ms
        self._data = repository.load_data(self._ids, self._records)
        self._headers = SERIES_HEADERS.load(batch.store, self._ids)

    def mask_polled_checkpoints(self) -> BoolArray:
        """Return whether the total comes from polls, by row and stage."""
        is_active = self._data.active_ages_ms[:, [TOTAL_SERIES]] <= self._timeline.stage_ages_ms
        return is_active & self._data.series.is_polled[:, TOTAL_SERIES, self._timeline.stage_bins]

    def run(self, trainer: SeriesTrainer, timers: TimerQueue) -> Closings:
        """Run the steps, store the checkpoints, and set a timer for each effort's next outcome."""
        steps, closings = self._list_steps(), [self._forecast_steps(np.empty(0, _STEP_DTYPE))]
        if len(steps):
            self._load_trends()
            start = 0
            while start < len(steps):
                window = steps[start : start + _MAX_CHUNK_STEPS]
                chunk = window[: trainer.refit_if_due(window["time_ms"], window["type"] == _StepType.LABEL)]
                self._update_trends(chunk)
                closings.append(self._forecast_steps(chunk))
                labels = chunk[chunk["type"] == _StepType.LABEL]
                columns = {"series": labels["series"], "horizon": labels["stage"] - 1}
                trainer.add_labels(build_records(LABEL_DTYPE, effort=self._ids[labels["row"]], **columns))
                start += len(chunk)
            self._repository.trends.save(self._batch.store, self._trend_ids, self._trends)
            trainer.save()
        self._schedule_outcomes(timers)
        SERIES_HEADERS.save(self._batch.store, self._ids, self._headers)
        return Closings(*map(np.concatenate, zip(*closings, strict=True)))

    def _list_steps(self) -> StructuredArray:
        """Mark the outcomes that the watermark has reached as labelled, and return all steps in order."""
        series, timeline, launches_ms = self._data.series, self._timeline, self._records.launch_ms
        ages_ms, active_ages_ms = series.outcome_ages_ms, self._data.active_ages_ms
        label_bits, horizon_bits = self._headers["label_bits"][:, : ages_ms.shape[1]], 1 << np.arange(ages_ms.shape[2])
        is_reached = (ages_ms <= (self._watermark_ms - launches_ms)[:, None, None]) & (
            ages_ms >= active_ages_ms[..., None]
        )
        is_reached &= label_bits[..., None] & horizon_bits == 0
        label_bits |= (is_reached * horizon_bits).sum(axis=2).astype(np.uint16)

        is_polled = series.is_polled[..., timeline.stage_bins[1:]]
        is_label = is_reached & series.is_precise & (is_polled | self._records.is_trainable[:, None, None])
        rows, label_series, horizons = np.nonzero(is_label)
        parts = [self._build_steps(_StepType.LABEL, rows, ages_ms[is_label], horizons + 1, label_series)]
        rows, stages = np.nonzero(self._is_due & (active_ages_ms.min(axis=1)[:, None] <= timeline.stage_ages_ms))
        parts.append(self._build_steps(_StepType.CHECKPOINT, rows, timeline.stage_ages_ms[stages], stages))
        is_closing = is_reached[..., -1] & (ages_ms[..., -1] > timeline.lifetime_ms) & is_polled[:, [TOTAL_SERIES], -1]
        rows, closing_ages_ms = np.unique([np.nonzero(is_closing)[0], ages_ms[..., -1][is_closing]], axis=1)
        parts.append(self._build_steps(_StepType.CLOSING, rows, closing_ages_ms, -1))
        steps = np.concatenate(parts)
        return steps[np.lexsort((steps["stage"], steps["row"], steps["type"], steps["time_ms"]))]

    def _build_steps(
        self,
        step_type: _StepType,
        rows: IndexArray,
        ages_ms: IntArray,
        stages: IntArray | int,
        series: IntArray | int = -1,
    ) -> StructuredArray:
        times_ms = self._records.launch_ms[rows] + ages_ms
        return build_records(_STEP_DTYPE, time_ms=times_ms, type=step_type, row=rows, series=series, stage=stages)

    def _load_trends(self) -> None:
        self._active_series = self._repository.list_active_series()
        total_ids = list_trend_ids(self._records)
        trend_ids = [offset_trend_ids(total_ids, series) for series in self._active_series]
        self._trend_ids, self._trend_indices = np.unique(trend_ids, return_inverse=True)
        self._trends = self._repository.trends.load(self._batch.store, self._trend_ids)

    def _update_trends(self, steps: StructuredArray) -> None:
        """Apply the labels and launches of `steps` to the trends, and store each launch's prior and features."""
        store, data, launched_rows = self._batch.store, self._data, steps["row"][steps["stage"] == 0]
        descriptions = self._batch.layout.feature_logs.load(store, self._ids[launched_rows])
        is_launch = steps["stage"] == 0
        for series, trend_indices in zip(self._active_series, self._trend_indices, strict=True):
            is_active_launch = is_launch & (data.active_ages_ms[steps["row"], series] <= 0)
            if not len(own_steps := steps[is_active_launch | (steps["series"] == series)]):
                continue
            times_ms, rows, stages = own_steps["time_ms"], own_steps["row"], own_steps["stage"]
            log_counts = np.log1p(data.series.outcomes[rows, series, stages - 1])
            updates = list(
                zip(times_ms.tolist(), stages.tolist(), log_counts.tolist(), [None] * len(rows), strict=True)
            )
            hierarchy = [self._trends.apply_updates(indices[rows], updates) for indices in trend_indices]
            if len(launches := np.flatnonzero(stages == 0)):
                data.launches.array[rows[launches], series] = self._repository.build_launches(
                    series,
                    descriptions.compress(is_active_launch[is_launch]),
                    times_ms[launches],
                    [level.take(launches) for level in hierarchy],
                )
        if len(launched_rows):
            keys = (self._ids[launched_rows],)
            self._repository.schema.launches.save(store, keys, data.launches.array[launched_rows])
            FEATURE_HASHES.save(store, keys, descriptions.feature_hashes.copy().view(FEATURE_HASHES.dtype))

    def _forecast_steps(self, steps: StructuredArray) -> Closings:
        """Store the forecasts of the checkpoints of `steps`, and return those of the closings."""
        steps = steps[steps["type"] != _StepType.LABEL]
        rows, is_checkpoint = steps["row"], steps["type"] == _StepType.CHECKPOINT
        ages_ms = steps["time_ms"] - self._records.launch_ms[rows]
        records = forecast_series_records(self._repository, self._data.take(rows), self._ids[rows], ages_ms)
        keys = self._ids[rows[is_checkpoint]], steps["stage"][is_checkpoint]
        self._repository.schema.published.save(self._batch.store, keys, records[is_checkpoint])
        return Closings(self._indices[rows[~is_checkpoint]], records[~is_checkpoint])

    def _schedule_outcomes(self, timers: TimerQueue) -> None:
        """An outcome at its horizon's own age needs no timer, as the checkpoint has one."""
        ages_ms, launches_ms = self._data.series.outcome_ages_ms, self._records.launch_ms
        is_pending = (ages_ms > (self._watermark_ms - launches_ms)[:, None, None]) & (
            ages_ms > self._timeline.stage_ages_ms[1:]
        )
        next_ages_ms = np.where(is_pending, ages_ms, NEVER_MS).min(axis=(1, 2))
        is_new = (next_ages_ms < NEVER_MS) & (launches_ms + next_ages_ms != self._headers["timer_ms"])
        due_ms = self._headers["timer_ms"][is_new] = (launches_ms + next_ages_ms)[is_new]
        timers.push(build_records(CHECKPOINT_TIMER_DTYPE, due_ms=due_ms, effort=self._ids[is_new]))
