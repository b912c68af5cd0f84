"""The stored ids of erased users, whose later events are dropped.

erased/<id, 8 bytes, big-endian>   empty
"""

from collections.abc import Collection
from itertools import islice

import numpy as np
import polars as pl

from ...core.arrays import BoolArray, IdArray
from ...core.ids import hash_names
from ...core.records import encode_keys
from ..storage.store import StateStore, StoreReader

_PREFIX = b"erased/"
_USER_COLUMNS = ("user_id", "peer_id", "previous_id")


def load_erased_users(reader: StoreReader) -> set[int]:
    """Return the ids of all erased users."""
    return {int.from_bytes(key) for key, _ in reader.scan(_PREFIX)}


def count_erased_users(reader: StoreReader) -> int:
    """Return the number of erased users."""
    return sum(1 for _ in reader.scan(_PREFIX))


def mask_erased_users(reader: StoreReader, users: IdArray) -> BoolArray:
    """Return whether each of the ids `users` is erased."""
    erased_ids = [int.from_bytes(key) for key, _ in islice(reader.scan(_PREFIX), len(users))]
    if len(erased_ids) < len(users):  # the scan has read them all, which is cheaper than a lookup for each user
        return np.isin(users, np.array(erased_ids, np.uint64))
    return np.array([value is not None for value in reader.get_many(encode_keys(_PREFIX, users))], np.bool_)


def add_erased_user(store: StateStore, user: int) -> None:
    """Record the id `user` as erased."""
    store.put(_PREFIX + user.to_bytes(8), b"")


def drop_erased_rows(rows: pl.DataFrame, erased_users: Collection[int]) -> pl.DataFrame:
    """Return the `rows` whose `user_id`, `peer_id` and `previous_id` name none of `erased_users`.

    A new alias of an erased `user_id` is kept as an erasure request: its `previous_id` in both columns, and `weight` 0.
    """
    if not erased_users:
        return rows
    ids = np.fromiter(erased_users, np.uint64, len(erased_users))
    if "previous_id" in rows.columns and rows["previous_id"].count():
        is_request = pl.lit(pl.Series(np.isin(hash_names(rows["user_id"]), ids))) & pl.col("previous_id").is_not_null()
        rows = rows.with_columns(
            user_id=pl.when(is_request).then("previous_id").otherwise("user_id"),
            weight=pl.when(is_request).then(0.0).otherwise("weight"),
        )
    masks = [np.isin(hash_names(rows[column]), ids) for column in _USER_COLUMNS if column in rows.columns]
    return rows.filter(~np.any(masks, axis=0))
