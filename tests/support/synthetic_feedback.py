"""A fixture with a replayed synthetic feedback log."""

from functools import cache
from types import SimpleNamespace

import polars as pl
import pytest

from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.synthetic.feedback import generate_feedback


@pytest.fixture(scope="session")
def synthetic_replay(tmp_path_factory):
    """The log's `ground_truth`, `efforts` and `feedback`, and the replay's `output_directory` and `history`."""
    return _replay_synthetic_log(tmp_path_factory.getbasetemp() / "synthetic_replay")


@cache  # pytest creates a separate fixture for each conftest.py that imports it; this makes them share one replay
def _replay_synthetic_log(directory):
    log_directory, output_directory = directory / "log", directory / "output"
    ground_truth = generate_feedback(log_directory, users=3000, brands=3, efforts=2400, seed=5, format="parquet")
    run_replay([log_directory], output_directory, create_settings())
    with DirectoryShardReader(output_directory / "state") as reader:
        history = load_history(reader)
    return SimpleNamespace(
        ground_truth=ground_truth,
        output_directory=output_directory,
        history=history,
        efforts=pl.read_parquet(log_directory / "efforts.parquet"),
        feedback=pl.read_parquet(log_directory / "feedback.parquet"),
    )
