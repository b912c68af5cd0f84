"""Reports on the current state of efforts: one effort in full, or the live efforts by rank."""

import msgspec
import numpy as np

from ....core.arrays import IdArray, IntArray
from ....core.errors import NotFoundError
from ....core.ids import hash_name
from ....models.feedback.forecaster import (
    ForecastBatch,
    forecast_at_checkpoints,
    predict_checkpoint,
)
from ....state.storage.store import StoreReader
from ....state.tables.efforts import EffortMetadata, load_metadata
from ....state.tables.feedback import load_feedback_state, scan_scheduled_efforts
from ...processing.queries import ShardReader, shard_query
from ...schema.forecasts import Forecast
from ..kinds.messages import attach_checkpoints
from ..kinds.repository import KindRepository
from ..kinds.view import SeriesView
from ..layout import load_layout
from ..messages import build_forecast_records, build_forecasts
from ..nowcasting import Nowcaster
from ..repository import ModelRepository
from ..updates import preview_pending_launches
from .history import load_checkpoint_records


class EffortReport(msgspec.Struct):
    """An effort's latest metadata, its feedback so far and its forecasts."""

    effort_id: str
    brand_id: str
    ts: int
    """The launch time, in Unix milliseconds."""
    category: str | None
    kind: str | None
    text: str | None
    fans: int | None
    incomplete: bool
    observed: int
    responders: int
    """The number of distinct users who responded, as of the watermark."""
    viral_share: float | None
    """The share of `responders` with no earlier response to the brand."""
    forecast: Forecast
    """The update that would be published now, with the `sequence` of the latest published message."""
    checkpoints: list[Forecast] = []
    """The checkpoint forecasts, as published."""


class EffortView:
    """A read-only view of the registered efforts among `ids` in one shard.

    Each effort is as of the watermark, or of its latest feedback if that is later. The methods take `indices` into
    the attributes `ids`, `records` and `ages_ms`.
    """

    def __init__(self, reader: StoreReader, ids: IdArray) -> None:
        self._reader = reader
        self.layout = load_layout(reader)
        self.model = ModelRepository(reader, self.layout)
        self.kinds = KindRepository(reader, self.layout)
        records = self.layout.efforts.load(reader, ids)
        self.ids = ids[records.is_registered]
        self.records = records.compress(records.is_registered)
        preview_pending_launches(reader, self.layout, self.model, self.ids, self.records, np.arange(len(self.ids)))
        self._nowcaster = Nowcaster.load(reader, self.layout.timeline)
        current_ages_ms = self._nowcaster.compute_ages(self.records)
        self.ages_ms: IntArray = np.minimum(current_ages_ms, self.layout.timeline.lifetime_ms)

    def open_series(self, indices: IntArray) -> SeriesView:
        """Return the series of the efforts at `indices`. The shard must be tracking kinds."""
        watermark_ms = load_feedback_state(self._reader).watermark_ms
        return SeriesView(
            self.kinds, self.ids[indices], self.records.take(indices), self.ages_ms[indices], watermark_ms
        )

    def compute_forecasts(self, indices: IntArray) -> ForecastBatch:
        """Forecast the totals of the efforts at `indices`, which must be either all live or all finished."""
        forecasts = self._forecast_events(indices)
        has_polls = self.kinds.find_series(None) is not None
        return self.open_series(indices).replace_polled_totals(forecasts) if has_polls else forecasts

    def build_reports(self, indices: IntArray, forecasts: ForecastBatch) -> list[EffortReport]:
        """Build a report, without checkpoints, for each effort at `indices` from its row of `forecasts`."""
        records, metadata = self.records.take(indices), self.load_metadata(indices)
        forecast_records = build_forecast_records(forecasts, self.layout, self.ids[indices], self.ages_ms[indices])
        forecast_records.sequence = np.maximum(records.next_sequence - 1, 0)
        updates = build_forecasts(forecast_records, metadata, "update", self.layout.timeline)
        if self.kinds.is_tracking:
            self.open_series(indices).attach_series(updates)
        return [
            _build_report(effort, update, *responder_counts)
            for effort, update, responder_counts in zip(
                metadata, updates, records.count_responders().tolist(), strict=True
            )
        ]

    def load_metadata(self, indices: IntArray) -> list[EffortMetadata]:
        """Load the metadata of the efforts at `indices`."""
        return [metadata for metadata in load_metadata(self._reader, self.ids[indices]) if metadata]

    def _forecast_events(self, indices: IntArray) -> ForecastBatch:
        timeline, correction, records = self.layout.timeline, self.model.correction, self.records.take(indices)
        if self.ages_ms[indices[0]] < timeline.lifetime_ms:
            return self._nowcaster.forecast(records, self.ages_ms[indices], correction)
        stages = np.full(len(indices), timeline.horizon_count)
        prediction = predict_checkpoint(records, stages, correction, timeline).prediction
        return forecast_at_checkpoints(records, stages, prediction, correction, timeline)


