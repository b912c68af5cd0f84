"""Sorts a batch's rows by type, and applies them to the efforts up to the point where feedback can be counted."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...core.arrays import IdArray, get_sorted_unique
from ...state.storage.store import StateStore
from ...state.tables.feedback import FeedbackCounters, FeedbackRecords
from ...state.tables.tombstones import get_deleted_efforts
from ..config.feedback import FeedbackSettings
from .batch import EffortBatch
from .conflicts import reject_conflicting_efforts, reject_conflicting_feedback
from .efforts import EffortChanges, register_efforts, upsert_efforts
from .orphans import buffer_orphans, take_orphans
from .responses import (
    concatenate_feedback,
    drop_stored_feedback,
    encode_feedback,
    filter_feedback_kinds,
    retract_feedback,
)
from .retraction import drop_deleted_efforts, mask_retained_feedback, record_retractions, remove_retracted_responses


class BatchEvents(NamedTuple):
    """The events of one batch. Effort versions and tombstones are already stored."""

    changes: EffortChanges
    feedback: FeedbackRecords
    feedback_rows: pl.DataFrame
    """The source row of each record of `feedback`."""
    poll_rows: pl.DataFrame
    """The count events of the included kinds."""
    other_rows: pl.DataFrame
    """Retractions and count events."""
    deleted_ids: IdArray
    recounted_ids: IdArray
    """The efforts that were backdated or deleted, or that have a retracted response."""
    rejects: pl.DataFrame

    def list_effort_ids(self) -> list[IdArray]:
        """Return arrays that together hold every effort that the events affect."""
        return [self.changes.ids, self.feedback.effort, self.recounted_ids]


def read_events(
    store: StateStore, rows: pl.DataFrame, settings: FeedbackSettings, counters: FeedbackCounters
) -> BatchEvents:
    """Store the effort versions and the retractions among `rows`, and encode the feedback."""
    no_rows = other_rows = retractions = poll_rows = rows.clear()
    if rows["deleted"].any() or rows["count"].count():
        is_other = rows["deleted"].fill_null(False) | rows["count"].is_not_null()
        rows, other_rows = rows.filter(~is_other), rows.filter(is_other)
        retractions, poll_rows = other_rows.filter("deleted"), other_rows.filter(~pl.col("deleted").fill_null(False))
    tombstones = record_retractions(store, retractions, counters)

    is_effort = rows["is_effort"]
    efforts, feedback_rows = (rows.filter(is_effort), rows.filter(~is_effort)) if is_effort.any() else (no_rows, rows)
    efforts, conflicts = reject_conflicting_efforts(store, drop_deleted_efforts(store, efforts, counters))
    changes = upsert_efforts(store, efforts, counters)
    feedback_rows, rejects = reject_conflicting_feedback(store, feedback_rows, conflicts, counters)
    if poll_rows.height:
        poll_rows, poll_rejects = reject_conflicting_feedback(store, poll_rows, conflicts.clear(), counters)
        rejects = pl.concat([rejects, poll_rejects])
    included, polls = filter_feedback_kinds(feedback_rows, settings), filter_feedback_kinds(poll_rows, settings)
    counters.left_out_by_settings += feedback_rows.height - included.height + poll_rows.height - polls.height
    recounted_ids = get_sorted_unique(changes.backdated_ids, tombstones["effort"])
    feedback, deleted_ids = encode_feedback(included, settings), get_deleted_efforts(tombstones)
    return BatchEvents(changes, feedback, included, polls, other_rows, deleted_ids, recounted_ids, rejects)


def apply_to_efforts(
    batch: EffortBatch,
    events: BatchEvents,
    unbuffered: FeedbackRecords,
    settings: FeedbackSettings,
    ingestion_time_ms: int | None,
) -> FeedbackRecords:
    """Apply the retractions and the effort changes of `events`, and return the feedback to count.

    That is the new feedback of registered efforts, their orphans, and what has to be counted again, which includes
    `unbuffered`, the feedback of `events.recounted_ids` that was ahead of the watermark.
    """
    changes, recovered = events.changes, [unbuffered]
    if len(events.recounted_ids):
        reset_ids = get_sorted_unique(changes.backdated_ids, events.deleted_ids)
        is_reset = np.isin(unbuffered.effort, reset_ids)
        retracted = retract_feedback(batch, batch.find_indices(reset_ids), unbuffered.compress(is_reset))
        recovered = [retracted, unbuffered.compress(~is_reset)]
        remove_retracted_responses(batch, np.setdiff1d(events.recounted_ids, reset_ids), recovered[1])
        recovered.append(take_orphans(batch.store, batch.state, events.deleted_ids))
    if len(changes.ids):
        register_efforts(batch, changes, settings)
        recovered.append(take_orphans(batch.store, batch.state, changes.ids))

    feedback, rows, old_feedback = events.feedback, events.feedback_rows, concatenate_feedback(*recovered)
    if batch.state.counters.retractions:
        is_retained = mask_retained_feedback(batch, feedback)
        feedback, rows = feedback.compress(is_retained), rows.filter(is_retained)
        old_feedback = old_feedback.compress(mask_retained_feedback(batch, old_feedback))
    new_feedback = drop_stored_feedback(batch, buffer_orphans(batch, feedback, rows, ingestion_time_ms))
    return concatenate_feedback(new_feedback, old_feedback)
