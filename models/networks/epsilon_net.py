"""Minimizes wᵀ G w over the ε-net of the simplex (Mishra, Romero and Tsaparas, CIKM 2013), for a stack of matrices G.

Around the continuous optimum w*, whose zero weights have KKT multipliers μ ≥ 0, any weights have the error
w*ᵀ G w* + μᵀ w + (w − w*)ᵀ G (w − w*). With a triangular factor of G, fixing each weight adds a nonnegative term.
A partial assignment can therefore be pruned early, and the net is searched without being enumerated.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IndexArray
from .simplex import ERROR_TOLERANCE, minimize_on_simplex, normalize_grams

DEFAULT_EPSILON = 0.01
_MAX_EXACT_POINT_COUNT = 5_000_000  # enough for 5 predictors at the default ε


class NetOptima(NamedTuple):
    """The best points found, with one row for each matrix."""

    weights: FloatArray
    net_gaps: FloatArray
    """The error minus that of the continuous optimum."""
    search_gaps: FloatArray
    """An upper bound on the error minus that of the net's best point; 0 if the search was exact."""


def minimize_on_net(
    grams: FloatArray,
    allowed: BoolArray,
    epsilon: float = DEFAULT_EPSILON,
    *,
    initial_beam_width: int = 24,
    max_beam_width: int = 10_000,
) -> NetOptima:
    """Search the net of each of `grams`, over its `allowed` (matrix × predictor) predictors, of which there are ≥ 2.

    A first pass keeps `initial_beam_width` nodes for each matrix, and finds a good point. Where that may not be the
    optimum, its cost prunes a second pass, which keeps `max_beam_width` nodes, or all if the net is small.
    """
    optima = NetOptima(np.zeros(allowed.shape), *np.zeros((2, len(allowed))))
    allowed_counts = allowed.sum(axis=1)
    for predictor_count in set(allowed_counts.tolist()):
        matrices = np.flatnonzero(allowed_counts == predictor_count)
        columns = allowed[matrices].nonzero()[1].reshape(-1, predictor_count)
        submatrices = grams[matrices[:, None, None], columns[:, :, None], columns[:, None, :]]
        result = _search_net(submatrices, round(1 / epsilon), initial_beam_width, max_beam_width)
        optima.weights[matrices[:, None], columns], optima.net_gaps[matrices], optima.search_gaps[matrices] = result
    return optima


def _search_net(raw_grams: FloatArray, resolution: int, initial_beam_width: int, max_beam_width: int) -> NetOptima:
    grams = normalize_grams(raw_grams)
    search = _BranchAndBound(grams, minimize_on_simplex(grams, np.ones(grams.shape[:2], np.bool_)), resolution)
    is_small = math.comb(resolution + grams.shape[1] - 1, resolution) <= _MAX_EXACT_POINT_COUNT
    search.run_pass(np.arange(len(grams)), initial_beam_width)
    for matrix in np.flatnonzero(search.min_dropped_costs < search.best_costs):
        search.run_pass(np.array([matrix]), None if is_small else max_beam_width)
    cost_scales = np.trace(raw_grams, axis1=1, axis2=2) / resolution**2
    search_gaps = cost_scales * (search.best_costs - search.min_dropped_costs).clip(0)
    return NetOptima(search.get_weights(), cost_scales * search.best_costs, search_gaps)


def _round_to_net(points: FloatArray, resolution: int) -> FloatArray:
    """Round `points`, in units of ε, to the nearest points of the net by the largest-remainder method."""
    floors = np.floor(points + 1e-9)
    remainder_ranks = np.argsort(floors - points, axis=1, kind="stable").argsort(axis=1)
    rounded: FloatArray = floors + (remainder_ranks < resolution - floors.sum(axis=1, keepdims=True))
    return rounded


class _SearchNodes(NamedTuple):
    """Partial assignments of the weights, in units of ε, each for one of the matrices."""

    matrices: IndexArray
    assignments: FloatArray
    costs: FloatArray

    def take(self, selection: BoolArray | IndexArray) -> _SearchNodes:
        return _SearchNodes(self.matrices[selection], self.assignments[selection], self.costs[selection])


