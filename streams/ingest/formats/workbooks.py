"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import Any, NamedTuple, override

import msgspec
import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ....core.errors import InvalidInputError
from ....core.progress import ProgressCallback
from ...schema.limits import MAX_WORKBOOK_BYTES
from .columns import build_column, format_value
from .headers import MAX_HEADER_LINE, score_header, validate_column_count
from .table import SAMPLE_ROWS, ColumnRequest, DecodedBatch, TableReader, build_file_positions

_READ_BATCH_SIZE = 100_000


class _Worksheet(NamedTuple):
    name: str
    header: list[str]
    header_row_number: int
    cells: Any
    """A `CalamineSheet`."""


class WorkbookReader(TableReader):
    """Reads the worksheet whose header has the most `known_columns`, and every other one with the same header.

    Worksheets whose name starts with `preferred_name` take precedence.
    """

    def __init__(self, path: Path, known_columns: Sequence[str], preferred_name: str) -> None:
        super().__init__(path)
        sheets = _load_worksheets(path, known_columns)
        preferred = [sheet for sheet in sheets if sheet.name.lower().startswith(preferred_name)] or sheets
        headers = (sheet.header for sheet in preferred)
        self.columns = max(headers, key=lambda header: score_header(header, known_columns), default=[])
        validate_column_count(path, self.columns)
        self._sheets = [sheet for sheet in preferred if sheet.header == self.columns]
        self._skipped_names = [sheet.name for sheet in sheets if sheet not in self._sheets]

    @override
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        indices = {name: self.columns.index(column) for name in request.names if (column := self.resolve_column(name))}
        for sheet in self._sheets:
            numbered_rows = islice(enumerate(sheet.cells.iter_rows(), 1), sheet.header_row_number, None)
            event_rows = (
                item for item in numbered_rows if item[1].count("") < len(item[1]) and item[1] != self.columns
            )
            for batch in batched(event_rows, SAMPLE_ROWS if request.is_sample else _READ_BATCH_SIZE, strict=False):
                row_numbers, rows = zip(*batch, strict=True)
                yield self._build_batch(rows, row_numbers, request.names, indices)
        on_progress(self.path.stat().st_size)

    def _build_batch(
        self, rows: Sequence[list[Any]], row_numbers: Sequence[int], names: Sequence[str], indices: dict[str, int]
    ) -> DecodedBatch:
        def get_originals(record_indices: IndexArray) -> pl.Series:
            return pl.Series([msgspec.json.encode(rows[index]) for index in record_indices], dtype=pl.Binary)

        def get_cells(index: int | None) -> list[Any]:
            return [None] * len(rows) if index is None else [None if row[index] == "" else row[index] for row in rows]

        columns = pl.DataFrame([build_column(name, get_cells(indices.get(name))) for name in names])
        source_positions = build_file_positions(self.path, np.array(row_numbers))
        return DecodedBatch(columns, np.arange(len(rows)), {}, source_positions, get_originals)

    @override
    def describe_format(self) -> str:
        sheets = ", ".join(
            f"sheet {sheet.name!r} with its header in row {sheet.header_row_number}" for sheet in self._sheets
        )
        return f"workbook, {sheets or 'empty'}"

    @override
    def list_notes(self) -> list[str]:
        return [
            f"The sheet {name!r} of {self.path} holds another table, and was not read." for name in self._skipped_names
        ]


def _load_worksheets(path: Path, known_columns: Sequence[str]) -> list[_Worksheet]:
    """Return the worksheets at `path` that are not empty, each with its header located by `known_columns`."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = []
    try:
        with path.open("rb") as file:
            if zipfile.is_zipfile(file) and _get_decompressed_size(file) > MAX_WORKBOOK_BYTES:
                raise InvalidInputError(f"{path} exceeds {MAX_WORKBOOK_BYTES:,} bytes decompressed: export it as CSV")
            file.seek(0)
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            if (cells := workbook.get_sheet_by_name(name, load_merged_cells=False)).height:
                first_rows = islice(cells.iter_rows(), MAX_HEADER_LINE)
                headers = [[(format_value(cell) or "").strip() for cell in row] for row in first_rows]
                header = max(headers, key=lambda header: score_header(header, known_columns))
                sheets.append(_Worksheet(name, header, headers.index(header) + 1, cells))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInputError(f"{path} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    return sheets


def _get_decompressed_size(file: Any) -> int:
    with zipfile.ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())
