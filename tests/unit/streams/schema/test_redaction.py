import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripplecast.core.ids import hash_name, normalize_name
from ripplecast.streams.config.settings import Settings
from ripplecast.streams.ingest.messages import MessageDecoder
from ripplecast.streams.schema.dead_letters import DeadLetter, build_dead_letters
from ripplecast.streams.schema.redaction import classify_reason, redact_dead_letter
from ripplecast.streams.schema.rows import SOURCE_COLUMNS, STREAMS

NOW_MS = 1_704_067_200_000
FIELDS = ("type", "user_id", "peer_id", "page", "ts", "weight", "effort_id", "brand_id", "fans", "count", "deleted")


def is_redacted(original, user_id):
    return redact_dead_letter(DeadLetter(reason="reason", original=original), {hash_name(user_id)}).redacted


@pytest.mark.parametrize("stream", STREAMS)
def test_class_of_reason_quotes_no_value(stream):
    valid = dict.fromkeys(FIELDS[1:4], "a") | {"effort_id": "e", "brand_id": "b", "category": "c", "ts": NOW_MS}
    values = ["SECRET\0", "it's SECRET\0", "'SECRET\" \\\0", "SECRET" * 2000, ["SECRET"], {"SECRET": "SECRET"}]
    events = [
        valid | {"type": tag, name: value}
        for tag in (None, "tie", "effort", "feedback", "count")
        for name in (*FIELDS, "counts")
        for value in values
    ]
    messages = [*(json.dumps(event).encode() for event in events), b'"SECRET"', b"SECRET", b'{"SECRET']
    positions = pl.DataFrame({"source": "topic", "partition": 0, "position": range(len(messages))}, SOURCE_COLUMNS)
    _, rejects = MessageDecoder(stream, Settings()).decode(messages, positions, NOW_MS)
    reasons = {dead_letter.reason for dead_letter in build_dead_letters(rejects)}
    assert any("SECRET" in reason for reason in reasons)
    assert [reason for reason in map(classify_reason, reasons) if "SECRET" in reason] == []


@pytest.mark.parametrize(
    ("reason", "expected_class"),
    [
        ("ts 'soon' is not a time", "ts is not a time"),
        ("effort_id: no effort 'e7' is in the log", "effort_id: no effort … is in the log"),
        ("the event is not JSON: invalid character (byte 17)", "the event is not JSON"),
        ('type must be "effort" or "feedback"', 'type must be "effort" or "feedback"'),
        ("the row has more fields than the header's 3", "the row has more fields than the header's 3"),
    ],
)
def test_class_of_reason_keeps_the_explanation(reason, expected_class):
    assert classify_reason(reason) == expected_class


@given(st.text(min_size=1, max_size=20).filter(normalize_name), st.booleans())
def test_any_id_is_found_in_broken_and_in_embedded_json(user_id, ensure_ascii):
    event = json.dumps({"user_id": user_id, "ts": "soon"}, ensure_ascii=ensure_ascii)
    assert is_redacted(event, user_id)
    assert is_redacted(event[:-4], user_id)
    assert is_redacted(json.dumps({"payload": event}), user_id)


@pytest.mark.parametrize(
    ("original", "user_id"),
    [
        ('{"user_id":1234,"ts":null}', "1234"),
        ("Ann Lee;soon", "Ann Lee"),
        ('soon,"Lee, Ann",x', "Lee, Ann"),
        ("soon\tann@example.org", "ann@example.org"),
        ('{"page": "/a?email=ann%40example.org&b=1"}', "ann@example.org"),
        ('192.0.2.7 - - [soon] "GET /"', "192.0.2.7"),
        ("\x00\x00\x00\x00\x01\x06annx", "ann"),
    ],
)
def test_id_is_found_in_other_formats(original, user_id):
    assert is_redacted(original, user_id)


def test_other_users_dead_letter_is_kept():
    assert not is_redacted('{"user_id": "u12", "ts": "2024-01-01T12:00"}', "u1")
    assert not is_redacted('{"user_id": "u12", "ts": "2024-01-01T12:00"}', "12")
