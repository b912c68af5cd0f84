"""Declared ties, each stored under both endpoints. A tie applies from its hour until a later one replaces its weight.

ties/…   runs of (key: user, peer, network, weight, hour)
"""

import numpy as np

from ...core.arrays import FloatArray, IdArray, Int32Array, StructuredArray
from ...core.records import build_records, drop_duplicate_records
from ..storage.store import StateStore
from ..structures.runs import ALL_HOURS, RunTable

UNDATED_HOUR = ALL_HOURS[0]
"""The hour of a tie that has no timestamp."""
_FIELDS = [("key", "<u8"), ("peer", "<u8"), ("network", "<u8"), ("weight", "<f8"), ("hour", "<i4")]
_HASH_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
TIES = RunTable("ties", np.dtype(_FIELDS), drop_duplicate_records)


def add_ties(
    store: StateStore, users: IdArray, peers: IdArray, networks: IdArray, weights: FloatArray, hours: Int32Array
) -> None:
    """Add one tie for each element of the arrays, except self-loops. `hours` count from 1970."""
    directed_rows = [
        build_records(TIES.dtype, key=source, peer=target, network=networks, weight=weights, hour=hours)[users != peers]
        for source, target in ((users, peers), (peers, users))
    ]
    TIES.append(store, drop_duplicate_records(np.concatenate(directed_rows)))


def select_active_ties(rows: StructuredArray) -> StructuredArray:
    """Keep each tie's latest declaration among `rows`, and the heaviest within one hour. A weight of 0 ends a tie."""
    if not len(rows):
        return rows
    tie_hashes = (rows["key"] * _HASH_MULTIPLIER + rows["peer"]) * _HASH_MULTIPLIER + rows["network"]
    _, tie_indices, declaration_counts = np.unique(tie_hashes, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(declaration_counts[tie_indices] > 1)  # usually few, and only they need the slow sort
    repeated = repeated[np.lexsort([rows["weight"][repeated], rows["hour"][repeated], tie_indices[repeated]])]
    is_active = rows["weight"] > 0
    is_active[repeated[:-1][np.diff(tie_indices[repeated]) == 0]] = False
    return rows.compress(is_active)


def compact_ties(store: StateStore, end_hour: int) -> None:
    """Delete the superseded declarations from before `end_hour`."""
    old_rows = TIES.scan(store, (UNDATED_HOUR, end_hour))
    if len(active_rows := select_active_ties(old_rows)) < len(old_rows):
        TIES.delete_hours(store, (UNDATED_HOUR, end_hour))
        TIES.append(store, active_rows)


def erase_ties(store: StateStore, user: int) -> None:
    """Delete every tie of the id `user`, under both endpoints."""
    endpoints = np.append(TIES.get_rows(store, [user])["peer"], np.uint64(user))
    TIES.delete_rows(store, endpoints, lambda rows: (rows["key"] == user) | (rows["peer"] == user))
