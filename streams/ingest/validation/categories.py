"""Category lookup for clicks that have none, from the table in `categories_file`."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from ....core.errors import InvalidInputError
from ..formats.columns import repeat_value
from ..formats.detection import ReadOptions, open_table
from ..formats.table import ColumnRequest
from .values import validate_names, validate_text

_LOOKUP_KEYS = ("ad_id", "campaign", "ad_domain")  # in decreasing specificity


class CategoryLookup:
    """The categories by `ad_id`, `campaign` and `ad_domain` in the file at `path`."""

    def __init__(self, path: Path) -> None:
        rows = read_category_file(path)
        self._tables_by_key = {}
        for key in _LOOKUP_KEYS:
            # A row applies to its most specific key only: one ad does not determine the category of its domain.
            table = rows.select(_normalize_key(key, rows[key]), "category").drop_nulls().unique()
            rows = rows.filter(pl.col(key).is_null())
            if len(conflicts := table.filter(pl.col(key).is_duplicated())):
                raise InvalidInputError(f"{path}: {key} {conflicts[key].min()!r} has more than one category")
            if len(table):
                self._tables_by_key[key] = table

    def get_categories(self, click_fields: Mapping[str, pl.Series]) -> pl.Series:
        """Return the category of each click in `click_fields` by its most specific matching key, or null."""
        categories = repeat_value(None, pl.String(), len(click_fields["ts"]))
        for key, table in self._tables_by_key.items():
            if key in click_fields:
                keys = _normalize_key(key, click_fields[key]).to_frame()
                matches = keys.join(table, on=key, how="left", maintain_order="left")
                categories = categories.fill_null(matches["category"])
        return categories


def _normalize_key(key: str, values: pl.Series) -> pl.Series:
    return values.str.to_lowercase().str.strip_prefix("www.") if key == "ad_domain" else values


def read_category_file(path: Path) -> pl.DataFrame:
    """Return the `ad_id`, `campaign`, `ad_domain`, `ad_text` and `category` of each row of the file at `path`."""
    key_names = [*_LOOKUP_KEYS, "ad_text"]
    column_names = [*key_names, "category"]
    table = open_table(path, ReadOptions(column_names))
    if not table.resolve_column("category") or not any(map(table.resolve_column, key_names)):
        raise InvalidInputError(f"{path} needs a category column, and one of {', '.join(key_names)}")
    frames = [pl.DataFrame(schema=dict.fromkeys(column_names, pl.String))]
    for batch in table.iter_batches(ColumnRequest(column_names), lambda _: None):
        columns = validate_names(batch.columns.drop("ad_text").get_columns(), ())
        columns.append(validate_text(batch.columns["ad_text"]))
        errors = batch.errors | {
            int(batch.record_indices[row]): reason for column in columns for row, reason in column.errors.items()
        }
        if errors:
            index = min(errors)
            raise InvalidInputError(f"{path}, line {batch.source_positions['position'][index]}: {errors[index]}")
        frames.append(pl.DataFrame([column.values for column in columns]).select(column_names))
    return pl.concat(frames)
