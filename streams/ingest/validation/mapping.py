"""Mapping of input columns to event fields: with the `map`, `set` and `where` settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ...config.ingest import IngestSettings, RowFilter, parse_assignments
from ...schema.events import RECEIVED_AT_FIELD, EventKind
from ..formats.columns import NON_SCALAR_PREFIX, cast_to_string, find_true_indices, match_columns
from ..formats.table import ColumnRequest, MessageSplitter
from .values import PLACEHOLDER_IDS

_ROUTE_CACHE_SIZE = 64
_MAX_TAG_LENGTH = 32
_IDENTIFYING_FIELDS = ("ts", "effort_id", "user_id")

FieldSource = str | pl.Expr
"""A column name, or an expression over columns cast to strings."""

FieldColumns = dict[str, pl.Series]
"""Equally long columns by field name."""


@dataclass(frozen=True, eq=False)
class FieldMapping:
    """Maps the rows that match `predicate` (all, if None) to events of `kind`, or rejects them with `reject_reason`."""

    kind: EventKind
    fields: Mapping[str, FieldSource]
    predicate: pl.Expr | None = None
    reject_reason: str | None = None

    @cached_property
    def input_columns(self) -> list[str]:
        """The columns that `predicate` and `fields` read."""
        return [name for source in (self.predicate, *self.fields.values()) for name in get_source_columns(source)]

    def extract_fields(self, rows: pl.DataFrame) -> FieldColumns:
        """Return the fields of `rows`, omitting those that are null in every row."""
        columns = {name: rows.get_column(source) for name, source in self.fields.items() if isinstance(source, str)}
        fields = {name: column.alias(name) for name, column in columns.items() if column.null_count() < len(rows)}
        if expressions := {name: source for name, source in self.fields.items() if name not in columns}:
            fields |= _evaluate_sources(rows, expressions).to_dict()
        return {name: column for name, column in fields.items() if column.null_count() < len(column)}


class RowRouter:
    """Assigns rows to the `mappings` whose predicates they match."""

    def __init__(self, mappings: Sequence[FieldMapping]) -> None:
        self._predicates = {
            str(index): pl.lit(True) if mapping.predicate is None else mapping.predicate
            for index, mapping in enumerate(mappings)
        }
        self._columns = list({name for source in self._predicates.values() for name in get_source_columns(source)})
        self._match_values_cached = lru_cache(maxsize=_ROUTE_CACHE_SIZE)(self._match_values)

    def route_rows(self, rows: pl.DataFrame) -> list[IndexArray]:
        """Return, for each mapping, the indices of the matching `rows`."""
        columns = [rows.get_column(name) for name in self._columns]
        if len(rows) and all(map(_is_constant_tag, columns)):  # as in most batches of the native format
            matches = self._match_values_cached(*(column[0] for column in columns))
            return [np.arange(len(rows) if is_match else 0) for is_match in matches]
        return list(map(find_true_indices, _evaluate_sources(rows, self._predicates)))

    def _match_values(self, *values: str | None) -> tuple[bool | None, ...]:
        """Return whether each predicate matches a row that has `values` in its columns."""
        row = pl.DataFrame([(None, *values)], dict.fromkeys(["", *self._columns], pl.String), orient="row")
        return _evaluate_sources(row, self._predicates).row(0)


def _is_constant_tag(column: pl.Series) -> bool:
    """Return whether `column` is all null, or one short string."""
    if column.null_count() == len(column):
        return True
    first = column[0]
    is_tag = isinstance(first, str) and len(first) <= _MAX_TAG_LENGTH
    return is_tag and not column.has_nulls() and column[-1] == first and (column == first).all()


def get_source_columns(source: FieldSource | None) -> list[str]:
    """Return the names of the columns that `source` reads."""
    if isinstance(source, pl.Expr):
        return source.meta.root_names()
    return [source] if source else []


def collect_input_columns(mappings: Sequence[FieldMapping]) -> list[str]:
    """Return the distinct columns that `mappings` read, in order of first use."""
    return list(dict.fromkeys(name for mapping in mappings for name in mapping.input_columns))


def build_column_request(
    mappings: Sequence[FieldMapping], splitter: MessageSplitter | None, own_kind: EventKind | None = None
) -> ColumnRequest:
    """Return the request for the columns of `mappings`. Given `own_kind`, only its paths split a list into events."""
    own_mappings = [mapping for mapping in mappings if own_kind in (None, mapping.kind)]
    sources = [source for mapping in own_mappings for source in mapping.fields.items()]
    return ColumnRequest(
        collect_input_columns(mappings),
        splitting_names={column for _, source in sources for column in get_source_columns(source)},
        identifying_names={
            source for name, source in sources if name in _IDENTIFYING_FIELDS and isinstance(source, str)
        },
        splitter=splitter,
    )


def apply_overrides(
    mapping: FieldMapping, settings: IngestSettings, available_columns: Sequence[str] | None = None
) -> FieldMapping:
    """Return `mapping` with `settings.map` and `settings.set` applied.

    A `map` entry whose columns are not among `available_columns` is ignored if the field's existing source is.
    """
    fields = dict(mapping.fields)
    for name, columns in parse_assignments(settings.map, mapping.kind).items():
        sources = [_parse_column_source(column, name, available_columns or ()) for column in columns]
        source = coalesce_columns(*sources) if len(sources) > 1 else sources[0]
        has_existing_source = name in fields and has_source(fields[name], available_columns or ())
        if available_columns is None or has_source(source, available_columns) or not has_existing_source:
            fields[name] = source
    for name, values in parse_assignments(settings.set, mapping.kind).items():
        fields[name] = pl.lit(values[-1])
    fields.pop("type", None)
    return replace(mapping, fields=fields)


def apply_row_filters(mapping: FieldMapping, filters: Sequence[RowFilter]) -> FieldMapping:
    """Return `mapping` restricted to the rows that pass those of `filters` that apply to its kind.

    Positive filters on one column are alternatives. All others must hold together. A null equals the empty string.
    """
    conditions: dict[object, list[pl.Expr]] = {}
    for row_filter in filters:
        if row_filter.kind in ("", mapping.kind):
            text = pl.col(row_filter.column).str.strip_prefix(NON_SCALAR_PREFIX).str.strip_chars().fill_null("")
            is_equality, is_negated = row_filter.operator.endswith("="), row_filter.operator.startswith("!")
            matches = text == row_filter.value if is_equality else text.str.contains(row_filter.value, literal=True)
            group = row_filter if is_negated else row_filter.column
            conditions.setdefault(group, []).append(~matches if is_negated else matches)
    return restrict_mapping(mapping, *map(pl.any_horizontal, conditions.values()))


def restrict_mapping(mapping: FieldMapping, *conditions: pl.Expr) -> FieldMapping:
    """Return `mapping` for only the rows that also meet all `conditions`."""
    if not conditions:
        return mapping
    predicates = conditions if mapping.predicate is None else (mapping.predicate, *conditions)
    return replace(mapping, predicate=pl.all_horizontal(predicates))


def has_source(source: FieldSource | None, available_columns: Sequence[str]) -> bool:
    """Return whether `source` reads no column, or at least one of `available_columns`."""
    columns = get_source_columns(source)
    return not columns or any(match_columns(column, available_columns) for column in columns)


def to_expression(source: FieldSource) -> pl.Expr:
    """Return `source` as an expression."""
    return pl.col(source) if isinstance(source, str) else source


def coalesce_columns(*sources: FieldSource) -> pl.Expr:
    """Return the first of `sources` that is neither null nor a placeholder, or else the first that is not empty."""
    values = list(map(to_expression, sources))
    return pl.coalesce(
        *(pl.when(~value.str.strip_chars().is_in(PLACEHOLDER_IDS)).then(value) for value in values),
        *(pl.when(value != "").then(value) for value in values),
    )


def _parse_column_source(text: str, field_name: str, available_columns: Sequence[str]) -> FieldSource:
    """Return the source that `text` names: a column, or columns such as `Date+Time` joined by a space."""
    names = [name.strip() for name in text.split("+")]
    if len(names) == 1 or not all(names) or text in available_columns:
        return text
    if available_columns and not all(match_columns(name, available_columns) for name in names):
        return text
    first, *others = (pl.col(name).str.strip_chars() for name in names)
    if field_name in ("ts", RECEIVED_AT_FIELD):
        first = first.str.replace(r"[ T]00:00:00(?:\.0+)?Z?$", "")  # a date typed as a timestamp
    return pl.coalesce(text, pl.concat_str(first, *others, separator=" "))


def _evaluate_sources(rows: pl.DataFrame, sources: Mapping[str, FieldSource]) -> pl.DataFrame:
    names = {name for source in sources.values() for name in get_source_columns(source)}
    result = pl.DataFrame([cast_to_string(rows.get_column(name)) for name in names]).select(**sources)
    # A selection of only literals has one row, which is broadcast.
    return result if len(result) == len(rows) else result[np.zeros(len(rows), np.intp)]
