"""Turns the forecast records of one batch into its messages and alerts."""

import numpy as np
import polars as pl

from ...core.arrays import IntArray
from ..processing.processor import ProcessorOutput
from ..schema.forecasts import Forecast, Trigger
from .alerts import AlertCollector
from .batch import EffortBatch
from .kinds.checkpoints import Closings
from .kinds.messages import attach_checkpoints
from .kinds.processor import KindProcessor
from .kinds.view import SeriesView
from .messages import build_forecasts, encode_messages
from .records import ForecastRecords

_EMPTY_OUTPUT = ProcessorOutput()


class OutputBuilder:
    """Collects the messages of `batch`, whose watermark is `watermark_ms`. If it `is_silent`, it discards them."""

    def __init__(self, batch: EffortBatch, kinds: KindProcessor, watermark_ms: int, is_silent: bool) -> None:
        self._batch, self._kinds, self._watermark_ms, self._is_silent = batch, kinds, watermark_ms, is_silent
        self._alerts = AlertCollector(batch.store)
        self._frames: list[pl.DataFrame] = []
        self._checkpoint_times_ms: list[IntArray] = []

    def add_messages(self, forecasts: list[Forecast]) -> None:
        """Append `forecasts`, which are complete."""
        if forecasts and not self._is_silent:
            self._alerts.add_messages(forecasts)
            self._frames.append(encode_messages(forecasts))

    def add_records(self, records: ForecastRecords, trigger: Trigger) -> None:
        """Append a message for each of `records`, with the forecasts of its kinds."""
        if self._is_silent:
            return
        batch, repository, indices = self._batch, self._kinds.repository, self._batch.find_indices(records.effort)
        forecasts = build_forecasts(records, batch.get_metadata(indices), trigger, batch.timeline)
        if repository.is_tracking and trigger == "checkpoint":
            attach_checkpoints(repository, forecasts, records)
            self._checkpoint_times_ms.append(batch.records.launch_ms[indices] + records.age_ms)
        elif repository.is_tracking:
            efforts = batch.records.take(indices)
            SeriesView(repository, records.effort, efforts, records.age_ms, self._watermark_ms).attach_series(forecasts)
        self.add_messages(forecasts)

    def merge_closings(self, closings: Closings) -> None:
        """Insert `closings` among the checkpoints, which were added last, so that the order is that of event time."""
        if self._is_silent:
            return
        self.add_messages(self._kinds.build_closing_messages(self._batch, closings))
        closing_times_ms = self._batch.records.launch_ms[closings.indices] + closings.records["age_ms"].max(axis=1)
        times_ms = [*self._checkpoint_times_ms, closing_times_ms]
        self._frames[-len(times_ms) :] = [
            pl.concat(self._frames[-len(times_ms) :])[np.concatenate(times_ms).argsort(kind="stable")]
        ]

    def build_output(self, rejects: pl.DataFrame) -> ProcessorOutput:
        """Return the messages, the alerts among them, and `rejects`."""
        forecasts = pl.concat(self._frames) if self._frames else _EMPTY_OUTPUT.forecasts
        return ProcessorOutput(forecasts, rejects, self._alerts.encode_alerts())
