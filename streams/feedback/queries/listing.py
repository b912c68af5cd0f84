"""The list of efforts: one row for each, with the figures of its current forecast."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ....core.arrays import IdArray, get_sorted_unique
from ....core.ids import hash_name
from ....state.storage.store import StoreReader
from ....state.tables.feedback import scan_scheduled_efforts
from ...processing.queries import ShardReader, shard_query
from ..layout import load_layout
from ..messages import build_forecast_records
from .efforts import EffortView
from .history import EFFORT_SCHEMA, load_effort_frame

_FORECAST_COLUMNS = pl.Schema(
    {
        "final": pl.Boolean,
        "observed": pl.Int64,
        "estimate": pl.Float64,
        "times_usual": pl.Float64,
        "breakout": pl.Boolean,
    }
)
_BATCH_SIZE = 5000  # bounds the memory of the forecasts, which hold every quantile


def list_efforts(
    shard_reader: ShardReader, *, live_only: bool = False, effort_ids: list[str] | None = None
) -> pl.DataFrame:
    """Return a row for every effort, or only for the unfinished ones or for `effort_ids`, newest first.

    The figures are those of `get_effort_report`, with `estimate` at the last horizon. An incomplete effort has no
    `times_usual`.
    """
    ids = None if effort_ids is None else np.array([hash_name(name) for name in effort_ids], np.uint64)
    efforts = pl.concat(shard_reader.query_all_shards(list_shard_efforts, live_only, ids))
    return efforts.with_columns(pl.when(~pl.col("incomplete")).then("times_usual")).sort(
        "ts", "effort_id", descending=True
    )


@shard_query("feedback.effort_list")
def list_shard_efforts(reader: StoreReader, live_only: bool, ids: IdArray | None) -> pl.DataFrame:
    """Return this shard's rows of `list_efforts`. `ids` are hashed."""
    frames = [pl.DataFrame(schema={**EFFORT_SCHEMA, **_FORECAST_COLUMNS})]
    for batch_ids in _iterate_id_batches(reader, live_only, ids):
        view = EffortView(reader, batch_ids)
        is_finished = view.ages_ms >= view.layout.timeline.lifetime_ms
        for is_final in (False,) if live_only else (False, True):
            if len(indices := np.flatnonzero(is_finished == is_final)):
                forecasts = view.compute_forecasts(indices)
                records = build_forecast_records(forecasts, view.layout, view.ids[indices], view.ages_ms[indices])
                columns = (
                    is_finished[indices],
                    records.observed,
                    records.estimate[:, -1],
                    records.times_usual,
                    records.breakout,
                )
                figures = pl.DataFrame(
                    [np.ascontiguousarray(column) for column in columns], _FORECAST_COLUMNS, orient="col"
                )
                frames.append(load_effort_frame(reader, view.ids[indices]).hstack(figures))
    return pl.concat(frames)


def _iterate_id_batches(reader: StoreReader, live_only: bool, ids: IdArray | None) -> Iterator[IdArray]:
    if ids is not None:
        sources = iter([get_sorted_unique(ids)])
    elif live_only:
        sources = iter([get_sorted_unique(scan_scheduled_efforts(reader))])
    else:
        sources = (scanned_ids for scanned_ids, _ in load_layout(reader).efforts.scan(reader))
    for source in sources:
        yield from (source[start : start + _BATCH_SIZE] for start in range(0, len(source), _BATCH_SIZE))


SHARD_QUERIES = (list_shard_efforts,)
