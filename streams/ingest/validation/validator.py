"""Validation of a decoded batch into events and rejects. Files and Kafka messages share this code."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ...config.ingest import IngestSettings
from ...schema.events import RECEIVED_AT_FIELD, REQUIRED_FIELDS, REQUIRED_FILE_FIELDS, EventKind
from ...schema.rows import REJECT_SCHEMA
from ..formats.columns import find_true_indices, repeat_value
from ..formats.table import DecodedBatch, RowErrors
from .categories import CategoryLookup
from .counts import expand_counts, is_count_field
from .mapping import FieldColumns, FieldMapping, RowRouter
from .pages import PageNormalizer
from .timestamps import TimestampValidator
from .values import ValidatedColumn, validate_booleans, validate_counts, validate_names, validate_text, validate_weights

EFFORT_EVENT_ID_PREFIX = "effort\0"
"""Prefixes an effort's `event_id` in validated rows, because exports number posts and comments independently."""

# Every other field except the times is validated as a name.
_FIELD_VALIDATORS: dict[str, Callable[[pl.Series], ValidatedColumn]] = {
    "text": validate_text,
    "ad_text": validate_text,
    "fans": validate_counts,
    "occurrence": validate_counts,
    "feedback_total": validate_counts,
    "weight": validate_weights,
    "incomplete": validate_booleans,
    "has_gap": validate_booleans,
    "deleted": validate_booleans,
}
_TIME_FIELDS = ("ts", RECEIVED_AT_FIELD)
_EMPTY_REJECTS = REJECT_SCHEMA.to_frame()


class ValidatedEvents:
    """The valid events of one `kind`, from the records of `batch` at `record_indices`.

    `fields` omits the fields that are null in every event.
    """

    def __init__(self, kind: EventKind, fields: FieldColumns, record_indices: IndexArray, batch: DecodedBatch) -> None:
        self.kind = kind
        self.fields = fields
        self.record_indices = record_indices
        self._batch = batch

    def attach_originals(self, row_indices: IndexArray) -> None:
        """Add an `original` field that has the record's bytes at `row_indices`, and is null elsewhere.

        Of the rows of one count event, only the first gets them.
        """
        if self.kind == "counts":
            row_indices = row_indices[np.unique(self.record_indices[row_indices], return_index=True)[1]]
        originals = self._batch.get_originals(self.record_indices[row_indices])
        if len(row_indices) < len(self.record_indices):
            originals = repeat_value(None, pl.Binary(), len(self.record_indices)).scatter(row_indices, originals)
        self.fields["original"] = originals

    def to_frame(self) -> pl.DataFrame:
        """Return `fields` and the source position of each event."""
        source_positions = self._batch.source_positions
        if not np.array_equal(self.record_indices, np.arange(len(source_positions))):
            source_positions = source_positions[self.record_indices]
        return pl.DataFrame(self.fields | source_positions.to_dict())


