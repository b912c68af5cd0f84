"""Learns the correction's defaults across logs, and measures short logs with each scored log left out of them.

Each LOG is a directory with `efforts.parquet` and `feedback.parquet`. Windows of consecutive efforts from its later
half are replayed alone, and their error is compared with that of the same efforts in the whole log.
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgspec
import numpy as np
import polars as pl

from ripplecast.models.feedback import correction
from ripplecast.models.feedback.defaults import DEFAULTS_PATH, StoredDefaults, interpolate_defaults
from ripplecast.models.feedback.features import FEATURE_COUNT
from ripplecast.streams.analysis.labels import compute_outcomes
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.layout import get_layout
from ripplecast.streams.feedback.queries.history import History, load_history
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader

SETTINGS = create_settings()
HORIZONS_S = SETTINGS.horizons_s
TIMELINE = get_layout(HORIZONS_S).timeline
SCORED_AGES_S = (0, *HORIZONS_S[:3])
WINDOW_COUNT, WINDOW_SIZE = 4, 100
SLOPE_SHRINKAGE = 0.5  # logs differ about as much as they agree


@contextmanager
def use_defaults(defaults: StoredDefaults) -> Iterator[None]:
    """Replace the packaged defaults by `defaults`."""
    with patch.object(correction, "get_defaults", return_value=interpolate_defaults(defaults, TIMELINE)):
        yield


def replay_history(log: Path, feedback: bool = False) -> History:
    """Replay `log` and return its history, with the responses if `feedback` is set."""
    with TemporaryDirectory() as directory:
        run_replay([log], Path(directory), SETTINGS)
        with DirectoryShardReader(Path(directory, "state")) as shard_reader:
            return load_history(shard_reader, feedback=feedback)


def replay_log(log: Path) -> pl.DataFrame:
    """Return each forecast of the last horizon for the complete efforts of `log`, with `ts` and the count `final`."""
    history = replay_history(log)
    efforts = compute_outcomes(history).select("effort_id", "ts", "final")
    return history.forecasts.filter(horizon_s=HORIZONS_S[-1]).join(efforts, on="effort_id")


def learn_parameters(log: Path) -> StoredDefaults:
    """Replay `log` with neutral defaults, and return its own mean increments and final slopes."""
    pairs, fit, fits = TIMELINE.stage_horizon_pairs, correction.fit_correction, {}
    zero_slopes = np.zeros((len(pairs[0]), FEATURE_COUNT - 1)).tolist()

    def record_fit(statistics, *arguments):
        fits.update(statistics=statistics, model=fit(statistics, *arguments))
        return fits["model"]

    neutral = StoredDefaults(HORIZONS_S, [0.3] * len(HORIZONS_S), zero_slopes)
    with use_defaults(neutral), patch("ripplecast.models.feedback.estimator.fit_correction", record_fit):
        replay_history(log)
    effort_counts, start_totals, end_totals = fits["statistics"].increment_totals
    increments = (end_totals - start_totals) / effort_counts
    return StoredDefaults(HORIZONS_S, increments.tolist(), fits["model"].checkpoints.weights[pairs][:, 1:, 0].tolist())


def pool_parameters(parameters: list[StoredDefaults]) -> StoredDefaults:
    """Return the defaults: the median of each parameter over the logs, which no single log can dominate."""
    increments = np.median([log.increments for log in parameters], axis=0)
    slopes = SLOPE_SHRINKAGE * np.median([log.slopes for log in parameters], axis=0)
    return StoredDefaults(HORIZONS_S, increments.round(3).tolist(), (slopes.round(3) + 0.0).tolist())


def iterate_held_out_logs(logs: list[Path]) -> Iterator[Path]:
    """Yield each of `logs` while the defaults are those of the others. A single log gets the packaged defaults."""
    if len(set(logs)) < 2:
        yield logs[0]
        return
    parameters = {log: learn_parameters(log) for log in logs}
    for log in parameters:
        with use_defaults(pool_parameters([parameters[other] for other in parameters if other != log])):
            yield log


def replay_windows(log: Path, effort_ids: pl.Series) -> pl.DataFrame:
    """Replay evenly spaced windows of `effort_ids`, each alone, and return their forecasts without `final`."""
    forecasts = []
    for start in np.linspace(0, len(effort_ids) - WINDOW_SIZE, WINDOW_COUNT).astype(int).tolist():
        in_window = pl.col("effort_id").is_in(effort_ids[start : start + WINDOW_SIZE].implode())
        with TemporaryDirectory() as directory:
            for name in ("efforts.parquet", "feedback.parquet"):
                pl.scan_parquet(log / name).filter(in_window).sink_parquet(Path(directory, name))
            forecasts.append(replay_log(Path(directory)).drop("final"))
    return pl.concat(forecasts)


def measure_log(log: Path) -> dict[str, object]:
    """Return the windows' error over the whole log's, and the total of `mean` over the actual total, by age."""
    whole = replay_log(log).drop_nulls("final")
    effort_ids = whole.filter(age_s=0).sort("ts", "effort_id")["effort_id"]
    windows = replay_windows(log, effort_ids[len(effort_ids) // 2 :])
    pairs = windows.filter(pl.col("age_s").is_in(SCORED_AGES_S)).join(whole, on=["effort_id", "age_s"], suffix="_whole")
    window_error, whole_error = (
        (pl.col(name).log1p() - pl.col("final").log1p()).pow(2).mean() for name in ("estimate", "estimate_whole")
    )
    error_ratios = pairs.group_by("age_s").agg(ratio=window_error / whole_error).sort("age_s")["ratio"]
    total_ratios = whole.group_by("age_s").agg(ratio=pl.sum("mean") / pl.sum("final")).sort("age_s")["ratio"]
    return {
        "window_error_ratio": float(np.exp(error_ratios.log().mean())),
        "window_error_ratio_by_age": error_ratios.to_list(),
        "total_ratio_by_age": total_ratios.to_list(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", metavar="LOG", nargs="+", type=Path)
    parser.add_argument("--write-defaults", action="store_true", help=f"write {DEFAULTS_PATH.name} and stop")
    arguments = parser.parse_args()
    if arguments.write_defaults:
        content = msgspec.json.encode(pool_parameters(list(map(learn_parameters, arguments.logs))))
        DEFAULTS_PATH.resolve().write_bytes(content.replace(b"],", b"],\n") + b"\n")
        return
    results = {log.name: measure_log(log) for log in iterate_held_out_logs(arguments.logs)}
    overall_ratio = np.exp(np.mean([np.log(result["window_error_ratio"]) for result in results.values()]))
    for name, result in (results | {"window_error_ratio": overall_ratio}).items():
        print(name, json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 3)))


if __name__ == "__main__":
    main()
