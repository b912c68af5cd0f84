"""`ripplecast retrain` on a replayed state directory."""

import polars as pl
from click.testing import CliRunner

from ripplecast.cli.main import ripplecast
from ripplecast.core.time import HOUR_MS
from ripplecast.state.storage.store import StateStore
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.replay.runner import run_replay
from support.feedback import generate_events
from support.feedback_oracle import assert_same_model, read_model


def test_retrain_removes_the_drift_that_one_late_row_leaves(tmp_path):
    events = pl.DataFrame(generate_events(40, day_count=10), infer_schema_length=None)
    efforts, feedback = (events.filter(is_effort=flag).drop("is_effort") for flag in (True, False))
    straggler = efforts[:1].select("effort_id", pl.col("ts") + HOUR_MS, user_id=pl.lit("late"))
    paths = [tmp_path / name for name in ("efforts.parquet", "feedback.parquet", "feedback-late.parquet")]
    for frame, path in zip((efforts, feedback, straggler), paths, strict=True):
        frame.write_parquet(path)
    for name, files in (("ordered", paths), ("late", paths[:2]), ("late", paths[2:])):
        run_replay(files, tmp_path / name, create_settings())

    with StateStore(tmp_path / "ordered/state/feedback-0", read_only=True) as expected:
        with StateStore(tmp_path / "late/state/feedback-0", read_only=True) as store:
            assert read_model(store) != read_model(expected)
        result = CliRunner().invoke(ripplecast, ["retrain", "--state", str(tmp_path / "late/state")])
        assert "is retrained" in result.output
        with StateStore(tmp_path / "late/state/feedback-0", read_only=True) as store:
            assert_same_model(store, expected)
