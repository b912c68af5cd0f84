"""Expansion of count events to one row per kind."""

import msgspec
import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ...schema.events import KIND_COUNT_PREFIX
from ...schema.limits import MAX_COUNT, MAX_COUNT_KINDS
from ..formats.columns import NON_SCALAR_PREFIX, cast_to_string, repeat_value
from ..formats.table import RowErrors
from .mapping import FieldColumns
from .values import validate_counts, validate_names

_ENTRY_SCHEMA = pl.Schema({"row": pl.Int64, "kind": pl.String, "count": pl.String})
_decode_counts_object = msgspec.json.Decoder(dict[str, int | float | str | None] | None).decode


def is_count_field(name: str) -> bool:
    """Return whether the field `name` holds counts: it is `count`, `counts` or `counts.KIND`."""
    return name in ("count", "counts") or name.startswith(KIND_COUNT_PREFIX)


def expand_counts(raw_fields: FieldColumns, row_count: int) -> tuple[FieldColumns, IndexArray, RowErrors]:
    """Return the validated `kind` and `count` of every count in `raw_fields`, its row index, and the errors by row.

    `counts.KIND` takes precedence over that kind in `counts`. `count` is read only in a row that has neither, since
    beside them it is their total. A row without any count has an error.
    """
    errors: RowErrors = {}
    kind_entries = [
        _build_entries(repeat_value(name.removeprefix(KIND_COUNT_PREFIX), pl.String(), row_count), column)
        for name, column in raw_fields.items()
        if name.startswith(KIND_COUNT_PREFIX)
    ]
    if "counts" in raw_fields:
        kind_entries.append(_parse_counts_objects(cast_to_string(raw_fields["counts"]), errors))
    entries = _validate_entries(pl.concat([_ENTRY_SCHEMA.to_frame(), *kind_entries]), errors)
    if len(kind_entries) > 1:
        entries = entries.unique(["row", "kind"], keep="first", maintain_order=True)
    if "count" in raw_fields:
        kinds = raw_fields.get("kind", repeat_value(None, pl.String(), row_count))
        single_entries = _build_entries(cast_to_string(kinds), raw_fields["count"])
        single_entries = single_entries.filter(~pl.col("row").is_in(entries["row"].implode()))
        entries = pl.concat([entries, _validate_entries(single_entries, errors)])
    entries = entries.sort("row", maintain_order=True)
    row_indices = entries["row"].to_numpy()
    kind_counts = np.bincount(row_indices, minlength=row_count)
    for row in np.flatnonzero((kind_counts == 0) | (kind_counts > MAX_COUNT_KINDS)).tolist():
        errors.setdefault(
            row, f"counts has more than {MAX_COUNT_KINDS} kinds" if kind_counts[row] else "count is missing"
        )
    return entries.drop("row").to_dict(), row_indices, errors


def _build_entries(kinds: pl.Series, counts: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"row": np.arange(len(counts)), "kind": kinds, "count": cast_to_string(counts)})


def _parse_counts_objects(objects: pl.Series, errors: RowErrors) -> pl.DataFrame:
    """Return the entries of the JSON `objects`. Failures are added to `errors`."""
    rows: list[int] = []
    kinds: list[str] = []
    counts: list[object] = []
    for row, text in enumerate(objects.str.strip_prefix(NON_SCALAR_PREFIX)):
        try:
            counts_by_kind = (text and _decode_counts_object(text)) or {}
        except msgspec.DecodeError:
            errors[row] = 'counts is not an object of numbers, such as {"like": 12}'
            continue
        rows += [row] * len(counts_by_kind)
        kinds += counts_by_kind
        counts += counts_by_kind.values()
    return pl.DataFrame([rows, kinds, list(map(str, counts))], _ENTRY_SCHEMA, orient="col")


def _validate_entries(entries: pl.DataFrame, errors: RowErrors) -> pl.DataFrame:
    """Return the `entries` that have a valid count. Failures are added to `errors`."""
    (kinds,), counts = validate_names([entries["kind"]], ()), validate_counts(entries["count"], -MAX_COUNT)
    row_indices = entries["row"].to_numpy()
    for index, reason in (counts.errors | kinds.errors).items():
        errors.setdefault(int(row_indices[index]), reason)
    return entries.with_columns(kinds.values, counts.values).drop_nulls("count")
