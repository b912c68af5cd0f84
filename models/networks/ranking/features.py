"""The ranker's inputs for (user, ad set) pairs, from the events before one hour.

Counts are exponentially decayed at several half-lives. Each network contributes one step of the random walk: from the
user, through their pages, to the other visitors' click shares. EASE is the ad set-to-ad set ridge regression of Steck,
"Embarrassingly Shallow Autoencoders for Sparse Data" (WWW 2019).

Only per-page and per-ad set sums are kept. Everything about a user is computed on demand, for one batch of users.
A stored ranker depends on the order and the definition of these features.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ....core.arrays import AnyFloatArray, Float32Array, FloatArray, IndexArray, Int32Array
from .activity_log import NO_AD_SET, ActivityLog, EventBatch

MAX_SEPARATE_NETWORKS = 5
"""With this many networks, one more group pools all the others."""
_HALF_LIVES = np.array([1 / 8, 1 / 2, 2, 16])  # in periods
RECENT_INDEX, _VISIT_INDEX, PROFILE_INDEX = 1, 2, 3  # into `_HALF_LIVES`
SHARE_FEATURE, _EASE_FEATURE, FIRST_WALK_FEATURE = 4, 5, 7  # into `Features.pairs`
FIRST_VISIT_FEATURE, FIRST_EVIDENCE_FEATURE = 4, 13  # into `Features.users`
_USER_PRIOR, _PAGE_PRIOR, _WALK_PRIOR = 2.0, 5.0, 0.5  # pseudo-counts, distributed as the population's clicks are
_EASE_PENALTY = 100.0
_MAX_AGE_PERIODS = 64
_MIN_DENSE_FRACTION = 0.2  # of nonzero page sums; a dense product is several times faster for each entry
_CLICKER_BATCH_SIZE = 200_000
_PAIR_BATCH_SIZE = 250_000
_FIXED_POINT_SCALE = 2**30  # multiples of 2⁻³⁰ add up exactly, so a sum does not depend on the order of the events


class Features(NamedTuple):
    """The inputs of every pair of a batch of users and ad sets. In this order, they form one feature vector."""

    pairs: Float32Array
    """Feature × user × ad set: decayed clicks, the user's share, two forms of EASE, and each network group's walk."""
    users: Float32Array
    """Feature × user: decayed clicks and visits, distinct ad sets and pages, three ages, and each walk's evidence."""
    ad_sets: Float32Array
    """Feature × ad set: its popularity."""

    def take_pairs(self, rows: IndexArray, columns: IndexArray) -> Float32Array:
        """Return pair × feature, for the users at `rows` and the ad sets at `columns`."""
        return np.vstack([self.pairs[:, rows, columns], self.users[:, rows], self.ad_sets[:, columns]]).T


class _Entries(NamedTuple):
    """The entries of a sparse matrix, sorted by row."""

    rows: IndexArray
    columns: IndexArray
    values: FloatArray

    def to_csr(self, row_count: int, column_count: int) -> csr_array:
        indptr = self.rows.searchsorted(np.arange(row_count + 1)).astype(np.int32)
        data = self.values.astype(np.float32), self.columns.astype(np.int32), indptr
        return csr_array(data, (row_count, column_count))


class _ClickSummary(NamedTuple):
    shares: _Entries
    """User × ad set: the decayed count, divided by the user's total plus `_USER_PRIOR`."""
    counts: FloatArray
    """Half-life × entry of `shares`."""
    totals: FloatArray
    """Half-life × user, including the clicks that have no ad set."""
    masses: FloatArray
    """The sum of each user's `shares`."""

    @property
    def indicators(self) -> _Entries:
        return self.shares._replace(values=np.minimum(self.counts[PROFILE_INDEX], 1))


class _AdSetSelection(NamedTuple):
    """The per-ad set state of the ad sets at `columns`."""

    columns: IndexArray | slice
    population: Float32Array
    ease: Float32Array
    page_sums: csr_array | Float32Array
    features: Float32Array


def count_network_groups(network_count: int) -> int:
    """Return the number of walk features for `network_count` separate networks."""
    return network_count + (network_count == MAX_SEPARATE_NETWORKS)


