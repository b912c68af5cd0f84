import json

import polars as pl
import pytest

from ripplecast.streams.ingest.messages import encode_messages
from ripplecast.streams.schema.limits import MAX_EVENT_BYTES, MAX_TEXT_BYTES
from ripplecast.streams.schema.rows import REJECT_SCHEMA, ROW_SCHEMAS, STREAMS
from support.ingest import NOW_MS, START_MS, decode_messages, decode_to_frames, to_sparse_dicts

CLICK = {"user_id": "u", "ts": START_MS}
POST = {"type": "effort", "effort_id": "e", "brand_id": "b", "ts": START_MS}
COMMENT = POST | {"type": "feedback"}
TIE = {"type": "tie", "user_id": "u", "peer_id": "v", "network": "n"}


@pytest.mark.parametrize("stream", STREAMS)
def test_empty_batch_yields_empty_frames(stream):
    rows, rejects = decode_to_frames(stream, [])
    assert (rows.schema, rejects.schema, len(rows), len(rejects)) == (ROW_SCHEMAS[stream], REJECT_SCHEMA, 0, 0)
    assert encode_messages(stream, rows).to_list() == []


def test_numeric_ids_are_normalized_to_digits():
    ids = [7, "007", 7.0, "7.0", 2**70, -3, " padded ", "Na", 1.5, "e\u0301\u00a0x"]
    expected = ["7", "007", "7", "7.0", str(2**70), "-3", "padded", "Na", "1.5", "é x"]
    assert decode_messages("clicks", [CLICK | {"user_id": name} for name in ids]).get_column("user_id") == expected
    assert [decode_messages("clicks", [CLICK | {"user_id": name}]).rows[0]["user_id"] for name in ids] == expected


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "the event is empty"),
        (b"  ", "the event is empty"),
        (b'{"user_id": "u", ', "the event is not JSON"),
        (b'{"user_id":"u","ts":1704067200}{"user_id":"v","ts":1704067200}', "the event is not JSON"),
        (b"[1]", "wrong shape"),
        (b'{"user_id": "\xff", "ts": 1704067200}', "UTF-8"),
        (b'{"x":' + b"[" * 100 + b"]" * 100 + b"}", "nested more than 100 deep"),
        (b"[" * 500_000, "nested more than 100 deep"),
        (CLICK | {"x": "x" * MAX_EVENT_BYTES}, "larger than 1,048,576 bytes"),
        ({"ts": START_MS}, "user_id is missing"),
        (CLICK | {"user_id": " "}, "user_id is missing"),
        (CLICK | {"user_id": "undefined"}, "user_id is missing"),
        (CLICK | {"user_id": True}, "user_id 'true' is neither text nor a number"),
        (CLICK | {"category": ["a"]}, "category '[\"a\"]' is neither text nor a number"),
        (CLICK | {"user_id": "a\0b"}, "holds a NUL"),
        (CLICK | {"user_id": "é" * 129}, "longer than 256 bytes"),
        (CLICK | {"user_id": "1.2E+15"}, "user_id '1.2E+15' is a number that has lost digits"),
        (CLICK | {"user_id": 1.2e15}, "has lost digits"),
        ({"user_id": "u"}, "ts is missing"),
        (CLICK | {"ts": "soon"}, "ts 'soon' is not a time"),
        (CLICK | {"ts": "1.7E+09"}, "is not a time"),
        (CLICK | {"ts": 0}, "before 1990"),
        (CLICK | {"ts": NOW_MS + 3_600_001}, "in the future"),
        (CLICK | {"ts": 2**63 - 1}, "in the future"),
        (CLICK | {"ts": "01/02/2024"}, "--date-order"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_message_is_rejected_without_affecting_batch(message, reason):
    result = decode_messages("clicks", [CLICK, message, CLICK | {"user_id": "é" * 128, "ts": NOW_MS + 3_600_000}])
    assert result.get_column("user_id") == ["u", "é" * 128]
    (reject,) = result.rejects
    assert reason in reject["reason"]
    assert reject["position"] == 101
    assert reject["original"] == (json.dumps(message).encode() if isinstance(message, dict) else message or b"")


def test_nesting_limit_ignores_brackets_in_strings_and_allows_maximum_depth():
    nested_list = json.loads("[" * 99 + "]" * 99)
    assert (
        decode_messages("feedback", [COMMENT | {"text": '\\"' + "[" * 500, "x": nested_list, "__faust": {}}]).reasons
        == []
    )


@pytest.mark.parametrize(
    ("stream", "message", "reason"),
    [
        ("feedback", POST | {"type": None}, 'type must be "effort" or "feedback"'),
        ("feedback", POST | {"type": "photo"}, 'type must be "effort" or "feedback"'),
        ("feedback", COMMENT | {"brand_id": None}, "brand_id is missing"),
        ("feedback", POST | {"fans": -1}, "fans '-1' is not a whole number"),
        ("feedback", POST | {"fans": 1.5}, "fans '1.5' is not a whole number"),
        ("feedback", POST | {"text": "x" * (MAX_TEXT_BYTES + 1)}, "is longer than 131,072 bytes"),
        ("visits", TIE | {"weight": 0}, "weight '0' is not a number from"),
        ("visits", TIE | {"weight": "inf"}, "weight 'inf' is not a number from"),
        ("visits", TIE | {"weight": "1,250"}, "decimal comma or a thousands separator"),
        ("visits", TIE | {"type": None, "ts": START_MS}, "page is missing"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_field_value_is_rejected(stream, message, reason):
    result = decode_messages(stream, [message])
    assert result.rows == []
    assert reason in result.reasons[0]


def test_mixed_kinds_preserve_message_order():
    rows, _ = decode_to_frames("feedback", [COMMENT, POST, b"?", COMMENT | {"type": "Feedback"}, POST])
    assert rows.schema == ROW_SCHEMAS["feedback"]
    assert rows.select("position", "is_effort").rows() == [(100, False), (101, True), (103, False), (104, True)]
    assert json.loads(rows["original"][0]) == COMMENT


def test_tie_has_default_weight_and_optional_timestamp():
    assert decode_messages("visits", [TIE]).rows == [{"user_id": "u", "network": "n", "peer_id": "v", "weight": 1.0}]


def test_effort_event_id_does_not_collide_with_feedback_or_updates():
    ids = decode_messages(
        "feedback", [POST | {"event_id": 1}, COMMENT | {"event_id": 1}, POST | {"event_id": "e"}]
    ).get_column("event_id")
    assert ids[0] not in (None, ids[1])
    assert ids[1:] == ["1", None]


def test_map_reads_nested_fields_and_set_overrides_values():
    message = {"who": {"ids": [7]}, "at": "2024-01-01 01:00:00", "ad.name": "x", "category": "dropped"}
    mapping = ["clicks.user_id=who.ids.0", "ts=when", "ts=at", "ad_id=ad.name", "visits.user_id=other"]
    result = decode_messages(
        "clicks", [message, {"who": 5}], map=mapping, set=["category=Golf"], timezone="Europe/Warsaw"
    )
    assert result.rows == [{"ts": START_MS, "user_id": "7", "category": "Golf", "ad_id": "x"}]
    assert result.reasons == ["user_id is missing"]


def test_type_can_be_set_or_mapped():
    untyped_post = POST | {"type": None, "what": "effort"}
    assert decode_messages("feedback", [untyped_post], set=["type=feedback"]).get_column("is_effort") == [None]
    assert decode_messages("feedback", [untyped_post], map=["type=what"]).get_column("is_effort") == [True]


def test_published_events_are_not_mapped_twice():
    mapping = {"map": ["user_id=uid"], "set": ["category=Golf"]}
    published = encode_messages("clicks", decode_to_frames("clicks", [CLICK]).rows).cast(pl.Binary)[0]
    rows, rejects = decode_to_frames("clicks", [CLICK | {"uid": "a"}, published, b"?", CLICK | {"uid": "b"}], **mapping)
    assert rows.select("position", "user_id", "category").rows() == [
        (100, "a", "Golf"),
        (101, "u", None),
        (103, "b", "Golf"),
    ]
    assert rejects["position"].to_list() == [102]


def test_encoded_rows_round_trip():
    text = 'a,"kind":null \\ \n 👍'
    rows, _ = decode_to_frames(
        "feedback", [POST | {"incomplete": True, "fans": 5, "event_id": 1}, COMMENT | {"text": text}]
    )
    round_tripped = decode_messages("feedback", encode_messages("feedback", rows).cast(pl.Binary).to_list())
    assert round_tripped.rows == to_sparse_dicts(rows)
    assert (round_tripped.get_column("incomplete"), round_tripped.get_column("text")) == ([True, None], [None, text])


def test_large_batch_accepts_mixed_numeric_and_string_columns():
    messages = [CLICK | {"user_id": 5}] * 5000 + [b"?"] + [CLICK | {"ts": "2024-01-01T00:00:00Z"}] * 5000
    result = decode_messages("clicks", messages)
    assert result.rows == [CLICK | {"user_id": "5"}] * 5000 + [CLICK] * 5000
    assert [reject["position"] for reject in result.rejects] == [5100]


def test_count_with_thousands_separator_is_read_unless_ambiguous():
    result = decode_messages(
        "feedback", [POST | {"fans": text} for text in ("12,500", "12.500", "1.250.000", "12.000")]
    )
    assert (result.get_column("fans"), len(result.rejects)) == ([12_500, 12_500, 1_250_000], 1)
