"""The mixture fit of every ad set (Mishra, Romero and Tsaparas, CIKM 2013).

The weights minimize the squared error of predicting the train period from the history period. They are evaluated by
predicting the test period from the train period. The default method first selects networks by backward elimination.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IdArray, IntArray
from .activity import ClickActivity
from .epsilon_net import DEFAULT_EPSILON, NetOptima, minimize_on_net
from .mixture_errors import MixtureErrors, compute_mixture_errors
from .network import Network, remove_hubs
from .predictors import FIRST_NETWORK_INDEX, FitMethod, iter_predictor_batches
from .simplex import minimize_on_simplex, normalize_grams
from .sparse import IdAlignment, binarize
from .walk import RandomWalk


class MixtureFit(NamedTuple):
    """The fitted weights and their errors. Each field has one row for each ad set."""

    optima: NetOptima
    train_errors: FloatArray
    test_errors: FloatArray
    test_errors_without_networks: FloatArray
    gains: FloatArray
    """Ad set × network × (gain, low, high), against the other selected networks refitted without it."""
    gains_alone: FloatArray
    """The same for each network as the only one, against no network."""


class Cohort:
    """The users who clicked in the period of `activity`, and their membership of `networks`."""

    def __init__(self, activity: ClickActivity, networks: Sequence[Network], method: FitMethod) -> None:
        self.activity = activity
        self._memberships = compute_memberships(activity.users, networks)
        in_any_network = self._memberships.any(axis=0)
        self.population = activity.compute_mean_shares(np.flatnonzero(in_any_network))
        """Each ad set's mean share among the users who are in a network."""
        self.scored_indices = np.flatnonzero(self._memberships.all(axis=0) if method.is_paper else in_any_network)
        """The users whose errors count: those in any network, or in all of them for the paper's method."""

    def count_support(self) -> IntArray:
        """Return, network × ad set, the number of scored users who are in the network and clicked in the ad set."""
        has_clicked = binarize(self.activity.counts[self.scored_indices])
        counts: IntArray = self._memberships[:, self.scored_indices].astype(np.int64) @ has_clicked
        return counts


def compute_memberships(users: IdArray, networks: Sequence[Network]) -> BoolArray:
    """Return whether each of `users` is in each of `networks`, as network × user."""
    memberships = np.zeros((len(networks), len(users)), np.bool_)
    for row, network in zip(memberships, networks, strict=True):
        row[IdAlignment(network.users, users).matched_indices] = True
    return memberships


def apply_degree_cap(networks: Sequence[Network], method: FitMethod) -> list[Network]:
    """Return `networks` as `method` walks them: the paper's removes users at its degree cap or above."""
    return [remove_hubs(network, method.degree_cap) if method.is_paper else network for network in networks]


def fit_ad_sets(networks: Sequence[Network], cohorts: Sequence[Cohort], method: FitMethod) -> MixtureFit:
    """Fit every ad set. `cohorts` are those of history, train and test; the last two must each have a scored user."""
    walks = [RandomWalk(network, method.steps, method.restart_probability) for network in networks]
    train, test = (compute_period_errors(walks, past, target, method) for past, target in pairwise(cohorts))
    return fit_mixtures(train, test, select_networks=not method.is_paper, epsilon=method.epsilon)


def compute_period_errors(
    walks: Sequence[RandomWalk], past: Cohort, target: Cohort, method: FitMethod
) -> MixtureErrors:
    """Return the errors of predicting the shares of the scored users of `target` from the clicks of `past`."""
    users = target.activity.users[target.scored_indices]
    batches = iter_predictor_batches(walks, past.activity, past.population, users, is_paper=method.is_paper)
    return compute_mixture_errors(batches, target.activity.shares[target.scored_indices])


