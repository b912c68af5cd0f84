"""Applies journal blocks to a shard."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...core.time import MIN_TIMESTAMP_MS
from ...state.tables.shard import ShardRecord
from ..config.kafka import WorkerSettings
from ..processing.processor import ProcessorOutput, TimeContext
from ..schema.journal import JournalBlock
from ..schema.rows import ROW_SCHEMAS, conform_to_schema
from .feed_delay import update_feed_delay
from .shard import Shard
from .watermark import advance_watermark

_NO_ROWS = {stream: schema.to_frame() for stream, schema in ROW_SCHEMAS.items()}


class BlockResult(NamedTuple):
    """The output of one block, the number of its rows that were not redelivered, and how many of those were late."""

    output: ProcessorOutput
    event_count: int
    late_event_count: int


def process_block(
    shard: Shard, block: JournalBlock, settings: WorkerSettings, *, emits_updates: bool = True
) -> BlockResult:
    """Apply `block` to `shard` in memory. The caller publishes the output, and only then commits."""
    record = shard.record
    record.offset += 1
    for user in block.erased_users:
        shard.erase_user(user)
    if block.model is not None:
        shard.processor.apply_model_update(block.model)
    if block.requests_retraining:
        shard.processor.request_retraining()
    rows, late_event_count = _NO_ROWS[shard.stream], 0
    if block.rows is not None:
        rows = conform_to_schema(shard.stream, block.rows)  # a block of an earlier release lacks the newer columns
        if block.source_ids:  # a replay's blocks have none
            rows = _drop_redelivered_rows(rows, block.source_ids, record.source_offsets)
        late_event_count = int((rows["ts"] <= record.watermark.time_ms).sum())
    new_rows = shard.select_new_rows(rows)
    time = advance_time(shard, block, new_rows, settings, emits_updates=emits_updates)
    output = shard.process_new_rows(new_rows, time)
    return BlockResult(output, rows.height, late_event_count)


def advance_time(
    shard: Shard, block: JournalBlock, new_rows: pl.DataFrame, settings: WorkerSettings, *, emits_updates: bool
) -> TimeContext:
    """Observe the delays of the `new_rows` of `block`, and return the times at which `shard` processes them."""
    record = shard.record
    record.ingestion_time_ms = max(record.ingestion_time_ms, block.ingestion_time_ms)
    if shard.stream == "feedback" and new_rows.height:
        _observe_delays(record, new_rows, settings)
    lateness_ms, idle_timeout_ms = round(settings.lateness_s * 1000), round(settings.idle_s * 1000)
    watermark_ms = advance_watermark(record.watermark, block, lateness_ms, idle_timeout_ms)
    hold_ms = record.watermark.delay.hold_ms
    return TimeContext(watermark_ms, record.ingestion_time_ms, emits_updates, hold_ms if hold_ms > lateness_ms else 0)


def apply_retention_if_due(shard: Shard, settings: WorkerSettings) -> None:
    """Delete what had already expired at the previous pass, so that a backfill can be queried before it expires."""
    record = shard.record
    if record.ingestion_time_ms - record.retention_time_ms >= settings.sweep_interval_s * 1000:
        if record.retention_watermark_ms > MIN_TIMESTAMP_MS:
            shard.apply_retention(record.retention_watermark_ms)
        record.retention_time_ms, record.retention_watermark_ms = record.ingestion_time_ms, record.watermark.time_ms


def _observe_delays(record: ShardRecord, rows: pl.DataFrame, settings: WorkerSettings) -> None:
    """An effort's update and a retraction may carry the time of the original, so neither shows a delay."""
    is_response = ~rows["is_effort"].to_numpy()
    if rows["deleted"].any():
        is_response &= ~rows["deleted"].fill_null(False).to_numpy()
    watermark, max_hold_ms = record.watermark, round(settings.max_lateness_s * 1000)
    event_times_ms = rows["ts"].to_numpy()[is_response]
    update_feed_delay(watermark.delay, event_times_ms, record.ingestion_time_ms, watermark.unheld_time_ms, max_hold_ms)


def _drop_redelivered_rows(
    rows: pl.DataFrame, source_ids: dict[int, str], source_offsets: dict[str, int]
) -> pl.DataFrame:
    """Intake resends what it had not committed. A partition's rows arrive in order, so its last offset suffices."""
    partitions, offsets = rows["partition"].to_numpy(), rows["position"].to_numpy()
    is_new = np.ones(rows.height, bool)
    for partition in np.unique(partitions).tolist():
        key, in_partition = f"{source_ids[partition]}/{partition}", partitions == partition
        last_offset = source_offsets.get(key, -1)
        is_new[in_partition & (offsets <= last_offset)] = False
        source_offsets[key] = max(last_offset, int(offsets[in_partition].max()))
    return rows if is_new.all() else rows.filter(is_new)
