"""Counts each event of a file once, in whatever files and however often it is replayed or published.

A row from a file has an `occurrence`: its index among the rows of equal content. Two rows are one event if they have
the same time, kind and `event_id`. Where either has no `event_id`, they are one if content and occurrence are equal.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from ...core.arrays import BoolArray, IdArray, IntArray
from ...core.ids import hash_names
from ...core.time import HOUR_MS
from ...state.storage.store import StateStore, StoreReader
from ...state.tables.efforts import load_metadata
from ...state.tables.feedback import load_effort_headers, load_feedback_state
from ...state.tables.fingerprints import add_fingerprints, mask_stored_fingerprints
from ...state.tables.responses import UNKNOWN_KIND, load_responses
from ..ingest.overlaps import select_content

# These constants and the text of `_hash_columns` are part of the stored fingerprints.
_TIME_MULTIPLIER, _OCCURRENCE_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HAS_EVENT_ID = np.uint64(0xA0761D6478BD642F)
_IDENTITY_FIELDS = ("event_id", "effort_id", "kind", "deleted")


class _Fingerprints(NamedTuple):
    """Each array has one entry for each row."""

    content: IdArray
    """Covers the content and the occurrence."""
    identity: IdArray
    """Covers the `event_id`; equal to `content` for a row without one."""
    has_event_id: BoolArray
    hours: IntArray

    def mask_stored(self, reader: StoreReader) -> BoolArray:
        """Return whether the event of each row is stored."""
        alternative = np.where(self.has_event_id, self.content, self.content ^ _HAS_EVENT_ID)
        is_stored = mask_stored_fingerprints(reader, np.append(self.identity, alternative), np.tile(self.hours, 2))
        return is_stored[: len(self.hours)] | is_stored[len(self.hours) :]


def drop_file_duplicates(store: StateStore, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` without the events from files that `store` has seen, and record the others in it."""
    if not rows["occurrence"].count():
        return rows
    from_file = rows["occurrence"].is_not_null()
    fingerprints = _compute_fingerprints(rows.filter(from_file))
    content, identity, has_event_id, hours = fingerprints
    is_new = pl.Series(identity).is_first_distinct().to_numpy() & ~fingerprints.mask_stored(store)
    if "is_effort" in rows:
        is_new &= ~_mask_unfingerprinted_responses(store, rows.filter(from_file))
    is_identified = is_new & has_event_id
    if is_identified.any():
        is_new &= has_event_id | ~np.isin(content, content[is_identified])
    add_fingerprints(
        store,
        np.append(identity[is_new], content[is_identified] ^ _HAS_EVENT_ID),
        np.append(hours[is_new], hours[is_identified]),
    )
    new_rows = rows if is_new.all() else rows.filter((~from_file).scatter(from_file.arg_true(), is_new))
    return _ignore_gaps_of_known_efforts(store, new_rows)


def mask_stored_events(reader: StoreReader, rows: pl.DataFrame) -> BoolArray:
    """Return whether the shard of `reader` has seen each of `rows`, all of which have an `occurrence`."""
    return _compute_fingerprints(rows).mask_stored(reader)


def _mask_unfingerprinted_responses(reader: StoreReader, rows: pl.DataFrame) -> BoolArray:
    """Store format 1 kept only the effort, user and time of a response. Mask the `rows` that match such a one."""
    state, is_stored = load_feedback_state(reader), np.zeros(rows.height, bool)
    if not state.has_unknown_kinds:
        return is_stored
    is_response = ~pl.col("is_effort") & pl.col("count").is_null() & pl.col("deleted").is_null()
    is_ambiguous = pl.col("event_id").is_not_null() & pl.col("user_id").is_null()  # its id is the better evidence
    rows = rows.with_row_index().filter(pl.col("ts") <= state.watermark_ms, is_response, ~is_ambiguous)
    keys = rows.select(
        "index", "ts", "occurrence", effort=hash_names(rows["effort_id"]), user=hash_names(rows["user_id"])
    )
    efforts = np.unique(keys["effort"].to_numpy())
    headers = load_effort_headers(reader, efforts)
    indices, responses = load_responses(reader, efforts, headers["stored_count"])
    stored = pl.DataFrame(
        {
            "effort": efforts[indices],
            "user": responses.user.copy(),
            "ts": headers["launch_ms"][indices] + responses.delay_ms,
        }
    ).filter(responses.kind == UNKNOWN_KIND)
    matches = keys.join(stored.group_by(pl.all()).len(), on=stored.columns).filter(pl.col("occurrence") < pl.col("len"))
    is_stored[matches["index"].to_numpy()] = True
    return is_stored


def _ignore_gaps_of_known_efforts(reader: StoreReader, rows: pl.DataFrame) -> pl.DataFrame:
    """An export that lists an effort again may omit the feedback that earlier files delivered."""
    if "has_gap" not in rows or not len(indices := rows["has_gap"].arg_true()):
        return rows
    is_known = [metadata is not None for metadata in load_metadata(reader, hash_names(rows["effort_id"][indices]))]
    return rows.with_columns(rows["incomplete"].clone().scatter(indices.filter(is_known), None))


def _compute_fingerprints(rows: pl.DataFrame) -> _Fingerprints:
    times_ms, occurrences = rows["ts"].fill_null(0).to_numpy(), rows["occurrence"].to_numpy().astype(np.uint64)
    time_hashes = times_ms.view(np.uint64) * _TIME_MULTIPLIER
    content = _hash_columns(select_content(rows).drop("ts")) + time_hashes + occurrences * _OCCURRENCE_MULTIPLIER
    identity, has_event_id = content, rows["event_id"].is_not_null().to_numpy()
    if has_event_id.any():
        identity_hashes = _hash_columns(rows[name] for name in _IDENTITY_FIELDS if name in rows)
        identity = np.where(has_event_id, identity_hashes + time_hashes, content)
    return _Fingerprints(content, identity, has_event_id, times_ms // HOUR_MS)


def _hash_columns(columns: Iterable[pl.Series]) -> IdArray:
    """A null adds nothing to the text, so a column that a later release adds changes no fingerprint."""
    frame = pl.DataFrame([column for column in columns if column.count()]).cast(pl.String)
    parts = [pl.concat_str(pl.lit(f"\0{name}="), name) for name in sorted(frame.columns)]
    return hash_names(frame.select(pl.concat_str(parts, ignore_nulls=True)).to_series())
