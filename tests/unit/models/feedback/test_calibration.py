"""Quantiles of residual histograms, compared with sample quantiles."""

import numpy as np
import pytest

from ripplecast.models.feedback.calibration import (
    HISTOGRAM_SHAPE,
    PUBLISHED_INDICES,
    PUBLISHED_LEVELS,
    bin_residuals,
    compute_residual_quantiles,
)


def test_residual_quantiles_match_sample_quantiles():
    residuals = np.random.default_rng(5).gumbel(size=100_000)
    histograms = np.zeros(HISTOGRAM_SHAPE)
    np.add.at(histograms[3], bin_residuals(residuals), 1)
    actual = compute_residual_quantiles(histograms)[3, PUBLISHED_INDICES]
    assert actual == pytest.approx(np.quantile(residuals, PUBLISHED_LEVELS), abs=0.02)
