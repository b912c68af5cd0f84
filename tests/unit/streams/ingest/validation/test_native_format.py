"""Count events, aliases, retractions and `received_at`, from files and from messages."""

import polars as pl
import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.streams.ingest.messages import encode_messages
from support.ingest import START_MS, decode_messages, decode_to_frames, ingest_files, to_sparse_dicts

TARGET = {"effort_id": "e", "brand_id": "b", "ts": START_MS}
POLL = TARGET | {"type": "count"}
COUNT_ROWS = [TARGET | {"kind": "like", "count": 12}, TARGET | {"kind": "share", "count": 0}]
COUNT_FILES = {
    "counts-long.csv": f"effort_id,brand_id,ts,kind,count\ne,b,{START_MS},like,12\ne,b,{START_MS},share,0\n",
    "counts-wide.csv": f"effort_id,brand_id,ts,counts.like,counts.share,counts.view\ne,b,{START_MS},12,0,NA\n",
    "counts.jsonl": [TARGET | {"counts": {"like": 12, "share": 0, "view": None}, "count": 12, "event_id": "x"}],
    "counts.parquet": pl.DataFrame([TARGET | {"counts": {"like": 12, "share": 0}}]),
    "feedback.jsonl": [POLL | {"counts": {"like": "12", "share": 0.0}}],
}


@pytest.mark.parametrize("name", COUNT_FILES)
def test_count_file_yields_one_row_per_kind(tmp_path, name):
    assert ingest_files(tmp_path, {name: COUNT_FILES[name]})[:2] == (COUNT_ROWS, [])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "count is missing"),
        ({"count": -1.5}, "count '-1.5' is not a whole number"),
        ({"counts": {"like": 1, "share": 0.5}}, "count '0.5' is not a whole number"),
        ({"counts": [1]}, "counts is not an object of numbers"),
        ({"counts": {str(index): 1 for index in range(33)}}, "more than 32 kinds"),
        ({"count": 1, "brand_id": None}, "brand_id is missing"),
        ({"type": "feedback", "deleted": True}, "deleted feedback needs it"),
    ],
)
def test_invalid_event_is_rejected_whole(fields, reason):
    result = decode_messages("feedback", [POLL | fields, POLL | {"counts": {"like": 12, "share": 0}}])
    assert (result.rows, len(result.rejects)) == (COUNT_ROWS, 1)
    assert reason in result.reasons[0]


@pytest.mark.parametrize("name", ["counts.jsonl", "efforts.jsonl", None])
def test_poll_with_launch_time_yields_effort_and_counts(tmp_path, name):
    poll = {"id": "e", "brand_id": "b", "created": START_MS - 1000, "polled": START_MS, "kind": "photo"}
    poll |= {"likes": 12, "shares": 0}
    mapping = ["effort_id=id", "efforts.ts=created", "counts.ts=polled", "counts.like=likes", "counts.share=shares"]
    if name:
        result = ingest_files(tmp_path, {name: [poll]}, map=mapping)
    else:
        result = decode_messages("feedback", [poll], map=mapping, set=["type=count"])
    assert result[:2] == ([TARGET | {"ts": START_MS - 1000, "is_effort": True, "kind": "photo"}, *COUNT_ROWS], [])


def test_count_column_in_feedback_file_is_never_ignored_silently(tmp_path):
    with pytest.raises(InvalidInputError, match="--counts FILE"):
        ingest_files(tmp_path, {"feedback.csv": COUNT_FILES["counts-long.csv"]})
    result = ingest_files(tmp_path, {"feedback.csv": f"effort_id,ts,user_id,count\ne,{START_MS},u,3\n"})
    assert (result.get_column("count"), "has a count column" in result.notes[0]) == ([None], True)


def test_received_at_is_read_from_files_only(tmp_path):
    alias = {"user_id": "u", "previous_id": "v", "received_at": START_MS}
    assert ingest_files(tmp_path, {"aliases.jsonl": [alias]}).rows == [alias]
    assert decode_messages("visits", [alias | {"type": "alias"}]).rows == [{"user_id": "u", "previous_id": "v"}]


@pytest.mark.parametrize(
    ("stream", "events", "column", "expected"),
    [
        ("visits", [{"type": "alias", "user_id": "u", "previous_id": "v"}], "previous_id", ["v"]),
        ("clicks", [{"user_id": "u", "ts": START_MS, "ad_text": "Buy " * 99}], "ad_text", [("Buy " * 99).strip()]),
        ("feedback", [POLL | {"counts": {"like": 12, "share": 0}}, POLL | {"count": -3}], "count", [12, 0, -3]),
        (
            "feedback",
            [
                TARGET | {"type": tag, "event_id": 1, "deleted": flag}
                for tag in ("effort", "feedback")
                for flag in (0, 1)
            ],
            "deleted",
            [None, True, None, True],
        ),
    ],
)
def test_published_events_round_trip(stream, events, column, expected):
    rows, _ = decode_to_frames(stream, events)
    assert rows[column].to_list() == expected
    assert decode_messages(stream, encode_messages(stream, rows).cast(pl.Binary).to_list()).rows == to_sparse_dicts(
        rows
    )
