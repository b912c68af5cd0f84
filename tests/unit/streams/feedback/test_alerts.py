import json

import msgspec
import polars as pl

from ripplecast.api import FeedbackModel
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.replay.runner import run_replay
from support.polls import HORIZONS, generate_polls


def test_replay_writes_one_alert_for_each_effort_that_breaks_out(tmp_path):
    events = pl.DataFrame(generate_polls(80, day_count=4), infer_schema_length=None)
    events.filter("is_effort").select("effort_id", "brand_id", "ts").write_parquet(tmp_path / "efforts.parquet")
    polls = events.filter(~pl.col("is_effort")).select("effort_id", "ts", "kind", "count")
    polls.write_parquet(tmp_path / "counts.parquet")
    output_directory = tmp_path / "out"
    run_replay(list(tmp_path.glob("*.parquet")), output_directory, create_settings(horizons=HORIZONS, block_rows=1000))
    forecasts, alerts = (
        list(map(json.loads, (output_directory / name).read_text().splitlines()))
        for name in ("forecasts.jsonl", "alerts.jsonl")
    )
    breakouts, expected = [message for message in forecasts if message["breakout"]], {}
    for message in breakouts:
        expected.setdefault(message["effort_id"], message)
    assert 1 < len(expected) < len(breakouts)
    assert alerts == sorted(expected.values(), key=lambda message: (message["as_of"], message["effort_id"]))
    with FeedbackModel(output_directory / "state") as model:
        assert json.loads(msgspec.json.encode(model.alerts(2))) == alerts[:-3:-1]
        assert [alert.effort_id for alert in model.alerts(brand_id="bolt")] == [
            alert["effort_id"] for alert in reversed(alerts) if alert["brand_id"] == "bolt"
        ]
