"""The compiled scanner, against the general decoder."""

import json
import math
import random

import polars as pl
import pytest

from ripplecast.streams.ingest.formats.columns import cast_to_string
from ripplecast.streams.ingest.formats.flat_json import scan_flat_objects
from ripplecast.streams.ingest.formats.json_decoder import JsonBatchDecoder
from ripplecast.streams.ingest.formats.table import ColumnRequest
from ripplecast.streams.schema.limits import MAX_EVENT_BYTES

NAMES = ["id", "ts", "text", "user.id", "é"]
SCALARS = [None, "", "a", 'q"\\/\b\f\n\r\t', "ż€😀", "\0\x7f", 0, -7, 10**17, -(10**17), "007"]
OTHER_VALUES = [True, False, 10**19, 1.0, -0.0, 0.5, 1e22, 1709294400.25, [], [1], {"id": "x"}, "\ud83d", math.nan]
MUTATION_BYTES = b'"\\,:{}[] \n\x00u0-.eEd8n'


def decode(messages, jit_threshold):
    positions = pl.DataFrame({"position": range(len(messages))})
    batch = JsonBatchDecoder(ColumnRequest(NAMES), jit_threshold=jit_threshold).decode(messages, positions)
    columns = {column.name: cast_to_string(column).to_list() for column in batch.columns}
    return columns, batch.record_indices.tolist(), batch.errors


def generate_message(rng, values):
    event = {key: rng.choice(values) for key in rng.sample([*NAMES, "user", "unused"], rng.randrange(6))}
    separators = rng.choice([(",", ":"), (" ,\n", "\t: ")])
    return json.dumps(
        event, separators=separators, ensure_ascii="\ud83d" in event.values() or rng.random() < 0.5
    ).encode()


def mutate_message(rng, message):
    index = rng.choice([index for index, byte in enumerate(message) if byte < 128])
    replacement = rng.choice([b"", bytes([rng.choice(MUTATION_BYTES)])])
    return rng.choice([message[:index], message[:index] + replacement + message[index + rng.randrange(2) :]])


@pytest.mark.parametrize("seed", range(10))
def test_valid_and_corrupt_messages_decode_as_in_general_decoder(seed):
    rng = random.Random(seed)
    messages = [generate_message(rng, SCALARS + OTHER_VALUES * rng.randrange(2)) for _ in range(2000)]
    messages += [mutate_message(rng, message) for message in messages * 2]
    messages += [b'{"id":1,"id":null}', b'{"id":"a","id":2}', b'{"id":1,}', b'{"id":1}{}', b'{"\\u0069d":-0}', b""]
    messages.append(b'{"unused":"%s"}' % (b"x" * MAX_EVENT_BYTES))
    rng.shuffle(messages)
    assert 1000 < len(scan_flat_objects(messages, {name: name for name in NAMES}).record_indices) < 4000
    assert decode(messages, 0) == decode(messages, math.inf)


@pytest.mark.parametrize(
    ("tokens", "dtype"),
    [([b"17", b"null"], pl.Int64), ([b"1709294400.10", b"1.5"], pl.Float64), ([b"1", b'"a"'], pl.String)],
)
def test_column_type_follows_its_tokens(tokens, dtype):
    messages = [b'{"ts":%s}' % token for token in tokens] * 300
    columns, record_indices = scan_flat_objects(messages, {"ts": "ts"})
    assert (columns["ts"].dtype, len(record_indices)) == (dtype, 600)
    assert decode(messages, 0) == decode(messages, math.inf)


def test_invalid_utf8_rejects_only_its_message():
    messages = [b'{"id":"a"}'] * 600 + [b'{"id":"\xff"}']
    _, record_indices, errors = decode(messages, 0)
    assert (record_indices, list(errors)) == (list(range(600)), [600])
