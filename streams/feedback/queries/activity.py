"""Launches and feedback over calendar time (Figure 3 of Xie et al., SDM 2013)."""

import numpy as np
import polars as pl

from ....core.arrays import IntArray
from ....core.errors import InvalidInputError
from ....core.ids import hash_name
from ....core.time import DAY_MS, HOUR_MS, MIN_TIMESTAMP_MS, format_timestamp
from ....models.feedback.kinds.series import TOTAL_SERIES
from ....state.storage.store import StoreReader
from ....state.tables.feedback import compute_category_id
from ....state.tables.responses import load_responses
from ...processing.queries import ShardReader, shard_query
from ...processing.status import SHARD_RECORD_QUERIES
from ..kinds.repository import KindRepository
from ..layout import load_layout
from .series import open_series_view

_DEFAULT_WINDOW_MS = 14 * DAY_MS
_MAX_BUCKET_COUNT = 1000
_RESPONSE_BATCH_SIZE = 200_000


def get_activity(
    shard_reader: ShardReader, brand_id: str | None, category: str | None, since_ms: int | None, until_ms: int | None
) -> pl.DataFrame:
    """Count the launches (`efforts`) and the `feedback` of `brand_id` and `category` in each interval from `time` on.

    The window is half-open, in Unix milliseconds, and by default the 14 days up to the watermark. An interval is an
    hour, or as many hours as keep their number within 1,000.
    """
    if until_ms is None:
        records = shard_reader.query_all_shards(SHARD_RECORD_QUERIES["feedback"])
        watermark_ms = max(record.watermark.time_ms for record in records)
        until_ms = max(watermark_ms + 1, (since_ms or 0) + 1) if watermark_ms > MIN_TIMESTAMP_MS else _DEFAULT_WINDOW_MS
    start_ms = (max(until_ms - _DEFAULT_WINDOW_MS, 0) if since_ms is None else since_ms) // HOUR_MS * HOUR_MS
    if start_ms >= until_ms:
        raise InvalidInputError(f"since {format_timestamp(start_ms)} is not before until {format_timestamp(until_ms)}")
    bucket_ms = -((start_ms - until_ms) // (_MAX_BUCKET_COUNT * HOUR_MS)) * HOUR_MS
    edges_ms = np.append(np.arange(start_ms, until_ms, bucket_ms), until_ms)
    launch_counts, feedback_counts = sum(
        shard_reader.query_all_shards(count_shard_activity, brand_id, category, edges_ms), np.zeros((2, 1), np.int64)
    )
    times = [format_timestamp(edge_ms) for edge_ms in edges_ms[:-1].tolist()]
    return pl.DataFrame({"time": times, "efforts": launch_counts, "feedback": feedback_counts})


@shard_query("feedback.activity")
def count_shard_activity(
    reader: StoreReader, brand_id: str | None, category: str | None, edges_ms: IntArray
) -> IntArray:
    """Return the launch counts and the feedback counts between successive `edges_ms`, with shape (2, intervals)."""
    layout, counts = load_layout(reader), np.zeros((2, len(edges_ms) - 1), np.int64)
    kinds = KindRepository(reader, layout)

    def add_events(row: int, times_ms: IntArray, weights: IntArray | None = None) -> None:
        counts[row] += np.histogram(times_ms, edges_ms - 0.5, weights=weights)[0]

    for ids, records in layout.efforts.scan(reader):
        is_selected = records.is_registered & (records.launch_ms < edges_ms[-1])
        is_selected &= records.launch_ms + layout.timeline.lifetime_ms >= edges_ms[0]
        if brand_id is not None:
            is_selected &= records.brand == hash_name(brand_id)
        if category is not None:
            is_selected &= records.category == compute_category_id(category)
        ids, records = ids[is_selected], records.compress(is_selected)
        add_events(0, records.launch_ms)
        # A polled effort has no single responses, so its feedback is placed at the end of each age bin.
        if kinds.find_series(None) is not None and len(ids):
            view = open_series_view(kinds, ids, records)
            is_polled = view.is_shown[:, TOTAL_SERIES]
            bin_times_ms = records.launch_ms[is_polled, None] + layout.timeline.bin_edges_ms
            add_events(1, bin_times_ms, view.compute_bin_counts()[is_polled])
            ids, records = ids[~is_polled], records.compress(~is_polled)
        batch_numbers = records.stored_count.cumsum() // _RESPONSE_BATCH_SIZE
        for batch in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(batch_numbers)) + 1):
            indices, responses = load_responses(reader, ids[batch], records.stored_count[batch])
            add_events(1, records.launch_ms[batch][indices] + responses.delay_ms.clip(0))
    return counts


SHARD_QUERIES = (count_shard_activity,)
