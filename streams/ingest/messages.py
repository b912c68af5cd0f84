"""Decoding of Kafka messages to validated rows, and encoding of rows as messages."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ...core.arrays import BoolArray
from ...core.errors import SettingError
from ..config.ingest import IngestSettings, parse_extra_topics, parse_row_filters
from ..config.settings import Settings
from ..schema.events import EVENT_FIELDS, STREAM_BY_KIND, TYPE_TAGS, EventKind
from ..schema.rows import ROW_SCHEMAS, Stream, ValidatedRows, conform_to_schema
from .formats.columns import encode_records, match_columns, repeat_value
from .formats.json_decoder import JsonBatchDecoder
from .formats.table import DecodedBatch, gather_messages
from .presets.catalog import build_selected_presets
from .presets.preset import Preset
from .registry.framing import FrameDecoder
from .validation.counts import is_count_field
from .validation.mapping import (
    FieldMapping,
    apply_overrides,
    apply_row_filters,
    build_column_request,
    get_source_columns,
)
from .validation.native_format import build_default_mappings
from .validation.validator import EFFORT_EVENT_ID_PREFIX, BatchValidator, ValidatedEvents

# The feedback topic has no default kind, because a post without a `type` would be counted as a comment.
_DEFAULT_KINDS: dict[Stream, EventKind | None] = {"visits": "visits", "clicks": "clicks", "feedback": None}

_MAPPED_KEY = "ripplecast_mapped"
"""Marks an event that `publish` has already mapped, so that a worker with the same settings does not map it again."""
_MAPPED_PREFIX = f'{{"{_MAPPED_KEY}":1,'.encode()
_PUBLISHED_KEYS = {"occurrence": "ripplecast_occurrence", "has_gap": "ripplecast_gap"}
"""The message key of each column that only `publish` sets."""


class MessageDecoder:
    """Decodes the messages of the main input topic of `stream`, or of `extra_topic`, as `settings` say."""

    def __init__(self, stream: Stream, settings: Settings, extra_topic: str | None = None) -> None:
        default_kind = parse_extra_topics(settings.extra_topics)[extra_topic] if extra_topic else _DEFAULT_KINDS[stream]
        shared_filters, settings = (
            parse_row_filters(settings.select_topic(None).where),
            settings.select_topic(extra_topic),
        )
        presets = build_selected_presets(settings)
        preset = next((preset for preset in presets if _get_stream_mappings(preset, stream)), Preset())
        mappings = [apply_overrides(mapping, settings) for mapping in _get_stream_mappings(preset, stream)]
        if preset.adapt_mapping or not mappings:
            mappings = build_default_mappings(stream, default_kind, settings)
        if preset.adapt_mapping:
            mappings = list(map(preset.adapt_mapping, mappings))
        filters = parse_row_filters(settings.where)
        if not all(row_filter.kind for row_filter in shared_filters):
            raise SettingError("where: on Kafka, each filter must name its stream, such as visits.event=page_view")
        mappings = [apply_row_filters(mapping, filters) for mapping in mappings]
        _validate_mapped_columns(preset, mappings)
        self._configured_pipeline = _DecodePipeline(stream, mappings, preset, settings)
        count_sources = [
            source for mapping in mappings for name, source in mapping.fields.items() if is_count_field(name)
        ]
        count_columns = {column for source in count_sources for column in get_source_columns(source)}
        self._frame_decoder = FrameDecoder(settings, count_columns) if settings.schema_registry_url else None
        self._native_pipeline = None
        if preset.mappings or settings.map or settings.set or settings.where:
            native_mappings = build_default_mappings(stream, default_kind, IngestSettings())
            self._native_pipeline = _DecodePipeline(stream, native_mappings, Preset(), settings)

    def decode(self, values: Sequence[bytes | None], source_positions: pl.DataFrame, now_ms: int) -> ValidatedRows:
        """Return the rows and the rejects of the message `values`, each in message order.

        `source_positions` has one row per value. `now_ms` is the wall-clock time, which bounds timestamps. With a
        Schema Registry this may block, or raise `SchemaRegistryUnavailableError`.
        """
        messages = [value or b"" for value in values]
        if not self._frame_decoder:
            return self._decode_unframed(messages, source_positions, now_ms)
        pipeline = self._configured_pipeline
        if pipeline.accepts_columns and (records := self._frame_decoder.read_columns(messages)) is not None:
            return pipeline.validate_records(records, source_positions, now_ms)
        messages, errors = self._frame_decoder.convert_messages(messages)
        if not errors:
            return self._decode_unframed(messages, source_positions, now_ms)
        invalid, valid = np.array(sorted(errors)), np.delete(np.arange(len(messages)), list(errors))
        rows, rejects = self._decode_unframed([messages[index] for index in valid], source_positions[valid], now_ms)
        reasons = pl.Series([errors[index] for index in invalid])
        frame_rejects = source_positions[invalid].with_columns(
            reason=reasons, original=gather_messages(messages, invalid)
        )
        return ValidatedRows(
            rows, pl.concat([rejects, frame_rejects]).sort("partition", "position", maintain_order=True)
        )

    def _decode_unframed(self, messages: list[bytes], source_positions: pl.DataFrame, now_ms: int) -> ValidatedRows:
        if self._native_pipeline:
            is_mapped = np.array([message.startswith(_MAPPED_PREFIX) for message in messages], bool)
            if is_mapped.any():
                return self._decode_mixed(messages, source_positions, now_ms, is_mapped, self._native_pipeline)
        return self._configured_pipeline.decode(messages, source_positions, now_ms)

    def _decode_mixed(
        self,
        messages: list[bytes],
        source_positions: pl.DataFrame,
        now_ms: int,
        is_mapped: BoolArray,
        native_pipeline: _DecodePipeline,
    ) -> ValidatedRows:
        """Decode mapped and unmapped `messages` separately, and merge the results by message index."""
        indexed_positions = source_positions.with_columns(position=np.arange(len(source_positions)))
        routes = ((native_pipeline, np.flatnonzero(is_mapped)), (self._configured_pipeline, np.flatnonzero(~is_mapped)))
        results = [
            pipeline.decode([messages[index] for index in indices], indexed_positions[indices], now_ms)
            for pipeline, indices in routes
        ]
        frames = (pl.concat(parts).sort("position", maintain_order=True) for parts in zip(*results, strict=True))
        offsets = source_positions["position"]
        return ValidatedRows(*(frame.with_columns(offsets.gather(frame["position"])) for frame in frames))


class _DecodePipeline:
    """Decodes and validates messages of one format."""

    def __init__(
        self, stream: Stream, mappings: Sequence[FieldMapping], preset: Preset, settings: IngestSettings
    ) -> None:
        published_keys = {name: key for name, key in _PUBLISHED_KEYS.items() if name in ROW_SCHEMAS[stream]}
        mappings = [replace(mapping, fields={**mapping.fields, **published_keys}) for mapping in mappings]
        self._stream, self._line_format = stream, preset.line_format
        self._request = build_column_request(mappings, preset.splitter)
        self._validator = BatchValidator(mappings, settings, is_file=False)
        self._json_decoder = JsonBatchDecoder(self._request)
        self.accepts_columns = not (preset.splitter or preset.line_format)

    def decode(self, messages: list[bytes], source_positions: pl.DataFrame, now_ms: int) -> ValidatedRows:
        """See `MessageDecoder.decode`."""
        if self._line_format:
            batch = self._line_format.decode_lines(messages, source_positions, self._request.names)
        else:
            batch = self._json_decoder.decode(messages, source_positions)
        return self._validate_batch(batch, now_ms)

    def validate_records(self, records: pl.DataFrame, source_positions: pl.DataFrame, now_ms: int) -> ValidatedRows:
        """Like `decode`, for messages that are already the rows of `records`. It needs `accepts_columns`."""
        fields, nulls = records.to_dict(), repeat_value(None, pl.String(), len(records))
        columns = pl.DataFrame({name: fields.get(name, nulls) for name in self._request.names})
        batch = DecodedBatch(
            columns, np.arange(len(records)), {}, source_positions, lambda indices: encode_records(records[indices])
        )
        return self._validate_batch(batch, now_ms)

    def _validate_batch(self, batch: DecodedBatch, now_ms: int) -> ValidatedRows:
        event_groups, rejects = self._validator.validate_batch(batch, now_ms)
        for events in event_groups:
            if events.kind in ("feedback", "counts"):  # any of them may become an orphan, and later a dead letter
                events.attach_originals(np.arange(len(events.record_indices)))
        return ValidatedRows(_merge_in_record_order(self._stream, event_groups), rejects)


def encode_messages(stream: Stream, rows: pl.DataFrame) -> pl.Series:
    """Return each of the `rows` of `stream` as a JSON event that decodes to the same row under any worker's mapping."""
    if rows.is_empty():
        return pl.Series("json", [], pl.String)
    fields = {
        name: pl.col(name)
        for kind, names in EVENT_FIELDS.items()
        if STREAM_BY_KIND[kind] == stream
        for name in names
        if name in rows and rows[name].null_count() < len(rows)
    }
    if stream == "visits" and ("peer_id" in fields or "previous_id" in fields):
        fields["type"] = (
            pl.when(pl.col("peer_id").is_not_null())
            .then(pl.lit(TYPE_TAGS["ties"]))
            .when(pl.col("previous_id").is_not_null())
            .then(pl.lit(TYPE_TAGS["aliases"]))
        )
    if stream == "feedback":
        fields["type"] = (
            pl.when("is_effort")
            .then(pl.lit(TYPE_TAGS["efforts"]))
            .when(pl.col("count").is_not_null())
            .then(pl.lit(TYPE_TAGS["counts"]))
            .otherwise(pl.lit(TYPE_TAGS["feedback"]))
        )
        fields["event_id"] = pl.col("event_id").str.strip_prefix(EFFORT_EVENT_ID_PREFIX)
    fields |= {key: pl.col(name) for name, key in _PUBLISHED_KEYS.items() if name in rows and rows[name].count()}
    event = pl.struct(pl.lit(1).alias(_MAPPED_KEY), *(value.alias(name) for name, value in fields.items()))
    # Every quote inside a JSON string is escaped, so this pattern can match only a key with a null value.
    return rows.select(json=event.struct.json_encode().str.replace_all(r',"\w+":null', "")).to_series()


def _validate_mapped_columns(preset: Preset, mappings: Sequence[FieldMapping]) -> None:
    """Raise `SettingError` if `mappings` read a column that the preset's fixed columns lack."""
    if not (line_format := preset.line_format):
        return
    for name in (name for mapping in mappings for name in mapping.input_columns):
        if "+" not in name and not match_columns(name, line_format.columns):
            raise SettingError(f"map: {name!r} is not a column of {line_format.description}")


def _get_stream_mappings(preset: Preset, stream: Stream) -> list[FieldMapping]:
    return [mapping for mapping in preset.mappings if STREAM_BY_KIND[mapping.kind] == stream]


def _merge_in_record_order(stream: Stream, event_groups: Sequence[ValidatedEvents]) -> pl.DataFrame:
    frames = [conform_to_schema(stream, events.to_frame()) for events in event_groups]
    if len(frames) <= 1:
        return frames[0] if frames else ROW_SCHEMAS[stream].to_frame()
    order = np.argsort(np.concatenate([events.record_indices for events in event_groups]), kind="stable")
    return pl.concat(frames)[order]