class FeatureExtractor:
    """Features from the events of `log` before the epoch `end_hour`, for periods of `period_hours`.

    `networks` are the ids of at most `MAX_SEPARATE_NETWORKS` networks. The methods are thread-safe.
    """

    def __init__(self, log: ActivityLog, end_hour: int, period_hours: int, networks: Sequence[int]) -> None:
        self.log, self.end_hour, self._period_hours = log, end_hour, period_hours
        self._half_lives = _HALF_LIVES[:, None] * period_hours
        self._group_count = count_network_groups(len(networks))
        self._page_groups = np.full(len(log.page_networks), len(networks), np.int8)
        for group, network in enumerate(networks):
            self._page_groups[log.page_networks == network] = group
        click_span, visit_span = (
            end_hour - int(events.hours.min(initial=end_hour - 1)) for events in (log.clicks, log.visits)
        )
        self._span_hours = max(click_span, visit_span)
        # Dividing by the part of the decay that the log covers makes early and late counts comparable.
        self._click_scales, self._visit_scales = (
            1 / (1 - np.exp2(-span / self._half_lives)) for span in (click_span, visit_span)
        )
        self._page_masses = np.zeros(len(log.page_networks))
        self._all_ad_sets = self._aggregate_clickers()

    def iter_features(
        self, user_indices: IndexArray, columns: IndexArray | None = None
    ) -> Iterator[tuple[slice, Features]]:
        """Yield slices of `user_indices` of bounded size, with their features for the ad sets at `columns`, or all."""
        ad_sets = self._all_ad_sets
        if columns is not None:
            ad_sets = _AdSetSelection(
                columns, ad_sets.population[columns], *(matrix[:, columns] for matrix in ad_sets[2:])
            )
        batch_size = _PAIR_BATCH_SIZE // max(len(ad_sets.population), 8)
        for start in range(0, len(user_indices), batch_size):
            batch = slice(start, start + batch_size)
            yield batch, self._extract_features(user_indices[batch], ad_sets)

    def _aggregate_clickers(self) -> _AdSetSelection:
        log, page_count, ad_set_count = self.log, len(self._page_masses), self.log.ad_set_count
        page_sums = csr_array((page_count, ad_set_count), dtype=np.float32)
        counts, share_sums = np.ones((len(_HALF_LIVES), ad_set_count)), np.full(ad_set_count, 0.1)
        gram = _EASE_PENALTY * np.eye(ad_set_count)
        clickers = log.clicks.find_users(log.clicks.hours < self.end_hour)
        for start in range(0, len(clickers), _CLICKER_BATCH_SIZE):
            batch = clickers[start : start + _CLICKER_BATCH_SIZE]
            clicks = self._summarize_clicks(log.clicks.select(batch, self.end_hour), len(batch))
            pages = self._weigh_pages(batch, log.visits.select(batch, self.end_hour))
            visitors = pages.to_csr(len(batch), page_count).T.tocsr()
            page_sums += visitors @ clicks.shares.to_csr(len(batch), ad_set_count)
            self._page_masses += visitors @ clicks.masses
            counts += _sum_by_index(clicks.shares.columns, clicks.counts, ad_set_count)
            share_sums += np.bincount(clicks.shares.columns, clicks.shares.values, ad_set_count)
            if not start:  # one batch is a large enough sample for EASE
                indicators = clicks.indicators.to_csr(len(batch), ad_set_count)
                gram += (indicators.T @ indicators).toarray()
        inverse, population = np.linalg.inv(gram), share_sums / share_sums.sum()
        return _AdSetSelection(
            slice(None),
            population.astype(np.float32),
            (np.eye(ad_set_count) - inverse / np.diag(inverse)).astype(np.float32),
            page_sums.toarray() if page_sums.nnz > _MIN_DENSE_FRACTION * page_count * ad_set_count else page_sums,
            np.log(np.vstack([counts / counts.sum(axis=1, keepdims=True), population]), dtype=np.float32),
        )

    def _extract_features(self, user_indices: IndexArray, ad_sets: _AdSetSelection) -> Features:
        log, user_count = self.log, len(user_indices)
        click_events, visits = (events.select(user_indices, self.end_hour) for events in (log.clicks, log.visits))
        clicks, pages = self._summarize_clicks(click_events, user_count), self._weigh_pages(user_indices, visits)
        pairs = np.zeros((FIRST_WALK_FEATURE + self._group_count, user_count, len(ad_sets.population)), np.float32)
        output_columns = np.full(log.ad_set_count, -1)
        output_columns[ad_sets.columns] = np.arange(len(ad_sets.population))
        entries = np.flatnonzero(output_columns[clicks.shares.columns] >= 0)
        rows, columns = clicks.shares.rows[entries], output_columns[clicks.shares.columns[entries]]
        own_shares = _Entries(rows, columns, clicks.shares.values[entries])
        pairs[:SHARE_FEATURE, rows, columns] = np.log1p(clicks.counts[:, entries] * self._click_scales)
        pairs[SHARE_FEATURE] = np.log1p(-clicks.masses)[:, None]
        own_lifts = own_shares.values / ad_sets.population[columns]
        pairs[SHARE_FEATURE, rows, columns] = np.log(own_lifts + 1 - clicks.masses[rows])
        pairs[_EASE_FEATURE] = clicks.indicators.to_csr(user_count, log.ad_set_count) @ ad_sets.ease
        np.arcsinh(pairs[_EASE_FEATURE] / ad_sets.population, out=pairs[_EASE_FEATURE + 1])
        evidence = self._walk_networks(pages, own_shares, clicks.masses, ad_sets, pairs[FIRST_WALK_FEATURE:])
        visit_totals = _sum_by_index(visits.rows, self._compute_decay(visits.hours), user_count)
        users = [
            *np.log1p(clicks.totals * self._click_scales),
            *np.log1p(visit_totals * self._visit_scales),
            *(np.log1p(np.bincount(matrix.rows, minlength=user_count)) for matrix in (clicks.shares, pages)),
            *(self._compute_log_ages(events, user_count) for events in (click_events, visits)),
            np.log(((float(self.end_hour) - log.first_hours[user_indices]) / self._span_hours).clip(0, 1) + 0.05),
            *evidence,
        ]
        return Features(pairs, np.array(users, np.float32), ad_sets.features)

    def _walk_networks(
        self, pages: _Entries, own_shares: _Entries, own_masses: FloatArray, ad_sets: _AdSetSelection, out: Float32Array
    ) -> list[AnyFloatArray]:
        """Set `out` (group × user × ad set) to the log lift of the co-visitors' shares, and return its evidence."""
        user_count, evidence = len(own_masses), []
        other_masses = (self._page_masses[pages.columns] - pages.values * own_masses[pages.rows]).clip(0)
        step_weights, groups = pages.values / (other_masses + _PAGE_PRIOR), self._page_groups[pages.columns]
        for group, sums in enumerate(out):
            mask = groups == group
            steps = _Entries(pages.rows[mask], pages.columns[mask], step_weights[mask])
            product = steps.to_csr(user_count, len(self._page_masses)) @ ad_sets.page_sums
            sums[:] = product if isinstance(product, np.ndarray) else product.toarray()
            self_loops = np.bincount(steps.rows, steps.values * pages.values[mask], user_count)
            sums[own_shares.rows, own_shares.columns] -= self_loops[own_shares.rows] * own_shares.values
            masses = np.bincount(steps.rows, steps.values * other_masses[mask], user_count).astype(np.float32)
            np.log((sums.clip(0) / ad_sets.population + _WALK_PRIOR) / (masses[:, None] + _WALK_PRIOR), out=sums)
            evidence.append(np.log1p(masses / _WALK_PRIOR))
        return evidence

    def _summarize_clicks(self, clicks: EventBatch, user_count: int) -> _ClickSummary:
        weights, has_ad_set = self._compute_decay(clicks.hours), clicks.items != NO_AD_SET
        rows, columns, entries = _group_pairs(clicks.rows[has_ad_set], clicks.items[has_ad_set])
        counts = _sum_by_index(entries, weights[:, has_ad_set], len(rows))
        profile = counts[PROFILE_INDEX]
        shares = profile / (np.bincount(rows, profile, user_count) + _USER_PRIOR)[rows]
        masses = np.bincount(rows, shares, user_count).astype(np.float64)
        totals = _sum_by_index(clicks.rows, weights, user_count)
        return _ClickSummary(_Entries(rows, columns, shares), counts, totals, masses)

    def _weigh_pages(self, user_indices: IndexArray, visits: EventBatch) -> _Entries:
        """Return user × page: the square root of the decayed visit count, or of a tie's weight."""
        ties = self.log.ties.select(user_indices, self.end_hour)
        rows, pages, entries = _group_pairs(np.append(visits.rows, ties.rows), np.append(visits.items, ties.items))
        weights: AnyFloatArray = np.append(
            self._compute_decay(visits.hours, _VISIT_INDEX), self.log.page_weights[ties.items]
        )
        return _Entries(rows, pages, np.sqrt(np.bincount(entries, weights, len(rows))))

    def _compute_decay(self, hours: Int32Array, half_life_index: int | slice = slice(None)) -> FloatArray:
        weights = np.exp2((hours + (1.0 - self.end_hour)) / self._half_lives[half_life_index])
        rounded: FloatArray = np.rint(weights * _FIXED_POINT_SCALE) / _FIXED_POINT_SCALE
        return rounded

    def _compute_log_ages(self, events: EventBatch, user_count: int) -> FloatArray:
        """Return the logarithm of the number of periods since each user's last event."""
        ages = np.full(user_count, float(_MAX_AGE_PERIODS))
        np.minimum.at(ages, events.rows, (self.end_hour - events.hours) / self._period_hours)
        log_ages: FloatArray = np.log(ages + 0.02)
        return log_ages


def _group_pairs(rows: IndexArray, items: Int32Array) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Return the rows and items of the sorted distinct pairs, and each pair's index among them."""
    keys, entries = np.unique(rows << 32 | items, return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, entries


def _sum_by_index(indices: IndexArray, values: FloatArray, length: int) -> FloatArray:
    return np.array([np.bincount(indices, row, length) for row in values], np.float64)
