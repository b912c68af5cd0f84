"""Fallback columns, placeholder ids, joined columns and row filters."""

from datetime import date, time

import polars as pl
import pytest

from ripplecast.core.errors import SettingError
from support.ingest import START_MS, decode_messages, ingest_files

PLACEHOLDERS = ["NA", "-", " n/a ", "(not set)", "00000000-0000-0000-0000-000000000000", "[deleted]"]


def test_placeholder_never_becomes_a_user(tmp_path):
    events = [{"user_id": name, "effort_id": "NA", "ts": START_MS, "event_id": name} for name in ["u", *PLACEHOLDERS]]
    clicks = ingest_files(tmp_path, {"clicks.jsonl": events})
    assert clicks.get_column("user_id") == ["u"]
    assert ["is a placeholder" in reason for reason in clicks.reasons] == [True] * len(PLACEHOLDERS)
    rows = ingest_files(tmp_path, {"feedback.jsonl": events}).rows
    assert rows.count({"effort_id": "NA", "ts": START_MS}) == len(PLACEHOLDERS)


def test_fallback_column_replaces_placeholders_even_if_the_first_is_not_in_the_sample(tmp_path):
    events = [{"cookie": "c", "ts": START_MS}] * 1001
    events += [{"login": name, "cookie": "c", "ts": START_MS} for name in [*PLACEHOLDERS, "ann"]]
    user_ids = ingest_files(tmp_path, {"clicks.jsonl": events}, map=["user_id=login", "user_id=cookie"]).get_column(
        "user_id"
    )
    assert (user_ids.count("c"), user_ids.count("ann")) == (len(events) - 1, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clicks.csv", "user_id,Day,Hour\nu,01.01.2024,1:00 AM\n"),
        ("clicks.parquet", pl.DataFrame({"user_id": "u", "day": [date(2024, 1, 1)], "hour": [time(1)]})),
        ("clicks.jsonl", [{"user_id": "u", "Day+Hour": "2024-01-01 01:00"}]),
    ],
)
def test_joined_columns_form_one_time(tmp_path, name, content):
    assert ingest_files(tmp_path, {name: content}, map=["ts=Day+Hour"]).get_column("ts") == [START_MS + 3_600_000]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["event=click"], "a"),
        (["event=click", "event=tap"], "ab"),
        (["event!=click", "event!=tap"], "cd"),
        (["event~c", "agent.is_bot=false"], "a"),
        (["event!~c", "event!="], "b"),
    ],
)
def test_row_filters_select_events(tmp_path, filters, expected):
    events = [
        {"user_id": user_id, "ts": START_MS + index, "event": event, "agent": {"is_bot": index > 1}}
        for index, (user_id, event) in enumerate(zip("abcd", ["click", "tap", "scroll", None], strict=True))
    ]
    assert ingest_files(tmp_path, {"clicks.jsonl": events}, where=filters).get_column("user_id") == list(expected)
    qualified_filters = [f"clicks.{item}" for item in filters]
    assert decode_messages("clicks", events, where=qualified_filters).get_column("user_id") == list(expected)


def test_unqualified_filter_spares_files_without_its_column_and_is_refused_on_kafka(tmp_path):
    result = ingest_files(tmp_path, {"clicks.csv": f"user_id,ts\nu,{START_MS}\n"}, where=["event=view"])
    assert (len(result.rows), "has no column 'event'" in result.notes[0]) == (1, True)
    with pytest.raises(SettingError, match="must name its stream"):
        decode_messages("clicks", [], where=["event=view"])
