"""Retraction: an event with `deleted` removes an effort or a response, as if it had never been sent."""

import msgspec
import numpy as np
import polars as pl

from ...core.arrays import BoolArray, IdArray, IntArray, StructuredArray
from ...core.ids import NULL_ID, hash_names
from ...core.records import build_records
from ...state.storage.store import StateStore
from ...state.tables.feedback import FEEDBACK_DTYPE, FeedbackCounters, FeedbackRecords, load_feedback_state
from ...state.tables.responses import load_responses, remove_responses
from ...state.tables.tombstones import (
    TOMBSTONE_DTYPE,
    add_tombstones,
    count_matching_tombstones,
    get_deleted_efforts,
    load_tombstones,
)
from ..schema.forecasts import Forecast
from .batch import EffortBatch
from .drift import record_missed_efforts
from .messages import build_forecasts
from .records import ForecastRecords
from .responses import add_to_counts, convert_to_feedback, encode_kinds, subtract_from_counters, update_reactions
from .retention import delete_efforts


def record_retractions(store: StateStore, events: pl.DataFrame, counters: FeedbackCounters) -> StructuredArray:
    """Store and return a tombstone for each of `events`, all of which have `deleted`."""
    if not events.height:
        return np.empty(0, TOMBSTONE_DTYPE)
    tombstones = _build_tombstones(events)
    add_tombstones(store, tombstones)
    counters.retractions += len(tombstones)
    return tombstones


def build_event_scopes(store: StateStore, rows: pl.DataFrame) -> pl.Series:
    """Return the scope within which the `event_id` of each of `rows` is unique; null for a retraction.

    It is the effort, the kind, and the number of times that the id was retracted before the event.
    """
    pairs = zip(rows["effort_id"].to_list(), rows["kind"].to_list(), strict=True)
    scopes = pl.Series([f"{effort_id}\0{(kind or '').lower()}" for effort_id, kind in pairs], dtype=pl.String)
    if not (rows["deleted"].any() or load_feedback_state(store).counters.retractions):
        return scopes
    is_deleted = rows["deleted"].fill_null(False)
    scopes = scopes.scatter(is_deleted.arg_true(), None)
    events = FeedbackRecords(np.zeros(rows.height, FEEDBACK_DTYPE))
    events.effort, events.event_key = hash_names(rows["effort_id"]), hash_names(rows["event_id"])
    events.kind, events.event_time_ms = encode_kinds(rows["kind"]), rows["ts"].to_numpy()
    tombstones = [load_tombstones(store, np.unique(events.effort)), _build_tombstones(rows.filter(is_deleted))]
    earlier_counts, _ = count_matching_tombstones(np.unique(np.concatenate(tombstones)), events.array)
    return scopes + ("\0" + pl.Series(earlier_counts).cast(pl.String)).replace("\x000", "")


def drop_deleted_efforts(store: StateStore, events: pl.DataFrame, counters: FeedbackCounters) -> pl.DataFrame:
    """Return the effort `events` that have not been retracted."""
    if not (counters.retractions and events.height):
        return events
    ids = hash_names(events["effort_id"])
    return events.filter(~np.isin(ids, get_deleted_efforts(load_tombstones(store, np.unique(ids)))))


def mask_retained_feedback(batch: EffortBatch, feedback: FeedbackRecords) -> BoolArray:
    """Return whether each record of `feedback` has not been retracted, and count those that have."""
    if not (batch.state.counters.retractions and len(feedback)):
        return np.ones(len(feedback), bool)
    tombstones = load_tombstones(batch.store, np.unique(feedback.effort))
    is_retracted = count_matching_tombstones(tombstones, feedback.array)[1] > 0
    batch.state.counters.retracted += int(is_retracted.sum())
    return ~is_retracted


def remove_retracted_responses(batch: EffortBatch, efforts: IdArray, buffered: FeedbackRecords) -> None:
    """Remove the retracted responses of `efforts` from the response table, the counts and the users' statistics.

    `buffered` is all their feedback that is ahead of the watermark. It leaves the counts, for reprocessing.
    """
    records, indices = batch.records, batch.find_indices(efforts)
    positions, responses = load_responses(batch.store, efforts, records.stored_count[indices])
    response_indices = indices[positions]
    feedback = convert_to_feedback(responses, efforts[positions], records.launch_ms[response_indices])
    is_retained = mask_retained_feedback(batch, feedback)
    remove_responses(batch.store, efforts, positions, responses, ~is_retained)
    records.stored_count -= np.bincount(response_indices[~is_retained], minlength=len(records))

    is_affected = np.isin(responses.user, responses.user[~is_retained]) & (responses.user != NULL_ID)
    for mask, sign in ((is_affected, -1), (is_affected & is_retained, 1)):
        update_reactions(batch, response_indices[mask], responses.compress(mask), sign)
    subtract_from_counters(batch, feedback.compress(~is_retained))
    subtract_from_counters(batch, buffered)
    records.clear_counts(indices)
    add_to_counts(batch, response_indices[is_retained], feedback.compress(is_retained))


def remove_efforts(
    batch: EffortBatch, ids: IdArray, watermark_ms: int, ingestion_time_ms: int | None
) -> list[Forecast]:
    """Delete the registered efforts among `ids`, whose feedback is already retracted. Return their last messages."""
    records, indices = batch.records, batch.find_indices(ids)
    indices = indices[records.is_registered[indices]]
    messages = _build_last_messages(batch, indices[records.next_sequence[indices] > 0], watermark_ms)
    record_missed_efforts(batch, indices[records.next_stage[indices] > 0], ingestion_time_ms)
    batch.unregister(indices)
    delete_efforts(batch.store, batch.layout, batch.ids[indices], np.zeros_like(indices))
    batch.layout.feature_logs.delete(batch.store, batch.ids[indices])
    batch.state.counters.efforts -= len(indices)
    batch.state.counters.corrections += len(messages)
    return messages


def _build_tombstones(events: pl.DataFrame) -> StructuredArray:
    events = events.filter(events["is_effort"] | events["event_id"].is_not_null())
    is_feedback = ~events["is_effort"].to_numpy()
    return build_records(
        TOMBSTONE_DTYPE,
        effort=hash_names(events["effort_id"]),
        event_key=hash_names(events["event_id"]) * is_feedback,
        kind=encode_kinds(events["kind"]) * is_feedback,
        time_ms=events["ts"].to_numpy(),
    )


def _build_last_messages(batch: EffortBatch, indices: IntArray, watermark_ms: int) -> list[Forecast]:
    if not len(indices):
        return []
    zero_counts = ForecastRecords(np.zeros(len(indices), batch.layout.forecast_dtype))
    zero_counts.effort, zero_counts.sequence = batch.ids[indices], batch.records.next_sequence[indices]
    zero_counts.age_ms = (watermark_ms - batch.records.launch_ms[indices]).clip(0, batch.timeline.lifetime_ms)
    zero_counts.positive_share = np.nan
    forecasts = build_forecasts(zero_counts, batch.get_metadata(indices), "correction", batch.timeline)
    return [msgspec.structs.replace(forecast, final=True, deleted=True) for forecast in forecasts]
