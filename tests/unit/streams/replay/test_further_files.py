"""Files that are added to a replay's state count as if all had been given together."""

import json
import random

import pytest

from ripplecast.core.time import DAY_MS, HOUR_MS
from ripplecast.streams.config.settings import Settings, create_settings
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.replay import outputs
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.replay.stream_processing import LogProcessor
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from support.ingest import START_MS, write_files
from support.traffic import TrafficGenerator, assert_tables_match_oracle, write_log

POST = {"effort_id": "p", "brand_id": "b", "ts": START_MS}
LIKE = {"effort_id": "p", "ts": START_MS + HOUR_MS}


def replay_files(directory, name, files):
    return run_replay(write_files(directory / name, files), directory / "out", Settings())


def load_efforts(directory):
    with DirectoryShardReader(directory / "out/state") as reader:
        return {row["effort_id"]: row for row in load_history(reader, forecasts=False).efforts.to_dicts()}


def generate_comments(start, stop):
    return [{"effort_id": "p", "user_id": index, "ts": START_MS + index * 1000} for index in range(start, stop)]


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_exports_in_any_order_give_the_tables_of_the_whole_log(tmp_path, seed):
    traffic, generator = TrafficGenerator(50 + seed), random.Random(seed)
    events = traffic.generate_events(900) + traffic.generate_final_events()
    # Each export lacks some of its period's events, which the export of the stragglers has.
    late_times = {event["ts"] for _, event in events if generator.random() < 0.05}
    periods = [(0, 400), (300, 700), (350, 380), (600, len(events))]
    exports = [[item for item in events[start:stop] if item[1]["ts"] not in late_times] for start, stop in periods]
    exports.append([item for item in events if item[1]["ts"] in late_times])
    generator.shuffle(exports)
    for index, export in enumerate(exports):
        log = write_log(tmp_path / f"log-{index}", export, generator.choice(["jsonl", "csv", "parquet"]))
        run_replay([log], tmp_path, create_settings(block_rows=generator.choice([50, 10_000])))
    with DirectoryShardReader(tmp_path / "state") as reader:
        assert_tables_match_oracle(reader, traffic)


@pytest.mark.parametrize(
    ("exports", "expected_count"),
    [
        ([[None, None], [None, None, None]], 3),
        ([[None, None, None], [None]], 3),
        ([["a", "b"], ["b", "c"]], 3),
        ([["a"], ["b"]], 2),
        ([["a", "b"], [None, None, None]], 3),
        ([[None, None], ["a", "b", "c"]], 3),
    ],
)
@pytest.mark.parametrize("is_together", [False, True])
def test_equal_rows_match_by_event_id_or_else_by_occurrence(tmp_path, exports, expected_count, is_together):
    click, paths = {"user_id": "u", "ts": START_MS}, []
    for index, event_ids in enumerate(exports):
        files = {
            "efforts.jsonl": [POST],
            "feedback.jsonl": [LIKE | {"event_id": event_id} for event_id in event_ids],
            "clicks.jsonl": [click | {"event_id": event_id} for event_id in event_ids],
        }
        paths.append(write_files(tmp_path / str(index), files))
    for run_paths in [paths[0] + paths[1]] if is_together else paths:
        summary = run_replay(run_paths, tmp_path / "out", Settings())
    assert (summary.feedback["counted"], summary.streams["clicks"]["events"]) == (expected_count, expected_count)


def test_streams_may_end_at_different_hours(tmp_path):
    def build_files(visit_hours, click_hours):
        return {
            "visits.jsonl": [
                {"user_id": "u", "network": "n", "page": "p", "ts": START_MS + hour * HOUR_MS} for hour in visit_hours
            ],
            "clicks.jsonl": [{"user_id": "u", "ts": START_MS + hour * HOUR_MS} for hour in click_hours],
        }

    replay_files(tmp_path, "1", build_files(range(24), range(20)))
    summary = replay_files(tmp_path, "2", build_files(range(24, 48), range(20, 44)))
    assert [summary.streams[stream]["events"] for stream in ("visits", "clicks")] == [48, 44]
    assert "The results include 2 files of earlier runs. --rebuild discards those." in summary.notes


def test_post_listed_again_is_judged_on_the_feedback_of_all_files(tmp_path):
    replay_files(
        tmp_path, "1", {"efforts.jsonl": [POST | {"feedback_total": 20}], "feedback.jsonl": generate_comments(0, 20)}
    )
    files = {"efforts.jsonl": [POST | {"feedback_total": 23}], "feedback.jsonl": generate_comments(20, 23)}
    summary = replay_files(tmp_path, "2", files)
    assert (summary.feedback["efforts"], summary.feedback["counted"]) == (1, 23)
    assert not load_efforts(tmp_path)["p"]["incomplete"]


