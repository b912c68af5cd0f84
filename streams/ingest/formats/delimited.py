"""CSV and TSV files with a header row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, override

import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ....core.progress import ProgressCallback
from ...schema.limits import MAX_EVENT_BYTES
from .columns import find_true_indices, normalize_column_name
from .csv_chunk import QUOTED_FIELD_PATTERN, CsvChunk
from .headers import MAX_HEADER_LINE, score_header, validate_column_count
from .lines import SAMPLE_CHUNK_BYTES, TextFile
from .table import ColumnRequest, DecodedBatch, TableReader, build_file_positions

ColumnIndices = Mapping[str, int | None]
"""The cell index of each requested column, or None if the input lacks it."""

_SEPARATOR_NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_INTEGRAL_FLOAT_PATTERN = re.compile(rb"\.0[^\dZ]")


class _CsvHeader(NamedTuple):
    names: list[str]
    separator: str
    line_number: int
    """1-based, and so also the number of lines before the first record."""


class DelimitedReader(TableReader):
    """Reads `text` with a header row, which is located in its first bytes, `head`, by the `known_columns`."""

    def __init__(self, text: TextFile, head: bytes, known_columns: Sequence[str]) -> None:
        super().__init__(text.path)
        self._text, self._header = text, _detect_header(head, known_columns)
        self.columns = self._header.names
        validate_column_count(self.path, self.columns)

    @override
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        column_indices = {
            name: self.columns.index(column) if (column := self.resolve_column(name)) else None
            for name in request.names
        }
        lines_to_skip, next_line_number, remainder = self._header.line_number, self._header.line_number + 1, b""
        for chunk_data in self._text.iter_chunks(on_progress, SAMPLE_CHUNK_BYTES if request.is_sample else None):
            *skipped_lines, data = (remainder + chunk_data).split(b"\n", lines_to_skip)
            lines_to_skip -= len(skipped_lines)
            if not data:
                continue
            chunk = CsvChunk(data, self._header.separator, len(self.columns), is_last=not chunk_data)
            cells, errors = chunk.split_cells()
            columns = select_cells(cells, column_indices)
            if _INTEGRAL_FLOAT_PATTERN.search(data):
                columns = _restore_integer_ids(columns)
            kept = np.delete(np.arange(len(cells)), [*self._find_non_events(chunk, columns, column_indices), *errors])
            if len(kept) < len(cells):
                columns = columns[kept]
            source_positions = build_file_positions(self.path, next_line_number + chunk.line_offsets)
            yield DecodedBatch(columns, kept, errors, source_positions, chunk.get_originals)
            next_line_number, remainder = next_line_number + chunk.line_count, chunk.remainder

    @override
    def describe_format(self) -> str:
        separators, line_number = _SEPARATOR_NAMES[self._header.separator], self._header.line_number
        return f"text separated by {separators}, header on line {line_number}, {self._text.describe_encoding()}"

    @override
    def list_notes(self) -> list[str]:
        return self._text.list_notes()

    def _find_non_events(self, chunk: CsvChunk, columns: pl.DataFrame, column_indices: ColumnIndices) -> IndexArray:
        """Return the indices of blank records, and of repeated headers, which concatenated files have."""
        is_blank = chunk.records.str.contains(f'^[\\s"\\x1a{self._header.separator}]*$')
        matches_header = [
            pl.nth(position).str.ends_with(self.columns[index])
            for position, index in enumerate(column_indices.values())
            if index is not None
        ]
        return find_true_indices(is_blank | columns.select(pl.all_horizontal(matches_header or False)).to_series())


def _detect_header(head: bytes, known_columns: Sequence[str]) -> _CsvHeader:
    """Return the line and separator that give the most `known_columns`. Title lines may precede the header."""
    lines = head[:MAX_EVENT_BYTES].decode(errors="replace").split("\n", MAX_HEADER_LINE)[:MAX_HEADER_LINE]
    candidates = [
        _CsvHeader(_split_header(line, separator), separator, line_number)
        for line_number, line in enumerate(lines, 1)
        for separator in _SEPARATOR_NAMES
        if separator in line or separator == ","
    ]
    return max(candidates, key=lambda header: score_header(header.names, known_columns))


def _split_header(line: str, separator: str) -> list[str]:
    cells = re.findall(f"({QUOTED_FIELD_PATTERN}|[^{separator}]*)[{separator}]", line + separator)
    return [cell.strip().strip('"').strip() for cell in cells]


def _restore_integer_ids(columns: pl.DataFrame) -> pl.DataFrame:
    """Strip `.0` from id columns: pandas writes an integer column that has a missing value as floats."""
    id_names = [name for name in columns.columns if normalize_column_name(name).endswith("id")]
    return columns.with_columns(pl.col(name).str.replace(r"^(\d{1,15})\.0$", "$1") for name in id_names)


def select_cells(cells: pl.Series, column_indices: ColumnIndices) -> pl.DataFrame:
    """Return the columns at `column_indices` of `cells`, a list per record. An empty or absent cell is null."""
    return cells.to_frame().select(_select_cell(index).alias(name) for name, index in column_indices.items())


def _select_cell(index: int | None) -> pl.Expr:
    if index is None:
        return pl.repeat(None, pl.len(), dtype=pl.String)
    cell = pl.first().list.get(index, null_on_oob=True)
    return pl.when(cell != "").then(cell + "")  # forces a copy, so the buffers of the other columns can be freed
