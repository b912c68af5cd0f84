"""Hashed feature weights, compared with Gaussian process regression."""

import numpy as np
import pytest

from ripplecast.models.feedback.hashing import (
    HASHES_PER_EFFORT,
    create_hashed_weights,
    predict_hashed_effects,
    update_hashed_weights,
)


def test_hashed_weights_equal_exact_posterior_mean():
    rng = np.random.default_rng(4)
    hashes, targets = np.zeros((40, HASHES_PER_EFFORT), np.uint32), rng.normal(size=(40, 2))
    hashes[:, 0], hashes[:, 1] = rng.integers(1, 4, 40), rng.integers(4, 7, 40)
    weights = create_hashed_weights()
    update_hashed_weights(weights, hashes, targets)
    kernel = 0.015 * (hashes[:, None, :2] == hashes[:, :2]).sum(axis=2)
    expected = kernel @ np.linalg.solve(kernel + np.eye(40), targets)
    assert predict_hashed_effects(weights, hashes) == pytest.approx(expected, abs=1e-5)
