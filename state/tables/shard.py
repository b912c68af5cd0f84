"""A shard's own metadata. It is committed in the same batch as the tables, so the two always agree.

shard/record     a `ShardRecord`, rewritten with every block
shard/settings   the model settings that the shard last ran with
"""

from typing import Any

import msgspec
from msgspec import field

from ...core.time import MIN_TIMESTAMP_MS
from ..storage.store import StateStore, StoreReader

_RECORD_KEY, _SETTINGS_KEY = b"shard/record", b"shard/settings"


class FeedDelay(msgspec.Struct, omit_defaults=True):
    """How long after its event time a shard's recent feedback was ingested. All times are in milliseconds."""

    hold_ms: int = 0
    """How far the watermark stays behind the ingestion time, because the feed is regularly that late."""
    histogram: list[float] = []
    observed_at_ms: int = 0
    event_count: int = 0
    occurrences: dict[int, list[tuple[int, int]]] = {}
    """By band of delays: the ingestion time and `event_count` of the latest few times that such a delay was late."""


class WatermarkState(msgspec.Struct):
    """The watermark, and what is needed to advance it. All times are Unix milliseconds."""

    time_ms: int = field(name="now", default=MIN_TIMESTAMP_MS)
    partition_watermarks: dict[int, int] = field(name="reached", default_factory=dict)
    """The event time that each input partition has reached."""
    max_event_times: list[tuple[int, int]] = field(name="newest", default_factory=list)
    """An (ingestion time, event time) pair for each recent rise of the maximum event time, oldest first."""
    unheld_time_ms: int = MIN_TIMESTAMP_MS
    """What the watermark would be without `delay.hold_ms`."""
    delay: FeedDelay = field(default_factory=FeedDelay)


class ShardRecord(msgspec.Struct):
    """A shard's identity, offsets, watermark and counters."""

    shard_count: int = field(name="shards")
    journal_id: str | None = field(name="journal")
    """The id of the journal topic that this shard processes, or None in a replay."""
    offset: int = 0
    """The next journal offset or, in a replay, the number of sorted rows processed."""
    source_offsets: dict[str, int] = field(name="marks", default_factory=dict)
    """The last processed offset of each input partition, by "<source id>/<partition>"."""
    output_bytes: int = 0
    """In a replay, the committed length of `forecasts.jsonl`."""
    watermark: WatermarkState = field(name="clock", default_factory=WatermarkState)
    ingestion_time_ms: int = field(name="arrival", default=0)
    retention_time_ms: int = field(name="swept_at", default=0)
    """The ingestion time of the last retention pass."""
    retention_watermark_ms: int = field(name="swept_clock", default=MIN_TIMESTAMP_MS)
    """The watermark at the last retention pass."""
    event_count: int = field(name="events", default=0)
    duplicate_count: int = field(name="repeats", default=0)
    suppressed_count: int = field(name="suppressed", default=0)
    """Events dropped because they name an erased user."""


def load_shard_record(reader: StoreReader) -> ShardRecord | None:
    """Return the shard's record, or None for a new store."""
    return reader.get_object(_RECORD_KEY, ShardRecord)


def save_shard_record(store: StateStore, record: ShardRecord) -> None:
    """Write the shard's `record`."""
    store.put_object(_RECORD_KEY, record)


def load_settings(reader: StoreReader) -> dict[str, Any]:
    """Return the model settings that the shard last ran with, by name."""
    return reader.get_object(_SETTINGS_KEY, dict[str, Any]) or {}


def save_settings(store: StateStore, settings: dict[str, Any]) -> None:
    """Write the model `settings`, by name."""
    store.put_object(_SETTINGS_KEY, settings)
