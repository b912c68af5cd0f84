"""Features between two checkpoints, where the earlier forecast is the prior of a conjugate update.

That update alone treats a burst as a lasting rise, so it has a learned correction too. Its features need only the
counts by age bin, so any past effort yields training examples for the ages before its next horizon.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import FloatArray, IntArray
from .prior import estimate_rate_multiplier
from .timeline import Timeline

INTERIM_FEATURE_COUNT = 14


class InterimFeatures(NamedTuple):
    """The inputs of the interim correction, with one row for each effort."""

    observed: IntArray
    elapsed_share: FloatArray
    """Of the feedback expected between the two checkpoints, the share that is expected by now."""
    baseline: FloatArray
    """The conjugate forecast of log(1 + count), by effort and horizon."""
    features: FloatArray
    """By effort, horizon and feature."""


def build_interim_features(
    cumulative_counts: IntArray,
    stages: IntArray,
    ages_ms: IntArray,
    next_log_counts: FloatArray,
    log_counts: FloatArray,
    stage_positions: FloatArray,
    timeline: Timeline,
) -> InterimFeatures:
    """Describe efforts at `ages_ms`, whose latest checkpoints were at `stages`.

    `cumulative_counts` is by effort and age bin. The latest checkpoint predicted `next_log_counts` for the next
    horizon and `log_counts` for each requested horizon. `stage_positions` is that of `CorrectionModel`.
    """
    rows = np.arange(len(ages_ms))
    start_bins, current_bins = timeline.stage_bins[stages], timeline.bin_edges_ms.searchsorted(ages_ms)
    recent_bins = np.maximum(current_bins - 2, start_bins)
    start_counts, observed = cumulative_counts[rows, start_bins], cumulative_counts[rows, current_bins]
    elapsed_share = (np.interp(ages_ms, timeline.bin_edges_ms, stage_positions) - stages).clip(0, 1)
    next_increment = np.maximum(np.expm1(next_log_counts) - start_counts, 0)
    remaining = np.maximum(np.expm1(log_counts) - (start_counts + next_increment * elapsed_share)[:, None], 0)
    overall_rate = estimate_rate_multiplier(observed - start_counts, next_increment * elapsed_share)
    recent_rate = estimate_rate_multiplier(
        observed - cumulative_counts[rows, recent_bins],
        next_increment * np.maximum(elapsed_share + stages - stage_positions[recent_bins], 0),
    )

    prior_growth, overall_growth, recent_growth = (
        np.log1p(remaining * (rate / (1 + observed))[:, None]) for rate in (1, overall_rate, recent_rate)
    )
    log_count, share = np.log1p(observed)[:, None], elapsed_share[:, None]
    size, observed_growth = np.tanh(log_count / 4), np.tanh(log_count - np.log1p(start_counts)[:, None])
    terms = [np.sqrt(share) * prior_growth, overall_growth - prior_growth, recent_growth - overall_growth]
    interactions = [term * factor for term in terms for factor in (1, share, size)]
    columns = [*interactions, np.sqrt(overall_growth), observed_growth, share, size]
    features = np.stack(np.broadcast_arrays(1.0, *(4 * column for column in columns)), axis=-1)
    return InterimFeatures(observed, elapsed_share, log_count + overall_growth, features)
