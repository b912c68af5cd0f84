import base64
import json
from datetime import UTC, datetime

import polars as pl
import pytest
from google.protobuf import descriptor_pb2, timestamp_pb2

from ripplecast.core.errors import SettingError
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.ingest.messages import MessageDecoder
from ripplecast.streams.ingest.registry.client import SchemaRegistryUnavailableError
from ripplecast.streams.schema.limits import MAX_EVENT_BYTES
from ripplecast.streams.schema.rows import SOURCE_COLUMNS
from support.ingest import NOW_MS, START_MS, decode_messages
from support.schema_registry import encode_avro, run_schema_registry

CLICK = {"user_id": "u", "ts": START_MS}
TARGET = {"effort_id": "e", "brand_id": "b", "ts": START_MS}
EVENTS = [
    TARGET | {"type": "effort", "text": "é 👍", "incomplete": True},
    TARGET | {"type": "feedback", "user_id": "u"},
    TARGET | {"type": "count", "count": 0},
]


@pytest.fixture
def registry():
    with run_schema_registry() as registry:
        yield registry


def build_record(name, **types):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": value} for key, value in types.items()]}


@pytest.mark.parametrize("schema_type", ["AVRO", "PROTOBUF", "JSON"])
def test_framed_messages_decode_as_plain_json_does_and_invalid_ones_are_isolated(registry, schema_type):
    framed, expected = registry.frame_events(schema_type, EVENTS), decode_messages("feedback", EVENTS).rows
    assert decode_messages("feedback", framed, schema_registry_url=registry.url) == (expected, [], [])
    invalid = [framed[0][:-3], b"\0\0\0\0\x63", framed[0] + bytes(MAX_EVENT_BYTES)]
    result = decode_messages(
        "feedback", [invalid[0], *framed, *invalid[1:], EVENTS[0]], schema_registry_url=registry.url
    )
    assert (result.rows, [reject["position"] for reject in result.rejects]) == (
        [*expected, expected[0]],
        [100, 104, 105],
    )
    assert ("schema 99 is not in" in result.reasons[1], "larger than" in result.reasons[2]) == (True, True)
    assert result.rejects[1]["original"] == invalid[1]


def test_avro_schema_versions_mix_in_one_batch(registry):
    timestamp = {"type": "long", "logicalType": "timestamp-micros"}
    enum = {"type": "enum", "name": "Category", "symbols": ["Golf", "Tea"]}
    flat = build_record("Click", ts=timestamp, category=[enum, "null"], user_id="int", score="float")
    user = build_record("User", id="string")
    nested = build_record("Click", user="User", ts=timestamp, tags={"type": "map", "values": "string"})
    registry.register_schema("AVRO", json.dumps(user), subject="user")
    headers = [
        registry.register_schema("AVRO", json.dumps(flat)),
        registry.register_schema("AVRO", json.dumps(nested), references=[("User", "user")]),
    ]
    nested["fields"][0]["type"], time = user, datetime(2024, 1, 1, tzinfo=UTC)
    messages = [
        headers[0] + encode_avro(flat, {"ts": time, "category": "Tea", "user_id": 7, "score": 0.5}),
        headers[1] + encode_avro(nested, {"user": {"id": "u"}, "ts": time, "tags": {"topic": "Golf"}}),
        headers[0] + encode_avro(flat, {"ts": time, "category": None, "user_id": 8, "score": 0.5}),
    ]
    mapping = ["user_id=user_id", "user_id=user.id", "category=category", "category=tags.topic"]
    assert decode_messages("clicks", messages, schema_registry_url=registry.url, map=mapping).rows == [
        CLICK | {"user_id": "7", "category": "Tea"},
        CLICK | {"category": "Golf"},
        CLICK | {"user_id": "8"},
    ]


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (build_record("Node", next=["null", "Node"]), "is recursive"),
        (build_record("Click", items={"type": "array", "items": "null"}), "array of empty values"),
        ({"type": "record"}, "is not valid Avro"),
    ],
)
def test_avro_schema_without_bounds_is_refused(registry, schema, reason):
    message = registry.register_schema("AVRO", json.dumps(schema)) + b"\xfe" * 8 + b"\2" * 500_000
    assert reason in decode_messages("clicks", [message], schema_registry_url=registry.url).reasons[0]


