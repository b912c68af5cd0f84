"""The squared error of every mixture of the predictors, with confidence intervals, from one pass over the users.

Weights w that sum to 1 have the residual Σ wᵢ (xᵢ − y), so their error is wᵀ G w, where G is the Gram matrix of the
predictors' residuals. G is accumulated separately for random groups of users, and the variance between the groups
gives the standard error of any comparison. Ids are hashes, so a range of consecutive ids is a random group.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit  # not `scipy.stats.t`: importing `scipy.stats` adds about 0.4 s to every replay

from ...core.arrays import AnyFloatArray, FloatArray
from .kernels import accumulate_gram, add_scaled_rows, to_csr_arrays
from .predictors import PredictorBatch

_MAX_GROUP_COUNT = 64


@dataclass(frozen=True)
class MixtureErrors:
    """The errors of one period. Weights are ad set × mixture × predictor, and results start with ad set × mixture."""

    group_grams: FloatArray
    """Ad set × group × predictor × predictor."""

    @property
    def grams(self) -> FloatArray:
        """G over all users, ad set × predictor × predictor."""
        grams: FloatArray = self.group_grams.sum(axis=1)
        return grams

    def compute_group_errors(self, weights: FloatArray) -> FloatArray:
        """Return each group's contribution to the mean squared error of `weights`, along a last axis."""
        ad_set_count, group_count, predictor_count, _ = self.group_grams.shape
        products = weights @ self.group_grams.reshape(ad_set_count, -1, predictor_count).mT
        half_gradients = products.reshape(ad_set_count, -1, group_count, predictor_count)
        errors: FloatArray = np.einsum("amgp,amp->amg", half_gradients, weights)
        return errors.clip(0)

    def compute_z_scores(self, weights: FloatArray, baseline_weights: FloatArray) -> FloatArray:
        """Return the error of `baseline_weights` minus that of `weights`, in standard errors."""
        reductions = self.compute_group_errors(baseline_weights) - self.compute_group_errors(weights)
        group_count = reductions.shape[-1]
        standard_errors = np.sqrt(reductions.var(axis=-1) * group_count**2 / max(group_count - 1, 1))
        z_scores: FloatArray = reductions.sum(axis=-1) / np.where(standard_errors > 0, standard_errors, np.inf)
        return z_scores

    def estimate_gain(self, weights: FloatArray, baseline_weights: FloatArray) -> FloatArray:
        """Return 1 − (error of `weights`) / (error of `baseline_weights`), with its 95% interval over users.

        The last axis is (gain, low, high).
        """
        baseline_errors = self.compute_group_errors(baseline_weights)
        is_comparable = ((weights != baseline_weights).any(axis=-1) & baseline_errors.any(axis=-1))[..., None]
        ratio, low, high = estimate_ratio(
            self.compute_group_errors(weights), np.where(is_comparable, baseline_errors, 1)
        )
        return np.where(is_comparable, 1 - np.stack([ratio, high, low], axis=-1), 0)


def compute_mixture_errors(batches: Iterable[PredictorBatch], true_shares: csr_array) -> MixtureErrors:
    """Accumulate the Gram matrices of the residuals of `batches` against `true_shares` (user × ad set)."""
    user_count, batch_grams = true_shares.shape[0], []
    group_bounds = np.linspace(0, user_count, min(_MAX_GROUP_COUNT, user_count) + 1).round().astype(int).tolist()
    targets, minus_ones = to_csr_arrays(true_shares), np.full(user_count, -1, np.float32)
    for batch in batches:
        predictor_count = len(batch.predictors)
        lower_triangles = np.zeros((len(group_bounds) - 1, predictor_count, predictor_count, len(batch.population)))
        for gram, group in zip(lower_triangles, pairwise(group_bounds), strict=True):
            for tile, residuals in batch.iter_tiles(range(*group)):
                for predictions in residuals:
                    add_scaled_rows(targets, minus_ones, batch.columns.start, tile.start, predictions)
                accumulate_gram(gram, residuals)
        batch_grams.append(np.moveaxis(lower_triangles, -1, 0) / user_count)
        del batch  # its page sums are large, and the next batch is allocated before the name is rebound
    grams = np.ascontiguousarray(np.concatenate(batch_grams))
    rows, columns = np.triu_indices(grams.shape[-1], 1)
    grams[..., rows, columns] = grams[..., columns, rows]
    return MixtureErrors(grams)


def estimate_ratio(numerators: AnyFloatArray, denominators: AnyFloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return Σ `numerators` / Σ `denominators` along the last axis, and the bounds of its 95% interval.

    The interval uses the delta method, and assumes that the pairs along that axis are independent.
    """
    total, sample_size = denominators.sum(axis=-1), denominators.shape[-1]
    ratio = numerators.sum(axis=-1) / total
    if sample_size < 2:  # the variance is unknown, so the interval must include both 0 and 1
        return ratio, np.zeros_like(ratio), np.maximum(2 * ratio, 1)
    variance = np.var(numerators - ratio[..., None] * denominators, axis=-1, ddof=1)
    standard_error = np.sqrt(sample_size * variance) / total
    margin = stdtrit(sample_size - 1, 0.975) * standard_error
    return ratio, np.maximum(ratio - margin, 0), ratio + margin
