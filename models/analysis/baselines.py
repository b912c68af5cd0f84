"""Baseline forecasters that the model is scored against.

The two count baselines take arrays of shape (efforts,), sorted by launch time. `observed_counts` and `final_counts`
are the counts at the forecast's age and at its horizon. `matured_counts[i]` is the number of efforts that had reached
the horizon when effort i reached the age. Effort i is predicted from those alone, so no future label leaks.

`QuintileDiscretizer` and the SVM implement the evaluation protocol of Xie et al. (SDM 2013), section 4.2.
"""

from itertools import combinations

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ...core.arrays import FloatArray, IndexArray

_BRAND_WINDOW_SIZE = 100  # efforts
_MIN_BRAND_EFFORTS = 20
_SVM_C = 0.1
_MAX_NEWTON_ITERATIONS = 20


def predict_szabo_huberman(
    observed_counts: FloatArray, final_counts: FloatArray, matured_counts: IndexArray
) -> FloatArray:
    """Scale 1 + `observed_counts` by the geometric mean growth of the matured efforts (Szabo and Huberman, 2010)."""
    log_growth = np.log1p(final_counts) - np.log1p(observed_counts)
    mean_log_growth = _compute_prefix_sums(log_growth)[matured_counts] / np.maximum(matured_counts, 1)
    return np.expm1(np.log1p(observed_counts) + mean_log_growth)


def predict_static(
    observed_counts: FloatArray, final_counts: FloatArray, matured_counts: IndexArray, brands: IndexArray
) -> FloatArray:
    """Add to `observed_counts` the brand's mean final count times the fraction that typically arrives later.

    `brands` holds each effort's brand code. A brand with no matured effort uses the mean of all brands.
    """
    final_totals = _compute_prefix_sums(final_counts)[matured_counts]
    remaining_fraction = 1 - _compute_prefix_sums(observed_counts)[matured_counts] / np.maximum(final_totals, 1)
    order = np.argsort(brands, kind="stable")
    sort_keys = brands[order] * len(brands) + order
    stop = sort_keys.searchsorted(brands * len(brands) + matured_counts)
    start = np.maximum(sort_keys.searchsorted(brands * len(brands)), stop - _BRAND_WINDOW_SIZE)
    brand_sums = _compute_prefix_sums(final_counts[order])
    brand_means = (brand_sums[stop] - brand_sums[start]) / np.maximum(stop - start, 1)
    global_means = final_totals / np.maximum(matured_counts, 1)
    return np.asarray(observed_counts + remaining_fraction * np.where(stop > start, brand_means, global_means))


def _compute_prefix_sums(values: FloatArray) -> FloatArray:
    return np.append(0.0, np.cumsum(values))


class QuintileDiscretizer:
    """Maps a count to its quintile (0 to 4) within the brand, and a quintile back to its median count.

    A brand with fewer than `_MIN_BRAND_EFFORTS` training efforts uses the quintiles of all brands pooled.
    """

    def __init__(self, counts: FloatArray, brands: IndexArray) -> None:
        """Fit the quintiles to the training `counts` and their brand codes `brands`, both of shape (efforts,)."""
        self._fitted_brands = np.flatnonzero(np.bincount(brands) >= _MIN_BRAND_EFFORTS)
        quantiles = [pl.col("count").quantile(decile / 10, "linear").alias(str(decile)) for decile in range(1, 10)]
        training = pl.DataFrame({"count": counts, "brand": brands})
        by_brand = training.filter(np.isin(brands, self._fitted_brands)).group_by("brand").agg(quantiles)
        deciles = pl.concat([by_brand.sort("brand").drop("brand"), training.select(quantiles)]).to_numpy()
        self._medians, self._boundaries = deciles[:, ::2], deciles[:, 1::2]

    def transform(self, counts: FloatArray, brands: IndexArray) -> IndexArray:
        """Return the quintile of each of `counts` within the corresponding brand of `brands`."""
        return np.asarray((counts[:, None] > self._boundaries[self._find_rows(brands)]).sum(axis=1))

    def inverse_transform(self, quintiles: IndexArray, brands: IndexArray) -> FloatArray:
        """Return the median count of each of `quintiles` within the corresponding brand of `brands`."""
        return np.asarray(self._medians[self._find_rows(brands), quintiles])

    def _find_rows(self, brands: IndexArray) -> IndexArray:
        pooled_row = len(self._fitted_brands)
        return np.where(np.isin(brands, self._fitted_brands), self._fitted_brands.searchsorted(brands), pooled_row)


def predict_svm_classes(x_train: sparse.csr_array, y_train: IndexArray, x_test: sparse.csr_array) -> IndexArray:
    """Fit linear SVMs to the rows of `x_train` and their classes `y_train`, and classify the rows of `x_test`.

    Voting is one-versus-one: under one-versus-rest, a middle class would almost never be predicted.
    """
    classes = np.unique(y_train)
    votes = np.zeros((x_test.shape[0], len(classes)))
    for (negative_index, negative), (positive_index, positive) in combinations(enumerate(classes), 2):
        rows = np.flatnonzero((y_train == negative) | (y_train == positive))
        margins = x_test @ fit_svm_weights(x_train[rows], np.where(y_train[rows] == positive, 1.0, -1.0))
        vote = np.sign(margins) + np.tanh(margins) / 10  # the margins only break ties
        votes[:, negative_index] -= vote
        votes[:, positive_index] += vote
    return np.asarray(classes[votes.argmax(axis=1)])


def fit_svm_weights(features: sparse.csr_array, labels: FloatArray) -> FloatArray:
    """Minimise liblinear's objective ½‖w‖² + C Σ max(0, 1 − y w·x)² for `features` (n, d) and `labels` (±1).

    Each Newton iteration is a ridge regression on the support vectors; it converges when their set is unchanged.
    """
    # scikit-learn's LinearSVC gives the same scores and saves 0.05 s of the 1.05 s that scoring 2,400 efforts takes,
    # but importing it costs 0.56 s.
    is_support = np.ones(len(labels), bool)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        support_vectors = features[np.flatnonzero(is_support)]
        hessian = support_vectors.T @ support_vectors + sparse.eye_array(support_vectors.shape[1]) / (2 * _SVM_C)
        # A dense solve is slower at this size, because of LAPACK's threading overhead.
        weights: FloatArray = spsolve(hessian.tocsc(), support_vectors.T @ labels[is_support])
        was_support, is_support = is_support, labels * (features @ weights) < 1
        if (was_support == is_support).all():
            break
    return weights
