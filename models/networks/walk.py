"""The random walk with restarts (Mishra, Romero and Tsaparas, CIKM 2013).

Starting from the click shares X = C, each step is X ← β C + (1 − β) P X, where P is W with its rows normalized.

A declared tie acts as a page with two visitors and its own weight, so W is B diag(w) Bᵀ minus its diagonal. With the
page sums S = diag(w) Bᵀ X, a step for user u is

    X[u] ← β C[u] + a[u] · Σ S[u's pages] − s[u] · X[u]

where a is (1 − β) divided by the user's strength, and s cancels the self-loop. Only S is stored for each step, since
X follows from it. The cost is linear in the number of visits, not of edges.
"""

import numpy as np
from scipy.sparse import csr_array, hstack, triu

from ...core.arrays import Float32Array
from .kernels import FactoredPredictor, accumulate_page_sums, build_predictor, evaluate_predictor, split_into_tiles
from .network import Network
from .sparse import count_pairs

DEFAULT_RESTART_PROBABILITY = 0.15
_STATIONARY_TOLERANCE = 1e-7


class RandomWalk:
    """A walk of `steps` steps on `network`, or the stationary walk if it is None. β is `restart_probability`."""

    def __init__(
        self, network: Network, steps: int | None, restart_probability: float = DEFAULT_RESTART_PROBABILITY
    ) -> None:
        self.users, self.steps, self.restart_probability = network.users, steps, restart_probability
        self.pages, self._page_weights = _encode_ties_as_pages(network)
        self._step_scales: Float32Array = ((1 - self.restart_probability) / network.strengths).astype(np.float32)  # a
        self._self_loops: Float32Array = self._step_scales * (self.pages @ self._page_weights)  # s

    @property
    def elements_per_ad_set(self) -> int:
        """The number of floats that `compute_page_sums` allocates for each ad set."""
        return len(self._page_weights) * (self.steps or 4)

    def compute_coefficients(self, steps: int | None) -> tuple[Float32Array, Float32Array, Float32Array]:
        """Return the `own_weights`, `page_weights` and `level_ratios` of the predictor that equals X after `steps`."""
        if steps is None:
            divisors = 1 + self._self_loops
            return self.restart_probability / divisors, self._step_scales / divisors, -self._self_loops
        own_weights = np.ones_like(self._self_loops)
        for _ in range(steps):
            own_weights = self.restart_probability - self._self_loops * own_weights
        return own_weights, self._step_scales, -self._self_loops

    def compute_page_sums(self, clicks: csr_array, columns: slice) -> Float32Array:
        """Return S, step × page × ad set, for the `columns` of `clicks` (user × ad set).

        The stationary walk returns one step: the limit.
        """
        page_sums = np.zeros((self.steps or 1, len(self._page_weights), columns.stop - columns.start), np.float32)
        initial_sums = (clicks[:, columns].T.tocsr() @ self.pages).tocoo()
        page_sums[0, initial_sums.col, initial_sums.row] = initial_sums.data
        page_sums[0] *= self._page_weights[:, None]
        if self.steps is None:
            return self._solve_stationary(self._build_predictor(clicks, None), page_sums, columns)
        for step in range(1, self.steps):
            self._apply_step(self._build_predictor(clicks, step), page_sums[:step], columns, page_sums[step])
        return page_sums

    def _build_predictor(self, clicks: csr_array, steps: int | None) -> FactoredPredictor:
        own_weights, page_weights, level_ratios = self.compute_coefficients(steps)
        return build_predictor(
            clicks, self.pages, own_weights=own_weights, page_weights=page_weights, level_ratios=level_ratios
        )

    def _apply_step(
        self, predictor: FactoredPredictor, page_sums: Float32Array, columns: slice, out: Float32Array
    ) -> None:
        """Evaluate X from `page_sums`, and write its S to `out`, which must hold zeros."""
        zero_population = np.zeros(out.shape[1], np.float32)
        for tile in split_into_tiles(range(len(self.users)), out.shape[1]):
            values = np.empty((len(tile), out.shape[1]), np.float32)
            evaluate_predictor(predictor, page_sums, zero_population, columns.start, tile.start, values)
            accumulate_page_sums(predictor, tile.start, out, values)
        out *= self._page_weights[:, None]

    def _solve_stationary(self, predictor: FactoredPredictor, current: Float32Array, columns: slice) -> Float32Array:
        """Iterate from the page sums `current` to the fixed point, with Chebyshev acceleration.

        W is symmetric, so the eigenvalues of a step are real, and they lie in [0, 2 · `midpoint`].
        """
        midpoint = (1 - self.restart_probability) / (2 - self.restart_probability)
        radius = 1 - self.restart_probability
        convergence_rate = (1 - np.sqrt(1 - radius**2)) / radius
        previous, relaxation = current, 1.0
        for iteration in range(int(np.log(_STATIONARY_TOLERANCE) / np.log(convergence_rate)) + 1):
            updated = np.zeros_like(current)
            self._apply_step(predictor, current, columns, updated[0])
            updated[:] = previous + relaxation * ((updated - midpoint * current) / (1 - midpoint) - previous)
            previous, current = current, updated
            relaxation = 1 / (1 - radius**2 * (relaxation if iteration else 2) / 4)
        return current


def _encode_ties_as_pages(network: Network) -> tuple[csr_array, Float32Array]:
    """Return B with one more column for each tie of `network`, and the weight w of each column."""
    weights = np.ones(network.visits.shape[1], np.float32)
    if not network.ties.nnz:
        return network.visits, weights
    ties = triu(network.ties, format="coo")
    incidence = count_pairs(
        np.append(ties.row, ties.col), np.tile(np.arange(ties.nnz), 2), (len(network.users), ties.nnz)
    )
    return hstack([network.visits, incidence], "csr"), np.append(weights, ties.data.astype(np.float32))
