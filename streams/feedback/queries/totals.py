"""Totals by brand and launch day: the feedback so far, and its forecast at the last horizon."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ....core.arrays import IdArray
from ....core.errors import InvalidInputError
from ....core.ids import hash_name
from ....core.time import DAY_MS
from ....models.feedback.distribution import round_quantiles
from ....models.feedback.totals import compute_total_interval
from ....state.storage.store import StoreReader
from ....state.tables.efforts import list_brand_efforts
from ....state.tables.feedback import load_feedback_state
from ...processing.queries import ShardReader, shard_query
from ..layout import load_feedback_settings, load_layout
from .efforts import EffortView

TOTALS_SCHEMA = pl.Schema(
    {
        "brand_id": pl.String,
        "day": pl.String,
        "efforts": pl.Int64,
        "unfinished": pl.Int64,
        "observed": pl.Int64,
        "mean": pl.Float64,
        "low": pl.Int64,
        "high": pl.Int64,
    }
)
_DEFAULT_DAY_COUNT = 30
_BATCH_SIZE = 5000  # bounds the memory of the forecasts


def get_totals(
    shard_reader: ShardReader, brand_id: str | None, kind: str | None, since_ms: int | None, until_ms: int | None
) -> pl.DataFrame:
    """Return a row of `TOTALS_SCHEMA` for each brand, or `brand_id`, and each day with a launch, newest day first.

    Days are in the brand's time zone, from the UTC date of `since_ms` up to, but not including, that of `until_ms`. By
    default they are the last 30 up to the watermark. The figures are of `kind`, or else of all feedback: `mean` is the
    forecast at the last horizon, and `low` and `high` bound its 80% interval.
    """
    if since_ms is None:
        end_ms = max(shard_reader.query_all_shards(get_shard_watermark)) + DAY_MS if until_ms is None else until_ms
        since_ms = max(end_ms - _DEFAULT_DAY_COUNT * DAY_MS, 0)
    first_day, end_day = since_ms // DAY_MS, None if until_ms is None else until_ms // DAY_MS
    if end_day is not None and first_day >= end_day:
        raise InvalidInputError("since must be on an earlier day than until")
    totals = pl.concat(shard_reader.query_all_shards(compute_shard_totals, brand_id, kind, first_day, end_day))
    return totals.sort("day", "brand_id", descending=[True, False])


@shard_query("feedback.watermark")
def get_shard_watermark(reader: StoreReader) -> int:
    """Return this shard's watermark, in Unix milliseconds."""
    return load_feedback_state(reader).watermark_ms


@shard_query("feedback.totals")
def compute_shard_totals(
    reader: StoreReader, brand_id: str | None, kind: str | None, first_day: int, end_day: int | None
) -> pl.DataFrame:
    """Return this shard's rows of `get_totals`. The days count from 1970."""
    # A local day begins less than a day from the UTC one.
    launch_range_ms = (first_day - 1) * DAY_MS, 2**62 if end_day is None else (end_day + 1) * DAY_MS
    frames = [
        frame for ids in _select_efforts(reader, brand_id, *launch_range_ms) for frame in _forecast(reader, ids, kind)
    ]
    if not frames:
        return TOTALS_SCHEMA.to_frame()
    efforts = pl.concat(frames).filter(pl.col("day").is_between(first_day, end_day or 2**62, closed="left"))
    rows = [
        (
            brand,
            (date(1970, 1, 1) + timedelta(day)).isoformat(),
            group.height,
            group["is_unfinished"].sum(),
            group["observed"].sum(),
            round(group["mean"].sum(), 2),
            *compute_total_interval(group["quantiles"].to_numpy(), group["observed"].to_numpy()).astype(int).tolist(),
        )
        for (brand, day), group in efforts.sort("effort").partition_by("brand_id", "day", as_dict=True).items()
    ]
    return pl.DataFrame(rows, TOTALS_SCHEMA, orient="row")


def _select_efforts(reader: StoreReader, brand_id: str | None, start_ms: int, end_ms: int) -> Iterator[IdArray]:
    table = load_layout(reader).efforts
    if brand_id is None:
        batches = table.scan(reader)
    else:
        brand_ids = list_brand_efforts(reader, hash_name(brand_id))
        batches = iter([(brand_ids, table.load(reader, brand_ids))])
    for ids, records in batches:
        ids = ids[(records.launch_ms >= start_ms) & (records.launch_ms < end_ms)]
        yield from (ids[start : start + _BATCH_SIZE] for start in range(0, len(ids), _BATCH_SIZE))


def _forecast(reader: StoreReader, ids: IdArray, kind: str | None) -> Iterator[pl.DataFrame]:
    """Yield a row for each of the efforts `ids` that has a forecast of `kind`."""
    view, timezones = EffortView(reader, ids), load_feedback_settings(reader).timezones_by_brand
    is_finished = view.ages_ms >= view.layout.timeline.lifetime_ms
    series = view.kinds.find_series(kind)
    for indices in (np.flatnonzero(is_finished), np.flatnonzero(~is_finished)):
        if not len(indices) or (kind is not None and series is None):
            continue
        is_shown = np.ones(len(indices), bool)
        if kind is not None and series is not None:
            series_view = view.open_series(indices)
            forecasts, is_shown = series_view.compute_forecasts(series), series_view.is_shown[:, series]
        else:
            forecasts = view.compute_forecasts(indices)
        versions, quantiles = (
            [effort.first for effort in view.load_metadata(indices)],
            forecasts.distribution.quantiles[:, -1],
        )
        zones = [ZoneInfo(timezones.get(version.brand_id, timezones["*"])) for version in versions]
        days = [
            datetime.fromtimestamp(version.ts // 1000, zone).date()
            for version, zone in zip(versions, zones, strict=True)
        ]
        columns = {
            "effort": view.ids[indices],
            "brand_id": [version.brand_id for version in versions],
            "day": pl.Series(days).cast(pl.Int64),
            "is_unfinished": ~is_finished[indices] | (quantiles[:, 0] < quantiles[:, -1]),
            # The poll that completes the last horizon is later than it, so it may exceed the final count.
            "observed": np.minimum(forecasts.observed, round_quantiles(quantiles)[:, -1]),
            "mean": np.ascontiguousarray(forecasts.distribution.mean[:, -1]),
            "quantiles": round_quantiles(quantiles),
        }
        yield pl.DataFrame(columns).filter(is_shown)


SHARD_QUERIES = (get_shard_watermark, compute_shard_totals)
