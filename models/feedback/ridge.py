"""Ridge regression from Gram matrices, which add across batches and shards.

Each feature's penalty maximises the marginal likelihood (MacKay's automatic relevance determination), by one
fixed-point iteration at each fit. An uninformative feature is shrunk to zero, and an informative one hardly at all.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from ...core.arrays import FloatArray, IntArray

_INITIAL_PENALTY, _HYPERPRIOR_WEIGHT = 60.0, 0.4  # the hyperprior pulls each penalty toward its initial value
_MIN_PENALTY, _INTERCEPT_PENALTY = 0.5, 3.0


class RidgePrior(NamedTuple):
    """What the regression of the first target is shrunk toward, by problem, in place of zero."""

    target_means: FloatArray
    slopes: FloatArray
    """By problem and feature, without the intercept."""
    feature_means: FloatArray
    """Where the prediction of a problem without examples equals its target mean, in the shape of `slopes`."""
    penalty: float
    """The mode of the hyperprior of the penalties."""
    hyperprior_weight: float
    intercept_penalty: float


def create_initial_penalties(group_count: int, feature_count: int) -> FloatArray:
    """Return a penalty for each group and feature. `feature_count` includes the intercept, which gets none."""
    return np.full((group_count, feature_count - 1), _INITIAL_PENALTY)


def solve_ridge(
    gram: FloatArray, groups: IntArray, penalties: FloatArray, prior: RidgePrior | None = None
) -> tuple[FloatArray, FloatArray]:
    """Solve a stack of problems. Return the weights, by problem, feature and target, and the updated `penalties`.

    The columns of each matrix of `gram` are the intercept, the other features and two targets, of which the first
    tunes the penalties. `groups` gives each problem's row of `penalties`.
    """
    sample_weight, totals = gram[:, :1, :1], gram[:, 1:, :1]
    means = totals / np.maximum(sample_weight, 1e-9)
    centered = gram[:, 1:, 1:] - totals * means.transpose(0, 2, 1)
    problem_penalties, moments = penalties[groups], centered[:, :-2, -2:]
    target_totals, feature_means = totals[:, -2:].transpose(0, 2, 1).copy(), means[:, :-2].transpose(0, 2, 1)
    prior_slopes, sum_of_squares = np.zeros_like(moments), centered[:, -2, -2]
    penalty, hyperprior_weight, intercept_penalty = _INITIAL_PENALTY, _HYPERPRIOR_WEIGHT, _INTERCEPT_PENALTY
    if prior:
        penalty, hyperprior_weight, intercept_penalty = prior.penalty, prior.hyperprior_weight, prior.intercept_penalty
        target_totals[:, 0, 0] += intercept_penalty * prior.target_means
        feature_means = np.where(sample_weight > 0, feature_means, prior.feature_means[:, None])
        prior_slopes[..., 0] = prior.slopes
        explained = centered[:, :-2, :-2] @ prior_slopes  # from here on, the target is the prior's residual
        sum_of_squares = sum_of_squares + (prior_slopes * (explained - 2 * moments))[..., 0].sum(axis=1)
        moments = moments - explained
    factors = _invert_cholesky_factors(centered[:, :-2, :-2], problem_penalties)
    slopes = factors.transpose(0, 2, 1) @ (factors @ moments)
    intercepts = target_totals / (sample_weight + intercept_penalty) - feature_means @ (prior_slopes + slopes)

    residual_sum_of_squares = sum_of_squares - (slopes * moments)[..., 0].sum(axis=1)
    noise_variance = (np.maximum(residual_sum_of_squares, 0) + 0.01) / (sample_weight[:, 0, 0] + 1)
    degrees_of_freedom = 1 - problem_penalties * np.einsum("pij,pij->pj", factors, factors)
    membership = np.arange(len(penalties))[:, None] == groups
    signal = membership @ (slopes[..., 0] ** 2 / noise_variance[:, None]) + hyperprior_weight / penalty
    updated_penalties = np.maximum((membership @ degrees_of_freedom + hyperprior_weight) / signal, _MIN_PENALTY)
    return np.concatenate([intercepts, prior_slopes + slopes], axis=1), updated_penalties


def _invert_cholesky_factors(matrices: FloatArray, diagonals: FloatArray) -> FloatArray:
    """For each of `matrices` plus its row of `diagonals`, return the R for which RᵀR is the inverse."""
    regularized = matrices.copy()
    np.einsum("pii->pi", regularized)[:] += diagonals
    factors = regularized.transpose(0, 2, 1)  # Fortran order, so that LAPACK works in place
    for factor in factors:
        dpotrf(factor, lower=True, overwrite_a=True)
        dtrtri(factor, lower=True, overwrite_c=True)
    return factors
