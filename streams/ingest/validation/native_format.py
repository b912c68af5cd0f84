"""The mappings of Ripplecast's own event format, in which `type` or the file's name gives a row's kind."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ...config.ingest import IngestSettings, parse_assignments
from ...schema.events import EVENT_FIELDS, KIND_COUNT_PREFIX, STREAM_BY_KIND, TYPE_TAGS, EventKind
from ...schema.rows import Stream
from .counts import is_count_field
from .mapping import (
    FieldMapping,
    FieldSource,
    apply_overrides,
    get_source_columns,
    has_source,
    restrict_mapping,
    to_expression,
)

_COUNT_IN_FEEDBACK_MESSAGE = (
    "the row has a count, and would be read as one event: pass cumulative totals with --counts FILE, "
    "or single events with --set feedback.type=feedback"
)


def build_default_mappings(
    stream: Stream,
    default_kind: EventKind | None,
    settings: IngestSettings,
    available_columns: Sequence[str] | None = None,
) -> list[FieldMapping]:
    """Return the mappings of the event kinds of `stream`, with `settings` applied as by `apply_overrides`.

    A row whose `type` is not a tag of the stream has `default_kind`, or is rejected if that is None.
    """
    mappings = {
        kind: apply_overrides(_build_identity_mapping(kind, available_columns or ()), settings, available_columns)
        for kind in EVENT_FIELDS
        if STREAM_BY_KIND[kind] == stream
    }
    if len(mappings) == 1:
        return list(mappings.values())
    assignment_kind = default_kind or "feedback"
    constant_tag = parse_assignments(settings.set, assignment_kind).get("type", [""])[-1]
    type_column = parse_assignments(settings.map, assignment_kind).get("type", ["type"])[-1]
    tag = pl.col(type_column).str.to_lowercase()
    if selected := [mapping for kind, mapping in mappings.items() if TYPE_TAGS[kind] == constant_tag]:
        tagged = selected
    else:
        other_tags = [TYPE_TAGS[kind] for kind in mappings if kind != default_kind]
        has_no_other_tag = ~tag.is_in(other_tags).fill_null(False)
        tagged = [
            replace(mapping, predicate=has_no_other_tag if kind == default_kind else tag == TYPE_TAGS[kind])
            for kind, mapping in mappings.items()
        ]
        if not default_kind:
            reject_reason = 'type must be "effort" or "feedback" or "count"'
            tagged.append(FieldMapping("efforts", {}, has_no_other_tag, reject_reason))
    if stream != "feedback":
        return tagged
    if default_kind == "feedback" and not selected:
        tagged = _reject_untyped_counts(tagged, mappings["counts"], tag)
    return _add_poll_mappings(tagged, mappings["efforts"], mappings["counts"], available_columns)


def _build_identity_mapping(kind: EventKind, available_columns: Sequence[str]) -> FieldMapping:
    names = list(EVENT_FIELDS[kind])
    if kind == "counts":
        names += [column for column in available_columns if column.startswith(KIND_COUNT_PREFIX)]
    return FieldMapping(kind, {name: name for name in names})


def _reject_untyped_counts(mappings: list[FieldMapping], counts: FieldMapping, tag: pl.Expr) -> list[FieldMapping]:
    """Reject the rows of a feedback file that have a count, no user and no `type`: they may be totals or increments."""
    efforts, feedback, _ = mappings
    assert feedback.predicate is not None
    is_ambiguous = _has_count(counts) & ~_has_value(feedback.fields["user_id"]) & tag.ne_missing(TYPE_TAGS["feedback"])
    return [
        efforts,
        replace(feedback, predicate=feedback.predicate & ~is_ambiguous),
        mappings[-1],
        FieldMapping("feedback", {}, feedback.predicate & is_ambiguous, _COUNT_IN_FEEDBACK_MESSAGE),
    ]


def _add_poll_mappings(
    mappings: list[FieldMapping], efforts: FieldMapping, counts: FieldMapping, available_columns: Sequence[str] | None
) -> list[FieldMapping]:
    """If the launch time and the poll time have different columns, let a row that has both be both events."""
    launch_time, poll_time = efforts.fields["ts"], counts.fields["ts"]
    has_columns = available_columns is None or all(
        has_source(time, available_columns) for time in (launch_time, poll_time)
    )
    if not has_columns or get_source_columns(launch_time) == get_source_columns(poll_time):
        return mappings
    has_both = _has_value(efforts.fields["ts"]) & _has_value(counts.fields["ts"]) & _has_count(counts)
    effort_fields = {name: source for name, source in efforts.fields.items() if name != "event_id"}
    if get_source_columns(efforts.fields["kind"]) == get_source_columns(counts.fields["kind"]):
        # Beside `count`, the column `kind` is that of the count.
        effort_fields["kind"] = pl.when(~_has_value(counts.fields["count"])).then(to_expression(efforts.fields["kind"]))
    implied = {
        "counts": FieldMapping("efforts", effort_fields, has_both & _has_value(efforts.fields["brand_id"])),
        "efforts": FieldMapping("counts", counts.fields, has_both),
    }
    extended = list(mappings)
    for mapping in mappings:
        if mapping.fields and (extra := implied.get(mapping.kind)):
            extended.append(extra if mapping.predicate is None else restrict_mapping(extra, mapping.predicate))
    return sorted(extended, key=lambda mapping: mapping.kind != "efforts")


def _has_count(counts: FieldMapping) -> pl.Expr:
    return pl.any_horizontal(_has_value(source) for name, source in counts.fields.items() if is_count_field(name))


def _has_value(source: FieldSource) -> pl.Expr:
    return to_expression(source).is_not_null()
