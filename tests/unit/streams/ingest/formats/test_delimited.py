import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripplecast.streams.ingest.formats import lines
from support.ingest import START_MS, ingest_files


@pytest.mark.parametrize("chunk_bytes", [1, 30, 1000])
def test_malformed_line_does_not_affect_adjacent_records(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    expected_reasons = {
        b'e,1704067200,"never closed': "a quote is out of place",
        b"e,1704067200,one,too many": "more fields than the header's 3",
        b"e,1704067200,caf\xe9": "not UTF-8",
        b"e,tomorrow,x": "ts 'tomorrow' is not a time",
        b"Total": "ts is missing",
    }
    valid_lines = b'e,1704067200,"two\nlines"\ne,1704067200,a 5" disk \xef\xbf\xbd\n'
    body = b"".join(line + b"\n" + valid_lines for line in expected_reasons)
    result = ingest_files(tmp_path, {"feedback.csv": b"Title\neffort_id,ts,text\n" + body})
    assert result.get_column("text") == ["two\nlines", 'a 5" disk \ufffd'] * 5
    assert [reject["position"] for reject in result.rejects] == list(range(3, 23, 4))
    assert [reject["original"] for reject in result.rejects] == list(expected_reasons)
    assert all(expected in reason for expected, reason in zip(expected_reasons.values(), result.reasons, strict=True))
    assert result.rejects[0]["source"] == str(tmp_path / "feedback.csv")


@settings(max_examples=40)
@given(
    texts=st.lists(st.text(alphabet='a,;\t"\n é', max_size=8), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk_bytes=st.sampled_from([10, 1000]),
)
def test_csv_module_output_round_trips(tmp_path_factory, texts, separator, quoting, chunk_bytes):
    buffer = io.StringIO()
    rows = [("text", "effort_id", "ts"), *((text, "e", START_MS + index) for index, text in enumerate(texts))]
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
        result = ingest_files(tmp_path_factory.mktemp("csv"), {"feedback.csv": buffer.getvalue()})
    assert (result.get_column("text"), result.rejects) == ([text.strip() or None for text in texts], [])


def test_integer_ids_written_as_floats_are_restored(tmp_path):
    result = ingest_files(tmp_path, {"feedback.csv": "effort_id,ts,user_id,text\n1.50,1704067200,12.0,5.0\n"})
    assert result.rows == [{"ts": START_MS, "effort_id": "1.50", "user_id": "12", "text": "5.0"}]


def test_unquoted_tsv_keeps_literal_quotes(tmp_path):
    result = ingest_files(tmp_path, {"feedback.tsv": 'effort_id\ttext\tts\ne\t"Wow" she said\t1704067200\n'})
    assert result.get_column("text") == ['"Wow" she said']


@pytest.mark.parametrize("chunk_bytes", [1, 1000])
@pytest.mark.parametrize("layout", ["{id}\t{ts}\t{text}\n", "{text}\t{id}\t{ts}\n"])
def test_stray_quotes_do_not_merge_tsv_rows(tmp_path, monkeypatch, layout, chunk_bytes):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    texts = ['"So good', "plain", 'the 15"', '"really\ntwo lines"', "last"]
    rows = [layout.format(id="e", ts=START_MS + index, text=text) for index, text in enumerate(texts)]
    result = ingest_files(
        tmp_path, {"feedback.tsv": layout.format(id="effort_id", ts="ts", text="text") + "".join(rows)}
    )
    assert (result.get_column("text"), result.rejects) == ([*texts[:3], "really\ntwo lines", "last"], [])


def test_stray_quotes_in_csv_reject_only_their_own_row(tmp_path):
    text = f'effort_id,ts,text\ne,{START_MS},"So good\ne,{START_MS},plain\ne,{START_MS + 1},the 15"\n'
    result = ingest_files(tmp_path, {"feedback.csv": text})
    assert (result.get_column("text"), [reject["position"] for reject in result.rejects]) == (["plain", 'the 15"'], [2])


@pytest.mark.parametrize("chunk_bytes", [1, 1000])
@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_NONE])
def test_backslash_escapes_round_trip(tmp_path, monkeypatch, quoting, chunk_bytes):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    texts, buffer = ['a "b", c', '15", two\nlines', "plain"], io.StringIO()
    rows = [("text", "effort_id", "ts"), *((text, "e", START_MS + index) for index, text in enumerate(texts))]
    csv.writer(buffer, quoting=quoting, escapechar="\\", doublequote=False, lineterminator="\n").writerows(rows)
    result = ingest_files(tmp_path, {"feedback.csv": buffer.getvalue()})
    assert (result.get_column("text"), result.rejects) == (texts, [])


def test_backslash_before_closing_quote_is_literal_in_standard_csv(tmp_path):
    text = f'effort_id,text,ts\ne,"C:\\",{START_MS}\ne,"D:\\",{START_MS + 1}\n'
    assert ingest_files(tmp_path, {"feedback.csv": text}).get_column("text") == ["C:\\", "D:\\"]


def test_carriage_return_ends_a_row_only_between_complete_rows(tmp_path):
    text = f"effort_id,text,ts\ne,one\rtwo,{START_MS}\ne,a,{START_MS + 1}\re,b,{START_MS + 2}\r\r\n"
    result = ingest_files(tmp_path, {"feedback.csv": text})
    assert (result.get_column("text"), result.rejects) == (["one\ntwo", "a", "b"], [])