def build_serialized_protobuf_schemas():
    user = descriptor_pb2.FileDescriptorProto(syntax="proto3")
    user.message_type.add(name="User").field.add(name="id", number=1, type="TYPE_STRING")
    imports = ["shop/user.proto", "google/protobuf/timestamp.proto", "confluent/type/decimal.proto"]
    root = descriptor_pb2.FileDescriptorProto(name="default", syntax="proto3", dependency=imports)
    root.message_type.add(name="Other")
    click = root.message_type.add(name="Outer").nested_type.add(name="Click")
    types = {"user": ".User", "ts": ".google.protobuf.Timestamp", "price": ".confluent.type.Decimal"}
    for number, (name, type_name) in enumerate(types.items(), 1):
        click.field.add(name=name, number=number, type="TYPE_MESSAGE", type_name=type_name)
    return [base64.b64encode(file.SerializeToString()).decode() for file in (user, root)]


PROTOBUF_SOURCES = [
    'syntax = "proto3"; message User { string id = 1; }',
    'syntax = "proto3"; import "shop/user.proto"; import "google/protobuf/timestamp.proto"; message Other {} '
    "message Outer { message Click { User user = 1; google.protobuf.Timestamp ts = 2; } }",
]


@pytest.mark.parametrize("extra_import", ["", 'import "confluent/type/decimal.proto";'])
def test_protobuf_imports_and_message_indices_are_resolved(registry, extra_import):
    (user, root), serialized = PROTOBUF_SOURCES, build_serialized_protobuf_schemas()
    registry.register_schema("PROTOBUF", user, subject="user", serialized=serialized[0])
    header = registry.register_schema(
        "PROTOBUF", root + extra_import, references=[("shop/user.proto", "user")], serialized=serialized[1]
    )
    time = timestamp_pb2.Timestamp(seconds=START_MS // 1000).SerializeToString()
    payload = b"\x0a\x03\x0a\x01u" + b"\x12" + bytes([len(time)]) + time
    messages = [header + b"\4\2\0" + payload, header + b"\2\x0a" + payload]
    result = decode_messages("clicks", messages, schema_registry_url=registry.url, map=["user_id=user.id"])
    assert (result.rows, result.reasons) == ([CLICK], ["the event does not match its schema 2"])


def test_outage_raises_in_place_of_rejecting_and_cached_schemas_outlive_it(registry, tmp_path):
    (tmp_path / "password").write_text("secret\n")
    registry.authorization = "Basic " + base64.b64encode(b"key:secret").decode()
    credentials = {"schema_registry_user": "key", "schema_registry_password_file": str(tmp_path / "password")}
    decoder = MessageDecoder("clicks", create_settings(schema_registry_url=registry.url, **credentials))
    arguments = (
        registry.frame_events("AVRO", [CLICK]),
        pl.DataFrame([("topic", 0, 0)], SOURCE_COLUMNS, orient="row"),
        NOW_MS,
    )
    for registry.failure in [
        (503, {}),
        (401, {}),
        (404, "a proxy's page"),
        (404, {"error_code": 404}),
        (200, "a login page"),
    ]:
        with pytest.raises(SchemaRegistryUnavailableError):
            decoder.decode(*arguments)
    for registry.failure in [None, (503, {})]:
        assert decoder.decode(*arguments).rows["user_id"].to_list() == ["u"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"schema_registry_url": "registry:8081"}, "must be http"),
        ({"schema_registry_url": "https://key:secret@registry"}, "must be http"),
        ({"schema_registry_url": "http://registry", "schema_registry_token_file": "token"}, "in the clear"),
    ],
)
def test_unsafe_registry_settings_are_refused(overrides, message):
    with pytest.raises(SettingError, match=message):
        create_settings(**overrides)
