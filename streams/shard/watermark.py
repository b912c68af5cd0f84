"""A shard's event-time watermark, computed from its journal alone, so that a rebuild sees the same times."""

from ...core.time import MIN_TIMESTAMP_MS
from ...state.tables.shard import WatermarkState
from ..schema.journal import JournalBlock

_HISTORY_RESOLUTION_MS = 250
_HISTORY_RETENTION_MS = 60_000


def advance_watermark(state: WatermarkState, block: JournalBlock, lateness_ms: int, idle_timeout_ms: int) -> int:
    """Update `state` from `block.progress` and return the new watermark, in Unix milliseconds.

    A partition's watermark is the maximum event time read from it. A partition that has delivered nothing for
    `idle_timeout_ms` also follows the others: it reaches the maximum event time of `idle_timeout_ms` earlier, plus the
    wall-clock time elapsed since. The result is the lowest partition watermark minus `lateness_ms + 1`, and at least
    the learned hold behind the ingestion time. It never decreases.
    """
    now_ms = block.ingestion_time_ms
    event_times = {  # an earlier release also reported times from the future
        partition: progress.max_event_time_ms
        for partition, progress in block.progress.items()
        if progress.max_event_time_ms is not None and progress.max_event_time_ms <= now_ms
    }
    if event_times:
        _record_max_event_time(state.max_event_times, now_ms, max(event_times.values()), idle_timeout_ms)
    watermarks = state.partition_watermarks
    for partition, progress in block.progress.items():
        candidates = [watermarks.get(partition), event_times.get(partition)]
        if progress.drained_at_ms and progress.drained_at_ms - (progress.active_at_ms or 0) >= idle_timeout_ms:
            candidates.append(_extrapolate_event_time(state.max_event_times, progress.drained_at_ms - idle_timeout_ms))
        watermarks[partition] = max((time for time in candidates if time is not None), default=MIN_TIMESTAMP_MS)
    lowest_ms = min(
        (
            watermarks.get(partition, MIN_TIMESTAMP_MS)
            for partition in (*range(block.partition_count), *block.extra_partitions)
        ),
        default=MIN_TIMESTAMP_MS,
    )
    if lowest_ms == MIN_TIMESTAMP_MS:
        return state.time_ms
    # The 1 ms keeps equal times together.
    state.unheld_time_ms = max(state.unheld_time_ms, min(lowest_ms, now_ms) - lateness_ms - 1)
    return max(state.time_ms, min(state.unheld_time_ms, now_ms - state.delay.hold_ms - 1))


def _record_max_event_time(
    history: list[tuple[int, int]], ingestion_time_ms: int, event_time_ms: int, idle_timeout_ms: int
) -> None:
    if history and event_time_ms <= history[-1][1]:
        return
    if history and ingestion_time_ms // _HISTORY_RESOLUTION_MS <= history[-1][0] // _HISTORY_RESOLUTION_MS:
        ingestion_time_ms = max(ingestion_time_ms, history.pop()[0])
    history.append((ingestion_time_ms, event_time_ms))
    while len(history) > 1 and history[1][0] < ingestion_time_ms - idle_timeout_ms - _HISTORY_RETENTION_MS:
        del history[0]


def _extrapolate_event_time(history: list[tuple[int, int]], wall_time_ms: int) -> int | None:
    for ingestion_time_ms, event_time_ms in reversed(history):
        if ingestion_time_ms <= wall_time_ms:
            return event_time_ms + wall_time_ms - ingestion_time_ms
    return None
