"""Chunked reading of text files: decompression, transcoding to UTF-8, and splitting at line boundaries."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from io import BufferedIOBase, BufferedReader
from pathlib import Path

import numpy as np
import polars as pl

from ....core.errors import InvalidInputError
from ....core.progress import ProgressCallback
from ...schema.limits import MAX_EVENT_BYTES
from .table import build_file_positions

CHUNK_BYTES = 8 << 20
SAMPLE_CHUNK_BYTES = 256 << 10
_BLOCK_BYTES = 1 << 20
_MAX_ZSTD_WINDOW_LOG = 31  # `zstd --long=31`, as in the Reddit dumps


def _open_zstd(file: BufferedReader) -> BufferedIOBase:
    return zstd.ZstdFile(file, options={zstd.DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW_LOG})


DECOMPRESSORS: dict[str, Callable[[BufferedReader], BufferedIOBase]] = {
    ".gz": lambda file: gzip.GzipFile(fileobj=file),
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
# Code pages cannot be told apart from a few letters, so only the most common one is a candidate.
_DETECTED_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "cp1252")


class TextFile:
    """The text in the file at `path`. If `encoding` is empty, it is detected at the first byte that is not ASCII."""

    def __init__(self, path: Path, encoding: str = "") -> None:
        self.path = path
        self.encoding = encoding and codecs.lookup(encoding).name
        self._is_encoding_detected = not encoding

    def read_head(self) -> bytes:
        """Return the first lines, about `MAX_EVENT_BYTES` of them."""
        return next(self.iter_chunks(lambda _: None, MAX_EVENT_BYTES))

    def describe_encoding(self) -> str:
        """Return the name of the encoding of the part that has been read."""
        return (self.encoding or "utf-8").upper()

    def list_notes(self) -> list[str]:
        """Return a warning if a legacy encoding was detected, which is a guess."""
        if not self._is_encoding_detected or self.describe_encoding().startswith("UTF"):
            return []
        return [f"{self.path} was read as {self.encoding}. If its letters come out wrong, give --encoding."]

    def iter_line_batches(
        self, on_progress: ProgressCallback, chunk_bytes: int | None = None
    ) -> Iterator[tuple[list[bytes], pl.DataFrame]]:
        """Yield the non-blank lines of each chunk, with their source positions."""
        next_line_number = 1
        for chunk in self.iter_chunks(on_progress, chunk_bytes):
            lines = chunk.split(b"\n")[:-1]
            line_numbers = np.arange(next_line_number, next_line_number + len(lines))
            next_line_number += len(lines)
            if not all(map(bytes.strip, lines)):
                non_blank = [index for index, line in enumerate(lines) if line.strip()]
                lines, line_numbers = [lines[index] for index in non_blank], line_numbers[non_blank]
            if lines:
                yield lines, build_file_positions(self.path, line_numbers)

    def iter_chunks(self, on_progress: ProgressCallback, chunk_bytes: int | None = None) -> Iterator[bytes]:
        """Yield the blocks of `iter_blocks` regrouped as chunks of complete lines, followed by one empty chunk.

        A chunk has about `chunk_bytes` (by default `CHUNK_BYTES`) and ends in a line feed. A line that continues far
        more than `MAX_EVENT_BYTES` past that size is truncated.
        """
        chunk_bytes = chunk_bytes or CHUNK_BYTES
        pending, is_truncating = bytearray(), False
        for block in self.iter_blocks(on_progress):
            start = block.find(b"\n") if is_truncating else 0
            if start < 0:
                continue
            pending += block[start:]
            while end := pending.find(b"\n", chunk_bytes - 1) + 1:
                yield bytes(memoryview(pending)[:end])
                del pending[:end]
            is_truncating = len(pending) > chunk_bytes + MAX_EVENT_BYTES
            del pending[chunk_bytes + MAX_EVENT_BYTES + 1 :]
        if pending:
            yield bytes(pending) if pending.endswith(b"\n") else bytes(pending) + b"\n"
        yield b""

    def iter_blocks(self, on_progress: ProgressCallback) -> Iterator[bytes]:
        """Yield the text as UTF-8 with LF line endings. `on_progress` receives each increment of bytes read from disk.

        A lone carriage return ends a line only if the first line ends so, or the text is JSON.
        """
        ends_lines_with_cr, carry = None, b""
        for block in self._iter_transcoded_blocks(on_progress):
            if ends_lines_with_cr is None:
                block = block.removeprefix(codecs.BOM_UTF8)
                ends_lines_with_cr = bool(re.match(rb"\{|[^\r\n]*\r++(?!\n)", block))
            if carry or b"\r" in block:
                block, carry = carry + block.removesuffix(b"\r"), b"\r" * block.endswith(b"\r")
                block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
                block = block.replace(b"\r", b"\n") if ends_lines_with_cr else block
            yield block

    def _iter_transcoded_blocks(self, on_progress: ProgressCallback) -> Iterator[bytes]:
        decoder = None
        for block in self._iter_decompressed_blocks(on_progress):
            if not self.encoding and (not block.isascii() or b"\0" in block[:2]):
                self.encoding = _detect_encoding(block)
            if self.encoding in ("", "utf-8"):
                yield block
            else:
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)("replace")
                yield decoder.decode(block).encode(errors="replace")

    def _iter_decompressed_blocks(self, on_progress: ProgressCallback) -> Iterator[bytes]:
        decompress = DECOMPRESSORS.get(self.path.suffix.lower())
        with self.path.open("rb") as file:
            stream, reported_bytes = decompress(file) if decompress else file, 0
            try:
                while block := stream.read(_BLOCK_BYTES):
                    yield block
                    on_progress(file.tell() - reported_bytes)
                    reported_bytes = file.tell()
            except (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
                raise InvalidInputError(f"{self.path} is corrupt or truncated: {error}") from None


def _detect_encoding(block: bytes) -> str:
    """Return the encoding of `block`. Mostly valid UTF-8 stays UTF-8, so that one damaged row garbles no other."""
    text, _ = codecs.utf_8_decode(block, "surrogateescape")
    invalid_count = len(text) - len(codecs.utf_8_decode(block, "ignore")[0])
    if invalid_count * 2 <= len(text) - len(text.encode("ascii", "ignore")) and b"\0" not in block[:2]:
        return "utf-8"
    import chardet

    first_match = re.search(rb"[\0\x80-\xff]", block)
    line_start = block.rfind(b"\n", 0, first_match.start()) + 1 if first_match else 0
    encoding = chardet.detect(block[line_start:], include_encodings=_DETECTED_ENCODINGS)["encoding"]
    return codecs.lookup(encoding or "utf-8").name
