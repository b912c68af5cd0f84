import numpy as np

from ripplecast.core.time import MIN_TIMESTAMP_MS
from ripplecast.state.tables.shard import WatermarkState
from ripplecast.streams.schema.journal import BLOCK_FORMAT_VERSION, JournalBlock, PartitionProgress
from ripplecast.streams.shard.progress import ProgressTracker
from ripplecast.streams.shard.watermark import advance_watermark

WALL_MS, PAST_MS = 1_800_000_000_000, 1_500_000_000_000
LATENESS_MS, IDLE_TIMEOUT_MS = 10_000, 2000


def report_progress(state, elapsed_ms, **partitions):
    """Report `p0=(max event time, elapsed ms when drained)`, and return the watermark before lateness is subtracted."""
    progress = {
        int(name[1:]): PartitionProgress(event_time_ms, None if drained_ms is None else WALL_MS + drained_ms)
        for name, (event_time_ms, drained_ms) in partitions.items()
    }
    block = JournalBlock(BLOCK_FORMAT_VERSION, WALL_MS + elapsed_ms, partition_count=2, progress=progress)
    state.time_ms = advance_watermark(state, block, LATENESS_MS, IDLE_TIMEOUT_MS)
    return state.time_ms + LATENESS_MS + 1 if state.time_ms > MIN_TIMESTAMP_MS else None


def test_watermark_is_unset_until_every_partition_reports():
    assert report_progress(WatermarkState(), 0, p0=(PAST_MS + 900, None)) is None


def test_watermark_is_minimum_of_partition_watermarks():
    state = WatermarkState()
    report_progress(state, 0, p0=(PAST_MS + 900, None))
    assert report_progress(state, 10, p1=(PAST_MS, None)) == PAST_MS
    assert report_progress(state, 20, p1=(PAST_MS + 5000, None)) == PAST_MS + 900


def test_empty_partition_holds_watermark_until_idle_timeout():
    state = WatermarkState()
    assert report_progress(state, 60_000, p0=(None, 60_000), p1=(None, 60_000)) is None
    assert report_progress(state, 61_000, p0=(PAST_MS, 61_000), p1=(None, 61_000)) is None
    assert report_progress(state, 63_000, p0=(PAST_MS, 63_000), p1=(None, 63_000)) == PAST_MS


def test_idle_watermark_advances_at_wall_clock_rate_from_last_event():
    state = WatermarkState()
    report_progress(state, 0, p0=(PAST_MS, None), p1=(PAST_MS - 5000, None))
    watermark_ms = report_progress(state, 3_600_000, p0=(PAST_MS, 3_600_000), p1=(None, 3_600_000))
    assert watermark_ms == PAST_MS + 3_600_000 - IDLE_TIMEOUT_MS


def test_unreachable_broker_does_not_make_partitions_idle():
    state = WatermarkState()
    report_progress(state, 0, p0=(PAST_MS, 0), p1=(PAST_MS, 0))
    assert report_progress(state, 3_600_000, p0=(PAST_MS, 0), p1=(PAST_MS, 0)) == PAST_MS


def test_watermark_ignores_future_event_times_and_never_decreases():
    state = WatermarkState()
    assert report_progress(state, 0, p0=(WALL_MS, None), p1=(WALL_MS, None)) == WALL_MS
    assert report_progress(state, 50_000, p0=(WALL_MS + 600_000, None), p1=(WALL_MS + 600_000, None)) == WALL_MS
    assert report_progress(state, -5000, p0=(PAST_MS, None), p1=(PAST_MS, None)) == WALL_MS


def test_busy_partition_holds_watermark_although_it_is_drained():
    state, tracker = WatermarkState(), ProgressTracker()
    for now_ms in range(WALL_MS, WALL_MS + 20_000, 500):
        tracker.record_event_times(0, np.array([now_ms]), now_ms)
        tracker.record_event_times(1, np.array([now_ms - 120_000]), now_ms)
        progress = {partition: tracker.build_progress(partition, now_ms) for partition in range(2)}
        block = JournalBlock(BLOCK_FORMAT_VERSION, now_ms, partition_count=2, progress=progress)
        assert advance_watermark(state, block, 0, IDLE_TIMEOUT_MS) == now_ms - 120_001


def test_future_event_counts_only_when_its_partition_was_drained_at_its_time():
    tracker = ProgressTracker()
    tracker.record_event_times(0, np.array([WALL_MS - 9000, WALL_MS + 30_000]), WALL_MS)
    assert tracker.build_progress(0, WALL_MS + 29_000).max_event_time_ms == WALL_MS - 9000
    assert tracker.build_progress(0, WALL_MS + 30_000).max_event_time_ms == WALL_MS + 30_000
