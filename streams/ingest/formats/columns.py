"""Operations on Polars columns and column names that the decoders and the validators share."""

import re
from collections.abc import Sequence
from datetime import date, time
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ....core.arrays import IndexArray

NON_SCALAR_PREFIX = "\0\0"
"""Prefixes a serialized list, object or boolean in a string column. It is rejected only if a field reads it."""

MAX_EXACT_FLOAT64 = 1e15
"""From this magnitude on, an integer stored as a float64 may have lost digits."""
_MAX_EXACT_FLOAT32 = 2.0**24


def repeat_value(value: object, dtype: pl.DataType, length: int) -> pl.Series:
    """Return a column of `dtype` that holds `value` `length` times."""
    return _get_singleton_series(value, dtype).new_from_index(0, length)


@lru_cache(maxsize=512)
def _get_singleton_series(value: object, dtype: pl.DataType, name: str = "") -> pl.Series:
    return pl.Series(name, [value], dtype=dtype)


def find_true_indices(mask: pl.Series) -> IndexArray:
    """Return the indices at which `mask` is true. Null counts as false."""
    return np.flatnonzero(mask.cast(pl.UInt8).to_numpy() == 1) if mask.any() else np.empty(0, np.intp)


def factorize_strings(strings: pl.Series) -> tuple[list[str | None], pl.Series]:
    """Return the distinct `strings` followed by None, and for each of `strings` its index in that list."""
    distinct = strings.unique().drop_nulls()
    codes = strings.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32)
    return [*distinct.to_list(), None], codes.fill_null(len(distinct)) if codes.has_nulls() else codes


def match_columns(name: str, columns: Sequence[str]) -> list[str]:
    """Return the `columns` equal to `name`, or else those equal after normalization, such as `Effort Id`."""
    return [column for column in columns if column == name] or [
        column for column in columns if normalize_column_name(column) == normalize_column_name(name) != ""
    ]


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name).casefold()


def cast_to_string(column: pl.Series) -> pl.Series:
    """Return `column`, of any dtype, as strings.

    An integral number becomes its digits, unless it is a float large enough to have been rounded: that becomes
    scientific notation, which id validation rejects.
    """
    dtype = column.dtype
    if dtype == pl.String:
        return column
    if dtype.is_float() or dtype.is_decimal():
        return _format_numbers(column)
    if dtype in (pl.Datetime, pl.Date):
        return clip_datetimes(column).cast(pl.String) + ("Z" if has_timezone(column) else "")
    if dtype == pl.Binary:
        return pl.Series(column.name, [None if value is None else _decode_binary(value) for value in column], pl.String)
    if dtype == pl.Boolean:
        return (NON_SCALAR_PREFIX + column.cast(pl.String)).alias(column.name)
    if dtype.is_nested() or dtype == pl.Duration:
        return pl.Series(column.name, list(map(format_value, column.to_list())), pl.String)
    return column.cast(pl.String)


def build_column(name: str, values: Sequence[Any]) -> pl.Series:
    """Return the Python `values` as a numeric column if they have one numeric type, and otherwise as strings."""
    if not values or (values[0] is None and values.count(None) == len(values)):
        return _get_singleton_series(None, pl.String(), name).new_from_index(0, len(values))
    # A strict String column refuses any other type, so a column that starts with a string needs no scan.
    types = {str} if type(values[0]) is str else set(map(type, values)) - {type(None)}
    try:
        if types == {str}:
            return pl.Series(name, values, pl.String)
        if types == {int}:
            return pl.Series(name, values, pl.Int64)
        # Floats in this range are most likely Unix seconds.
        if types == {float} and None not in values and 1 <= min(values) <= max(values) < MAX_EXACT_FLOAT64:
            return pl.Series(name, values, pl.Float64)
    except OverflowError, TypeError:
        pass
    return pl.Series(name, [value if type(value) is str else format_value(value) for value in values], pl.String)


def format_value(value: Any) -> str | None:
    """Return a Python `value` as `cast_to_string` would."""
    if value is None:
        return None
    if type(value) is float:
        return repr(value).removesuffix(".0") if abs(value) < MAX_EXACT_FLOAT64 else f"{value:.15e}"
    if type(value) is bytes:
        return _decode_binary(value)
    if isinstance(value, str | date | time) or type(value) is int:
        return str(value)
    return NON_SCALAR_PREFIX + msgspec.json.encode(value, enc_hook=str).decode()


def encode_records(records: pl.DataFrame) -> pl.Series:
    """Return each row of `records` as a JSON object, in a Binary column."""
    return records.to_struct().struct.json_encode().cast(pl.Binary)


def has_timezone(datetimes: pl.Series) -> bool:
    """Return whether `datetimes` is a timezone-aware Datetime column."""
    return isinstance(datetimes.dtype, pl.Datetime) and datetimes.dtype.time_zone is not None


def clip_datetimes(datetimes: pl.Series) -> pl.Series:
    """Return `datetimes` as naive values clipped to the years 1653 to 5138, since Polars cannot format every value."""
    return datetimes.dt.epoch("ms").clip(-(10**13), 10**14).cast(pl.Datetime("ms"))


def _format_numbers(column: pl.Series) -> pl.Series:
    is_float = column.dtype.is_float()
    value = pl.first().fill_nan(None) if is_float else pl.first()
    text = value.cast(pl.String).str.replace(r"\.0+$", "")
    if is_float:
        max_exact = MAX_EXACT_FLOAT64 if column.dtype == pl.Float64 else _MAX_EXACT_FLOAT32
        digits = value.cast(pl.Int128, strict=False).cast(pl.String)
        scientific = digits.str.head(1) + "." + digits.str.slice(1, 4) + "e+" + (digits.str.len_bytes() - 1).cast(str)
        text = pl.when(value.is_between(max_exact, 1e38)).then(scientific).otherwise(text)
    return column.to_frame().select(text.alias(column.name)).to_series()


def _decode_binary(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
