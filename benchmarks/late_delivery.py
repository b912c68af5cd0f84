"""Forecast accuracy when a log is delivered late, beside that of on-time delivery.

Up to 2,000 efforts before the median launch are replayed in order. Later events are delivered by `received_at`, for at
most `--deliveries` deliveries, and the efforts that they launch are scored against the counts of the whole log.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS
from ripplecast.streams.config.settings import Settings
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.schema.forecasts import Forecast

POLL_INTERVAL_MS, OUTAGE_MS, LIFETIME_MS = 15 * MINUTE_MS, 6 * HOUR_MS, 7 * DAY_MS
SCORED_AGES_S = (0, 600, 3600, 28_800)
MAX_HISTORY_EFFORTS = 2000
FILE_NAMES = ("efforts", "feedback")


def add_delivery_times(events: pl.DataFrame, scenario: str, delivery_count: int) -> pl.DataFrame:
    """Return the `events` of the first `delivery_count` deliveries of `scenario`, with their `received_at`."""
    if scenario == "poller":
        times_ms = (events["ts"] // POLL_INTERVAL_MS + 1) * POLL_INTERVAL_MS
    else:  # efforts are on time; each response is 1 to 15 minutes late. Whole minutes limit the number of blocks.
        delays_ms = np.random.default_rng(0).integers(MINUTE_MS, 14 * MINUTE_MS, events.height)
        delays_ms[events["file"] == "efforts"] = 0
        times_ms = ((events["ts"] + delays_ms) // MINUTE_MS + 1) * MINUTE_MS
    end_ms = times_ms.unique().sort()[:delivery_count][-1]
    events = events.with_columns(received_at=times_ms).filter(pl.col("received_at") <= end_ms)
    if scenario == "poller":  # the outage begins just before the median launch of the window
        launches_ms = events.filter(file="efforts")["received_at"].sort()
        start_ms, received_at = launches_ms[len(launches_ms) // 2], pl.col("received_at")
        is_delayed = received_at.is_between(start_ms, start_ms + OUTAGE_MS)
        events = events.with_columns(received_at=pl.when(is_delayed).then(start_ms + OUTAGE_MS).otherwise(received_at))
    return events


def replay_events(events: pl.DataFrame, directory: Path, updates: bool) -> pl.DataFrame:
    """Add `events` to the replay in `directory`, and return the last horizon of each new message."""
    forecasts_path = directory / "forecasts.jsonl"
    start_offset = forecasts_path.stat().st_size if forecasts_path.exists() else 0
    with tempfile.TemporaryDirectory() as log_directory:
        for name in FILE_NAMES:
            events.filter(file=name).drop("file").write_parquet(Path(log_directory, f"{name}.parquet"))
        run_replay([Path(log_directory)], directory, Settings(), updates=updates)
    with forecasts_path.open("rb") as file:
        file.seek(start_offset)
        rows = [
            (message.effort_id, message.trigger, message.age_s, last.estimate, last.quantiles.p10, last.quantiles.p90)
            for message in map(msgspec.json.Decoder(Forecast).decode, file)
            for last in message.horizons[-1:]
        ]
    return pl.DataFrame(rows, ["effort_id", "trigger", "age_s", "estimate", "lower", "upper"], orient="row")


def compute_tail_shares(updates: pl.DataFrame) -> dict[str, float]:
    """Return the shares of outcomes below the 0.1 and above the 0.9 quantile of `updates`."""
    tails = updates.select(below=pl.col("count") < pl.col("lower"), above=pl.col("count") > pl.col("upper"))
    return {"count": updates.height, **{column.name: round(column.sum() / max(len(column), 1), 3) for column in tails}}


def measure_delivery(directory: Path, scenario: str, delivery_count: int, on_time_updates: bool) -> dict[str, object]:
    """Score the checkpoints and the updates of the log in `directory` under `scenario`."""
    efforts, feedback = (
        pl.read_parquet(directory / f"{name}.parquet").with_columns(pl.col("ts").dt.epoch("ms"), file=pl.lit(name))
        for name in FILE_NAMES
    )
    events = pl.concat([efforts, feedback], how="diagonal_relaxed").drop("feedback_total", strict=False)
    start_ms = efforts["ts"].sort()[efforts.height // 2]
    history_start_ms = efforts["ts"].sort()[max(efforts.height // 2 - MAX_HISTORY_EFFORTS, 0)]
    ids = efforts.filter(pl.col("ts") >= history_start_ms)["effort_id"]
    events = events.filter(pl.col("effort_id").is_in(ids.implode()))
    history = events.filter(pl.col("ts") < start_ms)
    window = add_delivery_times(events.filter(pl.col("ts") >= start_ms), scenario, delivery_count)
    last_launch_ms = min(window["ts"].max() - 9 * HOUR_MS, events["ts"].max() - LIFETIME_MS)
    outcomes = (
        efforts.filter(pl.col("ts").is_between(start_ms, last_launch_ms))
        .select("effort_id", launch="ts")
        .join(feedback.select("effort_id", "ts"), on="effort_id", how="left")
        .group_by(pl.col("effort_id").cast(pl.String))
        .agg(count=(pl.col("ts") - pl.col("launch") <= LIFETIME_MS).sum())
    )
    with tempfile.TemporaryDirectory() as name:
        replay_events(history, Path(name, "on-time"), updates=False)
        shutil.copytree(Path(name, "on-time"), Path(name, "late"))
        on_time = replay_events(window.drop("received_at"), Path(name, "on-time"), on_time_updates)
        late = replay_events(window, Path(name, "late"), updates=True)
    on_time, late = (messages.join(outcomes, on="effort_id") for messages in (on_time, late))
    squared_error = (pl.col("estimate").log1p() - pl.col("count").log1p()) ** 2
    errors = [
        [
            messages.filter(trigger="checkpoint", age_s=age_s).select(squared_error.mean()).item()
            for age_s in SCORED_AGES_S
        ]
        for messages in (on_time, late)
    ]
    updates = late.filter(trigger="update")
    return {
        "efforts": outcomes.height,
        "error over on-time, by age_s": dict(
            zip(SCORED_AGES_S, np.divide(*errors[::-1]).round(3).tolist(), strict=True)
        ),
        "updates": compute_tail_shares(updates),
        "updates in the first hour": compute_tail_shares(updates.filter(pl.col("age_s") <= 3600)),
        **({"on-time updates": compute_tail_shares(on_time.filter(trigger="update"))} if on_time_updates else {}),
        "corrections": late.filter(trigger="correction").height,
    }


def main() -> None:
    """Print one JSON line for each log."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path, help="directories with efforts.parquet and feedback.parquet")
    parser.add_argument("--scenario", choices=["poller", "random"], default="poller")
    parser.add_argument("--deliveries", type=int, default=1500)
    parser.add_argument("--on-time-updates", action="store_true", help="also score these; one block for each event")
    arguments = parser.parse_args()
    for directory in arguments.logs:
        result = measure_delivery(directory, arguments.scenario, arguments.deliveries, arguments.on_time_updates)
        print(json.dumps({"log": directory.name, **result}), flush=True)


if __name__ == "__main__":
    main()
