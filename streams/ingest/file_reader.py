"""Reading of one log file: validation, and failure if it lacks a column or most rows are rejected."""

from collections.abc import Iterator

import polars as pl

from ...core.errors import InvalidInputError
from ...core.progress import ProgressCallback
from ...core.time import AMBIGUOUS_DATE_MESSAGE
from ..config.ingest import IngestSettings
from ..schema.events import EventKind
from .discovery import LogFile
from .file_layout import FileLayout
from .suggestions import ColumnSuggester
from .validation.mapping import build_column_request
from .validation.validator import BatchValidator, ValidatedEvents
from .validation.values import PLACEHOLDER_ID_MESSAGE

_MAX_LISTED_COLUMNS = 40
_MAX_LISTED_NAME_LENGTH = 40


class LogFileReader:
    """Reads the events of `file`. The constructor validates the header, and `notes` collects warnings."""

    def __init__(self, file: LogFile, settings: IngestSettings) -> None:
        self._path, self._kind = file
        self._layout = layout = FileLayout(file, settings)
        if not layout.mappings:
            raise InvalidInputError(
                f"{self._path} is not in the format of {' or '.join(layout.settings.preset)}{self._describe_columns()}"
            )
        if layout.table.has_header:
            self._validate_required_columns()
        self.notes = layout.describe_ignored_settings()
        if self._kind == "feedback" and layout.has_source("count") and not layout.has_source("type"):
            self.notes.append(
                f"{self._path} has a count column, but each row is read as one event. Pass totals with --counts FILE."
            )

    def may_contain(self, kind: EventKind) -> bool:
        """Return whether the file can have events of `kind`.

        A table in the native format has a kind other than that of its name only if it has a `type` column.
        """
        return any(
            kind == self._kind or not self._layout.table.has_header or self._layout.has_source(mapping.predicate)
            for mapping in self._layout.mappings
            if mapping.kind == kind
        )

    def iter_batches(
        self, now_ms: int, on_progress: ProgressCallback, *, is_sample: bool = False
    ) -> Iterator[tuple[list[ValidatedEvents], pl.DataFrame]]:
        """Yield the valid events and the rejects of each batch. `on_progress` receives increments of bytes read.

        Raise `InvalidInputError` if more than half of the rows are rejected, or more than 1% have an ambiguous date.
        `now_ms` is the wall-clock time, which bounds timestamps. With `is_sample`, the batches are small.
        """
        layout, mappings = self._layout, self._layout.build_final_mappings()
        validator = BatchValidator(mappings, layout.settings, is_file=True)
        request = build_column_request(mappings, layout.preset.splitter, self._kind if layout.is_native else None)
        record_count, event_count, anonymous_count = 0, 0, 0
        rejected, ambiguous = _RejectCounter(), _RejectCounter()
        for batch in layout.table.iter_batches(request._replace(is_sample=is_sample), on_progress):
            event_groups, rejects = validator.validate_batch(batch, now_ms)
            record_count += len(batch.record_indices) + len(batch.errors)
            event_count += sum(len(events.record_indices) for events in event_groups)
            rejected.add_rejects(rejects)
            ambiguous.add_rejects(rejects.filter(pl.col("reason").str.ends_with(AMBIGUOUS_DATE_MESSAGE)))
            anonymous_count += int(rejects["reason"].str.ends_with(PLACEHOLDER_ID_MESSAGE).sum())
            if rejected.count and not event_count:
                self._validate_required_columns()
            # Several distinct dates of this form indicate the file's date format, not an isolated invalid row.
            if ambiguous.count * 100 > record_count and len(validator.timestamp_validator.day_month_dates) > 1:
                raise InvalidInputError(f"{self._path}, {ambiguous.example}")
            yield event_groups, rejects
        selected_count = min(record_count, rejected.count + event_count) if layout.settings.where else record_count
        # Many unknown users are normal in a log, and no sign that the file is misread.
        if (rejected.count - (anonymous_count if event_count else 0)) * 2 > selected_count:
            raise InvalidInputError(
                f"{self._path}: {rejected.count:,} of {selected_count:,} rows were rejected, such as {rejected.example}"
            )
        self.notes += layout.table.list_notes()
        if not event_count:
            selector = "--where selects" if layout.settings.where else "the preset reads"
            self.notes.append(f"{self._path} holds no events{f' that {selector}' if record_count else ''}.")

    def _validate_required_columns(self) -> None:
        layout = self._layout
        if self._kind and (missing_columns := layout.find_missing_columns()):
            suggester = ColumnSuggester(layout.table.read_sample(), self._kind, layout.settings)
            raise InvalidInputError(
                f"{self._path} has no column {', '.join(missing_columns.values())}{self._describe_columns()} "
                + suggester.describe_options(missing_columns, layout.list_mapped_columns())
            )

    def _describe_columns(self) -> str:
        """Return the end of an error message: the preset that reads the file, if there is one, and its columns."""
        preset_name, columns = self._layout.find_other_preset(), list(self._layout.table.read_sample())
        preset_hint = f", but it looks like a file that --preset {preset_name} reads" if preset_name else ""
        names = ", ".join(repr(column[:_MAX_LISTED_NAME_LENGTH]) for column in columns[:_MAX_LISTED_COLUMNS])
        return f"{preset_hint}. Its columns are {names}{', …' if len(columns) > _MAX_LISTED_COLUMNS else '.'}"


class _RejectCounter:
    """Counts rejects. `example` is the first line that fails on the field with the most failures."""

    def __init__(self) -> None:
        self.count = 0
        self.example = ""

    def add_rejects(self, rejects: pl.DataFrame) -> None:
        """Count `rejects`, and take `example` from them if they outnumber all earlier ones."""
        if len(rejects) > self.count:
            subject = pl.col("reason").str.extract(r"^(?:the \w+ \w+ )?\w+", 0)
            line, reason = rejects.select(pl.col("position", "reason").get(pl.len().over(subject).arg_max())).row(0)
            self.example = f"line {line}: {reason}"
        self.count += len(rejects)
