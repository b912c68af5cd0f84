"""Measures how far late events have moved the model from that of an ordered replay, and decides when to retrain.

A retraining costs in proportion to the history. It is due when the drift is a fixed share of the history, so its
amortized cost is proportional to the efforts that late events have touched.
"""

from collections import Counter

import numpy as np

from ...core.arrays import IntArray
from ...core.time import DAY_MS, MINUTE_MS, SECOND_MS
from ...state.tables.feedback import FeedbackShardState
from .batch import EffortBatch

_MAX_DRIFT_SHARE, _MIN_DRIFT = 0.02, 1.0
_MAX_BRAND_SHARE, _MIN_BRAND_EFFORTS = 0.2, 10
_SETTLE_TIME_MS, _MAX_SETTLE_TIME_MS = 5 * SECOND_MS, 5 * MINUTE_MS


def record_drift(state: FeedbackShardState, effort_weight: float, ingestion_time_ms: int | None) -> None:
    """Add `effort_weight`, in the unit of `ModelDrift.effort_weight`, to the drift of `state`."""
    if effort_weight:
        drift = state.drift
        drift.effort_weight += effort_weight
        drift.changed_at_ms = ingestion_time_ms or 0
        drift.started_at_ms = drift.started_at_ms or drift.changed_at_ms


def record_missed_efforts(batch: EffortBatch, indices: IntArray, ingestion_time_ms: int | None) -> None:
    """Record that the model has missed the efforts at `indices`, or has learned from them wrongly."""
    record_drift(batch.state, len(indices), ingestion_time_ms)
    drift = batch.state.drift
    if not len(indices) or drift.has_stale_brand:
        return
    new_counts = Counter(batch.records.brand[indices].tolist())
    launch_counts = batch.layout.trends.load(batch.store, np.array(list(new_counts), np.uint64)).launch_count
    for (brand, new_count), launch_count in zip(new_counts.items(), launch_counts.tolist(), strict=True):
        missed_count = drift.missed_counts[brand] = drift.missed_counts.get(brand, 0) + new_count
        drift.has_stale_brand |= missed_count >= max(_MIN_BRAND_EFFORTS, _MAX_BRAND_SHARE * launch_count)
    if drift.has_stale_brand:
        drift.missed_counts.clear()


def is_drift_large(state: FeedbackShardState, ingestion_time_ms: int | None = None) -> bool:
    """Return whether the drift justifies a retraining. It weighs more with each day of ingestion time that it lasts."""
    drift = state.drift
    age_days = (ingestion_time_ms - drift.started_at_ms) / DAY_MS if ingestion_time_ms and drift.started_at_ms else 0
    threshold = max(_MAX_DRIFT_SHARE * state.counters.efforts, _MIN_DRIFT)
    return drift.has_stale_brand or drift.effort_weight * max(age_days, 1) >= threshold


def poll_drift(state: FeedbackShardState, ingestion_time_ms: int) -> bool:
    """Return whether a retraining should start now: the drift is large, and a backfill has had time to end."""
    drift = state.drift
    if not is_drift_large(state, ingestion_time_ms):
        return False
    drift.due_at_ms = drift.due_at_ms or ingestion_time_ms
    return ingestion_time_ms >= min(drift.changed_at_ms + _SETTLE_TIME_MS, drift.due_at_ms + _MAX_SETTLE_TIME_MS)
