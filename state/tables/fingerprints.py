"""The 64-bit fingerprints of the events that came from files. They never expire, as a file may be given again any time.

fingerprints/…   runs of (key: the hour and the high 40 bits, the low bits, hour)

The hour leads the key, so a log in time order reads almost nothing, and a late row one chunk of each run.
"""

import numpy as np
import polars as pl

from ...core.arrays import BoolArray, IdArray, IntArray, StructuredArray
from ...core.records import build_records
from ..storage.store import StateStore, StoreReader
from ..structures.runs import RunTable

FINGERPRINTS = RunTable("fingerprints", np.dtype([("key", "<u8"), ("low_bits", "<u4"), ("hour", "<i4")]))
_HOUR_BITS = 24


def add_fingerprints(store: StateStore, fingerprints: IdArray, hours: IntArray) -> None:
    """Store `fingerprints`, of events in `hours` since 1970."""
    keys, low_bits = _compute_keys(fingerprints, hours), fingerprints & np.uint64(2**_HOUR_BITS - 1)
    FINGERPRINTS.append(store, build_records(FINGERPRINTS.dtype, key=keys, low_bits=low_bits, hour=hours))


def mask_stored_fingerprints(reader: StoreReader, fingerprints: IdArray, hours: IntArray) -> BoolArray:
    """Return whether each of `fingerprints`, of an event in its entry of `hours`, is stored."""
    _, stored_hours = FINGERPRINTS.get_extent(reader)
    is_stored = np.zeros(len(fingerprints), bool)
    if stored_hours and len(candidates := np.flatnonzero((hours >= stored_hours[0]) & (hours < stored_hours[1]))):
        fingerprints, hours = fingerprints[candidates], hours[candidates]
        hour_range = int(hours.min()), int(hours.max()) + 1
        rows = FINGERPRINTS.get_rows(reader, _compute_keys(fingerprints, hours), hour_range)
        if len(rows):
            stored = pl.Series(_decode_fingerprints(rows))
            is_stored[candidates] = pl.Series(fingerprints).is_in(stored.implode()).to_numpy()
    return is_stored


def copy_fingerprints(source: StoreReader, target: StateStore) -> None:
    """Add the fingerprints of `source` that `target` lacks, committing as it goes."""
    for rows in FINGERPRINTS.iter_runs(source):
        is_stored = mask_stored_fingerprints(target, _decode_fingerprints(rows), rows["hour"].astype(np.int64))
        FINGERPRINTS.append(target, rows.compress(~is_stored))
        target.commit()


def _decode_fingerprints(rows: StructuredArray) -> IdArray:
    fingerprints: IdArray = rows["key"] << np.uint64(_HOUR_BITS) | rows["low_bits"]
    return fingerprints


def _compute_keys(fingerprints: IdArray, hours: IntArray) -> IdArray:
    return hours.astype(np.uint64) << np.uint64(64 - _HOUR_BITS) | fingerprints >> np.uint64(_HOUR_BITS)
