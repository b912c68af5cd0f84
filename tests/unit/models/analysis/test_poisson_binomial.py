import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripplecast.models.analysis.poisson_binomial import (
    Audience,
    approximate_tail_probability,
    compute_pmf,
    compute_tail_probability,
)


def sample_audience(size):
    rng = np.random.default_rng(size)
    return Audience(rng.beta(1, 4, size), rng.lognormal(-0.3, 0.3, size), rng.lognormal(8, 1, size))


def simulate_response_times(audience, trial_count):
    """Return each trial's sorted response times; a user who never responds has an infinite time."""
    rng, shape = np.random.default_rng(1), (trial_count, len(audience.chance))
    times_s = rng.gamma(audience.shape, audience.scale_s, shape)
    return np.sort(np.where(rng.random(shape) < audience.chance, times_s, np.inf))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), max_size=40))
def test_pmf_matches_direct_convolution(probabilities):
    expected = np.ones(1)
    for probability in probabilities:
        expected = np.convolve(expected, [1 - probability, probability])
    np.testing.assert_allclose(compute_pmf(np.array(probabilities)), expected, atol=1e-12)


@pytest.mark.parametrize(("size", "method"), [(30, "exact"), (1000, "exact"), (1000, "normal")])
def test_tail_probability_matches_simulation(size, method):
    audience = sample_audience(size)
    counts = (simulate_response_times(audience, 4000) <= 3600).sum(axis=1)
    for count in np.quantile(counts, [0.05, 0.5, 0.95]).astype(int):
        assert audience.at_least(count, 3600, method) == pytest.approx(np.mean(counts >= count), abs=0.025)


def test_normal_approximation_error_is_below_one_thousandth_at_variance_threshold():
    probabilities = np.random.default_rng(0).beta(0.2, 50, 27_000)
    assert 100 < probabilities @ (1 - probabilities) < 115
    expected = np.cumsum(compute_pmf(probabilities)[::-1])[::-1]
    assert max(abs(approximate_tail_probability(probabilities, count) - expected[count]) for count in range(200)) < 1e-3


@pytest.mark.parametrize("compute_tail", [compute_tail_probability, approximate_tail_probability])
def test_tail_probability_of_degenerate_distribution_is_zero_or_one(compute_tail):
    assert [round(compute_tail(np.array([1.0, 1.0, 0.0]), count)) for count in range(-1, 5)] == [1, 1, 1, 1, 0, 0]
    assert compute_tail(np.array([0.5]), 2) == compute_tail(np.array([]), 1) == 0


def test_response_time_moments_match_simulation():
    audience = sample_audience(3000)
    times_s = simulate_response_times(audience, 1500)[:, 299]
    mean_s, std_s = audience.time_of_response(300)
    assert mean_s == pytest.approx(times_s.mean(), rel=0.02)
    assert std_s == pytest.approx(times_s.std(), rel=0.1)
    assert audience.time_of_response(2000) is None
