"""Debezium's change events, whose rows have the user's own columns."""

from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from ...schema.events import EVENT_FIELDS, RECEIVED_AT_FIELD, STREAM_BY_KIND, TYPE_TAGS
from ..formats.columns import NON_SCALAR_PREFIX
from ..validation.mapping import FieldMapping, coalesce_columns, restrict_mapping, to_expression
from .preset import Preset

_UNAVAILABLE_VALUE = "__debezium_unavailable_value"  # a large column that an update did not change
# The metadata columns have the names that Debezium's ExtractNewRecordState transform gives them.
_OPERATION, _TABLE, _CHANGE_TIME, _DELETED = "__op", "__table", "__source_ts_ms", "__deleted"


def build_debezium_preset() -> Preset:
    """Return the preset for change events, with or without a `payload` wrapper, or already flattened."""
    mappings = [
        _adapt_mapping(FieldMapping(kind, {name: name for name in names}, pl.col(_TABLE).str.starts_with(kind)))
        for kind, names in EVENT_FIELDS.items()
    ]
    signature = (pl.coalesce(_OPERATION, _DELETED),)
    return Preset(mappings, splitter=_unwrap_change, signature=signature, adapt_mapping=_adapt_mapping)


def _unwrap_change(message: bytes) -> list[bytes]:
    """Return the changed row with the metadata columns, or nothing for a tombstone or an event that has no row."""
    change = msgspec.json.decode(message, type=dict | None) if message.strip() else None
    if change and "payload" in change and change.keys() <= {"schema", "payload", RECEIVED_AT_FIELD}:
        payload = change["payload"]
        change = payload | {RECEIVED_AT_FIELD: change.get(RECEIVED_AT_FIELD)} if type(payload) is dict else None
    if not change:
        return []
    if "op" not in change or not change.keys() & {"before", "after", "source"}:
        return [msgspec.json.encode(change)]
    row = change.get("before" if change["op"] == "d" else "after")
    if row is None and change["op"] != "d":
        return []
    row = msgspec.json.decode(row, type=dict) if type(row) is str else row  # MongoDB's rows are JSON text
    if type(row) is not dict:
        raise ValueError("the change event has no row: a deleted one needs REPLICA IDENTITY FULL")
    source: dict[str, Any] = change["source"] if type(change.get("source")) is dict else {}
    table = str(source.get("table") or source.get("collection") or "").lower()
    columns = {name: value for name, value in row.items() if value != _UNAVAILABLE_VALUE}
    columns |= {_OPERATION: change["op"], _TABLE: table, _CHANGE_TIME: source.get("ts_ms") or change.get("ts_ms")}
    if change.get(RECEIVED_AT_FIELD):
        columns[RECEIVED_AT_FIELD] = change[RECEIVED_AT_FIELD]
    table_tag = next((tag for kind, tag in TYPE_TAGS.items() if table.startswith(kind)), None)
    if table_tag and columns.get("type") not in TYPE_TAGS.values():
        columns["type"] = table_tag
    return [msgspec.json.encode(columns)]


def _adapt_mapping(mapping: FieldMapping) -> FieldMapping:
    """Make a delete retract an effort or feedback, and skip the changes that would count a row a second time."""
    if mapping.reject_reason:
        return mapping
    is_flagged = pl.col(_DELETED).str.strip_prefix(NON_SCALAR_PREFIX).eq_missing("true")
    is_delete, is_update = pl.col(_OPERATION).eq_missing("d") | is_flagged, pl.col(_OPERATION).eq_missing("u")
    if mapping.kind == "counts":
        return restrict_mapping(mapping, ~is_delete)
    fields = dict(mapping.fields)
    if mapping.kind != "efforts":
        # The primary key makes a repeated snapshot or delivery count once. Tables number their rows independently.
        primary_key = pl.concat_str((pl.col(_TABLE) + ":").fill_null(""), pl.col("id"))
        fields["event_id"] = coalesce_columns(fields.get("event_id", "event_id"), primary_key)
    if STREAM_BY_KIND[mapping.kind] != "feedback":
        return restrict_mapping(replace(mapping, fields=fields), ~is_delete & ~is_update)
    soft_delete = to_expression(fields["deleted"])
    fields["deleted"] = pl.when(is_delete).then(pl.lit("true")).otherwise(soft_delete)
    fields["ts"] = pl.coalesce(to_expression(fields["ts"]), pl.when(is_delete).then(_CHANGE_TIME))
    if mapping.kind == "efforts":
        fields["event_id"] = pl.lit(None, pl.String)  # every update has the row's id
        return replace(mapping, fields=fields)
    is_soft_delete = soft_delete.str.strip_prefix(NON_SCALAR_PREFIX).is_in(["true", "1"]).fill_null(False)
    return restrict_mapping(replace(mapping, fields=fields), ~is_update | is_soft_delete)
