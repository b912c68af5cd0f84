"""A compiled scanner for the common JSON event: one flat object whose requested values are strings or numbers.

It writes columns straight from the bytes, with no Python object for a value, and without holding the GIL. It reports
no errors: any other message, valid or not, is left to the general decoder. The grammar is that of RFC 8259.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import nanoarrow
import numba
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....core.arrays import BoolArray, IndexArray, IntArray
from ...schema.limits import MAX_EVENT_BYTES
from .columns import MAX_EXACT_FLOAT64, repeat_value

ByteArray = NDArray[np.uint8]

_NULL, _STRING, _INTEGER, _DECIMAL, _OTHER = range(5)  # token types
_MAX_INTEGER_DIGITS = 18  # any such number fits an Int64
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _DOT, _ZERO, _NINE, _OPEN_BRACE, _CLOSE_BRACE = b'"\\,:-.09{}'
_LETTER_A, _LETTER_U = b"au"
_LITERALS, _LITERAL_OFFSETS = np.frombuffer(b"nulltruefalse", np.uint8), np.array([0, 4, 8, 13])
_UNESCAPED_BYTES = np.zeros(256, np.uint8)
_UNESCAPED_BYTES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_IS_WHITESPACE = np.isin(np.arange(256), list(b" \t\n\r"))
_ENDS_PLAIN_TEXT = np.isin(np.arange(256), [*range(32), _QUOTE, _BACKSLASH])
_HEX_DIGITS = np.full(256, -1 << 20, np.int64)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def _compile[F: Callable[..., object]](kernel: F) -> F:
    # No kernel allocates, and counting references to the arrays would double their cost.
    return cast(F, numba.njit(kernel, cache=True, nogil=True, _nrt=False))


class FlatColumns(NamedTuple):
    """The `columns` of the messages at `record_indices`, typed as `build_column` would type them."""

    columns: pl.DataFrame
    record_indices: IndexArray


def scan_flat_objects(messages: Sequence[bytes], keys_by_name: dict[str, str]) -> FlatColumns | None:
    """Decode the flat `messages` to one column for each name. Return None if a requested value is not UTF-8."""
    keys = list(dict.fromkeys(keys_by_name.values()))
    data, offsets = _join_strings(messages)
    text = np.empty_like(data)
    token_types, token_bounds = (
        np.zeros((len(keys), len(messages)), np.uint8),
        np.zeros((len(keys), 2, len(messages)), int),
    )
    is_flat = np.zeros(len(messages), np.bool_)
    key_table = _join_strings([key.encode() for key in keys])
    _scan_messages(data, offsets, *key_table, text, token_types, token_bounds, is_flat)
    for types in token_types:
        # A decimal keeps its exact value only in a column of floats; among other types it is reformatted.
        if 0 < np.count_nonzero(is_decimal := (types == _DECIMAL) & is_flat) < np.count_nonzero(is_flat):
            is_flat &= ~is_decimal
    rows = np.flatnonzero(is_flat)
    try:
        columns = {
            key: _build_column(text, token_types[index][rows], token_bounds[index], rows)
            for index, key in enumerate(keys)
        }
    except pl.exceptions.PolarsError:
        return None
    return FlatColumns(pl.DataFrame({name: columns[key] for name, key in keys_by_name.items()}), rows)


def _join_strings(strings: Sequence[bytes]) -> tuple[ByteArray, IntArray]:
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=offsets[1:])
    return np.frombuffer(bytearray().join(strings), np.uint8), offsets


def _build_column(text: ByteArray, types: ByteArray, bounds: IntArray, rows: IndexArray) -> pl.Series:
    if not types.any():
        return repeat_value(None, pl.String(), len(rows))
    starts, ends = bounds.take(rows, axis=1)
    offsets = np.append(0, (ends - starts).cumsum())
    data = np.empty(offsets[-1], np.uint8)
    _copy_tokens(text, starts, offsets, data)
    buffers = [np.packbits(types != _NULL, bitorder="little"), offsets, data]
    column = pl.Series(nanoarrow.c_array_from_buffers(nanoarrow.large_binary(), len(rows), buffers)).cast(pl.String)
    if types[0] == _DECIMAL:
        return column.cast(pl.Float64)
    return column if (types == _STRING).any() else column.cast(pl.Int64)


@_compile
def _copy_tokens(text: ByteArray, starts: IntArray, offsets: IntArray, data: ByteArray) -> None:
    for index in range(len(starts)):
        token, target = text[starts[index] :], data[offsets[index] : offsets[index + 1]]
        for position in range(len(target)):
            target[position] = token[position]


@_compile
def _scan_messages(
    data: ByteArray,
    offsets: IntArray,
    keys: ByteArray,
    key_offsets: IntArray,
    text: ByteArray,
    types: ByteArray,
    bounds: IntArray,
    is_flat: BoolArray,
) -> None:
    """Fill in `is_flat`, and by key and message the `types` and `bounds` of the tokens that it writes to `text`."""
    for row in range(len(is_flat)):
        end = offsets[row + 1]
        position = _skip_whitespace(data, offsets[row], end)
        delimiter = _OPEN_BRACE if end - offsets[row] <= MAX_EVENT_BYTES else -1
        while position < end and data[position] == delimiter:
            delimiter = _COMMA
            start = _skip_whitespace(data, position + 1, end)
            position, text_end = _scan_string(data, start, end, text)
            key = _find_key(text, start, text_end, keys, key_offsets)
            position = _skip_whitespace(data, position, end)
            if position >= end or data[position] != _COLON:
                break
            start = _skip_whitespace(data, position + 1, end)
            position, text_end, token_type = _scan_value(data, start, end, text)
            if key >= 0:
                if token_type == _OTHER:
                    break
                types[key, row], bounds[key, 0, row], bounds[key, 1, row] = token_type, start, text_end
            position = _skip_whitespace(data, position, end)
            is_flat[row] = (
                position < end and data[position] == _CLOSE_BRACE and _skip_whitespace(data, position + 1, end) == end
            )


@_compile
def _skip_whitespace(data: ByteArray, position: int, end: int) -> int:
    while position < end and _IS_WHITESPACE[data[position]]:
        position += 1
    return position


@_compile
def _find_key(text: ByteArray, start: int, end: int, keys: ByteArray, key_offsets: IntArray) -> int:
    for key in range(len(key_offsets) - 1):
        if key_offsets[key + 1] - key_offsets[key] == end - start:
            index = 0
            while index < end - start and text[start + index] == keys[key_offsets[key] + index]:
                index += 1
            if index == end - start:
                return key
    return -1


@_compile
def _scan_value(data: ByteArray, start: int, end: int, text: ByteArray) -> tuple[int, int, int]:
    """Copy a scalar to `text`. Return its end in `data` (`end` if it is invalid) and in `text`, and its type."""
    if start < end and data[start] == _QUOTE:
        position, text_end = _scan_string(data, start, end, text)
        return position, text_end, _STRING
    position = start
    while position < end and _LETTER_A <= data[position] <= _LETTER_U:
        position += 1
    if position > start:
        literal = _find_key(data, start, position, _LITERALS, _LITERAL_OFFSETS)
        return position if literal >= 0 else end, start, _OTHER if literal else _NULL
    first_digit = start + (start < end and data[start] == _MINUS)
    position = _skip_digits(data, first_digit, end)
    digit_count, token_type = position - first_digit, _INTEGER
    if not 0 < digit_count <= _MAX_INTEGER_DIGITS or (data[first_digit] == _ZERO and digit_count > 1):
        return end, start, _OTHER
    if data[first_digit] == _ZERO and first_digit > start:
        token_type = _OTHER
    if position < end and data[position] == _DOT:
        fraction_end = _skip_digits(data, position + 1, end)
        if fraction_end == position + 1:
            return end, start, _OTHER
        is_exact_range = data[start] > _ZERO and 10**digit_count < MAX_EXACT_FLOAT64
        position, token_type = fraction_end, _DECIMAL if is_exact_range else _OTHER
    for index in range(start, position):
        text[index] = data[index]
    return position, position, token_type


@_compile
def _skip_digits(data: ByteArray, position: int, end: int) -> int:
    while position < end and _ZERO <= data[position] <= _NINE:
        position += 1
    return position


@_compile
def _scan_string(data: ByteArray, start: int, end: int, text: ByteArray) -> tuple[int, int]:
    """Unescape the string at `start` into `text`, from `start` on. Return its ends as `_scan_value` does."""
    if start >= end or data[start] != _QUOTE:
        return end, start
    # Most strings have no escape, and an index that counts from 0 needs no check for a negative value.
    source, target, length = data[start + 1 : end], text[start:], 0
    for length in range(len(source)):
        if _ENDS_PLAIN_TEXT[source[length]]:
            break
        target[length] = source[length]
    position, text_end = start + 1 + length, start + length
    while position < end and data[position] >= 32:
        byte = data[position]
        if byte == _QUOTE:
            return position + 1, text_end
        if byte != _BACKSLASH:
            text[text_end] = byte
            position, text_end = position + 1, text_end + 1
        elif position + 1 < end and _UNESCAPED_BYTES[data[position + 1]]:
            text[text_end] = _UNESCAPED_BYTES[data[position + 1]]
            position, text_end = position + 2, text_end + 1
        else:
            code_point, position = _read_code_unit(data, position, end), position + 6
            low = _read_code_unit(data, position, end)
            if 0xD800 <= code_point < 0xDC00 and 0xDC00 <= low < 0xE000:
                code_point, position = 0x10000 + ((code_point - 0xD800) << 10) + low - 0xDC00, position + 6
            if code_point < 0 or 0xD800 <= code_point < 0xE000:
                break
            text_end = _write_utf8(text, text_end, code_point)
    return end, start


@_compile
def _read_code_unit(data: ByteArray, position: int, end: int) -> int:
    """Return the value of the \\uXXXX escape at `position`, or a negative number if there is none."""
    if position + 6 > end or data[position] != _BACKSLASH or data[position + 1] != _LETTER_U:
        return -1
    code_unit = 0
    for index in range(position + 2, position + 6):
        code_unit = code_unit * 16 + _HEX_DIGITS[data[index]]
    return code_unit


@_compile
def _write_utf8(text: ByteArray, position: int, code_point: int) -> int:
    continuation_count = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000)
    text[position] = (0, 0xC0, 0xE0, 0xF0)[continuation_count] | code_point >> 6 * continuation_count
    for index in range(1, continuation_count + 1):
        text[position + index] = 0x80 | code_point >> 6 * (continuation_count - index) & 0x3F
    return position + continuation_count + 1
