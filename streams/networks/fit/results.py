"""Builds the public result of a fit: verdicts, the paper's summaries, network statistics and the stored model."""

from typing import get_args

import numpy as np
from scipy.special import stdtr

from ....core.arrays import FloatArray, IntArray, factorize_ids, get_sorted_unique
from ....models.networks.activity import fit_click_rate
from ....models.networks.fit import Cohort, MixtureFit
from ....models.networks.predictors import FIRST_NETWORK_INDEX, OWN_INDEX, POPULATION_INDEX
from ....models.networks.sparse import IdAlignment, binarize, count_pairs
from ....models.networks.validation import CurvePoint, compute_network_statistics
from ...config.networks import NetworkSettings
from ...schema.network_options import AdSet
from ...schema.utility import (
    CategoryFit,
    Contrast,
    FittedNetworkModel,
    NetworkFacts,
    NetworkGain,
    NetworkTotal,
    Overall,
    Point,
    Verdict,
    Weights,
)
from ..hours import format_hour
from .inputs import FitInputs

MIN_SUPPORT_COUNT = 20
"""The members of a network who must have clicked in an ad set, in train and in test, for a verdict on that pair."""
_MAX_LISTED_AD_SETS = 10


def build_category_fits(
    inputs: FitInputs, cohorts: list[Cohort], mixtures: MixtureFit, settings: NetworkSettings
) -> list[CategoryFit]:
    """Return the result of each ad set in `mixtures`. `cohorts` are those of history, train and test."""
    (_, train, test), network_names = cohorts, list(inputs.networks)
    support_counts = np.minimum(train.count_support(), test.count_support())
    click_counts = np.sum([activity.counts.sum(axis=0, dtype=np.int64) for activity in inputs.activities], axis=0)
    periods = list(map(format_hour, inputs.periods.boundaries))
    fits = []
    for index, name in enumerate(inputs.ad_sets):
        test_error = float(mixtures.test_errors[index])
        baseline_error = float(mixtures.test_errors_without_networks[index])
        gains = _build_gains(mixtures, index, support_counts[:, index])
        fits.append(
            CategoryFit(
                category=name,
                method=settings.method,
                periods=periods,
                users_train=len(train.scored_indices),
                users_test=len(test.scored_indices),
                weights=_build_weights(mixtures.optima.weights[index].tolist(), network_names),
                train_error=float(mixtures.train_errors[index]),
                test_error=test_error,
                test_error_without_networks=baseline_error,
                networks=dict(zip(network_names, gains, strict=True)),
                error_ratio=test_error / baseline_error if baseline_error else None,
                net_gap=float(mixtures.optima.net_gaps[index]),
                search_gap=float(mixtures.optima.search_gaps[index]),
                clicks=int(click_counts[index]),
                ad_set=settings.ad_set,
                steps=settings.walk_steps or "stationary",
            )
        )
    return fits


