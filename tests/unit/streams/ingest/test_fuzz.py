"""Seeded mutations of valid events. Set `FUZZ_ROUNDS=300` for a long run."""

import json
import os
import random

import polars as pl
import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.streams.ingest.messages import encode_messages
from ripplecast.streams.schema.limits import MAX_CLOCK_SKEW_MS, MAX_ID_BYTES, MIN_EVENT_TIME_MS
from ripplecast.streams.schema.rows import ROW_SCHEMAS
from support.ingest import NOW_MS, START_MS, decode_to_frames, ingest_files, to_sparse_dicts
from support.schema_registry import run_schema_registry

SEEDS = range(int(os.environ.get("FUZZ_ROUNDS", 2)))
COMMON_FIELDS = {"user_id": "u1", "ts": "2024-01-01T10:00:00.5+01:00", "event_id": 17}
POST = {"effort_id": "e", "brand_id": "b", "ts": START_MS, "kind": "photo", "text": "é 👍", "event_id": "x"}
VALID_EVENTS = {
    "visits": [
        COMMON_FIELDS | {"page": "http://WWW.a.co.uk:80/p?utm_source=x&id=1#top"},
        COMMON_FIELDS | {"type": "tie", "peer_id": 2, "network": "n", "weight": 0.5, "ts": "Mar 25, 2024 1:05 PM"},
    ],
    "clicks": [
        COMMON_FIELDS | {"category": "Golf", "ad_id": "007", "ts": "13/01/2024 10:00"},
        COMMON_FIELDS | {"ts": 1704067200.5},
    ],
    "feedback": [
        POST | {"type": "effort", "fans": 10, "incomplete": True},
        POST | COMMON_FIELDS | {"type": "feedback"},
    ],
}
WEBHOOK_CHANGE = {"item": "comment", "verb": "add", "post_id": "1_5", "from": {"id": "9"}, "created_time": 1704067200}
AD_JSON = json.dumps({"data": {"data": {"targetUrl": "https://a.com/", "bannerId": "b"}}})
SNOWPLOW_CELLS = {3: "2024-01-01 00:00:00.000", 15: "u", 58: AD_JSON, 126: "ad_click"}
PRESET_EVENTS = {
    "segment": (
        "visits",
        {"type": "page", "userId": "u", "timestamp": START_MS, "context": {"page": {"url": "a.com/x"}}},
    ),
    "facebook-webhook": ("feedback", {"entry": [{"id": "1", "changes": [{"field": "feed", "value": WEBHOOK_CHANGE}]}]}),
    "access-log": ("visits", '192.0.2.1 - - [01/Jan/2024:00:00:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "Browser"'),
    "debezium": (
        "feedback",
        {"op": "d", "before": POST | {"id": 1}, "source": {"table": "feedback", "ts_ms": START_MS}},
    ),
    "ga4": (
        "visits",
        {
            "event_name": "page_view",
            "event_timestamp": START_MS * 1000,
            "user_pseudo_id": "u",
            "event_params": [{"key": "page_location", "value": {"string_value": "/a"}}],
        },
    ),
    "youtube": (
        "feedback",
        {
            "polled_at": START_MS,
            "items": [
                {"id": "e", "snippet": {"channelId": "b", "publishedAt": START_MS}, "statistics": {"likeCount": "5"}}
            ],
        },
    ),
    "snowplow": ("clicks", "\t".join(SNOWPLOW_CELLS.get(index, "") for index in range(131))),
}
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    2**63,
    10**400,
    1e308,
    1e-320,
    0.1,
    "",
    " ",
    "\0",
    "\0\0",
    "\ud83d",
    "NA",
    "nan",
    "inf",
]
EDGE_CASE_VALUES += [
    "1e5",
    "1,5",
    "٣",
    "²",
    "x" * 257,
    "\r",
    "\x1c",
    "9999-12-31T23:59:59-23:59",
    "0001-01-01",
    [],
    {},
    [{"id": 1}],
]
EDGE_CASE_BYTES = [bytes([byte]) for byte in b'\0\xff\xc3"\\{}[],;:\t\r\n .-+eE09/?#&@'] + [
    b"\xef\xbb\xbf",
    b"\xc2\xa0",
    b"\\u0000",
]


def mutate_value(generator, value):
    if isinstance(value, dict) and value and generator.random() < 0.95:
        key = generator.choice(list(value))
        return value | {key: mutate_value(generator, value[key])}
    if isinstance(value, list) and value and generator.random() < 0.9:
        return [mutate_value(generator, value[0])]
    if isinstance(value, str) and generator.random() < 0.5:
        return mutate_bytes(generator, value.encode(errors="replace")).decode(errors="replace")
    return generator.choice(EDGE_CASE_VALUES)


