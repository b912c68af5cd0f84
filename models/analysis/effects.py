"""The effect of each categorical feature on an effort's log feedback, and the best combination of levels.

The model is Bayesian linear regression: outcome = group intercept + one effect per feature + noise. The effects of a
feature share a prior whose variance is estimated (empirical Bayes), which shrinks the effects of rare levels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ...core.arrays import FloatArray, IndexArray

# The hyperprior adds three pseudo-levels with effects of this size. Without it, a binary feature's prior variance
# would be estimated from the one effect that it is meant to shrink.
_HYPERPRIOR_STD, _HYPERPRIOR_LEVEL_COUNT = 0.25, 3
_EM_ITERATIONS = 30


class CategoricalFeature(NamedTuple):
    """One feature of all efforts: `codes` has shape (efforts,) and values in [0, `level_count`)."""

    codes: IndexArray
    level_count: int
    is_cyclic: bool = False
    """Adjacent levels, such as hours, have correlated priors."""
    has_reference_level: bool = False
    """Effects are contrasts with level 0, instead of with the mean over efforts."""


class EffectEstimates(NamedTuple):
    """The posterior means and standard deviations of each feature's effects, by level, and each effort's residual."""

    effects: list[FloatArray]
    standard_errors: list[FloatArray]
    residuals: FloatArray


def center_by_group(values: FloatArray, groups: IndexArray) -> FloatArray:
    """Subtract from each of `values` the mean of its group; `groups` holds the group codes."""
    return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def encode_one_hot(codes: IndexArray, level_count: int) -> sparse.csr_array:
    """Return the indicator matrix of `codes`, of shape (len(`codes`), `level_count`)."""
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), level_count))


def fit_effects(outcomes: FloatArray, groups: IndexArray, features: Sequence[CategoricalFeature]) -> EffectEstimates:
    """Regress `outcomes`, of shape (efforts,), on `features`, with an intercept for each group code in `groups`."""
    design = sparse.hstack([encode_one_hot(feature.codes, feature.level_count) for feature in features], format="csr")
    group_sizes = np.bincount(groups)
    group_totals = encode_one_hot(groups, len(group_sizes)).T @ design
    gram = (design.T @ design - group_totals.T @ sparse.diags_array(1 / group_sizes) @ group_totals).toarray()
    target = center_by_group(outcomes, groups)
    offsets = np.cumsum([0, *(feature.level_count for feature in features)])
    blocks = [slice(start, start + feature.level_count) for start, feature in zip(offsets, features, strict=False)]
    mean, covariance = _estimate_posterior(
        gram,
        moment=design.T @ target,
        sum_of_squares=float(target @ target),
        degrees_of_freedom=len(groups) - len(group_sizes),
        blocks=blocks,
        precisions=[_build_prior_precision(feature) for feature in features],
    )
    contrasts = [(_build_contrasts(feature), block) for feature, block in zip(features, blocks, strict=True)]
    return EffectEstimates(
        effects=[matrix @ mean[block] for matrix, block in contrasts],
        standard_errors=[
            np.sqrt(np.abs(np.diag(matrix @ covariance[block, block] @ matrix.T))) for matrix, block in contrasts
        ],
        residuals=target - center_by_group(design @ mean, groups),
    )


def estimate_level_prior(feature: CategoricalFeature) -> FloatArray:
    """Return δ of Equation 3.1: the relative frequencies of the levels of `feature`, with a pseudocount of 0.5."""
    counts = np.bincount(feature.codes, minlength=feature.level_count) + 0.5
    return np.asarray(counts / counts.sum())


def find_best_levels(
    effects: Sequence[FloatArray],
    priors: Sequence[FloatArray],
    log_top_probability: Callable[[FloatArray], FloatArray],
) -> list[int]:
    """Return the level of each feature in the effort E that maximises P(top feedback | E) · P(E | δ).

    This is Equation 3.1 of Xie et al. (SDM 2013). `effects` and `priors` hold one array per feature, indexed by level.
    `log_top_probability` must be increasing in the total effect. Both the total effect and log P(E | δ) are sums over
    features and the objective increases with both, so searching their Pareto front is exact and far cheaper than
    enumerating every E.
    """
    total_effects, log_priors, levels = np.zeros(1), np.zeros(1), np.zeros((1, 0), int)
    for effect, prior in zip(effects, priors, strict=True):
        total_effects = np.add.outer(total_effects, effect).ravel()
        log_priors = np.add.outer(log_priors, np.log(prior)).ravel()
        order = np.lexsort((-log_priors, -total_effects))
        front = order[np.diff(np.maximum.accumulate(log_priors[order]), prepend=-np.inf) > 0]
        parent_rows, new_levels = np.divmod(front, len(effect))
        total_effects, log_priors = total_effects[front], log_priors[front]
        levels = np.column_stack([levels[parent_rows], new_levels])
    return [int(level) for level in levels[np.argmax(log_top_probability(total_effects) + log_priors)]]


def _estimate_posterior(
    gram: FloatArray,
    *,
    moment: FloatArray,
    sum_of_squares: float,
    degrees_of_freedom: int,
    blocks: list[slice],
    precisions: list[FloatArray],
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean and covariance, fitting the noise and prior variances by expectation–maximisation."""
    noise_variance = sum_of_squares / degrees_of_freedom + 1e-6
    prior_variances = np.full(len(blocks), _HYPERPRIOR_STD**2)
    level_counts = np.array([len(precision) for precision in precisions])
    for _ in range(_EM_ITERATIONS):
        prior_precision = linalg.block_diag(
            *(precision / variance for precision, variance in zip(precisions, prior_variances, strict=True))
        )
        covariance = np.linalg.inv(gram / noise_variance + prior_precision)
        mean = covariance @ moment / noise_variance
        second_moment = covariance + np.outer(mean, mean)
        squared_error = float(sum_of_squares - 2 * mean @ moment + np.sum(gram * second_moment))
        noise_variance = squared_error / degrees_of_freedom + 1e-6
        squared_norms = np.array(
            [
                np.sum(precision * second_moment[block, block])
                for precision, block in zip(precisions, blocks, strict=True)
            ]
        )
        prior_variances = (squared_norms + _HYPERPRIOR_LEVEL_COUNT * _HYPERPRIOR_STD**2) / (
            level_counts + _HYPERPRIOR_LEVEL_COUNT
        )
    return mean, covariance


def _build_prior_precision(feature: CategoricalFeature) -> FloatArray:
    identity = np.eye(feature.level_count)
    if not feature.is_cyclic:
        return identity
    angles = 2 * np.pi * np.arange(feature.level_count) / feature.level_count
    periodic_kernel = np.exp(4 * (np.cos(angles[:, None] - angles) - 1))
    return np.asarray(np.linalg.inv(0.9 * periodic_kernel + 0.1 * identity), np.float64)


def _build_contrasts(feature: CategoricalFeature) -> FloatArray:
    identity = np.eye(feature.level_count)
    frequencies = np.bincount(feature.codes, minlength=feature.level_count) / len(feature.codes)
    return np.asarray(identity - (identity[0] if feature.has_reference_level else frequencies))
