"""The predictors of a user's click shares that the fit mixes: the population's, the user's own, and one per network.

The paper's method (Mishra, Romero and Tsaparas, CIKM 2013) treats a user without clicks as a row of zeros, and leaves
the restart mass in each network's predictor. The default method treats such a user as missing data. It averages over
the neighbours who clicked, leaves the user's history to its own predictor, and shrinks toward the population where
history or neighbours are lacking. A history of n clicks has the shrinkage weight n / (n + `PRIOR_CLICKS`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import AnyFloatArray, Float32Array, FloatArray, IdArray
from .activity import ClickActivity
from .epsilon_net import DEFAULT_EPSILON
from .kernels import FactoredPredictor, build_predictor, evaluate_predictor, split_into_tiles, to_csr_arrays
from .sparse import IdAlignment, scale_rows
from .walk import DEFAULT_RESTART_PROBABILITY, RandomWalk

POPULATION_INDEX, OWN_INDEX, FIRST_NETWORK_INDEX = 0, 1, 2
"""The order along every predictor axis."""
PRIOR_CLICKS = 2.0
"""The pseudo-count added to each user's history, distributed as the population's clicks are."""
AD_SET_BATCH_SIZE = 256
_MAX_BATCH_ELEMENTS = 2**28
_MAX_TILE_SIZE = 512  # users; a tile's products are summed in single precision
_ROUNDING_TOLERANCE = 1e-5  # the fraction of a user's own mass that may remain after cancellation in single precision


class FitMethod(NamedTuple):
    """Whether to follow the paper exactly, and the walk's `steps`, which is None for the stationary walk."""

    is_paper: bool
    steps: int | None
    restart_probability: float = DEFAULT_RESTART_PROBABILITY
    degree_cap: int = 200
    """For the paper's method only."""
    epsilon: float = DEFAULT_EPSILON


@dataclass(frozen=True)
class PredictorBatch:
    """All predictors for the ad sets in `columns`, with one array of `page_sums` for each."""

    columns: slice
    population: Float32Array
    predictors: Sequence[FactoredPredictor]
    page_sums: Sequence[Float32Array]

    def iter_tiles(self, users: range) -> Iterator[tuple[range, Float32Array]]:
        """Yield each tile of `users` with its values, predictor × user × ad set."""
        for tile in split_into_tiles(users, len(self.predictors) * len(self.population), _MAX_TILE_SIZE):
            values = np.empty((len(self.predictors), len(tile), len(self.population)), np.float32)
            for predictor, page_sums, out in zip(self.predictors, self.page_sums, values, strict=True):
                evaluate_predictor(predictor, page_sums, self.population, self.columns.start, tile.start, out)
            yield tile, values

    def predict_shares(self, weights: Float32Array, user_count: int) -> Float32Array:
        """Return the shares, ad set × user, of the mixtures with these `weights` (all ad sets × predictor)."""
        shares = np.empty((len(self.population), user_count), np.float32)
        for tile, values in self.iter_tiles(range(user_count)):
            shares[:, tile.start : tile.stop] = np.einsum("puc,cp->cu", values, weights[self.columns])
        return shares.clip(0, out=shares)


def iter_predictor_batches(
    walks: Sequence[RandomWalk],
    past: ClickActivity,
    population: FloatArray,
    users: IdArray,
    *,
    is_paper: bool,
    batch_size: int = AD_SET_BATCH_SIZE,
) -> Iterator[PredictorBatch]:
    """Yield the predictors of `users` from the clicks of `past`, for at most `batch_size` ad sets at a time.

    `population` is each ad set's mean share, and `walks` has one walk for each network.
    """
    shrinkage = np.ones(len(past.users)) if is_paper else past.totals / (past.totals + PRIOR_CLICKS)
    weighted_shares = scale_rows(past.shares, shrinkage)
    to_users = IdAlignment(past.users, users)
    clicks, own_shrinkage = to_users.align_rows(weighted_shares), to_users.align_values(shrinkage)
    predictors = [
        build_predictor(clicks, population_weights=1),
        build_predictor(clicks, own_weights=1, population_weights=0 if is_paper else 1 - own_shrinkage),
    ]
    member_shares = []
    for walk in walks:
        to_members = IdAlignment(past.users, walk.users)
        member_shares.append(to_members.align_rows(weighted_shares))
        predictor = _build_walk_predictor(walk, clicks, users)
        if not is_paper:
            predictor = _normalize_walk_predictor(predictor, walk, to_members.align_values(shrinkage), own_shrinkage)
        predictors.append(predictor)
    # The budget includes `users`, because a caller may allocate one value for each user and ad set.
    elements_per_ad_set = len(users) + sum(walk.elements_per_ad_set for walk in walks) + 1
    column_count = min(max(_MAX_BATCH_ELEMENTS // elements_per_ad_set, 1), batch_size)
    for start in range(0, len(population), column_count):
        columns = slice(start, min(start + column_count, len(population)))
        page_sums: list[Float32Array] = [np.empty((0, 0, 0), np.float32)] * FIRST_NETWORK_INDEX
        page_sums += (
            walk.compute_page_sums(shares, columns) for walk, shares in zip(walks, member_shares, strict=True)
        )
        yield PredictorBatch(columns, population[columns].astype(np.float32), predictors, page_sums)


def _build_walk_predictor(walk: RandomWalk, clicks: csr_array, users: IdArray) -> FactoredPredictor:
    """Return the walk's X for `users`. For a user outside the network, that is β C."""
    own_weights, page_weights, level_ratios = walk.compute_coefficients(walk.steps)
    to_users = IdAlignment(walk.users, users)
    return build_predictor(
        clicks,
        to_users.align_rows(walk.pages),
        own_weights=walk.restart_probability + to_users.align_values(own_weights - walk.restart_probability),
        page_weights=to_users.align_values(page_weights),
        level_ratios=to_users.align_values(level_ratios),
    )


def _normalize_walk_predictor(
    predictor: FactoredPredictor, walk: RandomWalk, member_shrinkage: AnyFloatArray, own_shrinkage: AnyFloatArray
) -> FactoredPredictor:
    """Return X − β C divided by the same walk over the shrinkage weights, or the population where that is 0."""
    without_restart = predictor._replace(own_weights=predictor.own_weights - np.float32(walk.restart_probability))
    page_sums = walk.compute_page_sums(_to_sparse_column(member_shrinkage), slice(0, 1))
    mass_predictor = without_restart._replace(clicks=to_csr_arrays(_to_sparse_column(own_shrinkage)))
    mass = np.empty((len(own_shrinkage), 1), np.float32)
    evaluate_predictor(mass_predictor, page_sums, np.zeros(1, np.float32), 0, 0, mass)
    has_mass = mass[:, 0] > _ROUNDING_TOLERANCE * np.abs(predictor.level_ratios)
    scales = np.divide(1, mass[:, 0], where=has_mass, out=np.zeros_like(predictor.own_weights))
    return without_restart._replace(
        population_weights=(~has_mass).astype(np.float32),
        own_weights=without_restart.own_weights * scales,
        page_weights=without_restart.page_weights * scales,
    )


def _to_sparse_column(values: AnyFloatArray) -> csr_array:
    indptr = np.arange(len(values) + 1, dtype=np.int32)
    return csr_array((values.astype(np.float32), np.zeros_like(indptr[1:]), indptr), (len(values), 1))