def test_effort_is_incomplete_until_its_distinct_feedback_reaches_the_total(tmp_path, monkeypatch):
    replay_files(
        tmp_path, "1", {"efforts.jsonl": [POST | {"feedback_total": 30}], "feedback.jsonl": generate_comments(0, 15)}
    )
    summary = replay_files(tmp_path, "2", {"feedback.jsonl": generate_comments(0, 18)})
    assert load_efforts(tmp_path)["p"]["incomplete"]
    assert sum("falls short" in note for note in summary.notes) == 1

    process_streams = LogProcessor.process_streams

    def fail_after_processing(*arguments):
        process_streams(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LogProcessor, "process_streams", fail_after_processing)
        with pytest.raises(KeyboardInterrupt):
            replay_files(tmp_path, "3", {"feedback.jsonl": generate_comments(10, 30)})
    summary = replay_files(tmp_path, "3", {"feedback.jsonl": generate_comments(10, 30), "feedback-2.jsonl": [LIKE]})
    assert summary.feedback["counted"] == 31
    assert not load_efforts(tmp_path)["p"]["incomplete"]
    assert not any("falls short" in note for note in summary.notes)


@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")])
def test_newest_export_describes_an_effort_in_any_order(tmp_path, order):
    efforts = {
        "old": [POST | {"text": "typo", "fans": 9}],
        "new": [POST | {"text": "corrected", "fans": 8}, POST | {"effort_id": "q", "ts": START_MS + DAY_MS}],
    }
    for name in order:
        replay_files(tmp_path, name, {"efforts.jsonl": efforts[name], "feedback.jsonl": [LIKE]})
    assert load_efforts(tmp_path)["p"]["text"] == "corrected"


def test_forecasts_file_is_appended_to_unless_it_was_modified(tmp_path, monkeypatch):
    def add_day(day):
        replay_files(tmp_path, str(day), {"efforts.jsonl": [POST | {"effort_id": day, "ts": START_MS + day * DAY_MS}]})
        assert (tmp_path / "out/forecasts.jsonl").read_bytes() == (tmp_path / "out/state/forecasts.jsonl").read_bytes()

    add_day(0)
    with monkeypatch.context() as patch:
        patch.delattr(outputs.shutil, "copyfile")
        add_day(1)
    (tmp_path / "out/forecasts.jsonl").write_text(json.dumps("edited"))
    add_day(2)


def test_networks_are_fitted_again_only_if_their_inputs_changed(tmp_path, monkeypatch):
    traffic, fit_calls, fit_network_utility = TrafficGenerator(55), [], outputs.fit_network_utility
    monkeypatch.setattr(
        outputs,
        "fit_network_utility",
        lambda *args, **options: fit_calls.append(1) or fit_network_utility(*args, **options),
    )
    first = run_replay([write_log(tmp_path / "log", traffic.generate_events())], tmp_path / "out", Settings())
    second = replay_files(tmp_path, "feedback", {"efforts.jsonl": [POST]})
    assert (len(fit_calls), second.categories) == (1, first.categories)
    replay_files(tmp_path, "clicks", {"clicks.jsonl": [{"user_id": "u1", "ts": traffic.time_s}]})
    run_replay([tmp_path / "log"], tmp_path / "out", create_settings(steps=2))
    assert len(fit_calls) == 3


def read_last_messages(output_directory):
    messages = map(json.loads, (output_directory / "forecasts.jsonl").read_text().splitlines())
    return {message["effort_id"]: message for message in sorted(messages, key=lambda message: message["sequence"])}


def test_late_row_corrects_a_finished_effort(tmp_path):
    later_post = POST | {"effort_id": "q", "ts": START_MS + 8 * DAY_MS}
    replay_files(tmp_path, "1", {"efforts.jsonl": [POST, later_post], "feedback.jsonl": generate_comments(0, 5)})
    replay_files(tmp_path, "2", {"feedback.jsonl": generate_comments(3, 6)})
    message = read_last_messages(tmp_path / "out")["p"]
    assert [message[name] for name in ("trigger", "observed", "final", "sequence")] == ["correction", 6, True, 7]


def test_earlier_history_trains_the_model_as_if_given_together(tmp_path):
    traffic = TrafficGenerator(56)
    parts = [traffic.generate_events(1500), traffic.generate_events(1500)]
    parts.append(traffic.generate_final_events())
    logs = [write_log(tmp_path / f"log-{index}", part) for index, part in enumerate(parts)]
    run_replay(logs, tmp_path / "together", Settings())
    for index in (1, 0, 2):
        run_replay([logs[index]], tmp_path / "out", Settings())
    actual, expected = (read_last_messages(tmp_path / name) for name in ("out", "together"))
    assert {key: message["observed"] for key, message in actual.items()} == {
        key: message["observed"] for key, message in expected.items()
    }
    assert actual["last"] == expected["last"]


def test_retraction_gives_the_same_messages_for_any_block_size(tmp_path):
    comments = [comment | {"event_id": index} for index, comment in enumerate(generate_comments(0, 5))]
    retraction = {"effort_id": "p", "event_id": 2, "ts": START_MS + 2 * HOUR_MS, "deleted": True}
    files = {
        "efforts.jsonl": [POST],
        "feedback.jsonl": [*comments, LIKE, LIKE | {"ts": START_MS + 90 * 60_000}, retraction],
    }
    for block_rows in (1, 100):
        run_replay(
            write_files(tmp_path / "log", files), tmp_path / str(block_rows), create_settings(block_rows=block_rows)
        )
    assert (tmp_path / "1/forecasts.jsonl").read_text() == (tmp_path / "100/forecasts.jsonl").read_text()
    assert read_last_messages(tmp_path / "1")["p"]["observed"] == 5
