"""Queries on the kinds of feedback, and the stored counts and checkpoints of one kind or of polled totals."""

import numpy as np

from ....core.arrays import FloatArray, IdArray
from ....core.errors import InvalidInputError
from ....models.feedback.kinds.series import TOTAL_SERIES
from ....state.storage.store import StoreReader
from ....state.tables.feedback import load_feedback_state
from ...processing.queries import ShardReader, shard_query
from ..kinds.repository import KindRepository
from ..kinds.view import SeriesView
from ..layout import load_layout
from ..records import EffortRecords, ForecastRecords


def list_kinds(shard_reader: ShardReader) -> list[str]:
    """Return the sorted kinds of feedback that have their own forecasts."""
    return sorted({kind for kinds in shard_reader.query_all_shards(list_shard_kinds) for kind in kinds})


def validate_kind(shard_reader: ShardReader, kind: str | None) -> str | None:
    """Return `kind` as `list_kinds` spells it, or raise `InvalidInputError`. None and empty text mean the total."""
    if not kind:
        return None
    kinds = list_kinds(shard_reader)
    if match := next((name for name in kinds if name.lower() == kind.lower()), None):
        return match
    hint = f"the kinds are {', '.join(map(repr, kinds))}" if kinds else "the log has only one kind"
    raise InvalidInputError(f"there is no forecast for the feedback kind {kind!r}; {hint}")


@shard_query("feedback.kinds")
def list_shard_kinds(reader: StoreReader) -> list[str]:
    """Return the kinds that this shard forecasts."""
    repository = KindRepository(reader, load_layout(reader))
    return [repository.names.names[series - 1] for series in repository.list_active_series() if series != TOTAL_SERIES]


def open_series_view(repository: KindRepository, ids: IdArray, records: EffortRecords) -> SeriesView:
    """Return the series of the efforts `ids` of `records`, as of the watermark or of their latest feedback."""
    watermark_ms = load_feedback_state(repository.reader).watermark_ms
    ages_ms = np.minimum(records.compute_current_ages(watermark_ms), repository.timeline.lifetime_ms)
    return SeriesView(repository, ids, records, ages_ms, watermark_ms)


def compute_stage_counts(
    repository: KindRepository, ids: IdArray, records: EffortRecords, kind: str | None = None
) -> FloatArray:
    """Return the count so far of `kind`, or the total, by effort and stage. It is NaN where it is not known."""
    counts = records.compute_stage_counts(repository.timeline).astype(float)
    if kind is not None:
        counts[:] = np.nan
    if (series := repository.find_series(kind)) is not None and len(ids):
        view = open_series_view(repository, ids, records)
        counts = np.where(view.is_shown[:, [series]], view.compute_stage_counts(series), counts)
    return counts


def select_checkpoints(repository: KindRepository, totals: ForecastRecords, kind: str | None) -> ForecastRecords:
    """Return the checkpoints of `kind`, or of the total, given the stored `totals` of the individual events."""
    if (series := repository.find_series(kind)) is None:
        return totals if kind is None else totals[:0]
    records = repository.load_checkpoints(totals)[:, series]
    is_shown = records["effort"] != 0
    if kind is not None:
        return ForecastRecords(records[is_shown])
    for name in records.dtype.names or ():
        records[name][~is_shown] = totals.array[name][~is_shown]
    return ForecastRecords(records)


SHARD_QUERIES = (list_shard_kinds,)
