"""The cost of adding one day, with late and repeated rows, to a replay with one and with ten times the history.

The log is synthetic, with the same traffic every day. The day's export repeats the previous day, lists the efforts of
the past week again, and brings 1% of that week's feedback late.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from processes import RIPPLECAST_EXECUTABLE, measure_command

from ripplecast.core.time import DAY_MS

_END_MS = 1_735_689_600_000  # 2025-01-01, the start of the added day
_LATE_FRACTION = 0.01


def generate_history(day_count: int, efforts_per_day: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the efforts and the feedback of `day_count` days and of the added day."""
    generator, count = np.random.default_rng(0), (day_count + 1) * efforts_per_day
    launches_ms = _END_MS + generator.integers(-day_count * DAY_MS, DAY_MS, count)
    efforts = pl.DataFrame({"effort_id": range(count), "brand_id": generator.integers(0, 20, count), "ts": launches_ms})
    indices = np.repeat(np.arange(count), generator.poisson(generator.lognormal(3, 1, count)))
    delays_ms = (generator.lognormal(-2, 1.5, len(indices)).clip(max=7) * DAY_MS).astype(int)
    feedback = pl.DataFrame(
        {
            "effort_id": indices,
            "user_id": generator.integers(0, 50_000, len(indices)),
            "ts": launches_ms[indices] + delays_ms,
            "is_late": generator.random(len(indices)) < _LATE_FRACTION,
        }
    )
    return efforts, feedback.filter(pl.col("ts") < _END_MS + DAY_MS)


def measure_daily_replay(day_count: int, efforts_per_day: int, directory: Path) -> dict[str, object]:
    """Replay `day_count` days, and then the added day, into `directory`. Return the cost of each command."""
    efforts, feedback = generate_history(day_count, efforts_per_day)
    time_ms = pl.col("ts")
    is_late = pl.col("is_late") & (time_ms >= _END_MS - 7 * DAY_MS)
    exports = {
        "history": (efforts.filter(time_ms < _END_MS), feedback.filter(time_ms < _END_MS, ~is_late)),
        "day": (
            efforts.filter(time_ms >= _END_MS - 7 * DAY_MS),
            feedback.filter((time_ms >= _END_MS - DAY_MS) | is_late),
        ),
    }
    result: dict[str, object] = {"efforts": len(efforts), "feedback": len(feedback)}
    for name, (export_efforts, export_feedback) in exports.items():
        (directory / name).mkdir()
        export_efforts.write_parquet(directory / name / "efforts.parquet")
        export_feedback.drop("is_late").write_parquet(directory / name / "feedback.parquet")
        _, result[name] = measure_command(RIPPLECAST_EXECUTABLE, "replay", directory / name, "--out", directory / "out")
    counted = json.loads((directory / "out/summary.json").read_text())["feedback"]["counted"]
    assert counted == len(feedback), f"{counted} of {len(feedback)} responses were counted"
    return result


def main() -> None:
    """Print the costs as JSON, by the number of days in the history."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=36, help="the shorter history")
    parser.add_argument("--efforts-per-day", type=int, default=100)
    arguments = parser.parse_args()
    results = {}
    for day_count in (arguments.days, 10 * arguments.days):
        with tempfile.TemporaryDirectory() as directory:
            results[day_count] = measure_daily_replay(day_count, arguments.efforts_per_day, Path(directory))
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
