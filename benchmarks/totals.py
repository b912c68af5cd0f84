"""Backtests the totals by brand and day: how often the outcome misses the 80% interval, and the bias of the mean.

Each STATE is the state directory of a replay. A day's total is forecast at the end of that day in UTC, from each
effort's latest checkpoint. The later half of the days is scored, where every effort's final count is known.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from ripplecast.core.time import DAY_MS
from ripplecast.models.feedback.calibration import PUBLISHED_LEVELS
from ripplecast.models.feedback.totals import compute_total_interval
from ripplecast.streams.analysis.labels import compute_outcomes
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.service.directory_reader import DirectoryShardReader

QUANTILE_COLUMNS = [f"q{level}" for level in PUBLISHED_LEVELS]


def load_day_end_forecasts(state_directory: Path) -> pl.DataFrame:
    """Return each scored effort with its `day`, its `final` count and its forecast at the end of that day."""
    with DirectoryShardReader(state_directory) as reader:
        history = load_history(reader, feedback=False)
    lifetime_s = history.horizons_s[-1]
    efforts = compute_outcomes(history).select("effort_id", "brand_id", "ts", "final", day=pl.col("ts") // DAY_MS)
    efforts = efforts.filter(
        pl.col("day") > pl.col("day").median(), ~pl.col("final").has_nulls().over("brand_id", "day")
    )
    efforts = efforts.with_columns(age_s=(DAY_MS - pl.col("ts") % DAY_MS) // 1000).sort("age_s")
    forecasts = history.forecasts.filter(horizon_s=lifetime_s).sort("age_s")
    return efforts.join_asof(forecasts, on="age_s", by="effort_id", check_sortedness=False).with_columns(
        pl.when(pl.col("age_s") >= lifetime_s).then("final").otherwise(name).alias(name)
        for name in ("observed", "mean", *QUANTILE_COLUMNS)
    )


def score_totals(efforts: pl.DataFrame) -> pl.DataFrame:
    """Return the share of outcomes below and above the interval, and Σ mean / Σ actual, by efforts in the total."""
    rows = []
    for group in efforts.sort("effort_id").partition_by("brand_id", "day"):
        low, high = compute_total_interval(group[QUANTILE_COLUMNS].to_numpy(), group["observed"].to_numpy())
        size = ("1", "2 to 9", "10 or more")[np.searchsorted([2, 10], group.height, "right")]
        if low < high:
            rows.append((size, group["final"].sum(), group["mean"].sum(), low, high))
    totals, actual = pl.DataFrame(rows, ["efforts", "actual", "mean", "low", "high"], orient="row"), pl.col("actual")
    return (
        totals.group_by("efforts")
        .agg(
            totals=pl.len(),
            below=(actual < pl.col("low")).mean().round(3),
            above=(actual > pl.col("high")).mean().round(3),
            mean_ratio=(pl.sum("mean") / actual.sum()).round(3),
        )
        .sort("efforts")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state_directories", metavar="STATE", nargs="+", type=Path)
    for state_directory in parser.parse_args().state_directories:
        print(state_directory)
        print(score_totals(load_day_end_forecasts(state_directory)).write_csv(separator="\t"))


if __name__ == "__main__":
    main()
