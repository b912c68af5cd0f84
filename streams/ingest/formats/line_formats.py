"""Formats that have one record per line and no header, in a file or in a message."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, override

import numpy as np
import polars as pl

from ....core.progress import ProgressCallback
from ...schema.limits import EVENT_TOO_LARGE_MESSAGE, MAX_EVENT_BYTES
from .columns import find_true_indices, match_columns
from .delimited import select_cells
from .lines import SAMPLE_CHUNK_BYTES, TextFile
from .table import ColumnRequest, DecodedBatch, TableReader, gather_messages

_MAX_SAMPLED_LINES = 20


class LineFormat(NamedTuple):
    """A line's `columns`. `split_cells` returns the list of cells of each line, or null if it is not `description`."""

    description: str
    columns: Sequence[str]
    split_cells: Callable[[pl.Series], pl.Series]

    def matches_head(self, head: bytes) -> bool:
        """Return whether one of the first lines of a file, `head`, has this format, and the first is no header."""
        lines = head.decode(errors="replace").split("\n", _MAX_SAMPLED_LINES)[:_MAX_SAMPLED_LINES]
        return not lines[0].startswith(self.columns[0]) and self.split_cells(pl.Series(lines)).count() > 0

    def decode_lines(
        self, lines: Sequence[bytes], source_positions: pl.DataFrame, names: Sequence[str]
    ) -> DecodedBatch:
        """Decode the columns `names` of `lines`. `source_positions` has one row per line."""
        texts, errors = [], {}
        for index, line in enumerate(lines):
            try:
                texts.append(line.decode() if len(line) <= MAX_EVENT_BYTES else "")
                if len(line) > MAX_EVENT_BYTES:
                    errors[index] = EVENT_TOO_LARGE_MESSAGE
            except UnicodeDecodeError:
                texts.append("")
                errors[index] = "the event is not UTF-8"
        cells = self.split_cells(pl.Series(texts, dtype=pl.String))
        errors = (
            dict.fromkeys(find_true_indices(cells.is_null()).tolist(), f"the event is not {self.description}") | errors
        )
        column_indices = {
            name: next(map(self.columns.index, match_columns(name, self.columns)), None) for name in names
        }
        record_indices = np.delete(np.arange(len(lines)), list(errors))
        columns = select_cells(cells.gather(record_indices) if errors else cells, column_indices)
        return DecodedBatch(columns, record_indices, errors, source_positions, partial(gather_messages, lines))


class LineFormatReader(TableReader):
    """Reads the lines of `text`, which have `line_format`."""

    def __init__(self, text: TextFile, line_format: LineFormat) -> None:
        super().__init__(text.path)
        self._text, self._format = text, line_format
        self.columns = list(line_format.columns)

    @override
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        chunk_bytes = SAMPLE_CHUNK_BYTES if request.is_sample else None
        for lines, source_positions in self._text.iter_line_batches(on_progress, chunk_bytes):
            yield self._format.decode_lines(lines, source_positions, request.names)

    @override
    def describe_format(self) -> str:
        return f"on each line {self._format.description}, {self._text.describe_encoding()}"

    @override
    def list_notes(self) -> list[str]:
        return self._text.list_notes()
