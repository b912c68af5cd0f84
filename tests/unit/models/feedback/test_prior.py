"""The conjugate update, compared with a simulation."""

import numpy as np
import pytest

from ripplecast.models.feedback.prior import compute_conjugate_forecast


def test_conjugate_forecast_matches_simulated_mean():
    rng = np.random.default_rng(2)
    rates = 20 * rng.exponential(size=400_000)
    early_counts, late_counts = rng.poisson(rates * 0.3), rng.poisson(rates * 0.7)
    forecast = compute_conjugate_forecast(np.log1p([[6, 20]]), np.array([[0.3, 1]]), np.array([9.0]), np.array([1]))
    assert np.expm1(forecast[0]) == pytest.approx([9, 9 + late_counts[early_counts == 9].mean()], rel=0.01)
