"""Stores the `ExportCoverage` of a state directory, so that gaps are judged on all files without reading them again."""

import os
from pathlib import Path

import polars as pl

from ..ingest.exports import ExportCoverage

_TABLE_NAMES = ("efforts", "spans")


def load_coverage(state_directory: Path, log_index: int) -> ExportCoverage:
    """Return the coverage of the logs up to `log_index`."""
    return ExportCoverage(*(pl.read_parquet(_get_path(state_directory, log_index, name)) for name in _TABLE_NAMES))


def save_coverage(state_directory: Path, log_index: int, coverage: ExportCoverage) -> None:
    """Durably write the `coverage` of the logs up to `log_index`."""
    for name in _TABLE_NAMES:
        with _get_path(state_directory, log_index, name).open("wb") as file:
            getattr(coverage, name).write_parquet(file, compression="lz4")
            file.flush()
            os.fsync(file.fileno())


def prune_coverage(state_directory: Path, log_index: int) -> None:
    """Delete every stored coverage but that of `log_index`."""
    current_paths = {_get_path(state_directory, log_index, name) for name in _TABLE_NAMES}
    for path in set(state_directory.glob("coverage-*.parquet")) - current_paths:
        path.unlink()


def _get_path(state_directory: Path, log_index: int, name: str) -> Path:
    return state_directory / f"coverage-{log_index}-{name}.parquet"
