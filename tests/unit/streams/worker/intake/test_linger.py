import pytest

from ripplecast.streams.worker.intake.linger import compute_linger_ms


def simulate_latencies(block_ms, consumer_count=1):
    """Return each block's latency when processing takes `block_ms` and every consumer sends once per linger time."""
    now, processed = 0, []
    for _ in range(500):
        latency_ms = next((end - sent for sent, end in reversed(processed) if end <= now), 0)
        now += compute_linger_ms("feedback", 40, consumer_count, latency_ms)
        for _ in range(consumer_count):
            processed.append((now, max(now, processed[-1][1] if processed else 0) + block_ms))
    return [end - sent for sent, end in processed]


@pytest.mark.parametrize("block_ms", [10, 50, 100, 300])
def test_queue_drains_when_processing_is_slower_than_minimum_linger(block_ms):
    assert simulate_latencies(block_ms)[-100:] == [block_ms] * 100


def test_minimum_linger_applies_when_latency_is_lower():
    assert compute_linger_ms("feedback", 40, consumer_count=1, latency_ms=25) == 40


def test_block_rate_does_not_grow_with_consumer_count():
    assert compute_linger_ms("feedback", 40, consumer_count=4, latency_ms=0) == 160
    assert max(simulate_latencies(30, consumer_count=4)) == 4 * 30


def test_feedback_linger_is_bounded_under_high_latency_or_clock_skew():
    assert compute_linger_ms("feedback", 40, consumer_count=1, latency_ms=3_600_000) == 400
    assert compute_linger_ms("feedback", 40, consumer_count=1, latency_ms=-3_600_000) == 40
