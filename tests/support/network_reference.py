"""A brute-force network model: explicit edges, dense float64 matrices, and every point of the ε-net."""

from collections import defaultdict
from functools import cache
from itertools import combinations, permutations

import numpy as np

from ripplecast.core.time import HOUR_MS

RESTART_PROBABILITY = 0.15


def compute_edge_weights(visits, since_ms, until_ms, page_cap):
    """Return the edge weights in [`since_ms`, `until_ms`) by network, then by (user, peer) in both directions."""
    visitors, weights = defaultdict(set), defaultdict(lambda: defaultdict(float))
    ties = [event for event in visits if event.get("peer_id") and (event["ts"] or 0) < until_ms]
    for tie in sorted(ties, key=lambda tie: ((tie["ts"] or 0) // HOUR_MS, tie["weight"])):
        for pair in permutations({tie["user_id"], tie["peer_id"]}, 2):
            weights[tie["network"]][pair] = tie["weight"]
    for event in visits:
        if not event.get("peer_id") and since_ms <= event["ts"] < until_ms:
            visitors[event["network"], event["page"]].add(event["user_id"])
    for (network, _), users in visitors.items():
        for pair in permutations(users, 2) if len(users) <= page_cap else ():
            weights[network][pair] += 1
    return {network: dict(weights[network]) for network in sorted(weights) if weights[network]}


@cache
def enumerate_epsilon_net(dimension):
    """Return every vector of `dimension` non-negative multiples of 0.01 that sum to 1, by stars and bars."""
    bars = np.array(list(combinations(range(99 + dimension), dimension - 1)))
    return (np.diff(bars, prepend=-1, append=99 + dimension) - 1) / 100


class ReferenceModel:
    """Dense predictors and their errors. A period is a pair (start, end) in Unix ms."""

    def __init__(self, visits, clicks, graph_period, *, is_paper, steps, page_cap=600, degree_cap=200):
        self.users = sorted(
            {event[field] for event in visits + clicks for field in ("user_id", "peer_id") if event.get(field)}
        )
        self.categories = sorted({click["category"] for click in clicks} - {None})
        self._clicks, self._is_paper, self._steps = clicks, is_paper, steps
        self._adjacencies = []
        for weights in compute_edge_weights(visits, *graph_period, page_cap).values():
            adjacency = np.array([[weights.get((user, peer), 0.0) for peer in self.users] for user in self.users])
            is_under_cap = (adjacency > 0).sum(axis=1) < (degree_cap if is_paper else np.inf)
            self._adjacencies.append(adjacency * np.outer(is_under_cap, is_under_cap))
        self._membership = np.array([adjacency.any(axis=1) for adjacency in self._adjacencies])

    def compute_predictors(self, period, population=None):
        """Return the predicted shares from the clicks in `period`, of shape (2 + networks, users, categories).

        The first two predictors are the population and the user's own history.
        """
        counts = self._count_clicks(*period)
        totals = counts.sum(axis=1, keepdims=True)
        shares = counts / totals.clip(1)
        if population is None:
            population = shares[self._membership.any(axis=0) & (totals[:, 0] > 0)].mean(axis=0)
        if self._is_paper:
            predictors = [shares, *(self._compute_walk_matrix(adjacency) @ shares for adjacency in self._adjacencies)]
        else:
            predictors = [(counts + 2 * population) / (totals + 2)]
            for adjacency in self._adjacencies:
                walk = self._compute_walk_matrix(adjacency) - RESTART_PROBABILITY * np.eye(len(adjacency))
                weights = walk * (totals / (totals + 2)).T
                mass = weights.sum(axis=1, keepdims=True)
                predictors.append(np.where(mass > 1e-12, weights @ shares / mass.clip(1e-12), population))
        return np.array([np.broadcast_to(population, shares.shape), *predictors])

    def compute_errors(self, past_period, target_period, category, weights):
        """Return the mean squared error of each row of `weights` in predicting `target_period` from `past_period`."""
        counts = self._count_clicks(*target_period)
        is_member = self._membership.all(axis=0) if self._is_paper else self._membership.any(axis=0)
        is_scored = is_member & counts.any(axis=1)
        column = self.categories.index(category)
        y_true = counts[is_scored, column] / counts[is_scored].sum(axis=1)
        return ((weights @ self.compute_predictors(past_period)[:, is_scored, column] - y_true) ** 2).mean(axis=-1)

    def _count_clicks(self, since_ms, until_ms):
        counts = np.zeros((len(self.users), len(self.categories)))
        for click in self._clicks:
            if click["category"] and since_ms <= click["ts"] < until_ms:
                counts[self.users.index(click["user_id"]), self.categories.index(click["category"])] += 1
        return counts

    def _compute_walk_matrix(self, adjacency):
        transition = (1 - RESTART_PROBABILITY) * adjacency / adjacency.sum(axis=1, keepdims=True).clip(1e-12)
        identity = np.eye(len(adjacency))
        if self._steps == "stationary":
            return RESTART_PROBABILITY * np.linalg.inv(identity - transition)
        walk = identity
        for _ in range(self._steps):
            walk = RESTART_PROBABILITY * identity + transition @ walk
        return walk
