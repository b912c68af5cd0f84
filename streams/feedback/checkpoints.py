"""Makes the checkpoints that the watermark has reached, in event-time order, and trains on their outcomes."""

from collections.abc import Iterator

import numpy as np

from ...core.arrays import BoolArray, IntArray
from ...models.feedback.calibration import PUBLISHED_LEVELS
from ...models.feedback.features import TrainingExamples, build_context_features
from ...models.feedback.forecaster import initialize_launch
from ...models.feedback.trends import TrendRecords
from ...state.tables.efforts import save_published_forecasts
from ...state.tables.forecaster import SCORE_UNIT
from .batch import EffortBatch
from .messages import build_forecast_records
from .records import EffortRecords, ForecastRecords
from .trainer import OnlineTrainer

_CHECKPOINT_BATCH_SIZE = 4096
_INTERVAL_INDICES = [PUBLISHED_LEVELS.index(0.1), PUBLISHED_LEVELS.index(0.9)]


class CheckpointRunner:
    """The checkpoints of `batch` that are due at `watermark_ms`.

    `effort_indices` are the batch indices of the efforts that have one, and a position is an index into that array.
    """

    def __init__(self, batch: EffortBatch, trainer: OnlineTrainer, watermark_ms: int) -> None:
        self._batch, self._trainer, self._timeline = batch, trainer, batch.timeline
        records = batch.records
        times_ms = records.launch_ms[:, None] + batch.timeline.stage_ages_ms
        is_pending = np.arange(batch.timeline.horizon_count + 1) >= records.next_stage[:, None]
        self.is_due = records.is_registered[:, None] & is_pending & (times_ms <= watermark_ms)
        self.effort_indices = np.flatnonzero(self.is_due.any(axis=1))

    def run(self, is_polled: BoolArray) -> Iterator[ForecastRecords]:
        """Yield the forecasts in batches, ordered by time and then by stored id. State is saved after the last.

        `is_polled`, by effort and stage like `is_due`, marks the counts that come from polls and so give no example.
        """
        if not len(self.effort_indices):
            return
        records = self._batch.records
        positions, stages = np.nonzero(self.is_due[self.effort_indices])
        times_ms = records.launch_ms[self.effort_indices[positions]] + self._timeline.stage_ages_ms[stages]
        order = times_ms.argsort(kind="stable")
        positions, stages, times_ms = positions[order], stages[order], times_ms[order]
        is_example = records.is_trainable[self.effort_indices[positions]] & (stages > 0)
        is_example &= ~is_polled[self.effort_indices[positions], stages]
        self._load_state()
        start = 0
        while start < len(times_ms):
            window = slice(start, start + _CHECKPOINT_BATCH_SIZE)
            chunk = slice(start, start + self._trainer.refit_if_due(times_ms[window], is_example[window]))
            yield self._forecast_chunk(positions[chunk], stages[chunk], times_ms[chunk], is_example[chunk])
            start = chunk.stop
        self._save_state()

    def _load_state(self) -> None:
        batch = self._batch
        trend_ids = batch.records.get_trend_ids(self.effort_indices)
        self._trend_ids, self._trend_indices = np.unique(trend_ids, return_inverse=True)
        self._trends = batch.layout.trends.load(batch.store, self._trend_ids)
        self._feature_logs = batch.layout.feature_logs.load(batch.store, batch.ids[self.effort_indices])

    def _save_state(self) -> None:
        batch, layout, checkpoint_counts = self._batch, self._batch.layout, self.is_due.sum(axis=1)
        batch.records.record_checkpoints(checkpoint_counts)
        batch.state.counters.checkpoints += int(checkpoint_counts.sum())
        ids = batch.ids[self.effort_indices]
        is_active = batch.records.next_stage[self.effort_indices] <= self._timeline.horizon_count
        layout.feature_logs.save(batch.store, ids[is_active], self._feature_logs.compress(is_active))
        layout.feature_logs.delete(batch.store, ids[~is_active])
        layout.trends.save(batch.store, self._trend_ids, self._trends)
        self._trainer.save()

    def _forecast_chunk(
        self, positions: IntArray, stages: IntArray, times_ms: IntArray, is_example: BoolArray
    ) -> ForecastRecords:
        """Make checkpoints that have no refit between them."""
        batch, timeline, estimator = self._batch, self._timeline, self._trainer.estimator
        indices = self.effort_indices[positions]
        efforts = batch.records.take(indices)
        hierarchy = self._update_trends(efforts, positions, np.where(is_example | (stages == 0), stages, -1), times_ms)
        if len(launches := np.flatnonzero(stages == 0)):
            launched, feature_logs = efforts.take(launches), self._feature_logs.take(positions[launches])
            trends = [*self._trainer.repository.remote_trends, *(level.take(launches) for level in hierarchy)]
            initialize_launch(launched, feature_logs, times_ms[launches], trends, estimator.hashed_weights, timeline)
            batch.records.put(indices[launches], launched)
            efforts = batch.records.take(indices)
        efforts.set_context_features(build_context_features(times_ms, efforts.brand_launch_count, hierarchy))
        batch.records.put(indices, efforts)  # an effort with several checkpoints keeps the context of the last
        positions_in_trends = np.column_stack([level.effort_counts[:, 0] for level in hierarchy])
        batch.records.trend_positions[indices[stages == 1]] = positions_in_trends[stages == 1]

        forecasts, details = estimator.predict(efforts, stages)
        published = build_forecast_records(forecasts, batch.layout, batch.ids[indices], timeline.stage_ages_ms[stages])
        published.sequence = efforts.next_sequence + stages - efforts.next_stage
        save_published_forecasts(batch.store, batch.ids[indices], stages, published.array)

        intervals = published.quantiles[:, -1, _INTERVAL_INDICES]
        self._feature_logs.record_checkpoints(
            positions, stages, details.features, details.baseline, details.prediction, intervals
        )
        self._add_examples(efforts.compress(is_example), positions[is_example], stages[is_example])
        return published

    def _update_trends(
        self, efforts: EffortRecords, positions: IntArray, stages: IntArray, times_ms: IntArray
    ) -> list[TrendRecords]:
        """Return the global, category and brand trends just before each checkpoint. A stage of -1 updates none."""
        stage_counts = efforts.compute_stage_counts(self._timeline)
        log_counts = np.log1p(stage_counts[np.arange(len(efforts)), stages])
        final_totals: list[list[float] | None] = [None] * len(efforts)
        if len(finished := np.flatnonzero(stages == self._timeline.horizon_count)):
            curve_sums, fan_counts = efforts.curve_sums[finished], self._feature_logs.fan_count[positions[finished]]
            mean_curves = curve_sums / np.maximum(curve_sums[:, -1:], 1)
            totals = np.column_stack([fan_counts, stage_counts[finished, -1], mean_curves])
            for row, row_totals in zip(finished.tolist(), totals.tolist(), strict=True):
                final_totals[row] = row_totals
        updates = list(zip(times_ms.tolist(), stages.tolist(), log_counts.tolist(), final_totals, strict=True))
        return [self._trends.apply_updates(indices[positions], updates) for indices in self._trend_indices]

    def _add_examples(self, efforts: EffortRecords, positions: IntArray, stages: IntArray) -> None:
        """Buffer a training example for each checkpoint, and score the earlier forecasts of the finished efforts."""
        timeline, feature_logs = self._timeline, self._feature_logs.take(positions)
        examples = TrainingExamples.create(self._batch.layout.example_dtype, stages, efforts, feature_logs)
        examples.bin_counts *= timeline.bin_edges_ms <= timeline.stage_ages_ms[stages, None]
        self._trainer.buffer_examples(examples)
        if (is_finished := stages == timeline.horizon_count).any():
            y_true = efforts.bin_counts[is_finished].sum(axis=1, keepdims=True)
            lower, upper = feature_logs.intervals[is_finished].transpose(2, 0, 1)
            squared_errors = np.rint((feature_logs.log_counts[is_finished, :, -1] - np.log1p(y_true)) ** 2 * SCORE_UNIT)
            scores = np.stack([np.ones_like(squared_errors), squared_errors, y_true < lower, y_true > upper], axis=-1)
            self._trainer.add_scores(scores.sum(axis=0).astype(np.int64))