def fit_mixtures(
    train: MixtureErrors, test: MixtureErrors, *, select_networks: bool, epsilon: float = DEFAULT_EPSILON
) -> MixtureFit:
    """Fit the weights on `train` and evaluate them on `test`. With `select_networks`, use significant networks only."""
    grams = train.grams
    predictor_count = grams.shape[1]
    is_baseline = np.broadcast_to(np.arange(predictor_count) < FIRST_NETWORK_INDEX, grams.shape[:2])
    is_selected = _select_significant_networks(train) if select_networks else np.ones_like(is_baseline)
    optima = minimize_on_net(grams, is_selected, epsilon)
    weights, baseline_weights = optima.weights[:, None], minimize_on_net(grams, is_baseline, epsilon).weights[:, None]
    ablated_weights = _refit_without_each_network(
        lambda grams, allowed: minimize_on_net(grams, allowed, epsilon).weights, grams, is_selected, optima.weights
    )
    single_network_weights = [
        minimize_on_net(grams, is_baseline | is_network, epsilon).weights
        for is_network in np.eye(predictor_count, dtype=np.bool_)[FIRST_NETWORK_INDEX:]
    ]
    return MixtureFit(
        optima,
        train.compute_group_errors(weights)[:, 0].sum(axis=1),
        test.compute_group_errors(weights)[:, 0].sum(axis=1),
        test.compute_group_errors(baseline_weights)[:, 0].sum(axis=1),
        test.estimate_gain(weights, ablated_weights),
        test.estimate_gain(np.stack(single_network_weights, axis=1), baseline_weights),
    )


def _select_significant_networks(train: MixtureErrors) -> BoolArray:
    """Drop the least significant network and refit, until each remaining one significantly lowers the error.

    The result is a mask, ad set × predictor.
    """
    grams = normalize_grams(train.grams)
    is_selected = np.ones(grams.shape[:2], np.bool_)
    z_threshold = _compute_z_threshold(grams.shape[1] - FIRST_NETWORK_INDEX)
    pending = np.arange(len(grams))
    while len(pending):
        weights = minimize_on_simplex(grams[pending], is_selected[pending])
        ablated_weights = _refit_without_each_network(
            minimize_on_simplex, grams[pending], is_selected[pending], weights
        )
        has_weight = weights[:, FIRST_NETWORK_INDEX:] > 0
        z_scores = MixtureErrors(train.group_grams[pending]).compute_z_scores(weights[:, None], ablated_weights)
        z_scores = np.where(has_weight, z_scores, np.inf)
        is_final = z_scores.min(axis=1) > z_threshold
        is_selected[pending[is_final], FIRST_NETWORK_INDEX:] = has_weight[is_final]
        pending = pending[~is_final]
        is_selected[pending, FIRST_NETWORK_INDEX + z_scores[~is_final].argmin(axis=1)] = False
    return is_selected


def _refit_without_each_network(
    solve: Callable[[FloatArray, BoolArray], FloatArray], grams: FloatArray, is_selected: BoolArray, weights: FloatArray
) -> FloatArray:
    """Return, ad set × network × predictor, the weights without each network. A zero weight needs no refit."""
    predictor_count = weights.shape[1]
    ablated_weights = np.repeat(weights[:, None], predictor_count - FIRST_NETWORK_INDEX, axis=1)
    for predictor in range(FIRST_NETWORK_INDEX, predictor_count):
        ad_sets = np.flatnonzero(weights[:, predictor])
        allowed = is_selected[ad_sets] & (np.arange(predictor_count) != predictor)
        ablated_weights[ad_sets, predictor - FIRST_NETWORK_INDEX] = solve(grams[ad_sets], allowed)
    return ablated_weights


def _compute_z_threshold(network_count: int) -> float:
    """Return the z-score that a network must exceed: 2, with a multiple-comparison correction beyond two networks.

    The error reduction divided by its standard error is half the weight's t statistic. Fixing the family-wise error
    rate over k comparisons adds 2 ln k to t², and so a quarter of that to z².
    """
    return float(np.sqrt(4 + np.log(max(network_count / 2, 1)) / 2))
