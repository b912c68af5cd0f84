"""The user-page incidence by hour, from which covisitation weights follow. A page id covers network and address.

visits/by-page/…    runs of (key: page, user, network, hour)
visits/by-user/…    runs of (key: user, page, network, hour)
visits/users/…      the names of users who visited or declared a tie
visits/networks/…   the names of networks
"""

import numpy as np

from ...core.arrays import IdArray, Int32Array, StructuredArray
from ...core.records import build_records, concatenate_records, drop_duplicate_records
from ..storage.store import StateStore, StoreReader
from ..structures.runs import HourRange, RunTable
from ..structures.string_dictionary import StringDictionary

_COMMON_FIELDS = [("network", "<u8"), ("hour", "<i4")]
VISITS_BY_PAGE = RunTable(
    "visits/by-page", np.dtype([("key", "<u8"), ("user", "<u8"), *_COMMON_FIELDS]), drop_duplicate_records
)
VISITS_BY_USER = RunTable(
    "visits/by-user", np.dtype([("key", "<u8"), ("page", "<u8"), *_COMMON_FIELDS]), drop_duplicate_records
)
VISITOR_NAMES = StringDictionary("visits/users")
NETWORK_NAMES = StringDictionary("visits/networks")

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_page_ids(networks: IdArray, addresses: IdArray) -> IdArray:
    """Combine the ids of `networks` and `addresses` into page ids."""
    return addresses + networks * _HASH_MULTIPLIER


def compute_address_ids(networks: IdArray, pages: IdArray) -> IdArray:
    """Invert `compute_page_ids`."""
    return pages - networks * _HASH_MULTIPLIER


def add_visits(store: StateStore, users: IdArray, networks: IdArray, addresses: IdArray, hours: Int32Array) -> None:
    """Add one visit for each element of the arrays to both indexes. `hours` count from 1970."""
    pages = compute_page_ids(networks, addresses)
    rows = build_records(VISITS_BY_PAGE.dtype, key=pages, user=users, network=networks, hour=hours)
    rows = drop_duplicate_records(rows)
    VISITS_BY_PAGE.append(store, rows)
    columns = {"key": rows["user"], "page": rows["key"], "network": rows["network"], "hour": rows["hour"]}
    VISITS_BY_USER.append(store, build_records(VISITS_BY_USER.dtype, **columns))


def load_visits_under_cap(reader: StoreReader, pages: IdArray, hours: HourRange, cap: int) -> StructuredArray:
    """Return the visits in `hours` to those `pages` that have at most `cap` visitors. Reading stops at the cap."""
    look_up_rows = VISITS_BY_PAGE.create_lookup(reader, hours)
    accepted_batches = [np.empty(0, VISITS_BY_PAGE.dtype)]
    for page in set(pages.tolist()):
        batches = []
        visitors: set[int] = set()
        for batch in look_up_rows([page]):
            batches.append(batch)
            visitors.update(batch["user"].tolist())
            if len(visitors) > cap:
                break
        else:
            accepted_batches += batches
    return concatenate_records(*accepted_batches)


def erase_visits(store: StateStore, user: int) -> None:
    """Delete the visits and the name of the id `user`."""
    pages = VISITS_BY_USER.get_rows(store, [user])["page"]
    VISITS_BY_PAGE.delete_rows(store, pages, lambda rows: rows["user"] == user)
    VISITS_BY_USER.delete_rows(store, [user], lambda rows: rows["key"] == user)
    VISITOR_NAMES.delete_id(store, user)
