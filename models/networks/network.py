"""A user network in factored form, W = B Bᵀ − diag(d) + T, and its construction from visits and ties.

B is the binary user × page matrix, d counts each user's pages, and T holds the declared ties. A page with n visitors
implies n(n − 1)/2 edges, so W itself is only materialized a few rows at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import BoolArray, FloatArray, IdArray, IndexArray, factorize_ids, get_sorted_unique
from .sparse import count_pairs

_ENTRY_BATCH_SIZE = 2_000_000


class PageVisitors(msgspec.Struct, frozen=True):
    """The distinct visitors of the pages that create edges: those with 2 to `page_cap` visitors.

    Workers send this to each other, so the encoded field names are fixed.
    """

    ids: IdArray
    networks: IdArray
    sizes: IndexArray
    """The id, network and visitor count of each page."""
    visitors: IdArray
    """The visitors of all pages, concatenated in the order of `ids`."""
    over_cap_networks: IdArray = msgspec.field(name="crowded_networks")
    over_cap_sizes: IndexArray = msgspec.field(name="crowded_sizes")
    """The network and visitor count of each page that has more than `page_cap` visitors."""
    single_visitor_networks: IdArray = msgspec.field(name="lone_networks")
    single_visitor_counts: IndexArray = msgspec.field(name="lone_counts")
    """The networks that have pages with one visitor, and the number of such pages in each."""

    def select_visits(self, network_id: int) -> tuple[IndexArray, IdArray]:
        """Return the (page index, visitor) pairs of `network_id`, with its pages indexed in the order of their ids."""
        in_network = self.networks == network_id
        _, page_indices = factorize_ids(self.ids[in_network])
        return np.repeat(page_indices, self.sizes[in_network]), self.visitors[np.repeat(in_network, self.sizes)]


def group_visits_by_page(pages: IdArray, networks: IdArray, users: IdArray, page_cap: int) -> PageVisitors:
    """Group visits, given one entry of `pages`, `networks` and `users` for each. Duplicates are allowed."""
    (page_ids, page_indices), (user_ids, user_indices) = factorize_ids(pages), factorize_ids(users)
    page_networks = np.empty_like(page_ids)
    page_networks[page_indices] = networks
    pairs = get_sorted_unique(page_indices << 32 | user_indices)
    sizes = np.bincount(pairs >> 32, minlength=len(page_ids))
    is_over_cap, has_single_visitor = sizes > page_cap, sizes == 1
    has_edges = ~is_over_cap & ~has_single_visitor
    return PageVisitors(
        page_ids[has_edges],
        page_networks[has_edges],
        sizes[has_edges],
        user_ids[pairs[np.repeat(has_edges, sizes)] & 0xFFFFFFFF],
        page_networks[is_over_cap],
        sizes[is_over_cap],
        *np.unique(page_networks[has_single_visitor], return_counts=True),
    )


def concatenate_pages(parts: Sequence[PageVisitors]) -> PageVisitors:
    """Concatenate `parts`, which must have no page in common."""
    return PageVisitors(*map(np.concatenate, zip(*map(msgspec.structs.astuple, parts), strict=True)))


class TieList(NamedTuple):
    """Undirected weighted ties. Each appears once, in either direction."""

    users: IdArray
    peers: IdArray
    weights: FloatArray


@dataclass(frozen=True)
class Network:
    """The factors of W for the sorted `users`: `visits` is B, and `ties` is the symmetric T."""

    users: IdArray
    visits: csr_array
    ties: csr_array

    @cached_property
    def visitors(self) -> csr_array:
        """Bᵀ, page × user."""
        return self.visits.T.tocsr()

    @cached_property
    def page_sizes(self) -> IndexArray:
        """The visitor count of each page."""
        return np.bincount(self.visits.indices, minlength=self.visits.shape[1])

    @cached_property
    def covisit_counts(self) -> FloatArray:
        """The row sums of B Bᵀ − diag(d)."""
        sums: FloatArray = self.visits @ (self.page_sizes - 1.0)
        return sums

    @property
    def strengths(self) -> FloatArray:
        """The row sums of W."""
        sums: FloatArray = self.covisit_counts + self.ties @ np.ones(len(self.users))
        return sums

    @property
    def degree_bounds(self) -> FloatArray:
        """An upper bound on each user's degree, which is also the cost of materializing their row of W."""
        bounds: FloatArray = self.covisit_counts + np.diff(self.ties.indptr)
        return bounds

    def get_weight_rows(self, user_indices: IndexArray) -> csr_array:
        """Materialize the rows of W at `user_indices`."""
        weights = self.visits[user_indices] @ self.visitors
        if self.ties.nnz:
            weights = weights + self.ties[user_indices]
        weights.data[weights.indices == np.repeat(user_indices, np.diff(weights.indptr))] = 0
        weights.eliminate_zeros()
        return weights

    def iter_weight_rows(self, user_indices: IndexArray) -> Iterator[tuple[IndexArray, csr_array]]:
        """Yield batches of `user_indices` with their rows of W, with a bounded number of entries in each."""
        batch_indices = np.cumsum(self.degree_bounds[user_indices]) // _ENTRY_BATCH_SIZE
        for batch in np.split(user_indices, np.flatnonzero(np.diff(batch_indices)) + 1):
            yield batch, self.get_weight_rows(batch)

    def select_users(self, mask: BoolArray) -> Network:
        """Return the subgraph induced by the users for whom `mask` is true."""
        return Network(self.users[mask], self.visits[mask], self.ties[mask][:, mask])


def build_network(page_indices: IndexArray, visitors: IdArray, ties: TieList) -> Network:
    """Build a network from `ties` and distinct (`page_indices`, `visitors`) pairs of pages with 2 or more visitors."""
    users, user_indices = factorize_ids(np.concatenate([visitors, ties.users, ties.peers]))
    visitor_indices, tie_sources, tie_targets = np.split(
        user_indices.astype(np.int32), [len(visitors), len(visitors) + len(ties.users)]
    )
    visits = count_pairs(visitor_indices, page_indices, (len(users), int(page_indices.max(initial=-1)) + 1))
    directed_ties = csr_array((ties.weights, (tie_sources, tie_targets)), (len(users), len(users)))
    return Network(users, visits, directed_ties + directed_ties.T)


def remove_hubs(network: Network, degree_cap: int) -> Network:
    """Remove from `network` the users with `degree_cap` or more neighbours, and then those left isolated."""
    is_hub = network.visits @ (network.page_sizes > degree_cap).astype(np.float32) > 0
    for batch, rows in network.iter_weight_rows(np.flatnonzero(~is_hub & (network.degree_bounds >= degree_cap))):
        is_hub[batch] = np.diff(rows.indptr) >= degree_cap
    subgraph = network.select_users(~is_hub)
    return subgraph.select_users(subgraph.strengths > 0)
