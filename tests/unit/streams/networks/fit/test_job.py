from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_1samp

from ripplecast.models.networks.kernels import override_jit_threshold
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.fit.job import fit_network_utility
from support.network_logs import PERIOD_BOUNDARIES_MS, PERIODS, generate_random_log, open_processed_shards
from support.network_reference import ReferenceModel, compute_edge_weights, enumerate_epsilon_net

GRAPH, HISTORY, TRAIN, TEST = pairwise(PERIOD_BOUNDARIES_MS)


def fit_log(visits, clicks, **settings):
    with open_processed_shards(visits, clicks) as reader:
        return fit_network_utility(reader, create_settings(periods=PERIODS, **settings))


def flatten_weights(weights):
    return np.array([weights.population, weights.own, *weights.networks.values()])


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([1, 2, 2, 5, "stationary"]), st.sampled_from([0, 20]))
def test_paper_method_matches_brute_force_reference(seed, steps, tie_count):
    visits, clicks = generate_random_log(seed, tie_count=tie_count)
    reference = ReferenceModel(visits, clicks, GRAPH, is_paper=True, steps=steps, page_cap=9, degree_cap=13)
    fit_settings = create_settings(periods=PERIODS, method="paper", steps=steps, page_cap=9, degree_cap=13)
    with open_processed_shards(visits, clicks) as reader:
        utility = fit_network_utility(reader, fit_settings)
    assert [fit.category for fit in utility.categories] == reference.categories
    net = enumerate_epsilon_net(4)
    for fit in utility.categories:
        train_errors = reference.compute_errors(HISTORY, TRAIN, fit.category, net)
        baseline_weights = net[np.where(net[:, 2:].any(axis=1), np.inf, train_errors).argmin()]
        weights = np.array([flatten_weights(fit.weights), baseline_weights])
        test_errors = reference.compute_errors(TRAIN, TEST, fit.category, weights)
        assert fit.train_error == pytest.approx(train_errors.min(), rel=1e-5)
        assert [fit.test_error, fit.test_error_without_networks] == pytest.approx(test_errors, rel=1e-5)


def test_default_method_errors_match_reference():
    visits, clicks = generate_random_log(8, user_count=120, page_count=200, tie_count=30)
    reference = ReferenceModel(visits, clicks, GRAPH, is_paper=False, steps=1)
    net_without_b = np.pad(enumerate_epsilon_net(3), ((0, 0), (0, 1)))
    for fit in fit_log(visits, clicks).categories:
        train_error = reference.compute_errors(HISTORY, TRAIN, fit.category, flatten_weights(fit.weights))
        assert fit.train_error == pytest.approx(train_error, rel=1e-5)
        weights = net_without_b[reference.compute_errors(HISTORY, TRAIN, fit.category, net_without_b).argmin()]
        gain = 1 - reference.compute_errors(TRAIN, TEST, fit.category, weights) / fit.test_error_without_networks
        assert fit.networks["a"].gain_alone == pytest.approx(gain, abs=1e-5)


def test_compiled_and_interpreted_kernels_are_bit_identical():
    fits = []
    with open_processed_shards(*generate_random_log(6, tie_count=20)) as reader:
        for threshold in (0, np.inf):
            with override_jit_threshold(threshold):
                fits.append(fit_network_utility(reader, create_settings(steps=3)))
    assert fits[0] == fits[1]


def test_weights_are_independent_of_test_period():
    visits, clicks = generate_random_log(9, user_count=120)
    modified_clicks = [{**click, "category": "x"} if click["ts"] >= TEST[0] else click for click in clicks]
    original, modified = fit_log(visits, clicks).categories, fit_log(visits, modified_clicks).categories
    assert [fit.weights for fit in original] == [fit.weights for fit in modified]
    assert original[0].test_error != modified[0].test_error


def test_network_statistics_match_enumeration_of_user_pairs():
    visits, clicks = generate_random_log(10, user_count=80, page_count=30)
    edges = compute_edge_weights(visits, *GRAPH, 600)["a"]
    users = sorted({user for user, _ in edges})
    domains = {
        user: {click["ad_domain"] for click in clicks if click["user_id"] == user and click["ts"] >= HISTORY[0]}
        for user in users
    }
    jaccard = {
        (user, peer): len(domains[user] & domains[peer]) / len(domains[user] | domains[peer])
        for user, peer in combinations(users, 2)
        if domains[user] and domains[peer]
    }
    utility = fit_log(visits, clicks, method="paper")
    network = utility.networks[0]
    assert (network.users, network.edges, network.sampled) == (len(users), len(edges) // 2, False)
    assert network.median_degree == np.median([sum(user == source for source, _ in edges) for user in users])
    assert network.edges_with_shared_clicks == sum(jaccard[pair] > 0 for pair in jaccard if pair in edges)
    jaccard_by_weight = [np.mean([jaccard[pair] for pair in jaccard if edges.get(pair, 0) == k]) for k in range(3)]
    assert [point.value for point in network.similarity[:2]] == pytest.approx(
        [jaccard_by_weight[k] / jaccard_by_weight[0] for k in (1, 2)], rel=0.02
    )
    cases = [
        (min(sum((user, peer) in edges and domain in domains[peer] for peer in users), 10), domain in domains[user])
        for user in users
        if domains[user]
        for domain in set().union(*domains.values())
    ]
    assert len(network.engagement) > 5
    for point in network.engagement:
        outcomes = [has_clicked for neighbour_count, has_clicked in cases if neighbour_count == point.k]
        assert (point.cases, point.value) == (len(outcomes), pytest.approx(np.mean(outcomes)))
    t_test = ttest_1samp([fit.error_ratio for fit in utility.categories], 1, alternative="less")
    assert (utility.overall.t_statistic, utility.overall.p_value) == pytest.approx(tuple(t_test))
