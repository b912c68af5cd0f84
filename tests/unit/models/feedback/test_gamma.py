"""Gamma fits and response curves, compared with SciPy."""

import numpy as np
import pytest
from scipy import stats

from ripplecast.models.feedback.gamma import (
    compute_gamma_statistics,
    compute_response_curves,
    fit_gamma,
    shrink_statistics,
)


@pytest.mark.parametrize("shape", [0.08, 0.5, 3, 400])
def test_gamma_fit_matches_scipy(shape):
    delays = np.random.default_rng(0).gamma(shape, 100, 500)
    expected = stats.gamma.fit(delays, floc=0)[::2]
    assert fit_gamma(len(delays), delays.sum(), np.log(delays).sum()) == pytest.approx(expected, rel=1e-6)


def test_gamma_curve_lookup_approximates_exact_cdf():
    rng, ages_s = np.random.default_rng(1), (600, 3600, 86_400, 604_800)
    delays = [rng.gamma(0.5, 10 ** rng.uniform(5, 8), rng.integers(1, 200)) for _ in range(100)]
    statistics = np.array([compute_gamma_statistics(user_delays.astype(int)).sum(axis=0) for user_delays in delays])
    shape, scale = fit_gamma(*shrink_statistics(statistics, statistics.sum(axis=0)))
    exact = stats.gamma.cdf(ages_s, shape[:, None], scale=scale[:, None])
    assert compute_response_curves(statistics, statistics.sum(axis=0), ages_s) == pytest.approx(
        exact / exact[:, -1:], abs=0.03
    )
