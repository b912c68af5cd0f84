"""Helpers for sparse matrices whose rows are users, sorted by id so that no result depends on the order of events."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ...core.arrays import AnyFloatArray, IdArray


class IdAlignment:
    """Reindexes data from the sorted `source_ids` to `target_ids`, with zeros for a target that is not a source."""

    def __init__(self, source_ids: IdArray, target_ids: IdArray) -> None:
        indices = source_ids.searchsorted(target_ids)
        self.matched_indices = (
            np.flatnonzero(source_ids.take(indices, mode="clip") == target_ids) if len(source_ids) else indices[:0]
        )
        """The indices of the `target_ids` that are in `source_ids`."""
        self._source_indices = indices[self.matched_indices]
        self._target_count = len(target_ids)

    def align_values[S: np.generic](self, values: NDArray[S]) -> NDArray[S]:
        """Return one value for each target id, given `values` with one for each source id."""
        aligned = np.zeros(self._target_count, values.dtype)
        aligned[self.matched_indices] = values[self._source_indices]
        return aligned

    def align_rows(self, matrix: csr_array) -> csr_array:
        """Return one row for each target id, given a `matrix` with one for each source id."""
        rows = matrix[self._source_indices]
        row_lengths = np.zeros(self._target_count + 1, rows.indptr.dtype)
        row_lengths[self.matched_indices + 1] = np.diff(rows.indptr)
        indptr = row_lengths.cumsum(dtype=row_lengths.dtype)
        return csr_array((rows.data, rows.indices, indptr), (self._target_count, matrix.shape[1]))


def count_pairs(rows: NDArray[np.integer[Any]], columns: NDArray[np.integer[Any]], shape: tuple[int, int]) -> csr_array:
    """Return a float32 matrix of `shape` that counts each (row, column) pair of `rows` and `columns`."""
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    return csr_array((np.ones(len(rows), np.float32), coordinates), shape)


def binarize(matrix: csr_array) -> csr_array:
    """Return `matrix` with every stored entry set to 1, as float32."""
    return csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), matrix.shape)


def scale_rows(matrix: csr_array, factors: AnyFloatArray) -> csr_array:
    """Return `matrix` with each row multiplied by its entry of `factors`, as float32."""
    scaled = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return csr_array((scaled.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
