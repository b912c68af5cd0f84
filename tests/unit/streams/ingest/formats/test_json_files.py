import json

import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.streams.ingest.formats import json_files, lines
from ripplecast.streams.schema.limits import EVENT_TOO_LARGE_MESSAGE, MAX_EVENT_BYTES
from support.ingest import START_MS, decode_messages, ingest_files

ROWS = [{"effort_id": "e", "ts": START_MS + index, "text": 'é ]}, "' * index + "."} for index in range(3)]
DOCUMENTS = {
    "compact array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "object per line in an array": "[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]\n",
    "array per line": f"{json.dumps(ROWS[:2])}\n[]\n{json.dumps(ROWS[2:])}\n",
    "indented objects": "".join(json.dumps(row, indent=1) + "\n" for row in ROWS),
    "utf-16": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
}


@pytest.mark.parametrize("block_bytes", [20, 1000])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_json_documents_decode_to_same_rows(tmp_path, monkeypatch, name, block_bytes):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", block_bytes)
    assert ingest_files(tmp_path, {"feedback.json": DOCUMENTS[name]}) == (ROWS, [], [])


def test_invalid_array_item_is_rejected_with_its_line(tmp_path):
    items = [*ROWS, {"effort_id": "e"}, ROWS[0] | {"x": "x" * MAX_EVENT_BYTES}]
    result = ingest_files(tmp_path, {"feedback.json": json.dumps(items, indent=1)})
    assert (result.rows, result.reasons) == (ROWS, ["ts is missing", EVENT_TOO_LARGE_MESSAGE])
    assert [reject["position"] for reject in result.rejects] == [17, 20]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(ROWS)[:-1], "array is not closed"),
        (json.dumps(ROWS, indent=1)[:-20], "value at line 12 is not JSON"),
        ('[{"x":' + "[" * 200_000, "nested more than 100 deep|is not JSON"),
        ('[{"x":"' + "x" * 4_000_000 + '"}]', "exceeds 2,000,000 bytes"),
    ],
    ids=["unclosed", "truncated", "deep", "large"],
)
def test_malformed_document_fails_the_file(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(json_files, "MAX_DOCUMENT_BYTES", 2_000_000)
    with pytest.raises(InvalidInputError, match=message):
        ingest_files(tmp_path, {"feedback.json": text})


@pytest.mark.parametrize("is_array", [False, True])
def test_nan_is_null_and_lone_surrogate_is_replaced(tmp_path, is_array):
    events = [ROWS[0] | {"text": float("nan"), "user_id": "NaN!"}, ROWS[1] | {"text": "cut \ud83d", "x": float("-inf")}]
    result = ingest_files(tmp_path, {"feedback.json": json.dumps(events) if is_array else events})
    assert (result.get_column("text"), result.get_column("user_id")) == ([None, "cut \ufffd"], ["NaN!", None])


def test_framed_message_without_registry_names_the_setting():
    assert "schema_registry_url" in decode_messages("clicks", [b"\0\0\0\0\7\2u"]).reasons[0]
