"""Validated events as columns: what readers produce, the journal carries and processors consume.

Times are Unix milliseconds. Ids are never empty; an absent value is null. Column names are stored in the journal.
"""

from typing import Literal, NamedTuple, get_args

import polars as pl

Stream = Literal["visits", "clicks", "feedback"]
STREAMS: tuple[Stream, ...] = get_args(Stream)

# `source` is a file or a topic, and `position` a line or an offset. Files have no `partition`.
SOURCE_COLUMNS = {"source": pl.String(), "partition": pl.Int32(), "position": pl.Int64()}
_COMMON_COLUMNS = {
    "ts": pl.Int64(),
    "event_id": pl.String(),
    "user_id": pl.String(),
    "received_at": pl.Int64(),
    "occurrence": pl.Int64(),  # in a row that came from a file, its index among the equal rows
    **SOURCE_COLUMNS,
}

ROW_SCHEMAS: dict[Stream, pl.Schema] = {
    # A visit has a `page`. A tie has a `peer_id` and a `weight` instead, and an alias a `previous_id`.
    # Ties and aliases may lack `ts`.
    "visits": pl.Schema(
        {
            **_COMMON_COLUMNS,
            "network": pl.String(),
            "page": pl.String(),
            "peer_id": pl.String(),
            "weight": pl.Float64(),
            "previous_id": pl.String(),
        }
    ),
    "clicks": pl.Schema(
        {
            **_COMMON_COLUMNS,
            "category": pl.String(),
            "ad_id": pl.String(),
            "ad_domain": pl.String(),
            "campaign": pl.String(),
            "ad_text": pl.String(),
        }
    ),
    "feedback": pl.Schema(
        {
            **_COMMON_COLUMNS,
            "is_effort": pl.Boolean(),
            "effort_id": pl.String(),
            "brand_id": pl.String(),  # feedback from a file may lack it
            "category": pl.String(),
            "kind": pl.String(),
            "text": pl.String(),
            "fans": pl.Int64(),
            "incomplete": pl.Boolean(),  # an effort whose feedback the log holds only in part
            "count": pl.Int64(),  # non-null in a count event, which has one row per kind and no `event_id`
            "deleted": pl.Boolean(),  # true in a retraction, and otherwise null
            "has_gap": pl.Boolean(),  # `incomplete` was inferred from a set of files, and not declared
            "original": pl.Binary(),  # the raw event, for the dead letter of feedback whose effort never arrives
        }
    ),
}

REJECT_SCHEMA = pl.Schema({**SOURCE_COLUMNS, "reason": pl.String(), "original": pl.Binary()})
MESSAGE_SCHEMA = pl.Schema({"key": pl.String, "json": pl.String})


class ValidatedRows(NamedTuple):
    """The accepted events, in one of `ROW_SCHEMAS`, and the rejected ones, in `REJECT_SCHEMA`."""

    rows: pl.DataFrame
    rejects: pl.DataFrame


_NULL_ROWS = {stream: schema.to_frame().clear(1).to_dict() for stream, schema in ROW_SCHEMAS.items()}


def conform_to_schema(stream: Stream, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with exactly the columns of the schema of `stream`, filling the missing ones with null."""
    columns = rows.to_dict()
    return pl.DataFrame(
        [
            columns[name] if name in columns else null.new_from_index(0, len(rows))
            for name, null in _NULL_ROWS[stream].items()
        ]
    )
