"""How well gaps in exports are found without declared totals: a complete log is split by known schemes and read."""

import argparse
import json
import tempfile
from pathlib import Path

import polars as pl

from ripplecast.streams.config.settings import Settings
from ripplecast.streams.ingest.discovery import find_log_files
from ripplecast.streams.ingest.event_log import read_event_log

WEEK_MS = 7 * 86_400_000
PART_COUNT = 8


def split_feedback(efforts: pl.DataFrame, feedback: pl.DataFrame) -> dict[str, list[pl.DataFrame]]:
    """Return the files of `feedback` for each splitting scheme. The first four schemes lose no rows."""
    boundaries = [efforts["ts"].quantile(part / PART_COUNT, "lower") for part in range(1, PART_COUNT)]
    launch, arrival = (pl.sum_horizontal(pl.col(name) >= cut for cut in boundaries) for name in ("launch", "ts"))
    rows = feedback.join(efforts.select("effort_id", "brand_id", launch="ts"), on="effort_id")
    rows = rows.with_columns(launched=launch, arrived=arrival, brands=pl.col("brand_id").rank("dense") % PART_COUNT)
    return {
        "rotated by time": rows.partition_by("arrived"),
        "round-robin": [rows.gather_every(PART_COUNT, offset) for offset in range(PART_COUNT)],
        "split by brand": rows.partition_by("brands"),
        "split by launch": rows.partition_by("launched"),
        "one part missing": rows.filter(pl.col("launched") != PART_COUNT // 2).partition_by("launched"),
        "each part cut at its end": rows.filter(pl.col("arrived") <= pl.col("launched")).partition_by("launched"),
    }


def find_incomplete_efforts(efforts: pl.DataFrame, parts: list[pl.DataFrame]) -> set[str]:
    """Return the ids of the efforts that ingest marks as incomplete, given the feedback files `parts`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        efforts.write_parquet(Path(temporary_directory, "efforts.parquet"))
        for index, part in enumerate(parts):
            part.write_parquet(Path(temporary_directory, f"feedback-{index}.parquet"))
        log = read_event_log(
            find_log_files([Path(temporary_directory)], {}, Settings()),
            Settings(),
            Path(temporary_directory),
            lambda _: None,
        )
        return set(pl.concat(block.filter("incomplete") for block in log.iter_blocks("feedback", 10**6))["effort_id"])


def measure_gap_detection(directory: Path) -> dict[str, dict[str, int]]:
    """Count the efforts that lost feedback, and the true and false detections, for each scheme."""
    efforts, feedback = (
        pl.read_parquet(directory / f"{name}.parquet").with_columns(pl.col("ts").dt.epoch("ms"))
        for name in ("efforts", "feedback")
    )
    schemes, results = split_feedback(efforts, feedback.with_row_index("event_id")), {}
    first_week = pl.concat(schemes["split by brand"]).filter(pl.col("ts") <= pl.col("launch") + WEEK_MS)
    for scheme, parts in schemes.items():
        truncated = set(first_week.join(pl.concat(parts), on="event_id", how="anti")["effort_id"])
        found = find_incomplete_efforts(efforts, parts)
        results[scheme] = {
            "damaged": len(truncated),
            "found": len(found & truncated),
            "others marked": len(found - truncated),
        }
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a directory with efforts.parquet and feedback.parquet")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    result = measure_gap_detection(arguments.directory)
    print(json.dumps(result) if arguments.json else "\n".join(f"{name}: {value}" for name, value in result.items()))
