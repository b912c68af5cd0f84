"""The mean, compared with the totals of simulated counts."""

import numpy as np
import pytest

from ripplecast.models.feedback.mean import compute_mean_statistics, fit_mean_ratio, predict_mean


@pytest.mark.parametrize("std", [0.2, 1.0, 1.5])
def test_means_sum_to_the_actual_total(std):
    rng = np.random.default_rng(1)
    log_counts = rng.uniform(4, 6, 40_000)
    actual = np.expm1(log_counts + rng.normal(0, std, len(log_counts))).clip(3)
    forecast = log_counts, np.full(len(log_counts), 0.8 * std), np.full(len(log_counts), 3)
    ratio = fit_mean_ratio(compute_mean_statistics(*forecast, actual)[:20_000].sum(axis=0))
    assert predict_mean(*forecast, ratio)[20_000:].sum() == pytest.approx(actual[20_000:].sum(), rel=0.1)


def test_one_viral_effort_or_large_scale_has_bounded_influence():
    forecast = np.full(500, np.log1p(10)), np.full(500, 0.1), np.zeros(500)
    ratio = fit_mean_ratio(compute_mean_statistics(*forecast, np.append(np.full(499, 10), 10**9)).sum(axis=0))
    assert 1 < ratio < 1.3
    assert predict_mean(np.log1p(100), 50.0, 0, 1.0) < 200
