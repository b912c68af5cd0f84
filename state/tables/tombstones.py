"""Retractions. They are kept, so that an event stays retracted whenever and however often it arrives.

tombstone/<effort>   records of `TOMBSTONE_DTYPE`
"""

import numpy as np
import polars as pl

from ...core.arrays import IdArray, IntArray, StructuredArray, find_run_starts
from ...core.ids import NULL_ID
from ...core.records import encode_keys
from ..storage.store import StateStore, StoreReader

TOMBSTONE_DTYPE = np.dtype([("effort", "<u8"), ("event_key", "<u8"), ("kind", "<u8"), ("time_ms", "<i8")])
"""An `event_key` of `NULL_ID` retracts the whole effort, for good. Any other retracts the responses with that key that
are dated up to `time_ms`, so a reaction can be added again. A `kind` of `NULL_ID` matches every kind."""

_PREFIX = b"tombstone/"


def add_tombstones(store: StateStore, tombstones: StructuredArray) -> None:
    """Store those `tombstones` that are new."""
    efforts = np.unique(tombstones["effort"])
    merged = np.unique(np.concatenate([load_tombstones(store, efforts), tombstones]))
    groups = np.split(merged, find_run_starts(merged["effort"])[1:]) if len(merged) else []
    store.put_many(dict(zip(encode_keys(_PREFIX, efforts), (group.tobytes() for group in groups), strict=True)))


def load_tombstones(reader: StoreReader, efforts: IdArray) -> StructuredArray:
    """Return the tombstones of the distinct `efforts`."""
    return np.frombuffer(b"".join(filter(None, reader.get_many(encode_keys(_PREFIX, efforts)))), TOMBSTONE_DTYPE)


def scan_tombstones(reader: StoreReader) -> StructuredArray:
    """Return every committed tombstone."""
    return np.frombuffer(b"".join(value for _, value in reader.scan(_PREFIX)), TOMBSTONE_DTYPE)


def delete_tombstones(store: StateStore, efforts: IdArray) -> None:
    """Delete the tombstones of `efforts`."""
    for key in encode_keys(_PREFIX, np.unique(load_tombstones(store, efforts)["effort"])):
        store.delete(key)


def get_deleted_efforts(tombstones: StructuredArray) -> IdArray:
    """Return the efforts that `tombstones` retract as a whole, in ascending order."""
    return np.unique(tombstones["effort"][tombstones["event_key"] == NULL_ID])


def count_matching_tombstones(tombstones: StructuredArray, feedback: StructuredArray) -> tuple[IntArray, IntArray]:
    """For each record of `feedback`, count the `tombstones` of its id that are earlier, and those that retract it."""
    keys = ["effort", "event_key"]
    responses = pl.DataFrame({name: feedback[name].copy() for name in (*keys, "kind", "event_time_ms")})
    retractions = pl.DataFrame({name: tombstones[name].copy() for name in (*keys, "kind", "time_ms")})
    kind, retracted_kind = pl.col("kind"), pl.col("kind_right")
    matches = (
        responses.with_row_index()
        .join(retractions.filter(pl.col("event_key") != NULL_ID), on=keys)
        .filter((kind == retracted_kind) | (kind == NULL_ID) | (retracted_kind == NULL_ID))
    )
    indices, is_earlier = matches["index"].to_numpy(), (matches["time_ms"] < matches["event_time_ms"]).to_numpy()
    earlier_counts = np.bincount(indices[is_earlier], minlength=len(feedback))
    retracting_counts = np.bincount(indices[~is_earlier], minlength=len(feedback))
    return earlier_counts, retracting_counts + np.isin(feedback["effort"], get_deleted_efforts(tombstones))
