"""The ε-net search and the continuous optimum on the simplex, against brute force and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from ripplecast.models.networks.epsilon_net import minimize_on_net
from ripplecast.models.networks.simplex import minimize_on_simplex, normalize_grams
from support.network_reference import enumerate_epsilon_net


def sample_residuals(seed, predictor_count, user_count):
    """Return eight problems whose predictors vary widely in correlation; the first two have a duplicate predictor."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(8, 1, user_count)) * rng.choice([0, 1, 30], (8, 1, 1))
    noise = rng.normal(size=(8, predictor_count, user_count)) * rng.choice([0.01, 1, 1], (8, predictor_count, 1))
    residuals = shared + noise
    residuals[:2, -1] = residuals[:2, 0]
    return residuals


def compute_errors(weights, grams):
    return np.einsum("ni,nij,nj->n", weights, grams, weights)


def create_full_mask(grams):
    return np.ones(grams.shape[:2], bool)


def compute_simplex_errors(grams):
    return compute_errors(minimize_on_simplex(normalize_grams(grams), create_full_mask(grams)), grams)


@settings(max_examples=40)
@given(st.integers(0, 9999), st.integers(2, 4), st.sampled_from([1, 2, 3, 50]))
def test_net_search_matches_exhaustive_enumeration(seed, predictor_count, user_count):
    residuals = sample_residuals(seed, predictor_count, user_count)
    grams = residuals @ residuals.mT
    optima, net = minimize_on_net(grams, create_full_mask(grams)), enumerate_epsilon_net(predictor_count)
    expected = np.array([((net @ gram) * net).sum(axis=1).min() for gram in grams])
    assert (np.abs(compute_errors(optima.weights, grams) - expected) <= 1e-9 * grams.trace(axis1=1, axis2=2)).all()
    assert optima.weights.sum(axis=1) == pytest.approx(1)
    assert (optima.weights >= 0).all()
    assert (optima.weights == optima.weights.round(2)).all()
    assert not optima.search_gaps.any()


@settings(max_examples=25)
@given(st.integers(0, 9999), st.integers(2, 22), st.sampled_from([3, 200]))
def test_simplex_optimum_matches_nonnegative_least_squares(seed, predictor_count, user_count):
    residuals = sample_residuals(seed, predictor_count, user_count)
    residuals /= np.linalg.norm(residuals, axis=(1, 2), keepdims=True)
    grams, target = residuals @ residuals.mT, np.eye(user_count + 1)[-1]
    weights = np.array(
        [nnls(np.vstack([problem.T, np.ones(predictor_count)]), target, maxiter=9999)[0] for problem in residuals]
    )
    expected = compute_errors(weights / weights.sum(axis=1, keepdims=True), grams)
    assert compute_simplex_errors(grams) == pytest.approx(expected, abs=1e-9)


def test_truncated_search_reports_valid_optimality_gap():
    residuals = sample_residuals(5, 12, 40)
    grams = residuals @ residuals.mT
    exact = minimize_on_net(grams, create_full_mask(grams))
    truncated = minimize_on_net(grams, create_full_mask(grams), initial_beam_width=1, max_beam_width=1)
    exact_errors = compute_errors(exact.weights, grams)
    assert truncated.search_gaps.any()
    assert (compute_errors(truncated.weights, grams) - truncated.search_gaps <= exact_errors + 1e-7).all()
    assert exact.net_gaps == pytest.approx(exact_errors - compute_simplex_errors(grams), abs=1e-5)


def test_indistinguishable_predictors_give_all_weight_to_population():
    grams = np.array([np.zeros((4, 4)), np.ones((4, 4))])
    assert minimize_on_net(grams, create_full_mask(grams)).weights.tolist() == [[1, 0, 0, 0]] * 2
