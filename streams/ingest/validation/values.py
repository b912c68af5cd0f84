"""Validation of ids, text, numbers and booleans.

Each column passes a vectorized fast path that accepts ordinary values. The remaining rows take the slow path: a
scalar parser, called once per distinct string, that returns the normalized value or raises ValueError. The error's
message completes a sentence that starts with the field name and the value.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ....core.ids import INVISIBLE_CHARACTERS, normalize_name
from ...schema.limits import MAX_COUNT, MAX_ID_BYTES, MAX_PAGE_BYTES, MAX_TEXT_BYTES, MAX_WEIGHT
from ..formats.columns import NON_SCALAR_PREFIX, cast_to_string, factorize_strings, find_true_indices, repeat_value
from ..formats.table import RowErrors

# How databases and scripts write null. In a required field the ambiguous markers, such as "NA", are valid names.
_UNAMBIGUOUS_NULL_MARKERS = ("", "NULL", "null", "\\N", "#N/A", "undefined")
NULL_MARKERS = (*_UNAMBIGUOUS_NULL_MARKERS, "NA", "N/A", "n/a", "NaN", "nan", "None", "<NA>", "-", "(not set)")
# What trackers write for an unknown user. As a `user_id`, each would merge all such users into one.
PLACEHOLDER_IDS = (
    *NULL_MARKERS,
    *("--", "none", "nil", "(none)", "(null)", "[deleted]", "[removed]", "[object Object]"),
    *(spelling for word in ("unknown", "anonymous") for spelling in (word, word.title(), word.upper())),
    *("00000000-0000-0000-0000-000000000000", "0" * 32),
)
PLACEHOLDER_ID_MESSAGE = "is a placeholder for an unknown user"
_UNIQUE_ID_FIELDS = ("user_id", "peer_id", "previous_id", "event_id")

_SCIENTIFIC_NOTATION_PATTERN = r"\d(?:[.,]\d+)?[eE]\+\d+"
_NFD_CHARACTERS = r"\u0300-\u036f\u1100-\u11ff\u3099\u309a"  # accents, jamo and voicing marks, as macOS may write them
_SLOW_PATH_NAME_PATTERN = (
    rf"^\s|\s$|[\x00{_NFD_CHARACTERS}{''.join(map(chr, INVISIBLE_CHARACTERS))}]"
    rf"|^(?:{_SCIENTIFIC_NOTATION_PATTERN}|{'|'.join(map(pl.escape_regex, PLACEHOLDER_IDS))})$"
)
_BOOLEAN_LITERALS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)
_MIN_WEIGHT = 1 / MAX_WEIGHT
_MAX_QUOTED_LENGTH = 40


class ValidatedColumn(NamedTuple):
    """Normalized `values`, which are null in the rows that have `errors`."""

    values: pl.Series
    errors: RowErrors


def apply_fallback_parser(
    source: pl.Series, values: pl.Series, slow_path_rows: IndexArray, parse: Callable[[str], object]
) -> ValidatedColumn:
    """Return `values` with each of `slow_path_rows` replaced by the result of `parse` on that row of `source`."""
    if not len(slow_path_rows):
        return ValidatedColumn(values, {})
    distinct, codes = factorize_strings(cast_to_string(source.gather(slow_path_rows)))
    results, reasons = [], {}
    for code, text in enumerate(distinct):
        try:
            results.append(None if text is None else parse(text))
        except ValueError as error:
            results.append(None)
            reasons[code] = f"{source.name} {_quote_value(str(text))} {error}"
    values = values.clone().scatter(slow_path_rows, pl.Series(results, dtype=values.dtype).gather(codes))
    row_codes = zip(slow_path_rows.tolist(), codes.to_list(), strict=True) if reasons else ()
    return ValidatedColumn(values, {row: reasons[code] for row, code in row_codes if code in reasons})


def validate_names(columns: list[pl.Series], required_fields: tuple[str, ...]) -> list[ValidatedColumn]:
    """Validate equally long `columns` of ids, labels or pages.

    In `required_fields`, "NA" and the like are not null: they are an error for a user, and otherwise valid names.
    All columns share one fast-path scan, because on a small batch the overhead of each Polars call dominates.
    """
    if not columns:
        return []
    string_columns = list(map(cast_to_string, columns))
    stacked, row_count = pl.concat(string_columns, rechunk=False), len(string_columns[0])
    matches = find_true_indices(stacked.str.contains(_SLOW_PATH_NAME_PATTERN))
    lengths = stacked.str.len_bytes().to_numpy()
    results = []
    for index, column in enumerate(string_columns):
        max_bytes = MAX_PAGE_BYTES if column.name == "page" else MAX_ID_BYTES
        slow_path_rows = np.flatnonzero(lengths[index * row_count : (index + 1) * row_count] > max_bytes)
        if len(matches):
            slow_path_rows = np.union1d(matches[matches // row_count == index] % row_count, slow_path_rows)
        parse = partial(_parse_name, max_bytes, column.name in required_fields, column.name in _UNIQUE_ID_FIELDS)
        results.append(apply_fallback_parser(column, column, slow_path_rows, parse))
    return results


def validate_text(column: pl.Series) -> ValidatedColumn:
    """Validate a `column` of free text: stripped, in NFC, with LF line endings and without NUL characters."""
    texts = cast_to_string(column).str.strip_chars()
    lengths = texts.str.len_bytes().to_numpy()
    slow_path_rows = np.union1d(
        find_true_indices(texts.str.contains(rf"[\x00\r{_NFD_CHARACTERS}]")),
        np.flatnonzero((lengths == 0) | (lengths > MAX_TEXT_BYTES)),
    )
    return apply_fallback_parser(texts, texts, slow_path_rows, _parse_text)


def validate_counts(column: pl.Series, minimum: int = 0) -> ValidatedColumn:
    """Validate a `column` of integers from `minimum` to `MAX_COUNT`."""
    source = cast_to_string(column)
    counts = source.cast(pl.Int64, strict=False)
    slow_path_rows = _find_out_of_range(source, counts, minimum, MAX_COUNT)
    return apply_fallback_parser(source, counts, slow_path_rows, partial(_parse_count, minimum))


def validate_weights(column: pl.Series) -> ValidatedColumn:
    """Validate a `column` of numbers from 1 / `MAX_WEIGHT` to `MAX_WEIGHT`."""
    source = column if column.dtype.is_numeric() else cast_to_string(column)
    weights = source.cast(pl.Float64, strict=False)
    slow_path_rows = _find_out_of_range(source, weights, _MIN_WEIGHT, MAX_WEIGHT)
    return apply_fallback_parser(source, weights, slow_path_rows, _parse_weight)


def validate_booleans(column: pl.Series) -> ValidatedColumn:
    """Validate a `column` of booleans, which may be written as true/false, yes/no or 1/0."""
    if column.dtype == pl.Boolean:
        return ValidatedColumn(column, {})
    nulls = repeat_value(None, pl.Boolean(), len(column)).alias(column.name)
    return apply_fallback_parser(column, nulls, find_true_indices(column.is_not_null()), _parse_boolean)


def _quote_value(text: str) -> str:
    text = text.removeprefix(NON_SCALAR_PREFIX)
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "…")


def _find_out_of_range(source: pl.Series, numbers: pl.Series, minimum: float, maximum: float) -> IndexArray:
    """Return the non-null rows of `source` whose entry in `numbers` is null or outside [`minimum`, `maximum`]."""
    return find_true_indices(source.is_not_null() & ~numbers.is_between(minimum, maximum).fill_null(False))


def _require_scalar(text: str) -> str:
    if text.startswith(NON_SCALAR_PREFIX):
        raise ValueError("is neither text nor a number")
    return text


def _parse_name(max_bytes: int, is_required: bool, is_unique_id: bool, text: str) -> str | None:
    text = normalize_name(_require_scalar(text))
    if "\0" in text:
        raise ValueError("holds a NUL character")
    if len(text.encode()) > max_bytes:
        raise ValueError(f"is longer than {max_bytes:,} bytes")
    if re.fullmatch(_SCIENTIFIC_NOTATION_PATTERN, text):
        raise ValueError("is a number that has lost digits, as in a spreadsheet: export the column as text")
    if text in _UNAMBIGUOUS_NULL_MARKERS or (
        not is_required and text in (PLACEHOLDER_IDS if is_unique_id else NULL_MARKERS)
    ):
        return None
    if is_unique_id and text in PLACEHOLDER_IDS:
        raise ValueError(PLACEHOLDER_ID_MESSAGE)
    return text


def _parse_text(text: str) -> str | None:
    if len(_require_scalar(text).encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than {MAX_TEXT_BYTES:,} bytes")
    return re.sub(r"\r\n?", "\n", normalize("NFC", text.replace("\0", ""))).strip() or None


def _parse_count(minimum: int, text: str) -> int | None:
    # In a whole number, 1,250 and 1.250 can only have a thousands separator. 1.000 could be 1.
    if (number := _parse_number(re.sub(r"^([1-9]\d{0,2})(?:,|\.(?!000))(\d{3})$", r"\1\2", text.strip()))) is None:
        return None
    if not (minimum <= number <= MAX_COUNT and number.is_integer()) or re.fullmatch(r"\d{1,3}\.000", text.strip()):
        raise ValueError(f"is not a whole number from {minimum:,} to {MAX_COUNT:,}, written without separators")
    return int(number)


def _parse_weight(text: str) -> float | None:
    if (number := _parse_number(text)) is not None and not _MIN_WEIGHT <= number <= MAX_WEIGHT:
        raise ValueError(f"is not a number from {_MIN_WEIGHT:g} to {MAX_WEIGHT:g}")
    return number


def _parse_number(text: str) -> float | None:
    """Parse `text`, accepting separators where they are unambiguous: 0,5 and 1,234,567, but not 1,234."""
    text = text.strip()
    if text in NULL_MARKERS:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("could hold a decimal comma or a thousands separator: write it without")
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", text)
    if grouped and not re.fullmatch(r"\d+\.\d+", text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None


def _parse_boolean(text: str) -> bool | None:
    value = _BOOLEAN_LITERALS.get(text.removeprefix(NON_SCALAR_PREFIX).strip().lower())
    if value is None and text.strip() not in NULL_MARKERS:
        raise ValueError("is neither true nor false")
    return value
