"""Array type aliases, and grouping by sorting, which on integers is several times faster than `np.unique`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
AnyFloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.int64]
Int32Array = NDArray[np.int32]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]
IdArray = NDArray[np.uint64]
StructuredArray = NDArray[np.void]


def get_sorted_unique[S: np.generic](*columns: NDArray[S]) -> NDArray[S]:
    """Return the distinct values of all `columns`, in ascending order."""
    values = np.concatenate(columns)
    values.sort()
    return values.compress(_mask_run_starts(values))


def find_run_starts(sorted_values: NDArray[np.generic]) -> IndexArray:
    """Return the index at which each run of equal values in `sorted_values` begins."""
    return np.flatnonzero(_mask_run_starts(sorted_values))


def factorize_ids(ids: IdArray) -> tuple[IdArray, IndexArray]:
    """Return the sorted distinct `ids`, and for each of `ids` its index among them."""
    # `sort` is several times faster than `argsort`, so each index replaces the low bits of its id. Few hashes agree
    # in all their other bits, and the stable sort that reorders those is fast on nearly sorted input.
    index_mask = np.uint64((1 << len(ids).bit_length()) - 1)
    order = (np.sort(ids & ~index_mask | np.arange(len(ids), dtype=np.uint64)) & index_mask).view(np.intp)
    sorted_ids = ids[order]
    if (sorted_ids[1:] < sorted_ids[:-1]).any():
        order = order[np.argsort(sorted_ids, kind="stable")]
        sorted_ids = ids[order]
    is_run_start = _mask_run_starts(sorted_ids)
    codes = np.empty_like(order)
    codes[order] = is_run_start.cumsum() - 1
    return sorted_ids[is_run_start], codes


def _mask_run_starts(sorted_values: NDArray[np.generic]) -> BoolArray:
    is_run_start = np.ones(len(sorted_values), np.bool_)
    is_run_start[1:] = sorted_values[1:] != sorted_values[:-1]
    return is_run_start
