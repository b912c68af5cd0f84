"""A network's statistics, similarity curve and engagement curve: Table 1 and Figures 1 and 2 of the paper.

See Mishra, Romero and Tsaparas, CIKM 2013. All three need explicit edges, so the rows of W are materialized for as many
users as a fixed budget allows. Ids are hashes, so the first users in id order are a random sample. Intervals are
clustered by user, because one user's edges are not independent.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import FloatArray, IndexArray
from .mixture_errors import estimate_ratio
from .network import Network
from .sparse import binarize

MAX_K = 10
"""The last point of a curve, which stands for this k or more."""
_MAX_SAMPLED_ENTRIES = 400_000
_MAX_SAMPLED_PAIRS = 40_000
_MAX_SAMPLED_CLICKS = 2_000_000
_MIN_SAMPLED_USERS = 100
_MIN_CASE_COUNT = 10


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class CurvePoint(NamedTuple):
    """The estimate at one `k`, and the number of cases that it is based on."""

    k: int
    estimate: Estimate
    case_count: int


class NetworkStatistics(NamedTuple):
    """The statistics of one network, extrapolated from a sample if `is_sampled`."""

    edge_count: int
    median_degree: float
    shared_click_edge_count: int
    is_sampled: bool
    similarity: list[CurvePoint]
    """By edge weight: the mean Jaccard similarity of two users' clicks, divided by that of non-adjacent users."""
    engagement: list[CurvePoint]
    """The probability that a user clicked on an item, given that k of their neighbours did."""


def compute_network_statistics(network: Network, clicked: csr_array) -> NetworkStatistics:
    """Compute the statistics of `network`. `clicked` is binary, the network's users × items that can be clicked."""
    all_users, clickers = np.arange(len(network.users)), np.flatnonzero(np.diff(clicked.indptr))
    sampled_users = _sample_within_budget(all_users, network.degree_bounds, _MAX_SAMPLED_ENTRIES)
    degrees = np.diff(network.get_weight_rows(sampled_users).indptr)
    clicks_per_user = clicked.nnz / len(all_users)
    entry_budget = min(_MAX_SAMPLED_ENTRIES, _MAX_SAMPLED_CLICKS / max(clicks_per_user, 1))
    sampled_clickers = _sample_within_budget(clickers, network.degree_bounds, entry_budget)
    rows = network.get_weight_rows(sampled_clickers)
    edges = _EdgeSample(rows, sampled_clickers, clicked)
    item_count = int(np.count_nonzero(np.bincount(clicked.indices)))
    return NetworkStatistics(
        round(degrees.mean() * len(all_users) / 2),
        float(np.median(degrees)),
        round(edges.estimate_shared_click_count() * len(clickers) / max(len(sampled_clickers), 1) / 2),
        len(sampled_users) < len(all_users) or len(sampled_clickers) < len(clickers) or edges.is_sampled,
        edges.compute_similarity_curve(_estimate_baseline_similarity(rows, sampled_clickers, clickers, clicked)),
        _compute_engagement_curve(binarize(rows) @ clicked, clicked[sampled_clickers], item_count),
    )


def _sample_within_budget(user_indices: IndexArray, costs: FloatArray, budget: float) -> IndexArray:
    """Return the longest prefix of `user_indices` whose `costs` fit in `budget`, but no less than the minimum."""
    user_count = int(np.cumsum(costs[user_indices]).searchsorted(budget, "right"))
    return user_indices[: max(user_count, _MIN_SAMPLED_USERS)]


def _compute_jaccard(clicked: csr_array, first_users: IndexArray, second_users: IndexArray) -> FloatArray:
    set_sizes = np.diff(clicked.indptr)
    intersections = np.diff(clicked[first_users].multiply(clicked[second_users]).indptr)
    similarities: FloatArray = intersections / (set_sizes[first_users] + set_sizes[second_users] - intersections)
    return similarities


