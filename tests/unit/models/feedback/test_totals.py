import numpy as np
import pytest
from scipy.special import ndtri

from ripplecast.models.feedback.calibration import PUBLISHED_LEVELS
from ripplecast.models.feedback.totals import CORRELATION, INTERVAL_LEVELS, compute_total_interval


def test_one_uncertain_effort_keeps_its_own_interval():
    quantiles = np.array([[10, 12, 20, 30, 50, 90, 130], [7] * 7])
    assert compute_total_interval(quantiles, np.array([5, 7])).tolist() == [19, 97]


def test_interval_matches_a_direct_simulation_of_log_normal_counts():
    rng = np.random.default_rng(1)
    means, stds = rng.uniform(3, 6, 40), rng.uniform(0.2, 1, 40)
    quantiles = np.expm1(means[:, None] + stds[:, None] * ndtri(PUBLISHED_LEVELS))
    scores = np.sqrt(CORRELATION) * rng.normal(size=(50_000, 1)) + np.sqrt(1 - CORRELATION) * rng.normal(
        size=(50_000, 40)
    )
    expected = np.quantile(np.expm1(means + stds * scores).sum(axis=1), INTERVAL_LEVELS)
    assert compute_total_interval(quantiles, np.zeros(40, int)) == pytest.approx(expected, rel=0.03)
