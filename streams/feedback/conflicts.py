"""Rejects an effort whose id belongs to another brand, and that effort's feedback. Forecasts are keyed by effort id."""

import msgspec
import numpy as np
import polars as pl

from ...core.ids import hash_names
from ...state.storage.store import StateStore
from ...state.tables.efforts import load_metadata, save_metadata
from ...state.tables.feedback import FeedbackCounters
from ..schema.rows import REJECT_SCHEMA, ValidatedRows

_NO_REJECTS = REJECT_SCHEMA.to_frame()
_OWNER_SCHEMA = {"effort_id": pl.String, "brand_id": pl.String, "owner": pl.String}
_REASON = pl.format(
    "effort_id: '{}' belongs to brand '{}', not to '{}'; ids must be unique across brands",
    *("effort_id", "owner", "brand_id"),
)


def reject_conflicting_efforts(store: StateStore, events: pl.DataFrame) -> ValidatedRows:
    """Split the effort `events` by whether they have the brand that was first sent with their id."""
    if not events.height:
        return ValidatedRows(events, _NO_REJECTS)
    stored = load_metadata(store, hash_names(events["effort_id"]))
    stored_owners = pl.Series([metadata.first.brand_id if metadata else None for metadata in stored], dtype=pl.String)
    if stored_owners.has_nulls() and not events["effort_id"].is_unique().all():
        first_brands = events.select(pl.first("brand_id").over("effort_id")).to_series()
    else:
        first_brands = events["brand_id"]
    owners = stored_owners.fill_null(first_brands)
    if not (is_conflict := owners != events["brand_id"]).any():
        return ValidatedRows(events, _NO_REJECTS)
    return ValidatedRows(events.filter(~is_conflict), events.with_columns(owner=owners).filter(is_conflict))


def reject_conflicting_feedback(
    store: StateStore, events: pl.DataFrame, conflicts: pl.DataFrame, counters: FeedbackCounters
) -> ValidatedRows:
    """Record the `conflicts` of `reject_conflicting_efforts`, whose other efforts are stored by now.

    Return the feedback `events` that name no rejected brand, and the rejects of both.
    """
    if conflicts.height:
        _record_conflicts(store, conflicts)
    elif not (counters.wrong_brand and events.height):
        return ValidatedRows(events, _NO_REJECTS)
    owners = [
        (metadata.effort_id, brand_id, metadata.first.brand_id)
        for metadata in filter(None, load_metadata(store, hash_names(events["effort_id"].unique())))
        for brand_id in metadata.rejected_brand_ids
    ]
    owner_frame = pl.DataFrame(owners, _OWNER_SCHEMA, orient="row")
    events = events.join(owner_frame, on=["effort_id", "brand_id"], how="left", maintain_order="left")
    is_conflict = events["owner"].is_not_null()
    rejected = pl.concat([events.filter(is_conflict), *([conflicts] if conflicts.height else [])])
    counters.wrong_brand += rejected.height
    rejects = rejected.with_columns(reason=_REASON).select(REJECT_SCHEMA.names())
    return ValidatedRows(events.filter(~is_conflict).drop("owner"), rejects)


def _record_conflicts(store: StateStore, conflicts: pl.DataFrame) -> None:
    for effort, brand_id in zip(hash_names(conflicts["effort_id"]).tolist(), conflicts["brand_id"], strict=True):
        (metadata,) = load_metadata(store, np.array([effort], np.uint64))
        if metadata and brand_id not in metadata.rejected_brand_ids:
            brand_ids = (*metadata.rejected_brand_ids, brand_id)
            save_metadata(store, effort, msgspec.structs.replace(metadata, rejected_brand_ids=brand_ids))
