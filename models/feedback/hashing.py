"""A Bayesian linear model over the hashed words and categorical features of an effort.

Each hash has an independent Normal posterior, whose mean and precision every batch of efforts updates.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ...core.arrays import Float32Array, FloatArray, IdArray, IndexArray, IntArray

FeatureHashes = NDArray[np.uint32]
"""Shape (efforts, `HASHES_PER_EFFORT`): the categorical features, then the words. Unused entries are 0."""
HashedWeights = Float32Array
"""For each hash, its posterior mean for each target, then the precision that the data have added to the prior's."""

CATEGORICAL_FEATURE_COUNT = 20
_EXPERIENCE_FEATURE_COUNT = 4  # the last categorical entries, which `add_experience_features` sets
_EXPERIENCE_EDGES = np.array([1, 4, 14, 40])  # in earlier efforts of the brand
_MAX_WORDS, _FORMS_PER_WORD = 45, 4
HASHES_PER_EFFORT = CATEGORICAL_FEATURE_COUNT + _FORMS_PER_WORD * _MAX_WORDS
HASH_TABLE_SIZE = 2**18
_TARGET_COUNT = 2
_CATEGORICAL_VARIANCE, _WORD_VARIANCE = 0.015, 0.07
_SOLVER_ITERATIONS = 6
_MAX_DATA_PRECISION = 30.0  # so that the weight of even the most frequent feature can drift
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_features(
    categorical_ids: IdArray, brands: IdArray, word_rows: IntArray, word_ids: IdArray, stem_ids: IdArray
) -> FeatureHashes:
    """Hash each effort's row of `categorical_ids`, in which 0 is an absent feature, and its words.

    `word_ids` and `stem_ids` are in text order, and `word_rows` gives the effort of each. A word yields four features:
    itself, its stem, the bigram that it ends, and its pairing with the effort's entry of `brands`.
    """
    positions = np.arange(len(word_rows)) - word_rows.searchsorted(word_rows)
    previous_ids = np.where(positions > 0, np.roll(word_ids, 1), np.uint64(1))
    forms = np.stack(
        [word_ids, stem_ids + np.uint64(1), word_ids + 2 * previous_ids, word_ids + 4 * brands[word_rows]], axis=1
    )
    is_included = positions < _MAX_WORDS
    word_hashes = np.zeros((len(categorical_ids), _MAX_WORDS, _FORMS_PER_WORD), np.uint32)
    word_hashes[word_rows[is_included], positions[is_included]] = _hash_ids(forms[is_included])
    distinct_hashes = np.sort(word_hashes.reshape(len(categorical_ids), -1), axis=1)
    distinct_hashes[:, 1:][distinct_hashes[:, 1:] == distinct_hashes[:, :-1]] = 0
    categorical_hashes = np.zeros((len(categorical_ids), CATEGORICAL_FEATURE_COUNT), np.uint32)
    categorical_hashes[:, :-_EXPERIENCE_FEATURE_COUNT] = _hash_ids(categorical_ids) * (categorical_ids > 0)
    return np.hstack([categorical_hashes, distinct_hashes])


def add_experience_features(feature_hashes: FeatureHashes, brand_launch_counts: FloatArray) -> FeatureHashes:
    """Return a copy of `feature_hashes` with the range of `brand_launch_counts`, alone and with the first features.

    New brands differ from established ones, and `brand_launch_counts` is not known until the launch checkpoint.
    """
    ranges = _EXPERIENCE_EDGES.searchsorted(brand_launch_counts, "right").astype(np.uint64)[:, None] + np.uint64(1)
    partners = np.insert(feature_hashes[:, : _EXPERIENCE_FEATURE_COUNT - 1], 0, 1, axis=1).astype(np.uint64)
    extended = feature_hashes.copy()
    columns = slice(CATEGORICAL_FEATURE_COUNT - _EXPERIENCE_FEATURE_COUNT, CATEGORICAL_FEATURE_COUNT)
    extended[:, columns] = _hash_ids(ranges * np.uint64(HASH_TABLE_SIZE) + partners) * (partners > 0)
    return extended


def create_hashed_weights(table_count: int = 1) -> HashedWeights:
    """Return the prior of `table_count` consecutive tables: zero means, and no precision from data."""
    return np.zeros((table_count * HASH_TABLE_SIZE, _TARGET_COUNT + 1), np.float32)


def predict_hashed_effects(weights: HashedWeights, feature_hashes: FeatureHashes) -> FloatArray:
    """Return the posterior mean of each target, for each row of `feature_hashes`."""
    rows, hashes, values = _build_sparse_entries(feature_hashes)
    return np.column_stack(
        [np.bincount(rows, values * means, len(feature_hashes)) for means in weights[hashes, :_TARGET_COUNT].T]
    )


def update_hashed_weights(weights: HashedWeights, feature_hashes: FeatureHashes, targets: FloatArray) -> IntArray:
    """Update `weights` in place with `targets`, of shape (efforts, 2), and return the hashes that were updated.

    The change Δ solves (Λ + XᵀX) Δ = Xᵀ(y − Xw) by preconditioned conjugate gradients; Λ is the diagonal precision.
    """
    effort_count = len(feature_hashes)
    rows, hashes, values = _build_sparse_entries(feature_hashes)
    active, columns = np.unique(hashes, return_inverse=True)
    design = csr_array((values, columns, rows.searchsorted(np.arange(effort_count + 1))), (effort_count, len(active)))
    design_transposed = design.T
    precision = 1 + weights[active, _TARGET_COUNT:].astype(float)
    gram_diagonal = np.bincount(columns, values**2, len(active))[:, None]
    residual = design_transposed @ (targets - design @ weights[active, :_TARGET_COUNT].astype(float))
    change, direction, previous_norm = np.zeros_like(residual), np.zeros_like(residual), np.ones(_TARGET_COUNT)
    for _ in range(_SOLVER_ITERATIONS):
        preconditioned = residual / (precision + gram_diagonal)
        norm = (residual * preconditioned).sum(axis=0) + 1e-30
        direction, previous_norm = preconditioned + direction * (norm / previous_norm), norm
        product = precision * direction + design_transposed @ (design @ direction)
        step_size = norm / ((direction * product).sum(axis=0) + 1e-30)
        change += step_size * direction
        residual -= step_size * product
    weights[active, :_TARGET_COUNT] += change
    weights[active, _TARGET_COUNT:] = np.minimum(precision - 1 + gram_diagonal, _MAX_DATA_PRECISION)
    return active.astype(np.int64)


def _hash_ids(ids: IdArray) -> FeatureHashes:
    buckets = ((ids * _HASH_MULTIPLIER) >> np.uint64(32)) % np.uint64(HASH_TABLE_SIZE - 1)
    return (buckets + np.uint64(1)).astype(np.uint32)


def _build_sparse_entries(feature_hashes: FeatureHashes) -> tuple[IndexArray, FeatureHashes, FloatArray]:
    """Return the row, hash and value of each feature. Values are scaled so that every weight has prior variance 1."""
    rows, columns = np.nonzero(feature_hashes)
    word_counts = np.count_nonzero(feature_hashes[:, CATEGORICAL_FEATURE_COUNT:], axis=1)
    word_variance = _WORD_VARIANCE / np.sqrt(word_counts[rows] + 1)
    variance = np.where(columns < CATEGORICAL_FEATURE_COUNT, _CATEGORICAL_VARIANCE, word_variance)
    return rows, feature_hashes[rows, columns], np.sqrt(variance)
