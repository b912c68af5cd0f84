"""Ridge regression from a Gram matrix, compared with least squares on the samples."""

import numpy as np
import pytest

from ripplecast.models.feedback.ridge import RidgePrior, create_initial_penalties, solve_ridge


def test_ridge_from_gram_matches_least_squares_and_penalizes_noise():
    rng = np.random.default_rng(3)
    inputs = rng.normal(1, 1, (3000, 6))
    targets = 2 + inputs[:, :2] * [0.8, 0.1] + rng.normal(size=(3000, 2))
    samples = np.column_stack([np.ones(3000), inputs, targets])
    gram, penalties = (samples.T @ samples)[None], create_initial_penalties(1, 7)
    for _ in range(4):
        previous_penalties, (weights, penalties) = penalties, solve_ridge(gram, np.zeros(1, int), penalties)
    design = np.vstack([samples[:, :7], np.diag(np.sqrt([0, *previous_penalties[0]]))])
    expected = np.linalg.lstsq(design, np.vstack([targets, np.zeros((7, 2))]))[0]
    assert weights[0] == pytest.approx(expected, abs=0.005)
    assert penalties[0, 1:].min() > 20 * penalties[0, 0]


def test_ridge_with_prior_matches_least_squares_and_equals_prior_without_examples():
    rng = np.random.default_rng(6)
    inputs, targets = rng.normal(1, 1, (40, 3)), rng.normal(size=(40, 2))
    samples, penalties = np.column_stack([np.ones(40), inputs, targets]), create_initial_penalties(1, 4)
    gram, slopes = np.stack([samples.T @ samples, np.zeros((6, 6))]), np.array([0.5, -1, 2])
    prior = RidgePrior(np.array([0.0, 7]), np.array([slopes] * 2), np.ones((2, 3)), 60.0, 1.0, 1e-9)
    weights, _ = solve_ridge(gram, np.zeros(2, int), penalties, prior)
    design = np.vstack([samples[:, :4], np.diag(np.sqrt([0, *penalties[0]]))])
    expected = np.linalg.lstsq(design, np.append(targets[:, 0], np.sqrt([0, *penalties[0]]) * [0, *slopes]))[0]
    assert weights[0, :, 0] == pytest.approx(expected)
    assert weights[1, :, 0] == pytest.approx([7 - slopes.sum(), *slopes])
