"""Stream-wide statistics: event counters, orphaned feedback and running forecast accuracy."""

from collections import Counter

import msgspec
import numpy as np
import polars as pl

from ....core.time import SECOND_MS
from ....state.storage.store import StoreReader
from ....state.tables.feedback import FeedbackCounters, load_feedback_state
from ....state.tables.forecaster import SCORE_UNIT
from ....state.tables.orphans import scan_orphans
from ...processing.queries import ShardReader, shard_query
from ..layout import load_layout
from ..orphans import build_orphan_rejects
from ..repository import ModelRepository


class RunningAccuracy(msgspec.Struct):
    """The accuracy at the last horizon of the forecasts made at age `age_s`, over recently finished efforts."""

    age_s: int
    effort_count: int
    mean_squared_error: float
    """The mean squared error of log(1 + count)."""
    coverage: float
    """The share of final counts between the 0.1 and 0.9 quantiles, inclusive."""
    share_below: float
    share_above: float


def get_feedback_counters(shard_reader: ShardReader) -> dict[str, int]:
    """Return each field of `FeedbackCounters`, summed over all shards."""
    totals: Counter[str] = Counter()
    for counters in shard_reader.query_all_shards(load_shard_counters):
        totals.update(msgspec.structs.asdict(counters))
    return dict(totals)


def get_orphan_rejects(shard_reader: ShardReader) -> pl.DataFrame:
    """Return a reject row for each response whose effort has not arrived."""
    return pl.concat(shard_reader.query_all_shards(load_shard_orphans))


def get_running_accuracy(shard_reader: ShardReader) -> list[RunningAccuracy]:
    """Return the accuracy for each checkpoint age, over all shards. The list is empty until an effort finishes."""
    scores = np.array(list(shard_reader.query_all_shards(load_shard_scores)))
    ages_s, totals = scores[0, :, 0].tolist(), scores[..., 1:].sum(axis=0).tolist()
    return [
        RunningAccuracy(
            age_s=age_s,
            effort_count=effort_count,
            mean_squared_error=squared_error / SCORE_UNIT / effort_count,
            coverage=1 - (below_count + above_count) / effort_count,
            share_below=below_count / effort_count,
            share_above=above_count / effort_count,
        )
        for age_s, (effort_count, squared_error, below_count, above_count) in zip(ages_s, totals, strict=True)
        if effort_count
    ]


@shard_query("feedback.tally")
def load_shard_counters(reader: StoreReader) -> FeedbackCounters:
    """Load this shard's event counters."""
    return load_feedback_state(reader).counters


@shard_query("feedback.orphans")
def load_shard_orphans(reader: StoreReader) -> pl.DataFrame:
    """Load this shard's orphaned responses as reject rows."""
    return build_orphan_rejects((group for _, group in scan_orphans(reader)), "is in the log")


@shard_query("feedback.running_scores")
def load_shard_scores(reader: StoreReader) -> np.ndarray:
    """Load a row for each stage: its age in seconds, then its entry of `TrainingState.scores`."""
    layout = load_layout(reader)
    ages_s = layout.timeline.stage_ages_ms[:-1] // SECOND_MS
    return np.column_stack([ages_s, ModelRepository(reader, layout).state.scores])


SHARD_QUERIES = (load_shard_counters, load_shard_orphans, load_shard_scores)
