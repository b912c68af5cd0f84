"""Whether the users' affinities γ would improve the forecasts.

Each LOG is a directory with `efforts.parquet` and `feedback.parquet`. A ridge regression on the γ of the responders so
far corrects the published forecasts. It is fitted on the earlier half of the finished efforts and scored on the rest.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from short_logs import HORIZONS_S, SCORED_AGES_S, iterate_held_out_logs, replay_log

RECENT_EFFORT_COUNT = 100
RIDGE_PENALTY = 30.0


def compute_affinities(log: Path) -> pl.DataFrame:
    """Return each first response with its `delay_ms`, and the user's γ for the brand from earlier responses alone."""
    time_ms = pl.col("ts").dt.epoch("ms")
    efforts = pl.read_parquet(log / "efforts.parquet").select("effort_id", "brand_id", launch_ms=time_ms)
    efforts = efforts.sort("launch_ms").with_columns(
        start_ms=pl.col("launch_ms").shift(RECENT_EFFORT_COUNT, fill_value=0).over("brand_id"),
        effort_count=pl.int_range(pl.len()).clip(1, RECENT_EFFORT_COUNT).over("brand_id"),
    )
    keys = ["brand_id", "user_id"]
    responses = (
        pl.read_parquet(log / "feedback.parquet")
        .drop_nulls("user_id")
        .group_by("effort_id", "user_id")
        .agg(time_ms=time_ms.min())
        .join(efforts, on="effort_id")
        .with_columns(delay_ms=pl.col("time_ms") - pl.col("launch_ms"))
        .filter(pl.col("delay_ms") <= HORIZONS_S[-1] * 1000)
        .sort("time_ms")
        .with_columns(earlier_count=pl.int_range(pl.len()).over(keys))
    )
    expired = responses.select(*keys, start_ms="time_ms", expired_count=pl.col("earlier_count") + 1)
    responses = responses.sort("start_ms").join_asof(expired, on="start_ms", by=keys, check_sortedness=False)
    recent_count = (pl.col("earlier_count") - pl.col("expired_count").fill_null(0)).clip(0)
    return responses.select("effort_id", "delay_ms", affinity=(recent_count / pl.col("effort_count")).clip(0, 1))


def measure_error_ratio(forecasts: pl.DataFrame, affinities: pl.DataFrame) -> float:
    """Return the error with γ over the error without, as a geometric mean over the ages after the launch."""
    ratios, affinity = [], pl.col("affinity")
    for age_s in SCORED_AGES_S[1:]:
        features = (
            affinities.filter(pl.col("delay_ms") <= age_s * 1000)
            .group_by("effort_id")
            .agg(
                total=affinity.sum().log1p(),
                average=affinity.sqrt().mean(),
                largest=affinity.max(),
                occasional=(affinity < 0.05).sum().log1p() - pl.len().log1p(),
            )
        )
        rows = forecasts.filter(age_s=age_s).drop_nulls("final").select("effort_id", "ts", "final", "estimate")
        rows = rows.join(features, on="effort_id", how="left").sort("ts", "effort_id").fill_null(0)
        residuals, inputs = (rows["final"].log1p() - rows["estimate"].log1p()).to_numpy(), rows[:, 4:].to_numpy()
        split = len(rows) // 2
        inputs = (inputs - inputs[:split].mean(axis=0)) / (inputs[:split].std(axis=0) + 1e-9)
        gram = inputs[:split].T @ inputs[:split] + RIDGE_PENALTY * np.eye(inputs.shape[1])
        corrected = residuals - inputs @ np.linalg.solve(gram, inputs[:split].T @ residuals[:split])
        ratios.append(np.mean(corrected[split:] ** 2) / np.mean(residuals[split:] ** 2))
    return float(np.exp(np.log(ratios).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", metavar="LOG", nargs="+", type=Path)
    for log in iterate_held_out_logs(parser.parse_args().logs):
        print(log.name, round(measure_error_ratio(replay_log(log), compute_affinities(log)), 3))


if __name__ == "__main__":
    main()
