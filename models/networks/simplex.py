"""Minimizes wᵀ G w subject to w ≥ 0 and Σ w = 1, for a stack of matrices G at once.

This is Wolfe's minimum-norm-point algorithm (Mathematical Programming 11, 1976), an active-set method: add the
predictor with the steepest descent, move toward the optimum over the active set, and drop any weight that reaches 0.
"""

import numpy as np

from ...core.arrays import BoolArray, FloatArray

ERROR_TOLERANCE = 1e-10
"""For a matrix of trace 1, errors that differ by less than this are equal."""


def normalize_grams(grams: FloatArray) -> FloatArray:
    """Scale each of `grams` to trace 1, after clipping the slightly negative eigenvalues caused by rounding."""
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    eigenvalues = eigenvalues.clip(0)
    eigenvalues /= eigenvalues.sum(axis=-1, keepdims=True).clip(np.finfo(float).tiny)
    normalized: FloatArray = eigenvectors * eigenvalues[..., None, :] @ eigenvectors.mT
    return normalized


def minimize_on_simplex(grams: FloatArray, allowed: BoolArray) -> FloatArray:
    """Return the optimal weights, matrix × predictor, for `grams` from `normalize_grams`.

    Only predictors for which `allowed` (matrix × predictor) is true get weight. Of equally good ones, the first does.
    """
    matrix_count, predictor_count = allowed.shape
    penalties = np.where(allowed, np.arange(predictor_count) * ERROR_TOLERANCE / predictor_count, np.inf)
    weights: FloatArray = np.eye(predictor_count)[(grams.diagonal(axis1=1, axis2=2) + penalties).argmin(axis=1)]
    is_active, pending = weights > 0, np.arange(matrix_count)
    for _ in range(20 * predictor_count):  # convergence takes about two iterations for each active weight
        if not len(pending):
            break
        pending_grams = grams[pending]
        updated, is_full_step = _step_toward_optimum(pending_grams, weights[pending], is_active[pending])
        half_gradients = np.einsum("nij,nj->ni", pending_grams, updated)
        errors = (half_gradients * updated).sum(axis=1, keepdims=True)
        slopes = np.where(updated > 0, np.inf, half_gradients - errors + penalties[pending])
        can_descend = is_full_step & (slopes.min(axis=1) < -ERROR_TOLERANCE)
        weights[pending], is_active[pending] = updated, updated > 0
        is_active[pending[can_descend], slopes[can_descend].argmin(axis=1)] = True
        pending = pending[can_descend | ~is_full_step]
    return weights


def _step_toward_optimum(grams: FloatArray, weights: FloatArray, is_active: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Move `weights` toward the optimum over the active set while all stay ≥ 0. Also return which reached it."""
    identity = np.eye(weights.shape[1])
    is_active_pair = is_active[:, :, None] & is_active[:, None, :]
    system = np.where(is_active_pair, grams + 1 + ERROR_TOLERANCE / 1000 * identity, identity)
    target = np.linalg.solve(system, is_active[..., None].astype(float))[..., 0]
    target /= target.sum(axis=1, keepdims=True)
    max_steps = np.divide(weights, weights - target, where=target < 0, out=np.full_like(target, np.inf))
    step_size = max_steps.min(axis=1, keepdims=True).clip(max=1)
    return np.where(max_steps == step_size, 0, weights + step_size * (target - weights)), step_size[:, 0] == 1
