import json
import random

import polars as pl
import pytest

from ripplecast.core.errors import ReplayConflictError
from ripplecast.core.time import DAY_MS, MINUTE_MS
from ripplecast.streams.config.settings import Settings, create_settings
from ripplecast.streams.ingest import external_sort
from ripplecast.streams.replay import simulation
from ripplecast.streams.replay.delivery import iter_journal_blocks
from ripplecast.streams.replay.message_files import MessageFiles
from ripplecast.streams.replay.runner import run_replay
from support.ingest import START_MS, write_files
from support.traffic import TrafficGenerator, extract_checkpoint_counts, write_log

POST = {"effort_id": "p", "brand_id": "b", "ts": START_MS}


def read_messages(output_directory, name="forecasts.jsonl"):
    return [json.loads(line) for line in (output_directory / name).read_text().splitlines()]


def write_polled_log(directory, traffic, interval_ms):
    events = [
        event for event in traffic.generate_events(400) + traffic.generate_final_events() if event[0] == "feedback"
    ]
    return write_log(
        directory,
        [(stream, event | {"received_at": -(-event["ts"] // interval_ms) * interval_ms}) for stream, event in events],
    )


@pytest.mark.parametrize("frame_rows", [1, 2, 10])
def test_blocks_follow_received_at_with_a_tick_before_each(tmp_path, monkeypatch, frame_rows):
    monkeypatch.setattr(external_sort, "MAX_BUFFER_BYTES", 20 * frame_rows)
    rows = pl.DataFrame({"ts": [1000, 2000, 3000, 4000], "received_at": [9000, None, 9010, 5000]})
    blocks = [
        (
            block.ingestion_time_ms,
            [] if block.rows is None else block.rows["ts"].to_list(),
            block.progress[0].max_event_time_ms,
        )
        for block in iter_journal_blocks(rows.iter_slices(frame_rows), 100, tmp_path)
    ]
    assert blocks == [
        (2000, [2000], 2000),
        (4999, [], 2000),
        (5000, [4000], 4000),
        (8999, [], 4000),
        (9010, [1000, 3000], 4000),
        (9110, [], 4000),
    ]


def test_on_time_delivery_gives_the_checkpoints_of_event_time_order(tmp_path):
    traffic = TrafficGenerator(40)
    run_replay([write_polled_log(tmp_path / "log", traffic, 1)], tmp_path, Settings())
    messages = read_messages(tmp_path)
    assert {message["trigger"] for message in messages} == {"checkpoint"}
    assert extract_checkpoint_counts(messages) == traffic.compute_checkpoint_counts() | {("last", 0): 1}


def test_merging_on_time_blocks_changes_no_message(tmp_path, monkeypatch):
    traffic, generator = TrafficGenerator(42), random.Random(0)
    events = [
        (stream, event | {"received_at": event["ts"] + generator.choices([500, 8000, 10**8], [80, 18, 2])[0]})
        for stream, event in traffic.generate_events(600) + traffic.generate_final_events()
        if stream == "feedback"
    ]
    log, batch_counts, commit_output = write_log(tmp_path / "log", events), [], MessageFiles.commit_output
    monkeypatch.setattr(MessageFiles, "commit_output", lambda *args: batch_counts.append(1) or commit_output(*args))
    run_replay([log], tmp_path / "merged", Settings())
    merged_count = len(batch_counts)
    monkeypatch.setattr(simulation, "MAX_MERGED_MS", 0)
    run_replay([log], tmp_path / "separate", Settings())
    assert merged_count < (len(batch_counts) - merged_count) / 3
    messages = read_messages(tmp_path / "merged")
    assert messages == read_messages(tmp_path / "separate")
    assert "correction" in {message["trigger"] for message in messages}


def test_updates_show_only_the_feedback_received_so_far(tmp_path):
    comments = [
        {"effort_id": "p", "ts": START_MS + 1000, "received_at": START_MS + 9000},
        {"effort_id": "p", "ts": START_MS + 2000, "received_at": START_MS + 3000},
        {"effort_id": "p", "ts": START_MS + 2500, "received_at": START_MS + 3000},
    ]
    paths = write_files(tmp_path / "log", {"efforts.jsonl": [POST], "feedback.jsonl": comments})
    run_replay(paths, tmp_path, Settings(), updates=True)
    assert [message["observed"] for message in read_messages(tmp_path) if message["trigger"] == "update"] == [0, 2, 3]


def test_updates_are_refused_for_files_replayed_without_them(tmp_path):
    paths = write_files(tmp_path / "log", {"efforts.jsonl": [POST]})
    run_replay(paths, tmp_path, Settings())
    with pytest.raises(ReplayConflictError, match="without updates"):
        run_replay(paths, tmp_path, Settings(), updates=True)


def test_interrupted_delivery_resumes_with_identical_messages(tmp_path, monkeypatch):
    log = write_polled_log(tmp_path / "log", TrafficGenerator(41), 15 * MINUTE_MS)
    run_replay([log], tmp_path / "uninterrupted", Settings(), updates=True)
    commit_output, commit_count = MessageFiles.commit_output, 0

    def fail_periodically(files, output):
        nonlocal commit_count
        commit_count += 1
        if commit_count in (5, 12, 30):
            raise KeyboardInterrupt
        commit_output(files, output)

    monkeypatch.setattr(MessageFiles, "commit_output", fail_periodically)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run_replay([log], tmp_path / "interrupted", Settings(), updates=True)
    run_replay([log], tmp_path / "interrupted", create_settings(block_rows=7), updates=True)
    assert read_messages(tmp_path / "interrupted") == read_messages(tmp_path / "uninterrupted")


def test_orphan_that_expires_on_simulated_time_is_rejected_with_its_line(tmp_path):
    comments = [
        {"effort_id": "unknown", "ts": START_MS, "received_at": START_MS},
        {"effort_id": "p", "ts": START_MS + 40 * DAY_MS},
    ]
    paths = write_files(tmp_path / "log", {"efforts.jsonl": [POST], "feedback.jsonl": comments})
    assert run_replay(paths, tmp_path, Settings()).rejected == 1
    (dead_letter,) = read_messages(tmp_path, "rejected.jsonl")
    assert (dead_letter["line"], dead_letter["reason"]) == (1, "effort_id: no effort 'unknown' came within 30 days")
