"""Files of JSON objects: one per line, or in arrays and indented."""

import codecs
import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import msgspec
import numpy as np
import polars as pl

from ....core.errors import InvalidInputError
from ....core.progress import ProgressCallback
from ...schema.limits import MAX_COLUMNS, MAX_DOCUMENT_BYTES, MAX_NESTING_DEPTH
from .columns import format_value
from .json_decoder import DECODE_ERRORS, JsonBatchDecoder, standardize_json
from .key_paths import iter_leaves
from .lines import SAMPLE_CHUNK_BYTES, TextFile
from .table import SAMPLE_ROWS, ColumnRequest, DecodedBatch, MessageSplitter, TableReader, build_file_positions

type MessageBatch = tuple[list[bytes], pl.DataFrame]
"""JSON messages and their source positions."""

_SEPARATOR_PATTERN = re.compile(r"[\s,\[\]]*")
# Only the extent of each value is needed, so nothing is converted.
_EXTENT_DECODER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, strict=False)


class JsonRecordReader(TableReader):
    """Reads a file whose records are JSON messages. The columns are inferred from the first, after `unwrapper`."""

    has_header = False

    def __init__(self, path: Path, unwrapper: MessageSplitter | None) -> None:
        super().__init__(path)
        self._sample: list[Any] = []
        for message in self._read_first_messages()[:SAMPLE_ROWS]:
            with suppress(*DECODE_ERRORS):
                parts = unwrapper(standardize_json(message)) if unwrapper else [standardize_json(message)]
                self._sample += [msgspec.json.decode(part, type=dict) for part in parts]
        self.columns = infer_key_paths(self._sample)

    @abstractmethod
    def iter_messages(self, on_progress: ProgressCallback, *, is_sample: bool) -> Iterator[MessageBatch]:
        """Yield the messages in batches, which are small if `is_sample`."""

    def _read_first_messages(self) -> list[bytes]:
        return next((messages for messages, _ in self.iter_messages(lambda _: None, is_sample=True)), [])

    @override
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        resolved_names = {name: self.resolve_column(name) or name for name in request.names}
        decoder = JsonBatchDecoder(request, resolved_names, is_file=True)
        for messages, source_positions in self.iter_messages(on_progress, is_sample=request.is_sample):
            yield decoder.decode(messages, source_positions)

    @override
    def read_sample(self) -> dict[str, pl.Series]:
        return collect_leaf_values(self._sample)


class JsonLinesReader(JsonRecordReader):
    """Reads one object per line of `text`."""

    def __init__(self, text: TextFile, head: bytes, unwrapper: MessageSplitter | None) -> None:
        self._text, self._head_lines = text, head.split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
        super().__init__(text.path, unwrapper)

    @override
    def iter_messages(self, on_progress: ProgressCallback, *, is_sample: bool) -> Iterator[MessageBatch]:
        return self._text.iter_line_batches(on_progress, SAMPLE_CHUNK_BYTES if is_sample else None)

    @override
    def _read_first_messages(self) -> list[bytes]:
        lines, self._head_lines = self._head_lines, []
        return lines

    @override
    def describe_format(self) -> str:
        return f"JSON Lines, {self._text.describe_encoding()}"

    @override
    def list_notes(self) -> list[str]:
        return self._text.list_notes()


class JsonDocumentReader(JsonRecordReader):
    """Reads the objects of `text` that stand alone or in arrays, on any number of lines.

    Unlike in JSON Lines, the end of a malformed object is unknown, so it fails the file.
    """

    def __init__(self, text: TextFile, unwrapper: MessageSplitter | None) -> None:
        self._text = text
        super().__init__(text.path, unwrapper)

    @override
    def iter_messages(self, on_progress: ProgressCallback, *, is_sample: bool) -> Iterator[MessageBatch]:
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._line_number, self._open_array_count = 1, 0
        pending, retry_length = "", 0
        for block in self._text.iter_blocks(on_progress):
            pending += decoder.decode(block)
            if len(pending) >= min(retry_length, MAX_DOCUMENT_BYTES):
                batch, pending = self._split_values(pending, is_last=False)
                retry_length = 2 * len(pending)  # doubling keeps the repeated parsing of a large value linear
                if batch[0]:
                    yield batch
        yield self._split_values(pending, is_last=True)[0]
        if self._open_array_count:
            raise InvalidInputError(f"{self.path} is corrupt or truncated: its JSON array is not closed")

    def _split_values(self, text: str, *, is_last: bool) -> tuple[MessageBatch, str]:
        """Return the complete values at the start of `text`, and the rest of it."""
        messages, line_numbers, start = [], [], 0
        while match := _SEPARATOR_PATTERN.match(text, start):
            separators, start = match[0], match.end()
            self._line_number += separators.count("\n")
            self._open_array_count += separators.count("[") - separators.count("]")
            if start == len(text) or (end := self._find_value_end(text, start, is_last=is_last)) is None:
                break
            messages.append(text[start:end].encode(errors="surrogateescape"))
            line_numbers.append(self._line_number)
            self._line_number += text.count("\n", start, end)
            start = end
        return (messages, build_file_positions(self.path, np.array(line_numbers, np.int64))), text[start:]

    def _find_value_end(self, text: str, start: int, *, is_last: bool) -> int | None:
        """Return the index after the value at `start`, or None if it may continue after `text`."""
        try:
            return _EXTENT_DECODER.raw_decode(text, start)[1]
        except RecursionError:
            problem = f"is nested more than {MAX_NESTING_DEPTH} deep"
        except json.JSONDecodeError as error:
            if not is_last and len(text) - start < MAX_DOCUMENT_BYTES:
                return None
            problem = f"is not JSON ({error.msg})" + ("" if is_last else f", or exceeds {MAX_DOCUMENT_BYTES:,} bytes")
        raise InvalidInputError(f"{self.path}: the value at line {self._line_number} {problem}")

    @override
    def describe_format(self) -> str:
        return f"JSON, {self._text.describe_encoding()}"

    @override
    def list_notes(self) -> list[str]:
        return self._text.list_notes()


def infer_key_paths(records: Iterable[Any]) -> list[str]:
    """Return the dotted paths of the leaves of `records`, the shallowest if there are more than `MAX_COLUMNS`."""
    paths = list({path: None for record in records for path, _ in iter_leaves(record, with_indices=True)})
    return paths if len(paths) <= MAX_COLUMNS else sorted(paths, key=lambda path: path.count("."))[:MAX_COLUMNS]


def collect_leaf_values(records: Sequence[Any]) -> dict[str, pl.Series]:
    """Return up to `SAMPLE_ROWS` non-null values of each leaf of `records` as strings, by dotted path."""
    values_by_path: dict[str, list[Any]] = {}
    for record in records:
        for path, value in iter_leaves(record, with_indices=False):
            values_by_path.setdefault(path, []).append(value)
    return {
        path: pl.Series(path, map(format_value, values[:SAMPLE_ROWS]), pl.String).drop_nulls()
        for path, values in list(values_by_path.items())[:MAX_COLUMNS]
    }
