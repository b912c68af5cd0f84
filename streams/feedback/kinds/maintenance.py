"""Deletes the series of efforts, and adopts those that a retraining has derived."""

import numpy as np

from ....core.arrays import IdArray, IntArray
from ....state.storage.store import StateStore
from ....state.tables.feedback import GLOBAL_TREND_ID
from ....state.tables.kinds import BRAND_SOURCES, FEATURE_HASHES, SERIES_HEADERS
from ....state.tables.polls import delete_entries
from ..layout import FeedbackLayout
from .repository import KindRepository, offset_trend_ids

_MAX_STAGE_COUNT = 13  # with any horizons


def delete_series(store: StateStore, layout: FeedbackLayout, ids: IdArray) -> None:
    """Delete the polls, the series and the published checkpoints of the efforts `ids`."""
    repository = KindRepository(store, layout)
    if not repository.is_tracking:
        return
    schema = repository.schema
    for table in (schema.events, schema.polls, schema.launches, FEATURE_HASHES):
        table.delete(store, (ids,))
    schema.published.delete(store, _list_checkpoint_keys(ids, layout.timeline.horizon_count + 1))
    SERIES_HEADERS.delete(store, ids)
    delete_entries(store, ids)


def delete_inactive_trends(store: StateStore, layout: FeedbackLayout, launch_cutoff_ms: int) -> None:
    """Delete the series' trends of the brands and categories without a launch since `launch_cutoff_ms`."""
    repository, global_ids = KindRepository(store, layout), np.array([GLOBAL_TREND_ID], np.uint64)
    retained_ids = [offset_trend_ids(global_ids, series) for series in range(repository.series_count)]
    for ids, _ in repository.trends.scan(store):
        is_inactive = repository.trends.load(store, ids).last_launch_ms < launch_cutoff_ms  # sees buffered writes
        inactive_ids = ids[is_inactive & ~np.isin(ids, retained_ids)]
        repository.trends.delete(store, inactive_ids)
        BRAND_SOURCES.delete(store, inactive_ids)


def adopt_series(
    store: StateStore, shadow: KindRepository, ids: IdArray, replaced_ids: IdArray, is_rebuild: bool
) -> None:
    """Copy the launches of the efforts `ids`, and the checkpoints of `replaced_ids`, from `shadow` to `store`.

    A rebuild, whose horizons or kinds may differ, takes the counts and the labelled outcomes too.
    """
    if not (shadow.is_tracking or is_rebuild):
        return
    schema = shadow.schema
    for table in (schema.launches, FEATURE_HASHES, *((schema.events, schema.polls) if is_rebuild else ())):
        table.copy(shadow.reader, store, (ids,))
    schema.published.copy(shadow.reader, store, _list_checkpoint_keys(replaced_ids, _MAX_STAGE_COUNT))
    if shadow.is_tracking:
        headers, live_headers = SERIES_HEADERS.load(shadow.reader, ids), SERIES_HEADERS.load(store, ids)
        if not is_rebuild:
            headers["label_bits"] |= live_headers["label_bits"]
            headers["timer_ms"] = live_headers["timer_ms"]
        SERIES_HEADERS.save(store, ids, headers)


def _list_checkpoint_keys(ids: IdArray, stage_count: int) -> tuple[IdArray, IntArray]:
    return ids.repeat(stage_count), np.tile(np.arange(stage_count), len(ids))
