import numpy as np
import pytest
from scipy import special, stats

from ripplecast.core.time import DAY_MS, HOUR_MS
from ripplecast.models.analysis.hypothesis_tests import (
    check_periodicity,
    compute_fdr_threshold,
    estimate_exponential,
    estimate_gamma,
    is_fit_rejected,
)


@pytest.mark.parametrize("shift", [0, 3])
def test_fdr_threshold_matches_scipy(shift):
    z_scores = np.random.default_rng(0).normal(np.where(np.arange(300) < 40, shift, 0))
    expected = stats.false_discovery_control(2 * special.ndtr(-np.abs(z_scores))) <= 0.05
    assert ((np.abs(z_scores) >= compute_fdr_threshold(z_scores)) == expected).all()


def test_goodness_of_fit_has_nominal_size_and_sufficient_power():
    rng = np.random.default_rng(0)

    def compute_rejection_rate(samples, estimator):
        return np.mean([is_fit_rejected(sample, estimator, rng) for sample in samples])

    gamma_samples = rng.gamma(0.5, 1000, (300, 80))
    assert 0.02 <= compute_rejection_rate(gamma_samples, estimate_gamma) <= 0.09
    assert compute_rejection_rate(gamma_samples, estimate_exponential) > 0.9
    assert compute_rejection_rate(rng.lognormal(5, 2, (50, 80)), estimate_gamma) > 0.7


def test_periodicity_check_rejects_diurnal_delays_but_not_diurnal_launches():
    rng = np.random.default_rng(0)
    launch_times_ms = (rng.normal(15, 4, 800) * HOUR_MS).astype(int) + DAY_MS * np.arange(1, 801)
    effort_indices = np.repeat(np.arange(800), rng.geometric(0.05, 800))
    delays_ms = rng.gamma(0.7, 4 * HOUR_MS, len(effort_indices)).astype(int)
    result = check_periodicity(launch_times_ms, effort_indices, delays_ms, DAY_MS, 24)
    assert result.p_value > 0.05
    np.testing.assert_allclose(result.observed, result.expected, atol=0.005)
    is_night = (launch_times_ms[effort_indices] + delays_ms) % DAY_MS < 6 * HOUR_MS
    diurnal_delays_ms = delays_ms + 6 * HOUR_MS * is_night
    assert check_periodicity(launch_times_ms, effort_indices, diurnal_delays_ms, DAY_MS, 24).p_value < 1e-6
