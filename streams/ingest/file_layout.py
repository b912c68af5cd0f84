"""The format of one log file, and the field mappings that the settings select for it."""

from collections.abc import Sequence
from dataclasses import replace

from ..config.ingest import IngestSettings, parse_assignments, parse_row_filters
from ..schema.events import EVENT_FIELDS, RECEIVED_AT_FIELD, REQUIRED_FILE_FIELDS, STREAM_BY_KIND, EventKind
from .discovery import LogFile
from .formats.columns import match_columns
from .formats.detection import ReadOptions, open_table
from .presets.catalog import PRESET_BUILDERS, build_selected_presets
from .presets.preset import Preset
from .validation.mapping import (
    FieldMapping,
    FieldSource,
    apply_overrides,
    apply_row_filters,
    collect_input_columns,
    get_source_columns,
    has_source,
)
from .validation.native_format import build_default_mappings

_ALL_FIELD_NAMES = {name for fields in EVENT_FIELDS.values() for name in fields}


class FileLayout:
    """The `table` of `file`, the `preset` that matches it or else `Preset()`, and its `mappings`.

    `mappings` is empty if no preset matches a file of unknown kind.
    """

    def __init__(self, file: LogFile, settings: IngestSettings) -> None:
        settings = settings.select_topic(None)
        self.file, self.settings = file, settings
        presets = build_selected_presets(settings)
        mapped_columns = [name for item in settings.map for name in item.partition("=")[2].split("+")]
        preset_columns = [name for preset in presets for name in collect_input_columns(preset.mappings)]
        options = ReadOptions(
            known_columns=[*_ALL_FIELD_NAMES, *mapped_columns, *preset_columns],
            line_formats=[preset.line_format for preset in presets if preset.line_format],
            unwrapper=next((preset.splitter for preset in presets if preset.adapt_mapping), None),
            encoding=settings.encoding,
            sheet_name=file.kind or "",
            has_timezone=bool(settings.timezone),
        )
        self.table = open_table(file.path, options)
        self.preset, self.mappings = self._select_mappings(presets)

    @property
    def is_native(self) -> bool:
        """Whether the file's kind and the user's settings alone determine the mappings."""
        return bool(self.file.kind and self.table.columns and (self.preset.adapt_mapping or not self.preset.mappings))

    def has_source(self, source: FieldSource | None) -> bool:
        """Return whether `source` reads no column, or at least one that the file has."""
        return has_source(source, self.table.columns)

    def build_final_mappings(self) -> list[FieldMapping]:
        """Return `mappings` with `received_at`, and with the row filters whose columns the file has or must have."""
        filters = [
            row_filter
            for row_filter in parse_row_filters(self.settings.where)
            if row_filter.kind or row_filter.operator.startswith("!") or self.has_source(row_filter.column)
        ]
        mappings = (
            map(self.preset.adapt_mapping, self.mappings)
            if self.is_native and self.preset.adapt_mapping
            else self.mappings
        )
        return [
            apply_row_filters(
                replace(mapping, fields={RECEIVED_AT_FIELD: RECEIVED_AT_FIELD, **mapping.fields}), filters
            )
            for mapping in mappings
        ]

    def find_missing_columns(self) -> dict[str, str]:
        """Return, by required field, the column that a native file lacks."""
        if not (mapping := self.get_own_mapping()):
            return {}
        missing = {name: get_source_columns(mapping.fields[name])[0] for name in self._find_missing_fields(mapping)}
        has_count = any(self.has_source(source) for name, source in mapping.fields.items() if name.startswith("count"))
        return missing | ({"count": "count"} if mapping.kind == "counts" and not has_count else {})

    def list_mapped_columns(self) -> list[str]:
        """Return the columns of a native file that already hold one of its fields."""
        sources = mapping.fields.values() if (mapping := self.get_own_mapping()) else ()
        names = [name for source in sources for name in get_source_columns(source)]
        return [column for name in names for column in match_columns(name, self.table.columns)]

    def get_own_mapping(self) -> FieldMapping | None:
        """Return the mapping of a native file's own kind."""
        mappings = self.mappings if self.is_native else ()
        return next((item for item in mappings if item.kind == self.file.kind and not item.reject_reason), None)

    def describe_ignored_settings(self) -> list[str]:
        """Return a note for each `map` or `where` item that names a column which the file lacks."""
        path, mapping = self.file.path, self.get_own_mapping()
        notes = [
            f"{path} has no column {row_filter.column!r} for --where."
            for row_filter in parse_row_filters(self.settings.where)
            if any(row_filter.kind in ("", mapping.kind) for mapping in self.mappings)
            and row_filter.kind in ("", self.file.kind or row_filter.kind)
            and not self.has_source(row_filter.column)
        ]
        return notes + [
            f"{path} has no column {columns[0]!r}, so its events have no {name}."
            for name, columns in (parse_assignments(self.settings.map, mapping.kind) if mapping else {}).items()
            if mapping and name in mapping.fields and not self.has_source(mapping.fields[name])
        ]

    def find_other_preset(self) -> str | None:
        """Return the name of a preset, other than the selected ones, that reads the file."""
        for name, build_preset in PRESET_BUILDERS.items():
            preset = build_preset(self.settings)
            if preset.line_format or preset.adapt_mapping:  # these change the columns, so the file is opened again
                selected_preset = FileLayout(self.file, replace(self.settings, preset=(name,))).preset
            else:
                selected_preset = self._select_mappings([preset])[0]
            if selected_preset.mappings and name not in self.settings.preset:
                return name
        return None

    def _select_mappings(self, presets: Sequence[Preset]) -> tuple[Preset, list[FieldMapping]]:
        for preset in presets:
            if all(map(self.has_source, preset.signature)) and (mappings := self._match_preset(preset)):
                return preset, mappings
        if not self.file.kind and self.table.columns:
            return Preset(), []
        return Preset(), self._build_native_mappings(self.file.kind or "clicks")  # without columns, any kind will do

    def _build_native_mappings(self, kind: EventKind) -> list[FieldMapping]:
        return build_default_mappings(STREAM_BY_KIND[kind], kind, self.settings, self.table.columns)

    def _match_preset(self, preset: Preset) -> list[FieldMapping]:
        """Return the mappings of `preset` whose columns the file has, with the user's overrides applied."""
        kind = self.file.kind
        if kind and preset.adapt_mapping:
            return self._build_native_mappings(kind)
        mappings = [
            apply_overrides(mapping, self.settings, None if preset.splitter else self.table.columns)
            for mapping in preset.mappings
            if not kind or STREAM_BY_KIND[mapping.kind] == STREAM_BY_KIND[kind]
        ]
        if preset.splitter:
            return mappings
        # The sampled records of a JSON file may all have other types, so only a header must have every field.
        return [
            mapping
            for mapping in mappings
            if self.has_source(mapping.predicate)
            and self.has_source(mapping.fields.get("ts"))
            and (mapping.reject_reason or not (self.table.has_header and self._find_missing_fields(mapping)))
        ]

    def _find_missing_fields(self, mapping: FieldMapping) -> list[str]:
        required_fields = REQUIRED_FILE_FIELDS[mapping.kind]
        return [name for name in required_fields if not self.has_source(mapping.fields.get(name, name))]
