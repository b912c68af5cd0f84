"""The error of each kind's forecast from polled counts, beside that of LightGBM on the same polls.

LOG is a directory with efforts.parquet and counts.parquet, and STATE that of its replay with horizons that include 1h
and 4h. The later half of the efforts whose polls reach the last horizon is scored, on log(1 + count).
"""

import argparse
from itertools import pairwise
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from forecast_accuracy import LIGHTGBM_PARAMETERS, REFIT_COUNT

from ripplecast.streams.feedback.queries.history import format_count_column, load_history
from ripplecast.streams.feedback.queries.series import list_kinds
from ripplecast.streams.service.directory_reader import DirectoryShardReader

AGES_S = (0, 3600, 4 * 3600)


def build_poll_features(efforts: pl.DataFrame, polls: pl.DataFrame, age_s: int) -> pl.DataFrame:
    """Return every kind's latest count at half, three quarters and all of `age_s`, and the age of the last one."""
    features = efforts.select("effort_id")
    for (kind,), kind_polls in (
        polls.filter(pl.col("age_s") <= age_s).sort("age_s").partition_by("kind", as_dict=True).items()
    ):
        columns = {
            f"{kind} {share}": pl.col("count").filter(pl.col("age_s") <= age_s * share).last()
            for share in (0.5, 0.75, 1)
        }
        latest = kind_polls.group_by("effort_id").agg(**columns, **{f"{kind} age": pl.last("age_s")})
        features = features.join(latest, on="effort_id", how="left", maintain_order="left")
    return features.drop("effort_id").fill_null(0)


def build_launch_features(efforts: pl.DataFrame, lifetime_s: int) -> pl.DataFrame:
    """Return the time, the text's length, and the mean `y_true` of the brand's and category's last 100 outcomes."""
    for key in ("brand_id", "category"):
        means = pl.col("y_true").rolling_mean(100, min_samples=1).over(key).alias(f"{key} mean")
        finished = efforts.select(key, pl.col("ts") + lifetime_s * 1000, means)
        efforts = efforts.join_asof(finished, on="ts", by=key, check_sortedness=False)
    days = pl.col("ts") / 86_400_000
    return efforts.select(
        "brand_id mean", "category mean", pl.col("text").str.len_chars(), time=days % 1, day=(days // 1 + 3) % 7
    )


def predict_growth(features: np.ndarray, growth: np.ndarray, launches_ms: np.ndarray, lifetime_s: int) -> np.ndarray:
    """Predict `growth` for the later half of the efforts, each fold from those that had finished before it."""
    predictions = []
    for start, stop in pairwise(np.linspace(len(growth) // 2, len(growth), REFIT_COUNT + 1).astype(int)):
        train = slice(launches_ms.searchsorted(launches_ms[start] - lifetime_s * 1000, "right"))
        model = lightgbm.train(LIGHTGBM_PARAMETERS, lightgbm.Dataset(features[train], growth[train]), 200)
        predictions.append(model.predict(features[start:stop]))
    return np.concatenate(predictions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", metavar="LOG", type=Path)
    parser.add_argument("state", metavar="STATE", type=Path)
    arguments = parser.parse_args()
    with DirectoryShardReader(arguments.state) as reader:
        histories = {kind: load_history(reader, feedback=False, kind=kind) for kind in list_kinds(reader)}
    rows = []
    for kind, history in histories.items():
        lifetime_s = history.horizons_s[-1]
        outcomes = history.counts.select(
            "effort_id", y_true=pl.col(format_count_column(lifetime_s)).log1p()
        ).drop_nulls()
        efforts = history.efforts.filter(pl.col("ts") + lifetime_s * 1000 <= history.clock)
        efforts = efforts.join(outcomes, on="effort_id", maintain_order="left")
        polls = pl.read_parquet(arguments.log / "counts.parquet").join(efforts["effort_id", "ts"], on="effort_id")
        polls = polls.with_columns(age_s=(pl.col("ts").dt.epoch("ms") - pl.col("ts_right")) / 1000)
        for age_s in AGES_S:
            forecasts = history.forecasts.filter(age_s=age_s, horizon_s=lifetime_s)
            joined = efforts.join(forecasts, on="effort_id", how="left", maintain_order="left")
            growth = (joined["y_true"] - joined["observed"].fill_null(0).clip(0).log1p()).to_numpy()
            features = build_launch_features(efforts, lifetime_s).hstack(
                build_poll_features(efforts, polls, age_s).get_columns()
            )
            predicted = predict_growth(features.to_numpy(), growth, efforts["ts"].to_numpy(), lifetime_s)
            scored = joined[len(joined) // 2 :]
            rows.append(
                {
                    "kind": kind,
                    "age_s": age_s,
                    "error": ((scored["estimate"].log1p() - scored["y_true"]) ** 2).mean(),
                    "lightgbm": np.mean((predicted - growth[len(joined) // 2 :]) ** 2),
                    "below": (scored["y_true"] < scored["q0.1"].log1p() - 1e-9).mean(),
                    "above": (scored["y_true"] > scored["q0.9"].log1p() + 1e-9).mean(),
                }
            )
    results = pl.DataFrame(rows)
    print(results.write_csv(separator="\t", float_precision=3))
    ratio = (pl.col("error") / pl.col("lightgbm")).log().mean().exp()
    print(
        results.select(ratio.alias("error / lightgbm"), pl.mean("below", "above")).write_csv(
            separator="\t", float_precision=3
        )
    )


if __name__ == "__main__":
    main()
