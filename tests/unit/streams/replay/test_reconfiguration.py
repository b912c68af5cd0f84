import json
import shutil

import pytest

from ripplecast.core.errors import ChangedSettingError, ReplayConflictError
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.replay.maintenance import erase_user_in_state
from ripplecast.streams.replay.reconfiguration import reconfigure_state
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.shard import reconfiguration
from support import feedback_oracle
from support.commands import run_cli
from support.traffic import TrafficGenerator, write_log

ORIGINAL_SETTINGS = {"horizons": "10min,1h", "feedback_kinds": "comment,like"}


@pytest.fixture(scope="module")
def original_replay(tmp_path_factory):
    """A directory with the logs `first` and `second`, and in `out` the replay of the first."""
    directory, traffic = tmp_path_factory.mktemp("original"), TrafficGenerator(80)
    for name in ("first", "second"):
        events = [item for item in traffic.generate_events(1000) if item[0] == "feedback"]
        for _, event in events:
            if event["type"] == "feedback":
                event["kind"] = ("comment", "like", "share")[event["ts"] // 1000 % 3]
        write_log(directory / name, events)
    run_replay([directory / "first"], directory / "out", create_settings(**ORIGINAL_SETTINGS))
    return directory


@pytest.fixture
def directory(original_replay, tmp_path):
    return shutil.copytree(original_replay, tmp_path / "copy")


def read_messages(output_directory):
    return [json.loads(line) for line in (output_directory / "forecasts.jsonl").read_text().splitlines()]


def read_tables(output_directory):
    with DirectoryShardReader(output_directory / "state") as reader:
        return feedback_oracle.read_stored_tables(reader)


@pytest.mark.parametrize(
    "changes", [{"horizons": "5min,20min,45min"}, {"feedback_kinds": "like", "brand_timezones": "*=Asia/Tokyo"}]
)
def test_later_forecasts_equal_those_of_a_replay_that_always_had_the_settings(directory, changes):
    settings = create_settings(**ORIGINAL_SETTINGS | changes)
    with pytest.raises(ReplayConflictError, match="ripplecast reconfigure"):
        run_replay([directory / "second"], directory / "out", settings)
    assert len(reconfigure_state(directory / "out/state", changes)) == len(changes)
    run_replay([directory / "second"], directory / "out", settings)
    run_replay([directory / "first", directory / "second"], directory / "fresh", settings)
    messages, expected = read_messages(directory / "out"), read_messages(directory / "fresh")
    assert messages[-20:] == expected[-20:]
    assert read_tables(directory / "out")["feedback"] == read_tables(directory / "fresh")["feedback"]
    assert {item["effort_id"]: item["observed"] for item in messages} == {
        item["effort_id"]: item["observed"] for item in expected
    }
    for effort_id in {message["effort_id"] for message in messages}:
        sequences = [message["sequence"] for message in messages if message["effort_id"] == effort_id]
        assert sequences == list(range(len(sequences)))


@pytest.mark.parametrize(
    ("name", "value", "is_incomplete"),
    [("horizons", "10min,2h", True), ("feedback_kinds", "", True), ("positive_words", "lit", False)],
)
def test_change_that_the_history_cannot_support_is_refused_by_name_unless_forced(directory, name, value, is_incomplete):
    state_directory = directory / "out/state"
    with pytest.raises(ChangedSettingError, match=f"^{name} cannot change, because .* --force"):
        reconfigure_state(state_directory, {name: value, "brand_timezones": "*=Asia/Tokyo"})
    assert reconfigure_state(state_directory, ORIGINAL_SETTINGS | {"brand_timezones": ""}) == []
    reconfigure_state(state_directory, {name: value}, force=True)
    with DirectoryShardReader(state_directory) as reader:
        first_effort = load_history(reader, forecasts=False).efforts.sort("ts").row(0, named=True)
    assert bool(first_effort["incomplete"]) == is_incomplete


def test_interrupted_change_is_completed_and_keeps_an_erasure(directory, monkeypatch):
    state_directory = directory / "out/state"
    erase_user_in_state(state_directory, "u1", create_settings(**ORIGINAL_SETTINGS))
    expected = read_tables(directory / "out")
    with monkeypatch.context() as patch:
        patch.delattr(reconfiguration, "finish_rebuild")
        with pytest.raises(NameError):
            reconfigure_state(state_directory, {"horizons": "30min,1h"})
    run_cli("reconfigure", "--state", state_directory, "--horizons", "30min,1h")
    assert read_tables(directory / "out") == expected
    settings = create_settings(**ORIGINAL_SETTINGS | {"horizons": "30min,1h"})
    assert run_replay([directory / "second"], directory / "out", settings).streams["feedback"]["suppressed"] > 0
