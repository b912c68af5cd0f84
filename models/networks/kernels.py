"""The factored form of the walk's values and of every predictor, and the Numba kernels that evaluate it.

For user u, with l counting levels back from the last one:

    population_weights[u] · population + own_weights[u] · clicks[u]
        + page_weights[u] · Σₗ level_ratios[u]ˡ · Σ over u's pages p of page_sums[last − l, p]

`page_sums` has a row for each page, so no dense user × ad set array is ever allocated. Each kernel works on a tile of
users that fits in the CPU cache. That is several times faster than SciPy's sparse products, which would write every
user's row to memory and read it back.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import AnyFloatArray, Float32Array, FloatArray, Int32Array

CsrArrays = tuple[Int32Array, Int32Array, Float32Array]
"""The `indptr`, `indices` and `data` of a CSR matrix, in a form that Numba accepts."""

_TILE_ELEMENT_COUNT = 100_000
_MIN_TILE_SIZE = 16
_jit_threshold = ContextVar[float]("jit_threshold", default=20_000)


class FactoredPredictor(NamedTuple):
    """The per-user terms of the formula in the module's docstring."""

    page_indptr: Int32Array
    page_indices: Int32Array
    clicks: CsrArrays
    population_weights: Float32Array
    own_weights: Float32Array
    page_weights: Float32Array
    level_ratios: Float32Array


def build_predictor(
    clicks: csr_array,
    pages: csr_array | None = None,
    *,
    population_weights: AnyFloatArray | float = 0,
    own_weights: AnyFloatArray | float = 0,
    page_weights: AnyFloatArray | float = 0,
    level_ratios: AnyFloatArray | float = 0,
) -> FactoredPredictor:
    """Build a predictor from `clicks` (user × ad set), `pages` (user × page) and scalar or per-user coefficients.

    The result always has the same array types, so that each kernel is compiled once.
    """
    user_count = clicks.shape[0]
    page_indptr, page_indices, _ = to_csr_arrays(csr_array((user_count, 1)) if pages is None else pages)
    coefficients = (
        np.full(user_count, values, np.float32)
        for values in (population_weights, own_weights, page_weights, level_ratios)
    )
    return FactoredPredictor(page_indptr, page_indices, to_csr_arrays(clicks), *coefficients)


def to_csr_arrays(matrix: csr_array) -> CsrArrays:
    """Return the arrays of `matrix` in the types that the kernels are compiled for."""
    return (
        np.asarray(matrix.indptr, np.int32),
        np.asarray(matrix.indices, np.int32),
        np.asarray(matrix.data, np.float32),
    )


def split_into_tiles(users: range, elements_per_user: int, max_tile_size: int = _TILE_ELEMENT_COUNT) -> list[range]:
    """Split `users` into ranges of at most `max_tile_size` whose `elements_per_user` floats fit in the CPU cache."""
    tile_size = min(max(_TILE_ELEMENT_COUNT // elements_per_user, _MIN_TILE_SIZE), max_tile_size)
    return [users[start : start + tile_size] for start in range(0, len(users), tile_size)]


@contextmanager
def override_jit_threshold(element_count: float) -> Iterator[None]:
    """Within the block, interpret each kernel until it has processed `element_count` elements in this process."""
    token = _jit_threshold.set(element_count)
    try:
        yield
    finally:
        _jit_threshold.reset(token)


def _compile_lazily[**P](kernel: Callable[P, None]) -> Callable[P, None]:
    """Interpret `kernel` until it has done enough work: importing Numba takes longer than a small fit does.

    Work is measured by the size of the last argument. The interpreted and compiled results are bit-identical.
    """
    element_count = 0

    @cache
    def compile_kernel() -> Any:
        import numba

        return numba.njit(kernel, cache=True, nogil=True)

    @wraps(kernel)
    def run_kernel(*args: P.args, **kwargs: P.kwargs) -> None:
        nonlocal element_count
        tile: Any = args[-1]
        element_count += tile.size
        (kernel if element_count <= _jit_threshold.get() else compile_kernel())(*args, **kwargs)

    return run_kernel


def evaluate_predictor(
    predictor: FactoredPredictor,
    page_sums: Float32Array,
    population: Float32Array,
    first_column: int,
    first_user: int,
    out: Float32Array,
) -> None:
    """Fill `out` (user × ad set) with the values of `predictor`, starting at `first_user` and `first_column`.

    `page_sums` (level × page × ad set) and `population` cover the same ad sets as `out`.
    """
    _set_dense_terms(predictor, page_sums, population, first_user, out)
    add_scaled_rows(predictor.clicks, predictor.own_weights, first_column, first_user, out)


@_compile_lazily
def _set_dense_terms(
    predictor: FactoredPredictor, page_sums: Float32Array, population: Float32Array, first_user: int, out: Float32Array
) -> None:
    indptr, pages = predictor.page_indptr, predictor.page_indices
    for row in range(len(out)):
        user = first_user + row
        factor = predictor.population_weights[user]
        for column in range(out.shape[1]):
            out[row, column] = factor * population[column]
        factor = predictor.page_weights[user]
        for level in range(len(page_sums) - 1, -1, -1):
            for visit in range(indptr[user], indptr[user + 1]):
                page = np.uint32(pages[visit])
                for column in range(out.shape[1]):
                    out[row, column] += factor * page_sums[level, page, column]
            factor *= predictor.level_ratios[user]


@_compile_lazily
def add_scaled_rows(
    matrix: CsrArrays, factors: Float32Array, first_column: int, first_user: int, out: Float32Array
) -> None:
    """Add to `out` the block of `matrix` at (`first_user`, `first_column`), each row times its entry of `factors`."""
    indptr, columns, values = matrix
    for row in range(len(out)):
        user = first_user + row
        for entry in range(indptr[user], indptr[user + 1]):
            column = columns[entry] - first_column
            if 0 <= column < out.shape[1]:
                out[row, column] += factors[user] * values[entry]


@_compile_lazily
def accumulate_page_sums(
    predictor: FactoredPredictor, first_user: int, page_sums: Float32Array, values: Float32Array
) -> None:
    """Add each row of `values`, for the users from `first_user` on, to the `page_sums` of each of the user's pages."""
    indptr, pages = predictor.page_indptr, predictor.page_indices
    for row in range(len(values)):
        for visit in range(indptr[first_user + row], indptr[first_user + row + 1]):
            page = np.uint32(pages[visit])
            for column in range(values.shape[1]):
                page_sums[page, column] += values[row, column]


@_compile_lazily
def accumulate_gram(gram: FloatArray, tile: Float32Array) -> None:
    """Add the products of `tile` (predictor × user × ad set) to the lower triangle of `gram`.

    `gram` is predictor × predictor × ad set.
    """
    predictor_count, user_count, column_count = tile.shape
    partial_sums = np.empty(column_count, np.float32)  # single precision is enough for the sum over one tile
    for first in range(predictor_count):
        for second in range(first + 1):
            for column in range(column_count):
                partial_sums[column] = 0
            for user in range(user_count):
                for column in range(column_count):
                    partial_sums[column] += tile[first, user, column] * tile[second, user, column]
            for column in range(column_count):
                gram[first, second, column] += partial_sums[column]
