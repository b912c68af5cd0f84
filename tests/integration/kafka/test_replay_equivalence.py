import json
from datetime import datetime

import polars as pl
import pytest

from ripplecast.streams.service.directory_reader import DirectoryShardReader
from support import feedback_oracle, network_oracle
from support.commands import run_cli
from support.real_logs import require_real_log
from support.traffic import wait_for_watermark

pytestmark = pytest.mark.kafka


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def index_checkpoints(messages, until):
    """Drop `sequence`, which differs from a replay's because live updates also take sequence numbers."""
    return {
        (message["effort_id"], message["age_s"]): {**message, "sequence": None}
        for message in messages
        if message["trigger"] == "checkpoint" and datetime.fromisoformat(message["as_of"]) <= until
    }


def round_floats(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 9))


@pytest.mark.parametrize("name", ["generated", "facebook-tv", "ciao"])
def test_worker_output_and_tables_equal_those_of_a_replay(deployment, tmp_path, name):
    log = tmp_path / "log" if name == "generated" else require_real_log(name)
    output_directory = tmp_path / "out"
    if name == "generated":
        run_cli("generate", "--out", log, "--users", 2000, "--efforts", 200)
    if name == "ciao":
        deployment.overrides["periods"] = "2000-05-30,2007-01-01,2008-01-01,2009-01-01,2011-04-13"
    deployment.run_command("replay", log, "--out", output_directory)
    worker = deployment.add_worker().start()
    deployment.run_command("publish", log)
    deployment.wait_until_processed()

    if replayed := read_json_lines(output_directory / "forecasts.jsonl"):
        max_event_time = max(pl.read_parquet(log / f"{name}.parquet")["ts"].max() for name in ("efforts", "feedback"))
        wait_for_watermark(worker, max_event_time.timestamp())
        expected = index_checkpoints(replayed, max_event_time)
        assert index_checkpoints(deployment.read_messages("forecasts"), max_event_time) == expected
    if fitted := read_json_lines(output_directory / "network-utility.jsonl"):
        worker.run_command("refit")
        assert round_floats(deployment.read_messages("utility")) == round_floats(fitted)
    assert replayed or fitted
    with DirectoryShardReader(output_directory / "state") as shard_reader:
        for oracle in (network_oracle, feedback_oracle):
            assert oracle.read_stored_tables(worker.create_reader()) == oracle.read_stored_tables(shard_reader)
