"""Synthetic page visits: communities of users share pages, with heavy-tailed user activity and page popularity."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import FloatArray
from ...models.networks.network import group_visits_by_page

type AnyIntArray = NDArray[np.integer[Any]]

_GLOBAL_VISIT_PROBABILITY = 0.03  # that a visit is to a site-wide page instead of a community page
_ACTIVITY_PARETO_SHAPE = 2.5


@dataclass(frozen=True)
class SiteSpec:
    """The size of one site. Its visitors are users 0 to `user_count` − 1; the other sizes per user are means."""

    name: str
    user_count: int
    visits_per_user: float = 10
    users_per_community: int = 150
    pages_per_community: int = 120


def sample_activity(rng: np.random.Generator, user_count: int) -> FloatArray:
    """Return `user_count` Pareto-distributed rates with a mean of 1."""
    return rng.pareto(_ACTIVITY_PARETO_SHAPE, user_count) * (_ACTIVITY_PARETO_SHAPE - 1)


def sample_visits(rng: np.random.Generator, site: SiteSpec) -> tuple[AnyIntArray, AnyIntArray, AnyIntArray]:
    """Return each user's community on `site`, and each visit's user and page. Every user has at least one visit."""
    community_count = site.user_count // site.users_per_community + 1
    communities = rng.integers(community_count, size=site.user_count, dtype=np.int32)
    visit_counts = 1 + rng.poisson(sample_activity(rng, site.user_count) * (site.visits_per_user - 1))
    users = np.repeat(np.arange(site.user_count, dtype=np.int32), visit_counts)
    pages = communities[users] * site.pages_per_community + _sample_zipf(rng, site.pages_per_community, len(users))
    global_visits = np.flatnonzero(rng.random(len(users), np.float32) < _GLOBAL_VISIT_PROBABILITY)
    community_page_count = community_count * site.pages_per_community
    pages[global_visits] = community_page_count + _sample_zipf(rng, community_page_count, len(global_visits))
    return communities, users, pages


def _sample_zipf(rng: np.random.Generator, rank_count: int, size: int) -> AnyIntArray:
    """Return `size` zero-based ranks below `rank_count`; rank r has a probability roughly proportional to 1/r."""
    return ((rank_count + 1.0) ** rng.random(size, np.float32)).astype(np.int32) - 1


class CovisitorSampler:
    """Samples neighbours through shared pages, so that the ground truth is independent of the fitted random walk."""

    def __init__(self, users: AnyIntArray, pages: AnyIntArray, page_cap: int, clicker_count: int) -> None:
        """Index visits (`users`, `pages`) by users below `clicker_count`, ignoring pages over `page_cap` visitors."""
        # Ids sort fastest when they differ in their high bits.
        page_ids, user_ids = (np.left_shift(indices.astype(np.uint64), np.uint64(32)) for indices in (pages, users))
        shared_pages = group_visits_by_page(page_ids, np.zeros_like(page_ids), user_ids, page_cap)
        is_clicker = shared_pages.visitors >> 32 < clicker_count
        self._users = (shared_pages.visitors[is_clicker] >> 32).astype(np.intp)
        self._pages = np.repeat(np.arange(len(shared_pages.ids)), shared_pages.sizes)[is_clicker]

    def sample_neighbours(self, rng: np.random.Generator, users: AnyIntArray, user_weights: AnyIntArray) -> AnyIntArray:
        """Return a neighbour of each of `users`, with probability proportional to shared pages × `user_weights`.

        `user_weights` is indexed by user. The result is −1 for a user with no neighbour of positive weight.
        """
        visit_weights = user_weights[self._users]
        cumulative_weights = np.append(0, visit_weights.cumsum())
        page_starts, page_stops = (
            cumulative_weights[self._pages.searchsorted(self._pages, side)] for side in ("left", "right")
        )
        order = np.argsort(self._users, kind="stable")
        covisitor_weights = np.append(0, (page_stops - page_starts - visit_weights)[order].cumsum())
        low, high = (covisitor_weights[self._users[order].searchsorted(users, side)] for side in ("left", "right"))
        connected = np.flatnonzero(high > low)
        draws = rng.integers(low[connected], high[connected])
        sorted_indices = covisitor_weights.searchsorted(draws, "right") - 1
        visits = order[sorted_indices]
        offsets = page_starts[visits] + draws - covisitor_weights[sorted_indices]
        offsets += visit_weights[visits] * (offsets >= cumulative_weights[visits])  # skip the user's own visit
        neighbours = np.full(len(users), -1)
        neighbours[connected] = self._users[cumulative_weights.searchsorted(offsets, "right") - 1]
        return neighbours
