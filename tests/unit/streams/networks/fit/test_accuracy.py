"""The accuracy figures in docs/networks.md. Run with `-s` to print them."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from ripplecast.core.time import HOUR_MS
from ripplecast.models.networks.fit import Cohort, compute_period_errors, fit_ad_sets
from ripplecast.models.networks.predictors import FitMethod
from ripplecast.models.networks.walk import RandomWalk
from ripplecast.streams.config.settings import Settings, create_settings
from ripplecast.streams.networks.audiences.scorer import AudienceScorer
from ripplecast.streams.networks.fit.inputs import load_fit_inputs
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.fit.periods import FitPeriods
from ripplecast.streams.synthetic.networks import generate_networks
from support.network_logs import fit_and_store_model, open_processed_shards, read_parquet_log
from support.real_logs import require_real_log

PERIODS_BY_LOG = {
    "epinions": "1999-07-05,2002-01-12,2004-01-12,2006-01-12,2008-01-12",
    "ciao": "2000-05-30,2007-01-01,2008-01-01,2009-01-01,2011-04-13",
}
DEFAULT_METHOD, PAPER_METHOD = FitMethod(is_paper=False, steps=1), FitMethod(is_paper=True, steps=2)


class RealLog(NamedTuple):
    name: str
    settings: Settings
    visits: pl.DataFrame
    clicks: pl.DataFrame


@pytest.fixture(scope="module", params=PERIODS_BY_LOG)
def log(request):
    name = request.param
    return RealLog(name, create_settings(periods=PERIODS_BY_LOG[name]), *read_parquet_log(require_real_log(name)))


@pytest.fixture(scope="module")
def inputs(log):
    with open_processed_shards(log.visits, log.clicks) as reader:
        return load_fit_inputs(reader, FitPeriods(log.settings.period_boundaries), log.settings)


def fit_weights(networks, inputs, method):
    """Return the fitted weights and the cohort of each period. The paper's degree cap is not applied."""
    cohorts = [Cohort(activity, networks, method) for activity in inputs.activities]
    return fit_ad_sets(networks, cohorts, method).optima.weights, cohorts


def fit_synthetic_log(directory, **sizes):
    ground_truth = generate_networks(directory, **sizes, seed=1, format="parquet")
    with open_processed_shards(*read_parquet_log(directory)) as reader:
        return fit_network_utility(reader, create_settings(train_ranker=False)), ground_truth


def test_paper_method_matches_known_results():
    expected = json.loads(require_real_log("../cases/ciao-paper-method.json").read_text())["categories"]
    with open_processed_shards(*read_parquet_log(require_real_log("ciao"))) as reader:
        fits = fit_network_utility(reader, create_settings(periods=PERIODS_BY_LOG["ciao"], method="paper")).categories
    assert [fit.category for fit in fits] == sorted(expected)
    for fit in fits:
        for field in ("users_train", "users_test", "train_error", "test_error", "test_error_without_networks"):
            assert getattr(fit, field) == pytest.approx(expected[fit.category][field], rel=1e-5)


def test_permuted_network_gets_negligible_weight(log, inputs):
    networks = list(inputs.networks.values())
    for name, network in inputs.networks.items():
        permutations = [np.random.default_rng(seed).permutation(len(network.users)) for seed in range(5)]
        copies = [replace(network, visits=network.visits[permutation]) for permutation in permutations]
        default_weights, paper_weights = (
            np.array([fit_weights([*networks, copy], inputs, method)[0][:, -1] for copy in copies])
            for method in (DEFAULT_METHOD, PAPER_METHOD)
        )
        for method, weights in (("default", default_weights), ("paper", paper_weights)):
            print(log.name, name, method, f"mean {weights.mean():.4f}, over 0.02 in {np.mean(weights > 0.02):.1%}")
        assert default_weights.mean() <= 0.01
        assert np.mean(default_weights > 0.02) <= 0.05


def test_default_method_has_lower_error_than_paper_method_on_same_users(log, inputs):
    networks = list(inputs.networks.values())
    fits = {method: fit_weights(networks, inputs, method) for method in (DEFAULT_METHOD, PAPER_METHOD)}
    for cohort_method, (_, (_, _, test_cohort)) in fits.items():
        errors = {}
        for method, (weights, (_, train_cohort, _)) in fits.items():
            walks = [RandomWalk(network, method.steps) for network in networks]
            period_errors = compute_period_errors(walks, train_cohort, test_cohort, method)
            errors[method] = period_errors.compute_group_errors(weights[:, None]).sum()
        error_ratio = errors[DEFAULT_METHOD] / errors[PAPER_METHOD]
        print(log.name, f"{len(test_cohort.scored_indices)} users: {1 - error_ratio:.1%} less error")
        assert error_ratio <= (0.97 if cohort_method.is_paper else 0.98)


def test_audience_precision_is_at_least_that_of_click_count_baseline(log):
    _, _, train_start_ms, test_start_ms, _ = (hour * HOUR_MS for hour in log.settings.period_boundaries)
    is_past = pl.col("ts") < test_start_ms
    with open_processed_shards(log.visits.filter(is_past), log.clicks.filter(is_past)) as reader:
        fit_and_store_model(reader, create_settings(period_days="730,365,365,365"))
        audience = AudienceScorer(reader, create_settings()).rank_audience(None, 100)
    counts = log.clicks.filter(is_past, pl.col("ts") >= train_start_ms).group_by("category", "user_id").len()
    baseline = counts.sort("len", "user_id", descending=True).group_by("category").head(100)
    hit_count, baseline_hit_count = (
        len(ranking.join(log.clicks.filter(~is_past), ["category", "user_id"], "semi"))
        for ranking in (audience, baseline)
    )
    print(log.name, f"{hit_count} of {len(audience)} ranked users clicked; baseline {baseline_hit_count}")
    assert hit_count >= baseline_hit_count


def test_fit_recovers_ground_truth_weights(tmp_path):
    utility, ground_truth = fit_synthetic_log(tmp_path, users=100_000, categories=12, networks=2)
    errors = []
    for fit in utility.categories:
        expected = ground_truth["weights"][fit.category]
        errors += [fit.weights.own - expected["own"], fit.weights.population - expected["population"]]
        errors += [fit.weights.networks[name] - weight for name, weight in expected["networks"].items()]
    print(f"ground-truth weights: max error {np.abs(errors).max():.2f}, mean {np.abs(errors).mean():.3f}")
    assert utility.periods == ground_truth["periods"]
    assert np.abs(errors).max() <= 0.03 + 1e-9


def test_fit_identifies_single_useful_network_among_twenty(tmp_path):
    utility, _ = fit_synthetic_log(tmp_path, users=12_000, categories=24, networks=20, useful_networks=1)
    positive_counts = {name: totals.helps for name, totals in utility.overall.networks.items()}
    true_positive_count = positive_counts.pop("social.example")
    false_positive_count = sum(positive_counts.values())
    print(f"twenty networks: {true_positive_count} of 24 true positives, {false_positive_count} false positives")
    assert true_positive_count >= 0.9 * 24
    assert false_positive_count <= 0.05 * 24