class _EdgeSample:
    """A sample, stratified by weight, of the edges in `rows` between users who both clicked."""

    def __init__(self, rows: csr_array, user_indices: IndexArray, clicked: csr_array) -> None:
        edges = rows.tocoo()
        candidates = np.flatnonzero(np.diff(clicked.indptr)[edges.col])
        strata = np.ceil(edges.data[candidates]).clip(1, MAX_K).astype(np.intp)
        stratum_sizes = np.bincount(strata, minlength=MAX_K + 1)
        stratum_budget = _MAX_SAMPLED_PAIRS / max(int(np.count_nonzero(stratum_sizes)), 1)
        self._sampling_rates = np.minimum(stratum_budget / stratum_sizes.clip(1), 1)
        self.is_sampled = bool((self._sampling_rates < 1).any())
        in_sample = np.random.default_rng(0).random(len(candidates)) < self._sampling_rates[strata]
        sample = candidates[in_sample]
        self._rows, self._strata = edges.row[sample], strata[in_sample]
        self._similarities = _compute_jaccard(clicked, user_indices[self._rows], edges.col[sample])

    def estimate_shared_click_count(self) -> float:
        """Return the Horvitz–Thompson estimate of the number of edges whose users clicked on a common item."""
        return float(np.sum(1 / self._sampling_rates[self._strata[self._similarities > 0]]))

    def compute_similarity_curve(self, baseline: Estimate | None) -> list[CurvePoint]:
        """Return the mean similarity at each weight divided by `baseline`; no points if that is missing or 0."""
        if not baseline or not baseline.value:
            return []
        curve = _estimate_means(self._strata, self._rows, self._similarities, np.ones(len(self._rows)))
        return [point._replace(estimate=_divide_estimates(point.estimate, baseline)) for point in curve]


def _divide_estimates(mean: Estimate, baseline: Estimate) -> Estimate:
    ratio = mean.value / baseline.value
    margin = float(np.hypot(mean.high - mean.value, ratio * (baseline.high - baseline.value)) / baseline.value)
    return Estimate(ratio, max(ratio - margin, 0.0), ratio + margin)


def _estimate_baseline_similarity(
    rows: csr_array, user_indices: IndexArray, clickers: IndexArray, clicked: csr_array
) -> Estimate | None:
    """Estimate the mean similarity of non-adjacent users from random pairs of `user_indices` and `clickers`."""
    if not len(user_indices):
        return None
    generator = np.random.default_rng(0)
    row_indices = generator.integers(len(user_indices), size=_MAX_SAMPLED_PAIRS // 2)
    peers = generator.choice(clickers, _MAX_SAMPLED_PAIRS // 2)
    is_non_adjacent = (rows.sorted_indices()[row_indices, peers] == 0) & (user_indices[row_indices] != peers)
    row_indices, peers = row_indices[is_non_adjacent], peers[is_non_adjacent]
    similarities = _compute_jaccard(clicked, user_indices[row_indices], peers)
    curve = _estimate_means(np.zeros(len(peers), np.intp), row_indices, similarities, np.ones(len(peers)))
    return curve[0].estimate if curve else None


def _compute_engagement_curve(neighbour_counts: csr_array, clicked: csr_array, item_count: int) -> list[CurvePoint]:
    """`neighbour_counts` holds, user × item, the number of the user's neighbours who clicked on the item."""
    user_count, bin_count = clicked.shape[0], MAX_K + 1

    def count_items_by_k(counts: csr_array, totals: IndexArray | int) -> IndexArray:
        entries = counts.tocoo()
        cells = entries.row * bin_count + entries.data.clip(0, MAX_K).astype(np.intp)
        histograms = np.bincount(cells, minlength=user_count * bin_count).reshape(user_count, bin_count)
        histograms[:, 0] = totals - histograms[:, 1:].sum(axis=1)
        return histograms.ravel()

    click_counts = count_items_by_k(neighbour_counts.multiply(clicked), np.diff(clicked.indptr))
    case_counts = count_items_by_k(neighbour_counts, item_count)
    user_indices, k_values = np.divmod(np.arange(user_count * bin_count), bin_count)
    return [
        CurvePoint(k, estimate._replace(high=min(estimate.high, 1.0)), case_count)
        for k, estimate, case_count in _estimate_means(k_values, user_indices, click_counts, case_counts)
    ]


def _estimate_means(
    k_values: IndexArray, user_indices: IndexArray, sums: FloatArray | IndexArray, case_counts: FloatArray | IndexArray
) -> list[CurvePoint]:
    """Estimate Σ `sums` / Σ `case_counts` at each of `k_values` that has enough cases, clustered by `user_indices`."""
    curve = []
    for k in np.flatnonzero(np.bincount(k_values, case_counts) >= _MIN_CASE_COUNT).tolist():
        mask = k_values == k
        user_sums, user_cases = (np.bincount(user_indices[mask], values[mask]) for values in (sums, case_counts))
        if np.count_nonzero(user_cases) > 1:
            has_cases = user_cases > 0
            estimate = Estimate(*map(float, estimate_ratio(user_sums[has_cases], user_cases[has_cases])))
            curve.append(CurvePoint(k, estimate, int(user_cases.sum())))
    return curve