def get_effort_report(shard_reader: ShardReader, effort_id: str) -> EffortReport:
    """Return the report of `effort_id`, with its checkpoints. Raise `NotFoundError` if it is unknown."""
    if report := next(filter(None, shard_reader.query_all_shards(get_shard_effort_report, effort_id)), None):
        return report
    raise build_unknown_effort_error(effort_id)


def list_live_efforts(shard_reader: ShardReader, limit: int = 100) -> list[EffortReport]:
    """Return reports, without checkpoints, of up to `limit` unfinished efforts, by descending `times_usual`."""
    shard_reports = shard_reader.query_all_shards(list_shard_live_efforts, limit)
    reports = [report for reports in shard_reports for report in reports]
    return sorted(reports, key=lambda report: -report.forecast.times_usual)[:limit]


def build_unknown_effort_error(effort_id: str) -> NotFoundError:
    """Build the error for an `effort_id` that no shard stores."""
    return NotFoundError(f"there is no effort {effort_id!r} in the tables")


@shard_query("feedback.one_effort")
def get_shard_effort_report(reader: StoreReader, effort_id: str) -> EffortReport | None:
    """Return the report of `effort_id`, or None if the effort is not in this shard."""
    view = EffortView(reader, np.array([hash_name(effort_id)], np.uint64))
    if not len(view.ids):
        return None
    indices = np.zeros(1, np.int64)
    (report,) = view.build_reports(indices, view.compute_forecasts(indices))
    checkpoints = load_checkpoint_records(reader, view.layout, view.ids, view.records.next_stage)
    metadata = view.load_metadata(indices) * len(checkpoints)
    report.checkpoints = build_forecasts(checkpoints, metadata, "checkpoint", view.layout.timeline)
    attach_checkpoints(view.kinds, report.checkpoints, checkpoints)
    return report


@shard_query("feedback.leading_efforts")
def list_shard_live_efforts(reader: StoreReader, limit: int) -> list[EffortReport]:
    """Return reports of up to `limit` unfinished efforts of this shard, by descending `times_usual`."""
    view = EffortView(reader, np.unique(scan_scheduled_efforts(reader)))
    live_indices = np.flatnonzero(view.ages_ms < view.layout.timeline.lifetime_ms)
    if not len(live_indices) or limit < 1:
        return []
    ranking = np.argsort(-view.compute_forecasts(live_indices).times_usual, kind="stable")
    top_indices = live_indices[ranking[:limit]]
    return view.build_reports(top_indices, view.compute_forecasts(top_indices))


def _build_report(
    metadata: EffortMetadata, forecast: Forecast, responder_count: int, new_responder_count: int
) -> EffortReport:
    version = metadata.current
    return EffortReport(
        effort_id=metadata.effort_id,
        brand_id=version.brand_id,
        ts=version.ts,
        category=version.category,
        kind=version.kind,
        text=version.text,
        fans=version.fans,
        incomplete=bool(version.incomplete),
        observed=forecast.observed,
        responders=responder_count,
        viral_share=new_responder_count / responder_count if responder_count else None,
        forecast=forecast,
    )


SHARD_QUERIES = (get_shard_effort_report, list_shard_live_efforts)
