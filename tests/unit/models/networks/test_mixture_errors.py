import numpy as np
import pytest

from ripplecast.models.networks.mixture_errors import MixtureErrors


def test_gain_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(2000, 64, 5))
    noisier_residuals = residuals + 0.5 * rng.normal(size=residuals.shape)  # the true gain is 1 − 1 / 1.25 = 0.2
    stacked = np.stack([residuals, noisier_residuals], axis=2)
    weights = np.tile(np.eye(2)[:, None, None], (1, 2000, 1, 1))
    _, low, high = MixtureErrors(stacked @ stacked.mT).estimate_gain(*weights)[:, 0].T
    assert np.mean((low < 0.2) & (high > 0.2)) == pytest.approx(0.95, abs=0.015)