def mutate_bytes(generator, data):
    for _ in range(generator.randint(1, 3)):
        index = generator.randint(0, len(data))
        data = data[:index] + generator.choice([b"", *EDGE_CASE_BYTES]) + data[index + generator.choice([0, 0, 1, 5]) :]
    return data


def mutate_event(generator, event):
    if isinstance(event, str):
        return mutate_bytes(generator, event.encode())
    if generator.random() < 0.3:
        return mutate_bytes(generator, json.dumps(event).encode())
    return json.dumps(mutate_value(generator, event)).encode()


def assert_valid_rows(stream, rows):
    assert rows.schema == ROW_SCHEMAS[stream]
    assert rows["ts"].is_between(MIN_EVENT_TIME_MS, NOW_MS + MAX_CLOCK_SKEW_MS).all()
    assert rows["user_id"].str.len_bytes().is_between(1, MAX_ID_BYTES).all()
    assert not rows["user_id"].str.contains("\0").any()
    round_tripped, rejects = decode_to_frames(stream, encode_messages(stream, rows).cast(pl.Binary).to_list())
    assert (rejects["reason"].to_list(), to_sparse_dicts(round_tripped)) == ([], to_sparse_dicts(rows))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("stream", VALID_EVENTS)
def test_each_message_yields_one_row_or_reject_independently_of_batch(stream, seed):
    generator = random.Random(seed)
    messages = [mutate_event(generator, generator.choice(VALID_EVENTS[stream])) for _ in range(2000)]
    rows, rejects = decode_to_frames(stream, messages, timezone="Europe/Warsaw")
    assert sorted([*rows["position"], *rejects["position"]]) == list(range(100, 2100))
    assert min(len(rows), len(rejects)) > 100
    assert rejects["original"].to_list() == [messages[offset - 100] for offset in rejects["position"]]
    assert_valid_rows(stream, rows)
    for index in range(30):
        single_rows = decode_to_frames(stream, [messages[index]], timezone="Europe/Warsaw").rows
        assert to_sparse_dicts(single_rows) == to_sparse_dicts(rows.filter(position=100 + index)), messages[index]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("preset", PRESET_EVENTS)
def test_presets_yield_only_valid_rows(preset, seed):
    generator, (stream, event) = random.Random(seed), PRESET_EVENTS[preset]
    rows, rejects = decode_to_frames(stream, [mutate_event(generator, event) for _ in range(1000)], preset=preset)
    assert min(len(rows), len(rejects)) > 10
    assert_valid_rows(stream, rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_corrupt_csv_lines_do_not_affect_valid_records(tmp_path, seed):
    generator = random.Random(seed)
    lines = [b"effort_id,ts,text,user_id"]
    for index in range(300):
        lines += [
            mutate_bytes(generator, b'bad,2024-01-01 10:00:00,"a, b",u'),
            *[b'e,1704067200,"x\ny",%d' % index] * 3,
        ]
    rows = ingest_files(tmp_path, {"feedback.csv": b"\n".join(lines)}).rows
    assert sorted(int(row["user_id"]) for row in rows if row["effort_id"] == "e") == sorted([*range(300)] * 3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("schema_type", ["AVRO", "PROTOBUF"])
def test_corrupt_framed_message_does_not_affect_valid_ones(schema_type, seed):
    generator = random.Random(seed)
    with run_schema_registry() as registry:
        (valid,) = registry.frame_events(schema_type, [POST | {"type": "effort", "fans": 10, "incomplete": True}])
        messages = [valid[:5] + mutate_bytes(generator, valid[5:]) if index % 2 else valid for index in range(400)]
        rows, rejects = decode_to_frames("feedback", messages, schema_registry_url=registry.url)
    assert sorted([*rows["position"], *rejects["position"]]) == list(range(100, 500))
    assert rows.filter(pl.col("position") % 2 == 0)["text"].to_list() == [POST["text"]] * 200
    assert_valid_rows("feedback", rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["csv", "ndjson", "json", "parquet"])
def test_corrupt_file_yields_single_line_reasons_or_error(tmp_path, suffix, seed):
    generator, path = random.Random(seed), tmp_path / f"efforts.{suffix}"
    getattr(pl.DataFrame([POST] * 2), f"write_{suffix}")(path)
    original_bytes = path.read_bytes()
    for _ in range(10):
        try:
            reasons = ingest_files(tmp_path, {path.name: mutate_bytes(generator, original_bytes)}).reasons
        except InvalidInputError as error:
            reasons = [str(error)]
        assert all("\n" not in line for line in reasons)