class BatchValidator:
    """Applies `mappings` to the batches of one file (`is_file`) or topic, and validates the fields."""

    def __init__(self, mappings: Sequence[FieldMapping], settings: IngestSettings, *, is_file: bool) -> None:
        self.timestamp_validator = TimestampValidator(settings, infer_order=is_file)
        self._mappings, self._is_file = mappings, is_file
        self._router = RowRouter(mappings)
        self._required_fields = REQUIRED_FILE_FIELDS if is_file else REQUIRED_FIELDS
        self._page_normalizer = PageNormalizer(settings.network_rules)
        self._category_lookup = None
        if settings.categories_file and any(mapping.kind == "clicks" for mapping in mappings):
            self._category_lookup = CategoryLookup(Path(settings.categories_file))

    def validate_batch(self, batch: DecodedBatch, now_ms: int) -> tuple[list[ValidatedEvents], pl.DataFrame]:
        """Return the valid events of `batch`, grouped by mapping, and its rejects, each with its first error.

        `now_ms` is the wall-clock time, which bounds timestamps.
        """
        errors, event_groups = dict(batch.errors), []
        for mapping, row_indices in zip(self._mappings, self._router.route_rows(batch.columns), strict=True):
            record_indices = batch.record_indices[row_indices]
            if mapping.reject_reason:
                errors = dict.fromkeys(record_indices.tolist(), mapping.reject_reason) | errors
                continue
            if not len(record_indices):
                continue
            rows = batch.columns if len(row_indices) == len(batch.record_indices) else batch.columns[row_indices]
            fields, valid_rows, row_errors = self._validate_rows(mapping, rows, now_ms)
            if row_errors:
                errors = {int(record_indices[row]): reason for row, reason in row_errors.items()} | errors
            if valid_rows is not None:
                record_indices = record_indices[valid_rows]
            if len(record_indices):
                self._add_derived_fields(mapping.kind, fields)
                event_groups.append(ValidatedEvents(mapping.kind, fields, record_indices, batch))
        return event_groups, _build_rejects(batch, errors)

    def _validate_rows(
        self, mapping: FieldMapping, rows: pl.DataFrame, now_ms: int
    ) -> tuple[FieldColumns, IndexArray | None, RowErrors]:
        """Return the fields of the valid events, the index in `rows` of each (None if one to one), and the errors."""
        raw_fields = mapping.extract_fields(rows)
        if not self._is_file:
            raw_fields.pop(RECEIVED_AT_FIELD, None)
        if mapping.kind != "counts":
            fields, errors = self._validate_fields(mapping.kind, raw_fields, len(rows), now_ms)
            if not errors:
                return fields, None, errors
            valid_rows = np.delete(np.arange(len(rows)), list(errors))
            return _gather_rows(fields, valid_rows), valid_rows, errors
        count_fields, count_rows, count_errors = expand_counts(raw_fields, len(rows))
        shared_fields = {name: raw_fields[name] for name in raw_fields if name != "kind" and not is_count_field(name)}
        fields, errors = self._validate_fields("counts", shared_fields, len(rows), now_ms)
        errors = count_errors | errors
        valid_counts = np.flatnonzero(~np.isin(count_rows, list(errors)))
        valid_rows = count_rows[valid_counts]
        return _gather_rows(fields, valid_rows) | _gather_rows(count_fields, valid_counts), valid_rows, errors

    def _validate_fields(
        self, kind: EventKind, raw_fields: FieldColumns, row_count: int, now_ms: int
    ) -> tuple[FieldColumns, RowErrors]:
        required_fields = self._required_fields[kind]
        name_columns = [
            column for name, column in raw_fields.items() if name not in _FIELD_VALIDATORS and name not in _TIME_FIELDS
        ]
        columns = validate_names(name_columns, required_fields)
        columns += [validate(raw_fields[name]) for name, validate in _FIELD_VALIDATORS.items() if name in raw_fields]
        columns += [
            self.timestamp_validator.validate_column(raw_fields[name], now_ms)
            for name in _TIME_FIELDS
            if name in raw_fields
        ]
        fields = {column.values.name: column.values for column in columns}
        errors: RowErrors = {}
        for column in columns:
            errors = column.errors | errors
        for name in required_fields:
            if name not in fields or fields[name].has_nulls():
                null_rows = find_true_indices(fields[name].is_null()).tolist() if name in fields else range(row_count)
                errors = dict.fromkeys(null_rows, f"{name} is missing") | errors
        if kind == "feedback" and "deleted" in fields:
            errors = _find_anonymous_retractions(fields) | errors
        return fields, errors

    def _add_derived_fields(self, kind: EventKind, fields: FieldColumns) -> None:
        """Add defaults, and the fields that are computed from other fields, to `fields` in place."""
        if kind == "visits":
            fields["page"], networks = self._page_normalizer.normalize_pages(fields["page"])
            _fill_nulls(fields, "network", networks)
        elif kind == "ties":
            _fill_nulls(fields, "weight", repeat_value(1.0, pl.Float64(), len(fields["user_id"])))
        elif kind == "clicks":
            if self._category_lookup:
                _fill_nulls(fields, "category", self._category_lookup.get_categories(fields))
        elif kind != "aliases":
            row_count = len(fields["ts"])
            fields["is_effort"] = repeat_value(kind == "efforts", pl.Boolean(), row_count)
            if kind == "efforts":
                fields.setdefault("incomplete", repeat_value(None, pl.Boolean(), row_count))
            if "deleted" in fields:
                fields["deleted"] = fields["deleted"].clone().scatter(find_true_indices(~fields["deleted"]), None)
            if kind == "efforts" and "event_id" in fields:
                # An `event_id` that would make an update or a retraction a duplicate is dropped.
                is_redundant = fields["event_id"] == fields["effort_id"]
                redundant_rows = find_true_indices(is_redundant | fields.get("deleted", False))
                fields["event_id"] = EFFORT_EVENT_ID_PREFIX + fields["event_id"].clone().scatter(redundant_rows, None)


def _find_anonymous_retractions(fields: FieldColumns) -> RowErrors:
    """Return an error for each deleted feedback row of `fields` that has no `event_id`."""
    is_invalid = fields["deleted"] & fields["event_id"].is_null() if "event_id" in fields else fields["deleted"]
    return dict.fromkeys(find_true_indices(is_invalid).tolist(), "event_id is missing, and deleted feedback needs it")


def _gather_rows(fields: FieldColumns, row_indices: IndexArray) -> FieldColumns:
    return {name: column.gather(row_indices) for name, column in fields.items()}


def _fill_nulls(fields: FieldColumns, name: str, defaults: pl.Series) -> None:
    if name not in fields:
        fields[name] = defaults
    elif fields[name].has_nulls():
        fields[name] = fields[name].fill_null(defaults)


def _build_rejects(batch: DecodedBatch, errors: RowErrors) -> pl.DataFrame:
    if not errors:
        return _EMPTY_REJECTS
    indices = sorted(errors)
    reasons = pl.Series([errors[index] for index in indices], dtype=pl.String)
    return batch.source_positions[indices].with_columns(reason=reasons, original=batch.get_originals(np.array(indices)))
