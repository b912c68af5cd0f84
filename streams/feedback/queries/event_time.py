"""The status of event time: how late the feed is, how often that needed a correction, and any retraining."""

from typing import Literal

import msgspec

from ....core.time import SECOND_MS, format_approximate_duration
from ....models.feedback.delays import compute_delay_quantile
from ....state.storage.store import StoreReader
from ....state.tables.feedback import load_feedback_state
from ....state.tables.retraining import RetrainingState, load_retraining_state
from ...processing.queries import ShardReader, shard_query
from ...processing.status import get_shard_record
from ..drift import is_drift_large

RetrainingPhase = Literal["idle", "pending", "running"]
_PHASES: tuple[RetrainingPhase, ...] = ("idle", "pending", "running")


class EventTimeStatus(msgspec.Struct):
    """Delays are from event time to ingestion, over recent feedback, and None until there is any within the bound."""

    median_delay_s: float | None
    p99_delay_s: float | None
    hold_s: float
    """How long checkpoints wait because the feed is regularly late. They wait at least `lateness_s` in any case."""
    corrections: int
    retraining: RetrainingPhase
    retraining_progress: float | None
    """The share of the stored efforts that a running retraining has replayed."""
    retrainings: int
    """The number of complete retrainings."""

    def list_notes(self, lateness_s: float) -> list[str]:
        """Describe what an operator should know, given the setting `lateness_s`."""
        notes = []
        if self.hold_s > lateness_s:
            hold = format_approximate_duration(round(self.hold_s))
            notes.append(f"Feedback is regularly late, so checkpoints wait {hold} for it.")
        if self.retraining == "pending":
            notes.append("The forecast model will be retrained from the stored history shortly.")
        elif self.retraining == "running":
            notes.append(f"The forecast model is being retrained: {self.retraining_progress:.0%} done.")
        return notes


def get_event_time_status(shard_reader: ShardReader) -> EventTimeStatus:
    """Return the longest delays, the total counts and the least advanced retraining among all feedback shards."""
    statuses = list(shard_reader.query_all_shards(get_shard_event_time_status))
    progress = [status.retraining_progress for status in statuses if status.retraining_progress is not None]
    return EventTimeStatus(
        max((status.median_delay_s for status in statuses if status.median_delay_s is not None), default=None),
        max((status.p99_delay_s for status in statuses if status.p99_delay_s is not None), default=None),
        max(status.hold_s for status in statuses),
        sum(status.corrections for status in statuses),
        max((status.retraining for status in statuses), key=_PHASES.index),
        min(progress, default=None),
        sum(status.retrainings for status in statuses),
    )


@shard_query("feedback.event_time_status")
def get_shard_event_time_status(reader: StoreReader) -> EventTimeStatus:
    """Return the status of this shard."""
    record, state, retraining = get_shard_record(reader), load_feedback_state(reader), load_retraining_state(reader)
    delay = record.watermark.delay
    median_s, p99_s = (
        compute_delay_quantile(delay.histogram, level) / SECOND_MS if delay.histogram else None for level in (0.5, 0.99)
    )
    is_pending = retraining.is_requested or is_drift_large(state, record.ingestion_time_ms)
    progress = round(min(retraining.loaded_effort_count / max(state.counters.efforts, 1), 1), 3)
    return EventTimeStatus(
        median_s,
        p99_s,
        delay.hold_ms / SECOND_MS,
        state.counters.corrections,
        "running" if retraining.is_running else "pending" if is_pending else "idle",
        progress if retraining.is_running else None,
        retraining.completed_count,
    )


@shard_query("feedback.retraining_state")
def get_retraining_state(reader: StoreReader) -> RetrainingState:
    """Return the progress of this shard's retraining."""
    return load_retraining_state(reader)


SHARD_QUERIES = (get_shard_event_time_status, get_retraining_state)
