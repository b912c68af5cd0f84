import json

import pytest
from jsonschema import Draft202012Validator

from ripplecast.streams.ingest.messages import encode_messages
from support.commands import run_cli
from support.ingest import START_MS, decode_to_frames

MINIMAL_EVENTS = {
    "visit": ("visits", {"user_id": 1, "page": "p", "ts": START_MS}),
    "tie": ("visits", {"type": "tie", "user_id": "u", "peer_id": "v", "network": "n"}),
    "alias": ("visits", {"type": "alias", "user_id": "u", "previous_id": "v"}),
    "count": ("feedback", {"type": "count", "effort_id": "e", "brand_id": "b", "ts": START_MS, "count": 0}),
    "click": ("clicks", {"user_id": "u", "ts": "2024-01-01T00:00:00Z"}),
    "effort": ("feedback", {"type": "effort", "effort_id": "e", "brand_id": "b", "ts": START_MS}),
    "feedback": ("feedback", {"type": "feedback", "effort_id": "e", "brand_id": "b", "ts": START_MS / 1000}),
}


@pytest.fixture(scope="module")
def validators():
    schemas = json.loads(run_cli("schema").stdout)
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    return {name: Draft202012Validator(schema) for name, schema in schemas.items()}


@pytest.mark.parametrize("name", MINIMAL_EVENTS)
def test_event_schema_and_decoder_require_same_fields(validators, name):
    stream, event = MINIMAL_EVENTS[name]
    validators[name].validate(event)
    validators[name].validate(json.loads(encode_messages(stream, decode_to_frames(stream, [event]).rows).item()))
    for field in event:
        incomplete_event = {key: value for key, value in event.items() if key != field}
        assert not validators[name].is_valid(incomplete_event)
        assert len(decode_to_frames(stream, [incomplete_event]).rejects) == 1


def test_output_schemas_require_their_fields(validators):
    for name, field in [("forecast", "horizons"), ("utility", "weights"), ("dead-letter", "reason")]:
        assert f"'{field}' is a required property" in [error.message for error in validators[name].iter_errors({})]