def summarize_fits(fits: list[CategoryFit]) -> Overall:
    """Aggregate `fits`, which must not be empty, over all ad sets."""
    totals = {name: _summarize_network(fits, name) for name in fits[0].networks}
    baseline_weights = {fit.category: round(fit.weights.own + fit.weights.population, 3) for fit in fits}
    error_ratios = [fit.error_ratio for fit in fits if fit.error_ratio is not None]
    most_networked = _list_top_ad_sets(
        {fit.category: 1 - baseline_weights[fit.category] for fit in fits if any(map(_helps, fit.networks.values()))},
        max(len(fits) // 2, 1),
    )
    cutoff = max((baseline_weights[name] for name in most_networked), default=0)
    least_networked = _list_top_ad_sets(
        {
            fit.category: baseline_weights[fit.category] - cutoff
            for fit in fits
            if any(gain.verdict != "too little data" for gain in fit.networks.values())
        }
    )
    t_statistic, p_value = _run_t_test(error_ratios)
    return Overall(
        test_error=sum(fit.test_error for fit in fits),
        test_error_without_networks=sum(fit.test_error_without_networks for fit in fits),
        mean_error_ratio=float(np.mean(error_ratios)) if error_ratios else None,
        t_statistic=t_statistic,
        p_value=p_value,
        networks=totals,
        baseline_weights=sorted(baseline_weights.values()),
        least_networked=least_networked,
        most_networked=most_networked,
        contrast=_build_contrast(fits, totals) if len(totals) > 1 else None,
    )


def build_network_facts(inputs: FitInputs, ad_set: AdSet) -> tuple[list[NetworkFacts], AdSet]:
    """Return the statistics of each network in `inputs`, and the item by which their curves compare clicks.

    That is the ad's domain, as in the paper, or `ad_set` if under half as many clicks have a domain as have an ad set.
    """
    clicks, (users, user_indices) = inputs.click_log.clicks, inputs.click_log.factorized_users
    use_domains = np.count_nonzero(clicks.domains) >= np.count_nonzero(clicks.ad_sets) / 2
    items, item_indices = factorize_ids(clicks.domains) if use_domains else inputs.click_log.factorized_ad_sets
    rows = np.flatnonzero(items[item_indices])  # a click without an item has the id 0
    clicked = binarize(count_pairs(user_indices[rows], item_indices[rows], (len(users), len(items))))
    facts = []
    for name, network in inputs.networks.items():
        statistics = compute_network_statistics(network, IdAlignment(users, network.users).align_rows(clicked))
        pages_over_cap, visits_over_cap = inputs.over_cap_counts[name]
        facts.append(
            NetworkFacts(
                name=name,
                users=len(network.users),
                pages=network.visits.shape[1],
                visits=network.visits.nnz,
                ties=network.ties.nnz // 2,
                pages_over_cap=pages_over_cap,
                visits_over_cap=visits_over_cap,
                edges=statistics.edge_count,
                median_degree=statistics.median_degree,
                edges_with_shared_clicks=statistics.shared_click_edge_count,
                sampled=statistics.is_sampled,
                similarity=_to_points(statistics.similarity),
                engagement=_to_points(statistics.engagement),
            )
        )
    return facts, "domain" if use_domains else ad_set


def build_model(
    inputs: FitInputs, population: FloatArray, mixtures: MixtureFit, settings: NetworkSettings
) -> FittedNetworkModel:
    """Return the parameters for prediction. `population` is each ad set's mean share in the test period."""
    graph_start, graph_end, _, test_start, test_end = inputs.periods.boundaries
    history, train, test = inputs.activities
    known_users = get_sorted_unique(
        history.users, train.users, *(network.users for network in inputs.networks.values())
    )
    decayed_counts = inputs.click_log.compute_decayed_counts(test_start, test_end - test_start, known_users)
    return FittedNetworkModel(
        method=settings.method,
        steps=settings.walk_steps,
        page_cap=settings.page_cap,
        ad_set=settings.ad_set,
        graph_hours=graph_end - graph_start,
        period_hours=test_end - test_start,
        ad_sets=inputs.ad_sets,
        networks=list(inputs.networks),
        weights=mixtures.optima.weights.tolist(),
        population=population.tolist(),
        restart_probability=settings.restart_probability,
        degree_cap=settings.degree_cap,
        pace=fit_click_rate(decayed_counts, IdAlignment(test.users, known_users).align_values(test.totals)),
    )


def _build_weights(weights: list[float], network_names: list[str]) -> Weights:
    network_weights = dict(zip(network_names, weights[FIRST_NETWORK_INDEX:], strict=True))
    return Weights(weights[OWN_INDEX], weights[POPULATION_INDEX], network_weights)


def _build_gains(mixtures: MixtureFit, index: int, support_counts: IntArray) -> list[NetworkGain]:
    weights, gains = mixtures.optima.weights[index, FIRST_NETWORK_INDEX:], []
    rows = zip(
        mixtures.gains[index].tolist(), mixtures.gains_alone[index].tolist(), support_counts, weights, strict=True
    )
    for (gain, low, high), (alone, alone_low, alone_high), support_count, weight in rows:
        is_redundant = bool(weights.any() and not weight) and _get_verdict(alone_low, support_count) == "helps"
        verdict = _get_verdict(low, support_count)
        gains.append(NetworkGain(gain, low, high, verdict, alone, alone_low, alone_high, is_redundant))
    return gains


def _helps(gain: NetworkGain) -> bool:
    return gain.verdict == "helps"


def _get_verdict(gain_low: float, support_count: int) -> Verdict:
    if support_count < MIN_SUPPORT_COUNT:
        return "too little data"
    return "helps" if gain_low > 0 else "no evidence"


def _summarize_network(fits: list[CategoryFit], network: str) -> NetworkTotal:
    verdicts = [fit.networks[network].verdict for fit in fits]
    mean_weight = float(np.mean([fit.weights.networks[network] for fit in fits]))
    return NetworkTotal(mean_weight, *map(verdicts.count, get_args(Verdict)))


def _run_t_test(error_ratios: list[float]) -> tuple[float | None, float | None]:
    """Return the t statistic and one-sided p-value for a mean of `error_ratios` below 1; None if they do not vary."""
    # This is `scipy.stats.ttest_1samp(error_ratios, 1, alternative="less")`. Every replay runs it, and importing
    # `scipy.stats` takes about 0.4 s.
    if len(set(error_ratios)) < 2:
        return None, None
    statistic = (np.mean(error_ratios) - 1) / np.std(error_ratios, ddof=1) * np.sqrt(len(error_ratios))
    return float(statistic), float(stdtr(len(error_ratios) - 1, statistic))


def _build_contrast(fits: list[CategoryFit], totals: dict[str, NetworkTotal]) -> Contrast:
    first, second = sorted(totals, key=lambda name: -totals[name].mean_weight)[:2]
    points = {fit.category: (fit.weights.networks[first], fit.weights.networks[second]) for fit in fits}

    def list_favouring(network: str, other: str) -> list[str]:
        weights = {fit.category: fit.weights.networks for fit in fits if _helps(fit.networks[network])}
        return _list_top_ad_sets({name: values[network] - values[other] for name, values in weights.items()})

    return Contrast((first, second), points, list_favouring(first, second), list_favouring(second, first))


def _list_top_ad_sets(scores: dict[str, float], limit: int = _MAX_LISTED_AD_SETS) -> list[str]:
    """Return the names with the highest positive `scores`, in descending order."""
    names = sorted((name for name in scores if scores[name] > 0), key=lambda name: -scores[name])
    return names[: min(limit, _MAX_LISTED_AD_SETS)]


def _to_points(curve: list[CurvePoint]) -> list[Point]:
    return [Point(k, *estimate, case_count) for k, estimate, case_count in curve]
