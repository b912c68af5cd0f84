import json
import random
import shutil
import subprocess
import time

import pytest

from ripplecast.core.errors import ReplayConflictError, StateConflictError
from ripplecast.streams.config.settings import Settings, create_settings
from ripplecast.streams.networks.queries import get_user_clicks
from ripplecast.streams.replay.maintenance import erase_user_in_state
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from support import network_oracle
from support.commands import RIPPLECAST_EXECUTABLE, run_cli, wait_until
from support.traffic import TrafficGenerator, assert_tables_match_oracle, extract_checkpoint_counts, write_log

RESULT_FILES = ("forecasts.jsonl", "network-utility.jsonl")


def read_outputs(directory, names=RESULT_FILES):
    return {name: (directory / name).read_bytes() for name in names}


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """A log in two parts, and the output of replaying both together."""
    directory, traffic = tmp_path_factory.mktemp("reference"), TrafficGenerator(20)
    parts = [traffic.generate_events(6000), traffic.generate_events(6000) + traffic.generate_final_events()]
    run_replay([write_log(directory / "log", parts[0] + parts[1])], directory / "out", Settings())
    return traffic, parts, directory / "log", directory / "out"


def test_tables_and_checkpoints_match_oracle(reference_run):
    traffic, _, _, output_directory = reference_run
    with DirectoryShardReader(output_directory / "state") as reader:
        assert_tables_match_oracle(reader, traffic)
    messages = map(json.loads, (output_directory / "forecasts.jsonl").read_text().splitlines())
    assert extract_checkpoint_counts(messages) == traffic.compute_checkpoint_counts() | {("last", 0): 1}
    assert len((output_directory / "network-utility.jsonl").read_text().splitlines()) == 5


@pytest.mark.parametrize(("suffix", "block_rows"), [("csv", 97), ("parquet", 1013)])
def test_output_is_independent_of_format_row_order_and_block_size(reference_run, tmp_path, suffix, block_rows):
    _, parts, _, output_directory = reference_run
    events = parts[0] + parts[1]
    random.Random(0).shuffle(events)
    run_replay([write_log(tmp_path / "log", events, suffix)], tmp_path, create_settings(block_rows=block_rows))
    assert read_outputs(tmp_path) == read_outputs(output_directory)


def test_later_log_extends_state_and_changed_settings_are_rejected(reference_run, tmp_path):
    _, parts, _, output_directory = reference_run
    first, second = (write_log(tmp_path / f"log-{number}", part) for number, part in enumerate(parts))
    state = tmp_path / "state"
    run_replay([first], tmp_path / "first", Settings(), state_directory=state)
    for _ in range(2):
        run_replay([second], tmp_path / "second", Settings(), state_directory=state)
        assert read_outputs(tmp_path / "second") == read_outputs(output_directory)

    with (first / "clicks.jsonl").open("a") as edited:
        edited.write('{"user_id": "u1", "category": "c0", "ts": 1704080000}\n')
    for paths, settings in [
        ([second], {"set": "clicks.campaign=x"}),
        ([second], {"horizons": "1h"}),
    ]:
        with pytest.raises(ReplayConflictError, match="--rebuild"):
            run_replay(paths, tmp_path / "second", create_settings(**settings), state_directory=state)
    for rebuild in (False, True):
        summary = run_replay([first, second], tmp_path / "second", Settings(), state_directory=state, rebuild=rebuild)
        assert summary.streams["clicks"]["events"] == len(reference_run[0].unique_events["clicks"]) + 1


def test_replay_resumed_after_random_kills_writes_identical_files(reference_run, tmp_path):
    _, _, log, _ = reference_run
    run_cli("replay", log, "--out", tmp_path / "uninterrupted")
    output_directory, generator, interrupted_count = tmp_path / "interrupted", random.Random(1), 0
    for _ in range(5):
        with subprocess.Popen(
            [RIPPLECAST_EXECUTABLE, "replay", log, "--out", output_directory, "--block-rows", "15"]
        ) as process:
            spill_directory = output_directory / "state" / "scratch"
            wait_until(lambda spill_directory=spill_directory: spill_directory.exists() or process.poll() is not None)
            time.sleep(generator.uniform(0, 2))
            process.kill()
        interrupted_count += '"done":false' in (output_directory / "state" / "replay.json").read_text()
        shutil.rmtree(spill_directory, ignore_errors=True)
    assert interrupted_count >= 2
    run_cli("replay", log, "--out", output_directory)
    names = (*RESULT_FILES, "rejected.jsonl", "summary.json", "report.html")
    assert read_outputs(output_directory, names) == read_outputs(tmp_path / "uninterrupted", names)


def test_invalid_rows_and_orphans_are_rejected_with_line_numbers(tmp_path):
    log = write_log(tmp_path / "log", TrafficGenerator(21).generate_events(300))
    lines = ['{"user_id": "u1", "ts": "soon"}', '{"effort_id": "unknown", "user_id": "u1", "ts": 1704080000}']
    for name, line in zip(("clicks", "feedback"), lines, strict=True):
        path = log / f"{name}.jsonl"
        path.write_text(line + "\n" + path.read_text())
    assert run_replay([log], tmp_path, Settings()).rejected == 2
    dead_letters = [json.loads(line) for line in (tmp_path / "rejected.jsonl").read_text().splitlines()]
    assert [(dead_letter["line"], dead_letter["original"].strip()) for dead_letter in dead_letters] == [
        (1, line) for line in lines
    ]


def test_erasure_survives_rebuild(tmp_path):
    traffic = TrafficGenerator(22)
    log = write_log(tmp_path / "log", traffic.generate_events())
    other_events = [
        [e for e in traffic.unique_events[stream] if e["user_id"] != "u1"] for stream in ("visits", "clicks")
    ]
    run_replay([log], tmp_path, Settings())
    run_cli("forget", "u1", "--state", tmp_path / "state")
    for rebuild in (False, True):
        run_replay([log], tmp_path, Settings(), rebuild=rebuild)
        with DirectoryShardReader(tmp_path / "state") as reader:
            assert network_oracle.read_stored_tables(reader) == network_oracle.compute_expected_tables(*other_events)


@pytest.mark.parametrize("spelling", ["Zoe\u0308", " Zoë ", "Zoë\u200b"])
def test_user_is_queried_and_erased_by_unnormalized_id(tmp_path, spelling):
    clicks = [("clicks", {"user_id": spelling, "category": "c0", "ts": 1_704_080_000})]
    run_replay([write_log(tmp_path / "log", clicks)], tmp_path, Settings())
    with DirectoryShardReader(tmp_path / "state") as reader:
        assert get_user_clicks(reader, Settings(), spelling).clicks == 1
    erase_user_in_state(tmp_path / "state", spelling, Settings())
    with DirectoryShardReader(tmp_path / "state") as reader:
        assert get_user_clicks(reader, Settings(), "Zoë").clicks == 0


def test_rebuild_never_clears_directory_with_foreign_files(reference_run, tmp_path):
    (tmp_path / "forecasts.jsonl").write_text("user data")
    with pytest.raises(StateConflictError, match="choose another directory"):
        run_replay([reference_run[2]], tmp_path / "out", Settings(), state_directory=tmp_path, rebuild=True)
    assert (tmp_path / "forecasts.jsonl").read_text() == "user data"


def test_skipped_file_is_named_in_notes(tmp_path):
    log = write_log(tmp_path / "log", TrafficGenerator(23).generate_events(100))
    (log / "efforts.jsonl").rename(log / "posts.jsonl")
    assert "posts.jsonl was not read" in run_replay([log], tmp_path, Settings()).notes[0]