class _BranchAndBound:
    """Breadth-first branch and bound, in units of ε = 1 / `resolution`. The largest weight is implied by the others."""

    def __init__(self, grams: FloatArray, continuous_optima: FloatArray, resolution: int) -> None:
        self._resolution = resolution
        half_gradients = np.einsum("nij,nj->ni", grams, continuous_optima)
        slopes = half_gradients - (half_gradients * continuous_optima).sum(axis=1, keepdims=True)
        multipliers = np.where(continuous_optima > 0, 0, 2 * self._resolution * slopes.clip(0))
        self._order = np.lexsort([-multipliers, continuous_optima])
        centers = self._resolution * continuous_optima
        self._centers, self._multipliers, self._best_points = (
            np.take_along_axis(values, self._order[:, :-1], 1)
            for values in (centers, multipliers, _round_to_net(centers, resolution))
        )
        axes = np.eye(grams.shape[1])[self._order]
        directions = (axes[:, :-1] - axes[:, -1:])[:, ::-1]
        curvature = directions @ grams @ directions.mT + ERROR_TOLERANCE / self._resolution * np.eye(
            directions.shape[1]
        )
        self._factors = np.linalg.cholesky(curvature).mT[:, ::-1, ::-1]  # lower triangular: row i needs weights 0 to i
        offsets = np.einsum("nij,nj->ni", self._factors, self._best_points - self._centers)
        self.best_costs = (offsets**2 + self._multipliers * self._best_points).sum(axis=1)
        self.min_dropped_costs = np.full(len(grams), np.inf)
        """For each matrix, the lowest cost of a node that did not fit in the beam."""

    def get_weights(self) -> FloatArray:
        """Return the best point of each matrix, as weights in the original order of the predictors."""
        points = np.column_stack([self._best_points, self._resolution - self._best_points.sum(axis=1)])
        return np.take_along_axis(points / self._resolution, self._order.argsort(axis=1), 1)

    def run_pass(self, matrices: IndexArray, beam_width: int | None) -> None:
        """Search for better points of `matrices`, keeping `beam_width` nodes for each, or all if it is None."""
        self.min_dropped_costs[matrices] = np.inf
        nodes = _SearchNodes(matrices, np.zeros((len(matrices), 0)), np.zeros(len(matrices)))
        for depth in range(self._centers.shape[1]):
            nodes = self._expand_nodes(nodes, depth)
            if beam_width:
                nodes = self._truncate_beam(nodes, beam_width)
        nodes = nodes.take(np.lexsort([nodes.costs, nodes.matrices]))
        best = nodes.take(np.unique(nodes.matrices, return_index=True)[1])
        self._best_points[best.matrices], self.best_costs[best.matrices] = best.assignments, best.costs

    def _truncate_beam(self, nodes: _SearchNodes, beam_width: int) -> _SearchNodes:
        order = np.lexsort([nodes.costs, nodes.matrices])
        matrices = nodes.matrices[order]
        ranks = np.arange(len(order)) - matrices.searchsorted(matrices)
        dropped = nodes.take(order[ranks == beam_width])
        self.min_dropped_costs[dropped.matrices] = np.minimum(self.min_dropped_costs[dropped.matrices], dropped.costs)
        return nodes.take(order[ranks < beam_width])

    def _expand_nodes(self, nodes: _SearchNodes, depth: int) -> _SearchNodes:
        """Extend `nodes` by every value of the weight at `depth` that keeps the cost below the best known one."""
        matrices, assignments, costs = nodes
        factor_rows, centers = self._factors[matrices, depth], self._centers[matrices]
        multipliers, diagonal = self._multipliers[matrices, depth], factor_rows[:, depth]
        cost_limits, unassigned = (
            self.best_costs[matrices] - ERROR_TOLERANCE,
            self._resolution - assignments.sum(axis=1),
        )
        offsets = ((assignments - centers[:, :depth]) * factor_rows[:, :depth]).sum(axis=1)
        minimizers = centers[:, depth] - offsets / diagonal
        if depth == centers.shape[1] - 1:
            low = high = np.rint(minimizers - multipliers / (2 * diagonal**2)).clip(0, unassigned)
        else:
            radii = np.sqrt((cost_limits - costs).clip(0)) / diagonal
            low, high = np.ceil(minimizers - radii).clip(0), np.minimum(np.floor(minimizers + radii), unassigned)
        child_counts = (high - low + 1).clip(0).astype(np.intp)
        parents = np.repeat(np.arange(len(matrices)), child_counts)
        values = np.arange(len(parents)) + (low - (child_counts.cumsum() - child_counts))[parents]
        quadratic_terms = (diagonal[parents] * (values - minimizers[parents])) ** 2
        child_costs = costs[parents] + quadratic_terms + multipliers[parents] * values
        is_viable = child_costs < cost_limits[parents]
        parents = parents[is_viable]
        return _SearchNodes(
            matrices[parents], np.column_stack([assignments[parents], values[is_viable]]), child_costs[is_viable]
        )
