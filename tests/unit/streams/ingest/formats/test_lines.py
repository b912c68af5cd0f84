import bz2
import lzma
from compression import zstd

import pytest

from ripplecast.streams.ingest.formats import lines
from ripplecast.streams.schema.limits import EVENT_TOO_LARGE_MESSAGE, MAX_EVENT_BYTES
from support.ingest import START_MS, ingest_files


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_oversized_line_is_truncated_and_rejected(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1000)
    valid_lines = "u,1704067200\n" if suffix == "csv" else '{"user_id": "u", "ts": 1704067200}\n'
    text = "user_id,ts\n" * (suffix == "csv") + valid_lines + "x" * 5_000_000 + "\n" + valid_lines
    result = ingest_files(tmp_path, {f"clicks.{suffix}": text})
    assert (len(result.rows), result.reasons) == (2, [EVENT_TOO_LARGE_MESSAGE])
    assert len(result.rejects[0]["original"]) < 2 * MAX_EVENT_BYTES


@pytest.mark.parametrize(
    ("encoding", "text", "is_guess"),
    [
        ("utf-16", "zażółć 👍", False),
        ("utf-16-be", "zażółć 👍", False),
        ("cp1252", "Crème brûlée for €5", True),
    ],
)
def test_encoding_is_detected(tmp_path, encoding, text, is_guess):
    result = ingest_files(tmp_path, {"feedback.csv": f"effort_id,ts,text\r\ne,{START_MS},{text}\r\n".encode(encoding)})
    assert (result.get_column("text"), bool(result.notes)) == ([text], is_guess)


def test_encoding_is_detected_after_a_long_ascii_start_or_can_be_given(tmp_path):
    start = "effort_id,ts,text\n" + f"e,{START_MS},{'x' * 9999}\n" * 300
    files = {"feedback.csv": f"{start}e,{START_MS + 1},café\n".encode("cp1252")}
    assert ingest_files(tmp_path, files).get_column("text")[300:] == ["café"]
    files = {"feedback.csv": f"effort_id,ts,text\ne,{START_MS},żółć\n".encode("cp1250")}
    assert ingest_files(tmp_path, files, encoding="cp1250") == (
        [{"effort_id": "e", "ts": START_MS, "text": "żółć"}],
        [],
        [],
    )


def compress_with_long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    return compressor.compress(data) + compressor.flush()


@pytest.mark.parametrize(
    ("suffix", "compress"), [("zst", compress_with_long_window), ("bz2", bz2.compress), ("xz", lzma.compress)]
)
def test_compressed_file_is_read(tmp_path, suffix, compress):
    files = {f"clicks.csv.{suffix}": compress(b"user_id,ts\nu,1704067200\n")}
    assert ingest_files(tmp_path, files).rows == [{"user_id": "u", "ts": START_MS}]
