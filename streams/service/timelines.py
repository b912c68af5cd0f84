"""The timeline of an effort: its cumulative feedback and its checkpoint forecasts, as columns to plot."""

import polars as pl

from ...core.time import SECOND_MS
from ..feedback.queries.history import History, format_count_column

_CURVE_POINTS_PER_LOG_UNIT = 8  # points on the feedback curve each time the age grows by a factor of e
_FORECAST_COLUMNS = ("estimate", "q0.05", "q0.25", "q0.75", "q0.95")


def build_timelines(history: History) -> pl.DataFrame:
    """Return a row per effort in `history`, newest first. `curve` and `forecasts` are structs of equal-length lists."""
    columns = (pl.col(_FORECAST_COLUMNS).round(1), "observed", "age_s", "horizon_s", "cold")
    forecasts = history.forecasts.sort("age_s", "horizon_s").group_by("effort_id").agg(columns)
    age_s = ((history.clock - pl.col("ts")) // SECOND_MS).clip(0, history.horizons_s[-1])
    timelines = history.efforts.reverse().select("effort_id", age_s=age_s)
    for name, lists in {"curve": _build_feedback_curves(history), "forecasts": forecasts}.items():
        structs = lists.select("effort_id", pl.struct(pl.exclude("effort_id")).alias(name))
        timelines = timelines.join(structs, on="effort_id", how="left", maintain_order="left")
    return timelines


def _build_feedback_curves(history: History) -> pl.DataFrame:
    curves = _downsample_responses(history)
    # A polled effort has no single responses, but a count at each horizon that has passed.
    ages_s = {format_count_column(age_s): age_s for age_s in history.horizons_s}
    polled_curves = (
        history.counts.join(curves, on="effort_id", how="anti")
        .join(history.efforts.select("effort_id", "ts"), on="effort_id")
        .unpivot(list(ages_s), index=["effort_id", "ts"], variable_name="age_s", value_name="count")
        .with_columns(pl.col("age_s").replace_strict(ages_s, return_dtype=pl.Int64))
        .filter(pl.col("count").is_not_null(), pl.col("ts") + pl.col("age_s") * SECOND_MS <= history.clock)
        .sort("age_s")
        .group_by("effort_id")
        .agg("age_s", "count")
    )
    return pl.concat([curves, polled_curves], how="vertical_relaxed")


def _downsample_responses(history: History) -> pl.DataFrame:
    """Downsample each cumulative count to under 100 points. Every point is exact, as is the count at each horizon."""
    age_s = (pl.col("delay_ms").clip(0) + (SECOND_MS - 1)) // SECOND_MS
    elapsed_horizon_count = pl.sum_horizontal(age_s > horizon_s for horizon_s in history.horizons_s)
    bin_index = ((age_s / 60).log1p() * _CURVE_POINTS_PER_LOG_UNIT).ceil() + elapsed_horizon_count
    return (
        history.feedback.group_by("effort_id", bin_index=bin_index)
        .agg(age_s=age_s.max(), count=pl.len())
        .sort("age_s")
        .group_by("effort_id")
        .agg("age_s", pl.col("count").cum_sum())
    )
