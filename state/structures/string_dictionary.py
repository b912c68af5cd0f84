"""A dictionary from stored ids back to the names that they hash.

<name>/…   runs of (key: the id, hour: when the name last occurred, name)
"""

from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...core.arrays import IdArray, IndexArray, Int32Array, StructuredArray, find_run_starts
from ...core.ids import NULL_ID, hash_names
from ...core.records import build_records
from ..storage.store import StateStore, StoreReader
from .runs import RunTable

_MIN_WIDTH_BYTES = 16


class StringDictionary(RunTable):
    """The names under the key prefix `name`. A name expires with the last hour in which it occurred."""

    def __init__(self, name: str) -> None:
        super().__init__(name, _get_dtype(_MIN_WIDTH_BYTES), _keep_latest_rows)

    def encode_names(self, store: StateStore, names: pl.Series, hours: Int32Array) -> IdArray:
        """Store `names`, which occurred in `hours` (since 1970), and return the id of each; `NULL_ID` for a null."""
        if names.null_count() == len(names):
            return np.full(len(names), NULL_ID, np.uint64)
        # Polars' hash may change between versions, but it finds duplicates without creating Python objects.
        latest_rows, group_indices = _group_by_key(names.hash().to_numpy(), hours)
        unique_names = names[latest_rows]
        ids = hash_names(unique_names)
        encoded_names, is_present = np.array(unique_names.cast(pl.Binary).to_list(), object), ids != NULL_ID
        self._append_by_width(store, ids[is_present], hours[latest_rows[is_present]], encoded_names[is_present])
        return ids[group_indices]

    def decode_ids(self, reader: StoreReader, ids: IdArray) -> dict[int, str]:
        """Return the names of those `ids` that this store holds."""
        rows = self.get_rows(reader, ids)
        return dict(zip(rows["key"].tolist(), map(bytes.decode, rows["name"].tolist()), strict=True))

    def delete_id(self, store: StateStore, key: int) -> None:
        """Delete the name whose id is `key`."""
        self.delete_rows(store, [key], lambda rows: rows["key"] == key)

    def _append_by_width(
        self, store: StateStore, ids: IdArray, hours: Int32Array, encoded_names: NDArray[np.object_]
    ) -> None:
        """Append one run for each power-of-two width, so that one long name does not widen all the others."""
        lengths, width = np.fromiter(map(len, encoded_names), int, len(encoded_names)), _MIN_WIDTH_BYTES
        remaining = np.arange(len(ids))
        while len(remaining):
            fits_width = lengths[remaining] <= width
            selected, remaining = remaining[fits_width], remaining[~fits_width]
            rows = build_records(
                _get_dtype(width), key=ids[selected], hour=hours[selected], name=encoded_names[selected]
            )
            self.append(store, rows)
            width *= 2


@cache
def _get_dtype(width: int) -> np.dtype[np.void]:
    return np.dtype([("key", "<u8"), ("hour", "<i4"), ("name", f"S{width}")])


def _keep_latest_rows(rows: StructuredArray) -> StructuredArray:
    return rows.take(_group_by_key(rows["key"], rows["hour"])[0])


def _group_by_key(keys: IdArray, hours: Int32Array) -> tuple[IndexArray, IndexArray]:
    """Return the index of a row with the latest hour for each distinct key, and each row's group index."""
    order = np.argsort(keys)
    starts = find_run_starts(keys[order])
    latest_rows = np.maximum.reduceat(hours[order].astype(np.int64) << 32 | order, starts) & 0xFFFFFFFF
    group_indices = np.empty_like(order)
    group_indices[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(keys)))
    return latest_rows, group_indices
