"""Paths through lists, in files of each nested format and in messages."""

import json

import polars as pl
import pytest

from ripplecast.streams.schema.limits import MAX_EVENT_BYTES, MAX_EVENTS_PER_MESSAGE
from support.ingest import START_MS, decode_messages, ingest_files

LIST_MAP = ["effort_id=post.id", "ts=post.replies.at", "user_id=post.replies.by.id"]
LIST_ROWS = [{"ts": START_MS + index, "user_id": f"u{index}", "effort_id": "e", "brand_id": "b"} for index in range(3)]
REPLIES = [{"at": row["ts"], "by": {"id": row["user_id"]}} for row in LIST_ROWS]
PAGES = [{"brand_id": "b", "post": {"id": "e", "replies": replies}} for replies in (REPLIES[:2], [], REPLIES[2:])]


def read_records(tmp_path, source, kind, records, **overrides):
    if source == "topic":
        return decode_messages(kind, records, set=["feedback.type=feedback"], **overrides)
    return ingest_files(
        tmp_path, {f"{kind}.{source}": pl.DataFrame(records) if source == "parquet" else records}, **overrides
    )


@pytest.mark.parametrize("source", ["jsonl", "parquet", "topic"])
def test_path_through_list_gives_one_event_per_object(tmp_path, source):
    assert read_records(tmp_path, source, "feedback", PAGES, map=LIST_MAP) == (LIST_ROWS, [], [])


@pytest.mark.parametrize("source", ["jsonl", "parquet", "topic"])
def test_path_picks_entry_of_key_value_list(tmp_path, source):
    category = {"key": "topic", "value": {"string_value": "Tea", "int_value": None}}
    ad = {"key": "ad", "value": {"string_value": None, "int_value": 7}}
    records = [
        {"user_id": "u", "ts": START_MS + index, "params": params}
        for index, params in enumerate(([category, ad], [ad], []))
    ]
    result = read_records(
        tmp_path, source, "clicks", records, map=["category=params.topic", "ad_id=params.ad.int_value"]
    )
    assert (result.get_column("category"), result.get_column("ad_id")) == (["Tea", None, None], ["7", "7", None])


def test_filter_skips_records_without_the_list(tmp_path):
    files = {"feedback.jsonl": [*PAGES, *[{"post": {"id": "f"}}] * 5]}
    assert ingest_files(tmp_path, files, map=LIST_MAP, where=["post.replies.at!="]) == (LIST_ROWS, [], [])


def test_post_without_replies_is_kept_as_effort(tmp_path):
    posts = [page | {"ts": START_MS} for page in PAGES[1:2]]
    mapping = ["effort_id=post.id", "feedback.ts=post.replies.at"]
    assert ingest_files(tmp_path, {"efforts.jsonl": posts}, map=mapping).get_column("is_effort") == [True]


def test_document_larger_than_an_event_is_split_before_the_limit_applies(tmp_path):
    replies = [reply | {"padding": "x" * (MAX_EVENT_BYTES // 2)} for reply in REPLIES]
    document = json.dumps({"brand_id": "b", "post": {"id": "e", "replies": replies}})
    assert ingest_files(tmp_path, {"feedback.json": document}, map=LIST_MAP)[:2] == (LIST_ROWS, [])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"post": {"replies": [{}] * (MAX_EVENTS_PER_MESSAGE + 1)}}, "more than 10,000 events"),
        ({"post": {"replies": REPLIES * 100}, "text": "x" * 100_000}, "too large to copy"),
        ({"post": {"replies": REPLIES}, "other": [{"kind": "like"}]}, "cross separate lists"),
    ],
)
def test_message_that_cannot_be_split_is_rejected_whole(tmp_path, fields, reason):
    result = read_records(tmp_path, "topic", "feedback", [fields, *PAGES], map=[*LIST_MAP, "kind=other.kind"])
    assert (result.rows, len(result.rejects), reason in result.reasons[0]) == (LIST_ROWS, 1, True)
