"""The error of the forecasts for the last horizon beside LightGBM's, and what each part of the model contributes.

Each LOG is a directory that `ripplecast replay` reads. The later half of its finished efforts is scored, with
defaults learned from the other logs.
"""

import argparse
import json
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import lightgbm
import numpy as np
import polars as pl
from short_logs import iterate_held_out_logs, replay_history

from ripplecast.core.ids import hash_names
from ripplecast.models.feedback import estimator, features
from ripplecast.models.feedback.correction import build_ridge_prior
from ripplecast.models.feedback.regression import RegressionModel
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback import checkpoints
from ripplecast.streams.feedback.queries.history import History

SETTINGS = create_settings()
AGES_S, LIFETIME_S = (0, *SETTINGS.horizons_s[:3]), SETTINGS.horizons_s[-1]
LEVELS = (0.1, 0.5, 0.9)
REFIT_COUNT = 5
LIGHTGBM_PARAMETERS = {
    "num_leaves": 12,
    "min_data_in_leaf": 15,
    "learning_rate": 0.03,
    "num_threads": 1,
    "verbosity": -1,
}


class Ablation:
    """Patches a replay to repeat each forecast with a correction that is fitted without each feature group."""

    def __init__(self) -> None:
        self._columns: dict[str, slice] = {}
        self._fits: dict[str, RegressionModel] = {}
        self._log_counts: dict[str, np.ndarray] = {}
        self.predictions: dict[str, dict[tuple[int, int], float]] = defaultdict(dict)

    def __enter__(self) -> None:
        for module, name, wrapper in (
            (features, "build_feature_groups", self._build_feature_groups),
            (estimator, "fit_correction", self._fit_correction),
            (estimator, "predict_checkpoint", self._predict_checkpoint),
            (checkpoints, "build_forecast_records", self._build_forecast_records),
        ):
            patch.object(module, name, partial(wrapper, getattr(module, name))).start()

    def __exit__(self, *_: object) -> None:
        patch.stopall()

    def _build_feature_groups(self, original, *arguments):
        groups = original(*arguments)
        ends = np.cumsum([1, *map(len, groups.values())])
        self._columns = {name: slice(*ends[index : index + 2]) for index, name in enumerate(groups)}
        return groups

    def _fit_correction(self, original, statistics, timeline, previous=None):
        prior = build_ridge_prior(statistics, timeline)
        for name, columns in self._columns.items():
            gram = statistics.checkpoints.gram.copy()
            gram[:, columns] = gram[:, :, columns] = 0
            slopes = prior.slopes.copy()
            slopes[:, columns.start - 1 : columns.stop - 1] = 0
            self._fits[name] = RegressionModel.fit(
                replace(statistics.checkpoints, gram=gram),
                timeline,
                self._fits.get(name),
                prior._replace(slopes=slopes),
            )
        return original(statistics, timeline, previous)

    def _predict_checkpoint(self, original, rows, stages, correction, timeline):
        details = original(rows, stages, correction, timeline)
        self._log_counts = {"the whole correction": details.baseline[:, -1]}
        for name, fit in self._fits.items():
            without = replace(correction, checkpoints=fit)
            self._log_counts[name] = original(rows, stages, without, timeline).prediction.log_count[:, -1]
        return details

    def _build_forecast_records(self, original, forecasts, layout, efforts, ages):
        keys = list(zip(efforts.tolist(), (ages // 1000).tolist(), strict=True))
        for name, log_counts in self._log_counts.items():
            self.predictions[name].update(zip(keys, log_counts.tolist(), strict=True))
        return original(forecasts, layout, efforts, ages)


def select_finished_efforts(history: History) -> pl.DataFrame:
    """Return the finished efforts, with log(1 + count) at each required age in a column named after that age."""
    ages = {LIFETIME_S, *(age * share for age in AGES_S for share in (0.1, 0.25, 0.5, 0.75, 0.9, 1))}
    log_counts = history.feedback.group_by("effort_id").agg(
        (pl.col("delay_ms") <= age * 1000).sum().log1p().alias(f"{age:g}") for age in ages
    )
    efforts = history.efforts.filter(~pl.col("incomplete"), pl.col("ts") + LIFETIME_S * 1000 <= history.clock)
    efforts = efforts.join(log_counts, on="effort_id", how="left", maintain_order="left")
    return efforts.with_columns(pl.col(*(f"{age:g}" for age in ages)).fill_null(0))


def build_launch_features(efforts: pl.DataFrame) -> np.ndarray:
    """Return LightGBM's features that are known at each effort's launch."""
    for name, age, window in (("long_term_mean", LIFETIME_S, 100), ("recent_mean", AGES_S[-1], 10)):
        mean = pl.col(f"{age:g}").rolling_mean(window, min_samples=1).over("brand_id")
        past = efforts.select("brand_id", pl.col("ts") + age * 1000, mean.alias(name))
        efforts = efforts.join_asof(past, on="ts", by="brand_id", check_sortedness=False)
    days, text = pl.col("ts") / 86_400_000, pl.col("text").fill_null("")
    columns = [
        *(days % 1, days.floor() % 7, days.diff().over("brand_id"), "long_term_mean", "recent_mean"),
        *(pl.col("brand_id").rank("dense"), pl.col("kind").rank("dense")),
        *(text.str.len_chars(), text.str.contains(r"\?")),
    ]
    return efforts.select(**{f"x{index}": column for index, column in enumerate(columns)}).cast(pl.Float64).to_numpy()


def predict_with_lightgbm(
    efforts: pl.DataFrame, launch_features: np.ndarray, age: int, **objective: object
) -> np.ndarray:
    """Predict the later half, refitting before each fifth of it on the efforts that had finished by then."""
    counts = np.column_stack([efforts[f"{age * share:g}"] for share in (0.1, 0.25, 0.5, 0.75, 0.9, 1)])
    inputs, growth = np.hstack([counts, launch_features]), efforts[f"{LIFETIME_S:g}"].to_numpy() - counts[:, -1]
    launches, predictions = efforts["ts"].to_numpy(), []
    for rows in np.array_split(np.arange(efforts.height // 2, efforts.height), REFIT_COUNT):
        past = launches + LIFETIME_S * 1000 <= launches[rows[0]]
        trees = lightgbm.train(LIGHTGBM_PARAMETERS | objective, lightgbm.Dataset(inputs[past], growth[past]), 200)
        predictions.append(counts[rows, -1] + np.maximum(trees.predict(inputs[rows]), 0))
    return np.concatenate(predictions)


def compute_pinball_loss(y_true: np.ndarray, quantiles: list[np.ndarray]) -> float:
    """Return the mean pinball loss of `quantiles`, one array for each of `LEVELS`."""
    return np.mean([(y_true - q) * (level - (y_true < q)) for level, q in zip(LEVELS, quantiles, strict=True)])


def measure_accuracy(log: Path, parts: bool) -> dict[str, object]:
    """Replay `log` and score its forecasts; with `parts`, also score each ablation."""
    ablation = Ablation()
    with ablation if parts else nullcontext():
        history = replay_history(log, feedback=True)
    efforts = select_finished_efforts(history)
    scored, launch_features = efforts[efforts.height // 2 :], build_launch_features(efforts)
    y_true, ids = scored[f"{LIFETIME_S:g}"].to_numpy(), hash_names(scored["effort_id"]).tolist()
    ages, error_ratios = [], defaultdict(list)
    for age in AGES_S:
        predictions = history.forecasts.filter(age_s=age, horizon_s=LIFETIME_S)
        predictions = scored[["effort_id"]].join(predictions, on="effort_id", maintain_order="left")
        estimate, *quantiles = (
            np.log1p(predictions[name].to_numpy()) for name in ("estimate", *(f"q{q}" for q in LEVELS))
        )
        lightgbm_quantiles = [
            predict_with_lightgbm(efforts, launch_features, age, objective="quantile", alpha=level) for level in LEVELS
        ]
        error = np.mean((estimate - y_true) ** 2)
        ages.append(
            {
                "error": error,
                "lightgbm_error": np.mean((predict_with_lightgbm(efforts, launch_features, age) - y_true) ** 2),
                "pinball_ratio": compute_pinball_loss(y_true, quantiles)
                / compute_pinball_loss(y_true, lightgbm_quantiles),
                "below_q0.1": np.mean(y_true < quantiles[0] - 1e-9),
                "above_q0.9": np.mean(y_true > quantiles[-1] + 1e-9),
            }
        )
        for name, log_counts in ablation.predictions.items():
            error_ratios[name].append(np.mean(([log_counts[effort, age] for effort in ids] - y_true) ** 2) / error)
    return {
        "efforts_scored": scored.height,
        "by_age_s": dict(zip(AGES_S, ages, strict=True)),
        "error_ratio": compute_geometric_mean([age["error"] / age["lightgbm_error"] for age in ages]),
        "pinball_ratio": compute_geometric_mean([age["pinball_ratio"] for age in ages]),
        **{tail: np.mean([age[tail] for age in ages]) for tail in ("below_q0.1", "above_q0.9")},
        "error_ratio_without": {name: compute_geometric_mean(ratios) for name, ratios in error_ratios.items()},
    }


def compute_geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.log(values).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", metavar="LOG", nargs="+", type=Path)
    parser.add_argument("--parts", action="store_true", help="also refit without each part of the model")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = {log.name: measure_accuracy(log, arguments.parts) for log in iterate_held_out_logs(arguments.logs)}
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 3))
    if arguments.json:
        return print(json.dumps(rounded))
    for name, result in rounded.items():
        print(name)
        for metric, value in result.items():
            print(f"  {metric}: {value}")


if __name__ == "__main__":
    main()
