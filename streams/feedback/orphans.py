"""Buffers feedback whose effort has not arrived, and rejects it when its time to live has passed."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ...core.arrays import IdArray
from ...core.time import DAY_MS, HOUR_MS
from ...state.storage.store import StateStore
from ...state.tables.feedback import FEEDBACK_DTYPE, FeedbackRecords, FeedbackShardState
from ...state.tables.orphans import (
    OrphanGroup,
    add_orphans,
    delete_orphans,
    encode_origins,
    pop_orphans,
    replace_orphans,
    scan_orphans,
)
from ...state.tables.responses import anonymize_records
from ..schema.rows import REJECT_SCHEMA, SOURCE_COLUMNS
from .batch import EffortBatch

ORPHAN_TTL_DAYS = 30
_EXPIRY_INTERVAL_MS = 6 * HOUR_MS


def buffer_orphans(
    batch: EffortBatch, feedback: FeedbackRecords, events: pl.DataFrame, ingestion_time_ms: int | None
) -> FeedbackRecords:
    """Store the `feedback` of unregistered efforts, and return the rest. `events` has the source row of each record."""
    has_effort = batch.records.is_registered[batch.find_indices(feedback.effort)]
    if not has_effort.all():
        orphans = feedback[~has_effort]
        _store_orphans(batch.store, orphans, events.filter(~has_effort), ingestion_time_ms)
        batch.state.counters.waiting_for_effort += len(orphans)
    return feedback.compress(has_effort)


def take_orphans(store: StateStore, state: FeedbackShardState, efforts: IdArray) -> FeedbackRecords:
    """Delete and return the buffered feedback of `efforts`."""
    groups = pop_orphans(store, efforts) if state.counters.waiting_for_effort else ()
    feedback = FeedbackRecords(np.frombuffer(b"".join(group.rows for group in groups), FEEDBACK_DTYPE))
    state.counters.waiting_for_effort -= len(feedback)
    return feedback


def is_orphan_expiry_due(state: FeedbackShardState, ingestion_time_ms: int) -> bool:
    """Return whether there are orphans and `expire_orphans` should run at `ingestion_time_ms`."""
    has_orphans = bool(state.counters.waiting_for_effort)
    return has_orphans and ingestion_time_ms >= state.orphans_checked_at_ms + _EXPIRY_INTERVAL_MS


def expire_orphans(store: StateStore, state: FeedbackShardState, ingestion_time_ms: int) -> pl.DataFrame:
    """Delete the orphans that are `ORPHAN_TTL_DAYS` old at `ingestion_time_ms`, and return them as rejects.

    The time to live is in ingestion time, because a backfill covers months of event time in seconds.
    """
    state.orphans_checked_at_ms = ingestion_time_ms
    expired = []
    for key, group in scan_orphans(store):
        if ingestion_time_ms - (group.ingestion_time_ms or ingestion_time_ms) >= ORPHAN_TTL_DAYS * DAY_MS:
            delete_orphans(store, key)
            expired.append(group)
    rejects = build_orphan_rejects(expired, f"came within {ORPHAN_TTL_DAYS} days")
    state.counters.waiting_for_effort -= rejects.height
    state.counters.never_found_effort += rejects.height
    return rejects


def build_orphan_rejects(groups: Iterable[OrphanGroup], reason_suffix: str) -> pl.DataFrame:
    """Return a row of `REJECT_SCHEMA` for each orphan in `groups`, with a reason that ends in `reason_suffix`."""
    rows = [
        (*source, f"effort_id: no effort {group.effort_id!r} {reason_suffix}", original)
        for group in groups
        for *source, original in group.decode_origins()
    ]
    return pl.DataFrame(rows, REJECT_SCHEMA, orient="row").sort(*SOURCE_COLUMNS, maintain_order=True)


def anonymize_orphans(store: StateStore, user: int) -> None:
    """Remove the stored id `user`, and the original bytes of that user's events, from all orphans."""
    for key, group in scan_orphans(store):
        feedback = FeedbackRecords(np.frombuffer(group.rows, FEEDBACK_DTYPE))
        if (is_erased := feedback.user == np.uint64(user)).any():
            origins = [
                (*origin[:3], b"") if erase else origin
                for origin, erase in zip(group.decode_origins(), is_erased, strict=True)
            ]
            group.rows, group.origins = anonymize_records(feedback.array, user).tobytes(), encode_origins(origins)
            replace_orphans(store, key, group)


def _store_orphans(
    store: StateStore, feedback: FeedbackRecords, events: pl.DataFrame, ingestion_time_ms: int | None
) -> None:
    order = feedback.effort.argsort(kind="stable")
    feedback, events = feedback.take(order), events[order]
    efforts, starts = np.unique(feedback.effort, return_index=True)
    stops, origins = [*starts[1:], len(feedback)], events[[*SOURCE_COLUMNS, "original"]].rows()
    groups = [
        OrphanGroup(
            effort_id, ingestion_time_ms, feedback.array[start:stop].tobytes(), encode_origins(origins[start:stop])
        )
        for effort_id, start, stop in zip(events["effort_id"][starts], starts, stops, strict=True)
    ]
    add_orphans(store, efforts, groups)
