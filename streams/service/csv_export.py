"""CSV export: flattens query results into tables, and escapes cells against spreadsheet formula injection."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl

from ...core.errors import InvalidInputError
from ...core.json_encoding import encode_json

# Spreadsheets skip leading whitespace, accept full-width operators, and in some locales start a new cell at ";".
_FORMULA_PATTERN = r"(^|[;\t\r\n])(\s*[\"]?[=+\-@＝＋－＠])"
_ESCAPED_FORMULA = "${1}'${2}"


def encode_safe_csv(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Encode `frames` as one CSV file, yielding a chunk per frame.

    A cell or header that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    for index, frame in enumerate(frames):
        headers = pl.Series(frame.columns, dtype=pl.String).str.replace_all(_FORMULA_PATTERN, _ESCAPED_FORMULA)
        text_columns = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
        escaped = frame.with_columns(text_columns.str.replace_all(_FORMULA_PATTERN, _ESCAPED_FORMULA))
        escaped = escaped.rename(dict(zip(frame.columns, headers, strict=True)))
        yield escaped.write_csv(include_header=index == 0).encode()


def flatten_result(result: object, table: str | None) -> pl.DataFrame:
    """Convert `result`, or its field named `table`, to a frame: one row per item of a list, otherwise one row.

    Nested fields become columns such as `weights.own`. A list inside a row is encoded as JSON.
    """
    if isinstance(result, pl.DataFrame) and table is None:
        return result
    value = msgspec.json.decode(encode_json(result))
    if table is not None:
        fields = value if isinstance(value, dict) else {}
        if table not in fields:
            raise InvalidInputError(f"the result has no table {table!r}; its fields are: {', '.join(fields) or 'none'}")
        value = fields[table]
    rows = [_flatten_value(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
    return pl.DataFrame(rows, infer_schema_length=None)


def _flatten_value(value: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {prefix or "value": encode_json(value).decode() if isinstance(value, list) else value}
    children = (_flatten_value(item, f"{prefix}.{key}" if prefix else key) for key, item in value.items())
    return {column: cell for child in children for column, cell in child.items()}
