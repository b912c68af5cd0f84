"""Writes a generated log in batches, so that its size is not limited by memory."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import polars as pl

from ...core.time import DAY_MS

LogFormat = Literal["jsonl", "csv", "parquet"]
START_MS = 1_704_067_200_000  # Monday 2024-01-01 UTC
DURATION_MS = 150 * DAY_MS


def write_log(output_directory: Path, name: str, batches: Iterable[pl.DataFrame], format: LogFormat) -> int:
    """Write one or more `batches`, with `ts` in Unix ms, to `output_directory/name.format`. Return the row count."""
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / f"{name}.{format}"
    converted = (batch.with_columns(pl.col("ts").cast(pl.Datetime("ms", "UTC"))) for batch in batches)
    return _write_parquet(path, converted) if format == "parquet" else _write_text(path, converted, format)


def _write_text(path: Path, batches: Iterable[pl.DataFrame], format: LogFormat) -> int:
    row_count = 0
    with path.open("wb") as file:
        for index, batch in enumerate(batches):
            if format == "csv":
                batch.write_csv(file, include_header=index == 0, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
            else:
                batch.write_ndjson(file)
            row_count += len(batch)
    return row_count


def _write_parquet(path: Path, batches: Iterable[pl.DataFrame]) -> int:
    """Spill the batches to temporary files and stream those into `path`, since Parquet does not support appending."""
    row_count, spill_paths = 0, list[Path]()
    with TemporaryDirectory(dir=path.parent) as spill_directory:
        for index, batch in enumerate(batches):
            spill_paths.append(Path(spill_directory, f"{index}.parquet"))
            batch.write_parquet(spill_paths[-1], compression="lz4")
            row_count += len(batch)
        pl.scan_parquet(spill_paths, glob=False).sink_parquet(path)
    return row_count
