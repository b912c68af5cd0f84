"""Selects the phrases that are associated with more or less feedback within groups of efforts.

Each phrase gets a within-group permutation test on normal scores, so that one viral effort cannot produce a
discovery. Forward selection then takes the strongest phrase first, and each must stay significant after adjusting for
those before it: of "behind", "the" and "behind the scenes", only one is reported. A phrase passes only if its
estimate is large, so the estimate is corrected for that selection.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse, special

from ...core.arrays import FloatArray, IndexArray
from .effects import center_by_group, encode_one_hot
from .hypothesis_tests import FALSE_DISCOVERY_RATE, compute_fdr_threshold

_MAX_PHRASES = 100
_Z_OFFSETS = np.linspace(-10, 10, 201)


class PhraseEffect(NamedTuple):
    """A selected phrase: its column in the occurrence matrix, and its effect on the outcome."""

    column: int
    effect: float
    standard_error: float


def select_phrases(occurrences: sparse.csc_array, outcomes: FloatArray, groups: IndexArray) -> list[PhraseEffect]:
    """Return the phrases with a significant effect on `outcomes` within `groups`, in order of selection.

    `occurrences` is a binary matrix of shape (efforts, phrases). Ties go to the lowest column index.
    """
    group_sizes = np.bincount(groups)
    # Σ (x − x̄)² for each phrase and group
    sums_of_squares = (occurrences.T @ encode_one_hot(groups, len(group_sizes))).tocsr()
    sums_of_squares.data *= 1 - sums_of_squares.data / group_sizes[sums_of_squares.indices]
    residuals = center_by_group(outcomes, groups)
    scores = center_by_group(_compute_normal_scores(outcomes, groups), groups)
    null_stds = np.sqrt(sums_of_squares @ _compute_group_variances(scores, groups)) + 1e-9
    z_scores = occurrences.T @ scores / null_stds
    tested_z_scores = z_scores[null_stds > 1e-6]
    candidates = np.flatnonzero(np.abs(z_scores) >= compute_fdr_threshold(tested_z_scores))
    occurrences, sums_of_squares = occurrences[:, candidates], sums_of_squares[candidates]
    null_stds = null_stds[candidates]
    selected: list[PhraseEffect] = []
    while len(candidates) and len(selected) < _MAX_PHRASES:
        abs_z_scores = np.abs(occurrences.T @ scores / null_stds)
        best = int(np.argmax(abs_z_scores >= abs_z_scores.max() - 1e-9))
        # Benjamini–Hochberg again, counting selected phrases only: otherwise the substrings of a true discovery would
        # relax the threshold for false ones.
        threshold = -special.ndtri(FALSE_DISCOVERY_RATE * (len(selected) + 1) / len(tested_z_scores) / 2)
        if abs_z_scores[best] < threshold:
            break
        regressor = center_by_group(occurrences[:, [best]].toarray().ravel(), groups)
        squared_norm = np.sum(regressor**2)  # not `@`: starting BLAS threads takes longer than these sums
        effect = np.sum(regressor * residuals) / squared_norm
        residuals = residuals - effect * regressor
        scores = scores - np.sum(regressor * scores) / squared_norm * regressor
        variance = (sums_of_squares[[best]] @ _compute_group_variances(residuals, groups))[0]
        z_mean, z_std = correct_selection_bias(abs_z_scores[best], threshold)
        corrected_effect, standard_error = (
            effect * z_mean / abs_z_scores[best],
            z_std * np.sqrt(variance) / squared_norm,
        )
        selected.append(PhraseEffect(int(candidates[best]), float(corrected_effect), float(standard_error)))
    return selected


def correct_selection_bias(z_score: float, threshold: float) -> tuple[float, float]:
    """Estimate the mean μ of a unit normal `z_score` that was reported only because |z| ≥ `threshold`.

    Return the mean and standard deviation of the normalised conditional likelihood φ(z − μ) / P(|Z| ≥ threshold | μ).
    """
    means = z_score + _Z_OFFSETS
    likelihood = np.exp(-(_Z_OFFSETS**2) / 2) / (special.ndtr(means - threshold) + special.ndtr(-means - threshold))
    mean = np.average(means, weights=likelihood)
    return float(mean), float(np.sqrt(np.average((means - mean) ** 2, weights=likelihood)))


def _compute_group_variances(centered_values: FloatArray, groups: IndexArray) -> FloatArray:
    return np.asarray(np.bincount(groups, centered_values**2) / np.maximum(np.bincount(groups) - 1, 1))


def _compute_normal_scores(values: FloatArray, groups: IndexArray) -> FloatArray:
    quantile = (pl.col("value").rank() / (pl.len() + 1)).over("group")
    quantiles = pl.DataFrame({"value": values, "group": groups}).select(quantile).to_series().to_numpy()
    return np.asarray(special.ndtri(quantiles))
