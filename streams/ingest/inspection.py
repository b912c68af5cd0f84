"""A preview of how one log file is read, and of the options that it needs."""

import re
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from ...core.errors import InvalidInputError
from ...core.time import format_timestamp, get_wall_time_ms
from ..config.ingest import IngestSettings
from ..schema.dead_letters import DeadLetter, build_dead_letters
from ..schema.events import EVENT_FIELDS, RECEIVED_AT_FIELD, EventKind
from .discovery import LogFile
from .file_layout import FileLayout
from .file_reader import LogFileReader
from .formats.columns import NON_SCALAR_PREFIX
from .suggestions import ColumnSuggester
from .validation.validator import EFFORT_EVENT_ID_PREFIX, ValidatedEvents

_KINDS_BY_NAME_PATTERN: dict[str, EventKind] = {
    "comment|repl[iy]|reaction|like": "feedback",
    "poll|counter|stat(?:istic)?s\\b|metric|insight": "counts",
    "post|tweet|status|submission|video": "efforts",
    "click": "clicks",
    "visit|view|page": "visits",
}
_KINDS_BY_SPECIFICITY: tuple[EventKind, ...] = ("feedback", "efforts", "visits", "clicks")
_OPTIONAL_FIELDS: dict[EventKind, tuple[str, ...]] = {
    "feedback": ("user_id", "text"),
    "efforts": ("text",),
    "clicks": ("category",),
}


class Inspection(msgspec.Struct, kw_only=True):
    """What `ripplecast inspect` reports about a file."""

    file: str
    format: str
    columns: dict[str, str | None]
    """The first value of each column."""
    kind: EventKind | None
    """None if a preset determines the kind of each row, or if it is unknown."""
    preset: str | None
    """A preset that reads the file, if none was given."""
    map: list[str]
    """The suggested items of `map`. The column of a field that has no clear candidate is `COLUMN`."""
    events: dict[EventKind, list[dict[str, Any]]] = {}
    """The first events, as they are read with `preset` and `map`."""
    rejected: list[DeadLetter] = []
    notes: list[str] = []
    error: str | None = None
    """Why the file cannot be read, even with `preset` and `map`."""


def inspect_file(file: LogFile, settings: IngestSettings, event_count: int) -> Inspection:
    """Read the start of `file` with `settings` and the suggested options, and return its first `event_count` events."""
    settings = settings.select_topic(None)
    layout = FileLayout(file, settings)
    preset_name = layout.find_other_preset() if not layout.mappings or layout.find_missing_columns() else None
    if preset_name:
        settings = replace(settings, preset=(preset_name,))
        layout = FileLayout(file, settings)
    sample, notes = layout.table.read_sample(), []
    if not layout.mappings and (kind := _guess_kind(layout, sample)):
        notes.append(
            f"The file's name does not give its kind, so {kind} is a guess. An option such as --clicks sets it."
        )
        layout = FileLayout(LogFile(file.path, kind), settings)
    columns_by_field = _suggest_columns(layout, sample, notes)
    inspection = Inspection(
        file=str(file.path),
        format=layout.table.describe_format(),
        columns={
            name: values[0].removeprefix(NON_SCALAR_PREFIX) if len(values) else None for name, values in sample.items()
        },
        kind=layout.file.kind,
        preset=preset_name,
        map=[f"{layout.file.kind}.{field}={column or 'COLUMN'}" for field, column in columns_by_field.items()],
        notes=notes,
    )
    if not layout.mappings:
        inspection.error = "cannot tell what the file holds: pass it with an option such as --efforts FILE"
    elif unresolved_fields := [field for field, column in columns_by_field.items() if not column]:
        inspection.error = f"choose the column of {' and '.join(unresolved_fields)}, or give a constant with --set"
    else:
        _read_first_events(
            inspection, layout.file, replace(settings, map=(*settings.map, *inspection.map)), event_count
        )
    return inspection


def _guess_kind(layout: FileLayout, sample: dict[str, pl.Series]) -> EventKind | None:
    """Return the kind that the file's name suggests, or else the first whose required fields all have a candidate."""
    for pattern, kind in _KINDS_BY_NAME_PATTERN.items():
        if re.search(pattern, layout.file.path.name.lower()):
            return kind
    for kind in _KINDS_BY_SPECIFICITY:
        candidate = FileLayout(LogFile(layout.file.path, kind), layout.settings)
        suggester = ColumnSuggester(sample, kind, layout.settings)
        if all(suggester.suggest_column(field).candidates for field in candidate.find_missing_columns()):
            return kind
    return None


def _suggest_columns(layout: FileLayout, sample: dict[str, pl.Series], notes: list[str]) -> dict[str, str | None]:
    """Return the column for each field that the file lacks. Ambiguous candidates are added to `notes`."""
    if not (mapping := layout.get_own_mapping()):
        return {}
    suggester, used_columns = ColumnSuggester(sample, mapping.kind, layout.settings), layout.list_mapped_columns()
    required_fields, columns_by_field = layout.find_missing_columns(), {}
    optional_fields = [
        name for name in _OPTIONAL_FIELDS.get(mapping.kind, ()) if not layout.has_source(mapping.fields[name])
    ]
    for field in (*required_fields, *optional_fields):
        column, candidates = suggester.suggest_column(field, used_columns)
        if column or field in required_fields:
            columns_by_field[field] = column
        if column:
            used_columns.append(column)
        elif candidates:
            notes.append(suggester.describe_candidates(field, candidates))
    return columns_by_field


def _read_first_events(inspection: Inspection, file: LogFile, settings: IngestSettings, event_count: int) -> None:
    try:
        reader = LogFileReader(file, settings)
        for event_groups, rejects in reader.iter_batches(get_wall_time_ms(), lambda _: None, is_sample=True):
            inspection.rejected = (inspection.rejected + build_dead_letters(rejects.head(event_count)))[:event_count]
            for events in event_groups:
                first_events = inspection.events.get(events.kind, []) + _format_events(events, event_count)
                inspection.events[events.kind] = first_events[:event_count]
            if event_groups or len(inspection.rejected) == event_count:
                break
        inspection.notes += reader.notes
    except InvalidInputError as error:
        inspection.error = str(error)
    if inspection.rejected and not inspection.events:
        inspection.error = inspection.error or "the first rows are all rejected"


def _format_events(events: ValidatedEvents, event_count: int) -> list[dict[str, Any]]:
    names = [name for name in (*EVENT_FIELDS[events.kind], RECEIVED_AT_FIELD) if name in events.fields]
    formatters: dict[str, Any] = dict.fromkeys(("ts", RECEIVED_AT_FIELD), format_timestamp)
    formatters["event_id"] = lambda event_id: event_id.removeprefix(EFFORT_EVENT_ID_PREFIX)
    return [
        {
            name: formatters[name](value) if name in formatters else value
            for name, value in row.items()
            if value is not None
        }
        for row in events.to_frame().select(names).head(event_count).iter_rows(named=True)
    ]
