"""The effects of an effort's hashed words and categorical features on one series.

There are two tables of `..hashing` weights. One learns from an early horizon, so it follows the news within hours. The
other learns from the horizon at about a day, which says more about the final count.
"""

import numpy as np

from ....core.arrays import BoolArray, FloatArray
from ....core.time import DAY_MS
from ..hashing import FeatureHashes, HashedWeights, create_hashed_weights, predict_hashed_effects, update_hashed_weights
from ..timeline import Timeline
from .launch import SeriesLaunches


def create_effect_weights() -> HashedWeights:
    """Return the prior of the late table, followed by that of the early one."""
    return np.concatenate([create_hashed_weights(), create_hashed_weights()])


def predict_effects(weights: HashedWeights, feature_hashes: FeatureHashes) -> FloatArray:
    """Return the four targets of `fit_effects` for each row of `feature_hashes`."""
    return np.hstack([predict_hashed_effects(table, feature_hashes) for table in np.split(weights, 2)])


def fit_effects(
    weights: HashedWeights,
    feature_hashes: FeatureHashes,
    launches: SeriesLaunches,
    outcomes: FloatArray,
    is_new: BoolArray,
    timeline: Timeline,
) -> None:
    """Update `weights` in place with the `outcomes`, by effort and horizon, that `is_new` marks.

    The targets are residuals of log(1 + count): at the late horizon from the pooled mean, and its increment since the
    early horizon; at the early horizon from the pooled mean, and from the brand's prior.
    """
    late = int(timeline.stage_ages_ms[1:].searchsorted(min(timeline.lifetime_ms, DAY_MS)))
    early, log_counts = late // 2, np.log1p(outcomes)
    residuals, prior_residuals = log_counts - launches.pooled_mean, log_counts - launches.prior_mean
    targets = (
        np.column_stack([residuals[:, late], residuals[:, late] - residuals[:, early]]),
        np.column_stack([residuals[:, early], prior_residuals[:, early]]),
    )
    for table, horizon, table_targets in zip(np.split(weights, 2), (late, early), targets, strict=True):
        if len(rows := np.flatnonzero(is_new[:, horizon])):
            update_hashed_weights(table, feature_hashes[rows], table_targets[rows].astype(float))
