"""Splitting of CSV and TSV text into records and cells.

Polars' and DuckDB's readers merge the rows between two stray quotation marks without an error. Polars' also lacks
backslash escapes and line numbers, and DuckDB's refuses a carriage return in an unquoted field.
Here a regular expression consumes a well-formed record where there is one, and otherwise one line.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from ....core.arrays import BoolArray, IndexArray
from ...schema.limits import EVENT_TOO_LARGE_MESSAGE, MAX_EVENT_BYTES
from .columns import find_true_indices
from .table import RowErrors

QUOTED_FIELD_PATTERN = r' *"[^"]*(?:""[^"]*)*" *'
_BACKSLASH_QUOTED_FIELD_PATTERN = r' *"(?:[^"\\]|\\(?s:.)|"")*" *'
_MAX_COUNTED_COLUMNS = 64  # a larger repetition count makes the regular expression slow
_REPLACEMENT_CHARACTER = "\ufffd"
_TIME_CELL_PATTERN = re.compile(r'[" ]*(?:\d{8,}|\d{1,4}[-/.]\w{1,3}[-/.]\d|[^"]{0,30}\d:\d\d)')


class _Dialect(NamedTuple):
    """The grammar of a file's fields. With `has_backslash_escapes` it is that of Spark and MySQL, else RFC 4180."""

    separator: str
    column_count: int
    has_backslash_escapes: bool = False

    @property
    def field_pattern(self) -> str:
        if self.has_backslash_escapes:
            first, rest = (f"(?:[^{excluded}\\\\\\n{self.separator}]|\\\\(?s:.))" for excluded in ('" ', ""))
            return f"(?:{_BACKSLASH_QUOTED_FIELD_PATTERN}| *(?:{first}{rest}*)?)"
        return f'(?:{QUOTED_FIELD_PATTERN}| *(?:[^" \\n{self.separator}][^\\n{self.separator}]*)?)'

    @property
    def fields_pattern(self) -> str:
        """Matches any number of well-formed fields."""
        return f"{self.field_pattern}(?:[{self.separator}]{self.field_pattern})*"

    @property
    def record_pattern(self) -> str:
        """Matches `column_count` well-formed fields."""
        quantifier = f"{{{self.column_count - 1}}}" if self.column_count <= _MAX_COUNTED_COLUMNS else "*"
        return f"{self.field_pattern}(?:[{self.separator}]{self.field_pattern}){quantifier}[{self.separator}]*"

    def split_records(self, text: str) -> pl.Series:
        """Return the records of `text`. Where no well-formed record starts, one line is a record."""
        return (
            pl.Series([text]).str.extract_all(f"{self.record_pattern}\\n|[^\\n]*\\n").explode().str.strip_suffix("\n")
        )

    def mask_malformed(self, records: pl.Series) -> pl.Series:
        """Return whether each of `records` is not `column_count` well-formed fields."""
        return ~records.str.contains(f"^{self.record_pattern}$")

    def unquote_element(self) -> pl.Expr:
        """Return the value of a field that is a list element."""
        trimmed = pl.element().str.strip_chars(" ")
        is_quoted, content = trimmed.str.starts_with('"'), trimmed.str.strip_prefix('"').str.strip_suffix('"')
        if not self.has_backslash_escapes:
            return pl.when(is_quoted).then(content.str.replace_all('""', '"', literal=True)).otherwise(pl.element())
        escape = f'\\\\(["\\\\\\n{self.separator}])'
        return (
            pl.when(is_quoted)
            .then(content.str.replace_all(f'{escape}|"(")', "${1}${2}"))
            .otherwise(pl.element().str.replace_all(escape, "${1}"))
        )


