"""A draft's forecast for each hour at which it could be launched."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import msgspec
import polars as pl

from ...core.time import HOUR_MS
from ..feedback.queries.forecasts import Draft, forecast_draft
from ..processing.queries import ShardReader


def forecast_launch_hours(shards: ShardReader, draft: Draft, zone: ZoneInfo) -> pl.DataFrame:
    """Return the forecast at the last horizon for each whole hour of the day in `zone` on which `draft` launches."""
    day = datetime.fromisoformat(forecast_draft(shards, draft).forecast.as_of).astimezone(zone).date()
    start_ms, end_ms = (
        round(datetime.combine(date, time(), zone).timestamp() * 1000) for date in (day, day + timedelta(1))
    )
    rows = []
    for launch_ms in range(start_ms, end_ms, HOUR_MS):
        forecast = forecast_draft(shards, msgspec.structs.replace(draft, ts=launch_ms)).forecast
        horizon = forecast.horizons[-1]
        rows.append(
            {
                "local_time": datetime.fromtimestamp(launch_ms / 1000, zone).isoformat(),
                "estimate": horizon.estimate,
                "times_usual": forecast.times_usual,
                **{f"q{level}": count for level, count in msgspec.to_builtins(horizon.quantiles).items()},
            }
        )
    return pl.DataFrame(rows)
