"""Queries of a shard's own metadata, for every stream."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ...core.time import MIN_TIMESTAMP_MS, format_timestamp
from ...state.storage.store import StoreReader
from ...state.tables.erasures import load_erased_users
from ...state.tables.journal import JournalState, load_journal_state
from ...state.tables.shard import ShardRecord, load_settings, load_shard_record
from ..config.settings import Settings, create_settings
from ..schema.rows import STREAMS, Stream
from .queries import ShardQuery, ShardReader, shard_query


def get_shard_record(reader: StoreReader) -> ShardRecord:
    """Return the record of an initialized shard."""
    record = load_shard_record(reader)
    assert record, "a shard writes its record when it opens"
    return record


def is_user_erased(reader: StoreReader, user: int) -> bool:
    """Return whether the shard has applied the erasure of the stored id `user`."""
    return user in load_erased_users(reader)


def get_journal_state(reader: StoreReader) -> JournalState:
    """Return what the shard has read from its journal, apart from events."""
    return load_journal_state(reader) or JournalState()


def list_erased_users(reader: StoreReader) -> list[int]:
    """Return the stored ids whose erasure the shard has applied."""
    return list(load_erased_users(reader))


@shard_query("clicks.model_settings")
def load_model_settings(reader: StoreReader) -> dict[str, Any]:
    """Return the model settings that the shard last ran with, by name."""
    return load_settings(reader)


SHARD_RECORD_QUERIES = {stream: ShardQuery(f"{stream}.record", stream, get_shard_record) for stream in STREAMS}
JOURNAL_STATE_QUERIES = {stream: ShardQuery(f"{stream}.journal", stream, get_journal_state) for stream in STREAMS}
ERASURE_QUERIES = {stream: ShardQuery(f"{stream}.has_erased", stream, is_user_erased) for stream in STREAMS}
_ERASED_USERS_QUERIES = [ShardQuery(f"{stream}.erased_users", stream, list_erased_users) for stream in STREAMS]


def get_erased_users(shards: ShardReader) -> set[int]:
    """Return the stored ids of the users that any shard has erased."""
    return {user for query in _ERASED_USERS_QUERIES for users in shards.query_all_shards(query) for user in users}


def resolve_settings(shards: ShardReader, overrides: Mapping[str, Any]) -> Settings:
    """Return the settings stored in `shards`, with `overrides` applied. A `stored` setting cannot be overridden."""
    names = {field.name for field in fields(Settings)}
    stored_values = {name: value for name, value in shards.query_shard(0, load_model_settings).items() if name in names}
    settings = create_settings(**{**stored_values, **overrides})
    settings.validate_unchanged(stored_values, "the state")
    return settings


def get_stream_status(shards: ShardReader, stream: Stream) -> dict[str, Any]:
    """Return the counters of `stream`, summed over its shards, and its lowest watermark, under their public names."""
    records = list(shards.query_all_shards(SHARD_RECORD_QUERIES[stream]))
    watermark_ms = min(record.watermark.time_ms for record in records)
    return {
        "events": sum(record.event_count for record in records),
        "repeats": sum(record.duplicate_count for record in records),
        "suppressed": sum(record.suppressed_count for record in records),
        "clock": format_timestamp(watermark_ms) if watermark_ms > MIN_TIMESTAMP_MS else None,
    }


SHARD_QUERIES: tuple[ShardQuery[..., Any], ...] = (
    load_model_settings,
    *SHARD_RECORD_QUERIES.values(),
    *JOURNAL_STATE_QUERIES.values(),
    *ERASURE_QUERIES.values(),
    *_ERASED_USERS_QUERIES,
)