class CsvChunk:
    """The records in `data`, which holds complete lines of a file with `column_count` columns.

    Unless `is_last` is set, trailing lines whose record may continue in the next chunk are left in `remainder`.
    `line_offsets` gives the 0-based first line of each of `records`, and `line_count` the number of lines consumed.
    """

    def __init__(self, data: bytes, separator: str, column_count: int, *, is_last: bool) -> None:
        self._data = _split_at_carriage_returns(data, separator.encode(), column_count) if b"\r" in data else data
        self._separator = separator
        self._column_count = column_count
        self._dialect = _Dialect(separator, column_count)
        text = self._data.decode(errors="replace")
        self._has_escapes = "\\" in text and any(f"\\{character}" in text for character in ('"', "\n", separator))
        self._is_plain = '"' not in text and not self._has_escapes
        self._may_have_invalid_utf8 = _REPLACEMENT_CHARACTER in text
        self.records, self._is_misquoted = self._split_records(text)
        self._line_counts = self.records.str.count_matches("\n", literal=True).to_numpy().astype(np.intp) + 1
        self.remainder = b"" if is_last else self._pop_incomplete_records()
        self.line_offsets = np.cumsum(self._line_counts) - self._line_counts
        self.line_count = int(self._line_counts.sum())

    def split_cells(self) -> tuple[pl.Series, RowErrors]:
        """Return the list of unquoted cells of each record, and the errors of the malformed records."""
        cells, errors = self.records.str.split(self._separator), self._find_size_and_encoding_errors()
        if not self._is_plain:
            fields = (self.records + self._separator).str.extract_all(
                f"{self._dialect.field_pattern}[{self._separator}]"
            )
            # Many TSV writers never quote, so a TSV field may start with a literal quotation mark.
            is_unquoted_tsv = (cells.list.len().to_numpy() == self._column_count) & (self._separator == "\t")
            is_unquoted_tsv &= self._is_misquoted | (fields.list.len().to_numpy() < self._column_count)
            for index in np.flatnonzero(self._is_misquoted & ~is_unquoted_tsv).tolist():
                errors.setdefault(index, "a quote is out of place, or never closed")
            unquoted = fields.list.eval(pl.element().str.strip_suffix(self._separator))
            unquoted = unquoted.list.eval(self._dialect.unquote_element())
            cells = cells.zip_with(pl.Series(self._is_misquoted | is_unquoted_tsv), unquoted)
        too_wide = find_true_indices(cells.list.len() > self._column_count)
        extra_text = cells.gather(too_wide).list.slice(self._column_count).list.join("").str.strip_chars()
        for index in too_wide[find_true_indices(extra_text != "")].tolist():
            errors.setdefault(index, f"the row has more fields than the header's {self._column_count}")
        return cells, errors

    def get_originals(self, indices: IndexArray) -> pl.Series:
        """Return the undecoded bytes of the records at `indices`."""
        if not self._may_have_invalid_utf8:
            return self.records.gather(indices).cast(pl.Binary)
        lines = self._data.split(b"\n")
        spans = zip(self.line_offsets[indices].tolist(), self._line_counts[indices].tolist(), strict=True)
        return pl.Series([b"\n".join(lines[start : start + count]) for start, count in spans], dtype=pl.Binary)

    def _split_records(self, text: str) -> tuple[pl.Series, BoolArray]:
        """Return the records of `text`, and a mask of those with invalid quoting.

        The backslash dialect is selected if it leaves fewer records malformed.
        """
        if self._is_plain:
            lines = pl.Series([text[:-1]]).str.split("\n").explode()
            return lines, np.zeros(len(lines), bool)
        records = self._dialect.split_records(text)
        if self._has_escapes and (malformed_count := self._dialect.mask_malformed(records).sum()):
            backslash_dialect = self._dialect._replace(has_backslash_escapes=True)
            backslash_records = backslash_dialect.split_records(text)
            if backslash_dialect.mask_malformed(backslash_records).sum() < malformed_count:
                self._dialect, records = backslash_dialect, backslash_records
        records = self._split_merged_rows(records)
        return records, ~records.str.contains(f"^{self._dialect.fields_pattern}$").to_numpy()

    def _split_merged_rows(self, records: pl.Series) -> pl.Series:
        """Split each of `records` that is really several rows between two stray quotation marks."""
        multiline_indices = find_true_indices(records.str.contains("\n", literal=True))
        separator_counts = records.gather(multiline_indices).str.count_matches(self._separator, literal=True)
        candidates = multiline_indices[separator_counts.to_numpy() >= 2 * (self._column_count - 1)]
        merged = [index for index in candidates.tolist() if self._has_several_rows(records[index])]
        if not merged:
            return records
        is_merged = pl.repeat(False, len(records), eager=True).scatter(merged, True)
        return records.str.split("\n").zip_with(is_merged, records.reshape((-1, 1)).arr.to_list()).explode()

    def _has_several_rows(self, record: str) -> bool:
        """Return whether the first line of `record` and a later one are complete rows with a time in one column."""
        first_times, *later_times = (
            {index for index, cell in enumerate(cells) if _TIME_CELL_PATTERN.match(cell)}
            if len(cells := line.split(self._separator)) >= self._column_count
            else set()
            for line in record.split("\n")
        )
        return any(first_times & times for times in later_times)

    def _pop_incomplete_records(self) -> bytes:
        """Remove and return the lines from the first open quote within `MAX_EVENT_BYTES` of the chunk's end."""
        bytes_to_end = np.cumsum(self.records.str.len_bytes().to_numpy()[::-1].astype(np.intp) + 1)[::-1]
        is_open = self._is_misquoted.copy()
        if self._has_escapes:
            is_open |= self._dialect.mask_malformed(self.records).to_numpy()
            is_open[-1] |= self.records[-1].endswith("\\")
        candidates = np.flatnonzero(is_open & (bytes_to_end <= MAX_EVENT_BYTES))
        if not len(candidates):
            return b""
        split_index = int(candidates[0])
        line_count = int(self._line_counts[split_index:].sum())
        self.records = self.records[:split_index]
        self._line_counts = self._line_counts[:split_index]
        self._is_misquoted = self._is_misquoted[:split_index]
        return b"\n".join(self._data.rsplit(b"\n", line_count + 1)[-line_count - 1 :])

    def _find_size_and_encoding_errors(self) -> RowErrors:
        oversized = find_true_indices(self.records.str.len_bytes() > MAX_EVENT_BYTES)
        errors = dict.fromkeys(oversized.tolist(), EVENT_TOO_LARGE_MESSAGE)
        if self._may_have_invalid_utf8:
            candidates = find_true_indices(self.records.str.contains(_REPLACEMENT_CHARACTER, literal=True))
            is_altered = self.get_originals(candidates) != self.records.gather(candidates).cast(pl.Binary)
            invalid = candidates[find_true_indices(is_altered)]
            errors |= dict.fromkeys(invalid.tolist(), "the row is not UTF-8: save the file as CSV UTF-8")
        return errors


def _split_at_carriage_returns(data: bytes, separator: bytes, column_count: int) -> bytes:
    """Replace carriage returns by line feeds where they separate complete rows. Elsewhere they are part of a field."""

    def split_line(match: re.Match[bytes]) -> bytes:
        parts = match[0].split(b"\r")
        has_rows = all(part.count(separator) >= column_count - 1 for part in parts if part)
        return b"\n".join(parts) if has_rows else match[0]

    return re.sub(rb"(?m)^[^\r\n]*\r.*", split_line, data)
