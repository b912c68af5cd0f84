"""Forecasts on real-world logs."""

import polars as pl
import pytest

from ripplecast.streams.config.settings import Settings
from ripplecast.streams.replay.runner import run_replay
from support.real_logs import require_real_log

WEEK_S = 7 * 86_400


@pytest.mark.parametrize("name", ["facebook-tv", "reddit-college", "weibo"])
def test_observed_counts_are_exact_and_forecasts_are_calibrated(name, tmp_path):
    directory = require_real_log(name)
    run_replay([directory], tmp_path, Settings())
    interval_type = pl.Struct({"0.1": pl.Int64, "0.9": pl.Int64})
    fields = {"effort_id": pl.String, "age_s": pl.Int64, "observed": pl.Int64}
    forecasts = pl.read_ndjson(
        tmp_path / "forecasts.jsonl", schema=fields | {"horizons": pl.List(pl.Struct({"quantiles": interval_type}))}
    )

    efforts, feedback = (pl.read_parquet(directory / f"{table}.parquet") for table in ("efforts", "feedback"))
    ages = pl.DataFrame({"age_s": [0, 600, 3600, 8 * 3600, 86_400, 2 * 86_400, WEEK_S]})
    checkpoints = efforts.join(ages, how="cross").select(
        "effort_id", "age_s", ts=pl.col("ts") + pl.duration(seconds="age_s", time_unit="ms")
    )
    checkpoints = checkpoints.filter(pl.col("ts") <= max(efforts["ts"].max(), feedback["ts"].max()))
    counts = checkpoints.join(feedback["effort_id", "ts"], on="effort_id", how="left").group_by("effort_id", "age_s")
    expected = counts.agg(observed=(pl.col("ts_right") <= pl.col("ts")).sum())
    assert sorted(forecasts[list(fields)].rows()) == sorted(expected.rows())

    final_counts = expected.filter(age_s=WEEK_S).select("effort_id", final="observed")
    early_forecasts = forecasts.filter(pl.col("age_s") <= 3600).join(final_counts, on="effort_id")
    lower_bounds, upper_bounds = early_forecasts["horizons"].list.last().struct["quantiles"].struct.unnest()
    assert (early_forecasts["final"] < lower_bounds).mean() < 0.13
    assert 0.06 < (early_forecasts["final"] > upper_bounds).mean() < 0.13
