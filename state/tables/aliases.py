"""Aliases: pairs of ids that are one person. All are on shard 0 of the visits, and they never expire.

aliases/links/…    runs of (key, user, previous, hour: unused); each link is stored under both of its ids, and
                   a row without a user marks a placeholder
aliases/erasures   the ids that are aliases of an erased user, and have yet to be erased themselves
"""

import numpy as np

from ...core.arrays import IdArray, StructuredArray, get_sorted_unique
from ...core.ids import NULL_ID
from ...core.records import build_records, concatenate_records, drop_duplicate_records
from ..storage.store import StateStore, StoreReader
from ..structures.runs import RunTable

MAX_USERS_PER_PREVIOUS_ID = 5
"""A `previous_id` that more users claim is a placeholder or a public device, and links nobody."""
ALIASES = RunTable(
    "aliases/links",
    np.dtype([("key", "<u8"), ("user", "<u8"), ("previous", "<u8"), ("hour", "<i4")]),
    drop_duplicate_records,
)
_PENDING_ERASURES_KEY = b"aliases/erasures"


def add_aliases(store: StateStore, users: IdArray, previous_ids: IdArray) -> None:
    """Link each of `users` to its entry of `previous_ids`."""
    rows = (
        build_records(ALIASES.dtype, key=key, user=users, previous=previous_ids, hour=0)
        for key in (users, previous_ids)
    )
    links = concatenate_records(*rows)
    ALIASES.append(store, drop_duplicate_records(links.compress(links["user"] != links["previous"])))


def select_valid_links(rows: StructuredArray) -> StructuredArray:
    """Return each link once, without those of placeholders. `rows` must hold all rows of every key that they have."""
    links = drop_duplicate_records(rows.compress(rows["key"] == rows["previous"]))
    _, indices, user_counts = np.unique(links["key"], return_inverse=True, return_counts=True)
    is_marked = np.isin(links["key"], links["key"][links["user"] == NULL_ID])
    return links.compress((user_counts[indices] <= MAX_USERS_PER_PREVIOUS_ID) & ~is_marked)


def load_connected_links(reader: StoreReader, ids: IdArray) -> StructuredArray:
    """Return the valid links of every person who has one of `ids`, by breadth-first search."""
    found, seen = [np.empty(0, ALIASES.dtype)], ids[:0]
    while len(ids) and len(rows := ALIASES.get_rows(reader, ids)):
        links = select_valid_links(ALIASES.get_rows(reader, get_sorted_unique(rows["previous"])))
        found.append(links)
        seen = get_sorted_unique(seen, ids)
        ids = np.setdiff1d(np.append(links["user"], links["previous"]), seen)
    return drop_duplicate_records(concatenate_records(*found))


def load_pending_erasures(reader: StoreReader) -> list[int]:
    """Return the ids that have yet to be erased because they are aliases of an erased user."""
    return reader.get_object(_PENDING_ERASURES_KEY, list[int]) or []


def add_pending_erasures(store: StateStore, users: IdArray) -> None:
    """Record that `users` are aliases of an erased user."""
    if len(users):
        store.put_object(_PENDING_ERASURES_KEY, sorted({*load_pending_erasures(store), *users.tolist()}))


def erase_aliases(store: StateStore, user: int) -> None:
    """Delete the links of the id `user`, and record the person's other ids as pending erasures."""
    ids = np.array([user], np.uint64)
    links, rows = load_connected_links(store, ids), ALIASES.get_rows(store, ids)
    add_pending_erasures(store, np.append(links["user"], links["previous"]))
    keys = np.append(rows["user"], rows["previous"])
    ALIASES.delete_rows(store, keys, lambda rows: (rows["user"] == user) | (rows["previous"] == user))
    # A placeholder must stay one when erasures have reduced its number of users.
    placeholders = np.setdiff1d(rows["previous"], np.append(links["previous"], ids))
    ALIASES.append(store, build_records(ALIASES.dtype, key=placeholders, user=NULL_ID, previous=placeholders, hour=0))
    if user in (pending := load_pending_erasures(store)):
        store.put_object(_PENDING_ERASURES_KEY, [other for other in pending if other != user])
