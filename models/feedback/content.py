"""The effects of an effort's hashed words and categorical features on its feedback.

One hashed model learns at an eighth of the lifetime, so that it follows a new log or topic quickly. A second learns
from the final count, of which a slow log has seen little by then.
"""

import numpy as np

from ...core.arrays import FloatArray, IntArray
from .features import TrainingExamples
from .hashing import (
    CATEGORICAL_FEATURE_COUNT,
    HASH_TABLE_SIZE,
    FeatureHashes,
    HashedWeights,
    add_experience_features,
    predict_hashed_effects,
    update_hashed_weights,
)
from .timeline import Timeline

CONTENT_TABLE_COUNT = 2
"""The weights of the two models are consecutive tables of `HASH_TABLE_SIZE` rows."""


def predict_content_effects(
    weights: HashedWeights, feature_hashes: FeatureHashes, brand_launch_counts: FloatArray
) -> FloatArray:
    """Return six columns: the two targets of each model, then the words' part of each model's first target.

    `brand_launch_counts` are the numbers of efforts that the brands had launched before.
    """
    all_hashes, word_hashes = add_experience_features(feature_hashes, brand_launch_counts), feature_hashes.copy()
    word_hashes[:, :CATEGORICAL_FEATURE_COUNT] = 0
    tables = weights[:HASH_TABLE_SIZE], weights[HASH_TABLE_SIZE:]
    totals = [predict_hashed_effects(table, all_hashes) for table in tables]
    return np.column_stack([*totals, *(predict_hashed_effects(table, word_hashes)[:, 0] for table in tables)])


def fit_content_effects(
    weights: HashedWeights, examples: TrainingExamples, mean_log_counts: FloatArray, timeline: Timeline
) -> IntArray:
    """Update `weights` in place with `examples`, and return the rows that changed.

    `mean_log_counts` is the mean of log(1 + count) over all recent efforts, by stage.
    """
    early_stage, final_stage = (
        int(timeline.stage_ages_ms.searchsorted(timeline.lifetime_ms // 8)),
        timeline.horizon_count,
    )
    updated_rows = []
    for table, stage in enumerate((early_stage, final_stage)):
        mask = examples.stage == stage
        log_counts = np.log1p(examples.bin_counts[mask].cumsum(axis=1)[:, timeline.stage_bins])
        centered = log_counts - mean_log_counts
        if table == 0:
            targets = [log_counts[:, stage] - examples.prior_mean[mask, stage - 1], centered[:, stage]]
        else:
            targets = [centered[:, stage], centered[:, stage] - centered[:, stage // 2]]
        hashes = add_experience_features(examples.feature_logs.feature_hashes[mask], examples.brand_launch_count[mask])
        offset = table * HASH_TABLE_SIZE
        updated_rows.append(offset + update_hashed_weights(weights[offset:], hashes, np.column_stack(targets)))
    return np.concatenate(updated_rows)
