"""The learned hold follows regular delays, and neither outages, backfills nor rare stragglers."""

import numpy as np
import pytest

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from ripplecast.state.tables.shard import FeedDelay
from ripplecast.streams.shard.feed_delay import update_feed_delay

START_MS, POLL_MS, LATENESS_MS = 1_800_000_000_000, 15 * MINUTE_MS, 10 * SECOND_MS


def deliver_batches(state, start_ms, interval_ms, batch_count, draw_delays):
    """Deliver batches whose delays come from `draw_delays(rng)`, and return the hold after each."""
    rng, holds_ms = np.random.default_rng(0), []
    for now_ms in range(start_ms, start_ms + interval_ms * batch_count, interval_ms):
        update_feed_delay(state, now_ms - draw_delays(rng), now_ms, now_ms - LATENESS_MS, 2 * HOUR_MS)
        holds_ms.append(state.hold_ms)
    return np.array(holds_ms)


@pytest.mark.parametrize("batch_size", [3, 500])
def test_hold_covers_the_interval_of_a_poller(batch_size):
    holds_ms = deliver_batches(FeedDelay(), START_MS, POLL_MS, 200, lambda rng: rng.integers(POLL_MS, size=batch_size))
    assert holds_ms[10:].min() >= POLL_MS
    assert holds_ms.max() <= 1.25 * POLL_MS


@pytest.mark.parametrize("outage_ms", [20 * MINUTE_MS, 6 * HOUR_MS, 180 * DAY_MS])
def test_outage_or_backfill_does_not_hold_an_on_time_feed(outage_ms):
    state = FeedDelay()
    deliver_batches(state, START_MS, SECOND_MS, 100, lambda rng: rng.integers(500, size=5))
    chunks = iter(np.array_split(np.linspace(outage_ms, 0, 30_000).astype(np.int64), 30))
    assert not deliver_batches(state, START_MS + outage_ms, 200, 30, lambda _: next(chunks)).any()


def test_rare_stragglers_do_not_hold_a_busy_feed():
    def draw_delays(rng):
        return np.append(rng.integers(500, size=2000), MINUTE_MS)

    assert deliver_batches(FeedDelay(), START_MS, SECOND_MS, 300, draw_delays).max() < LATENESS_MS


def test_hold_ends_when_the_feed_is_on_time_again():
    state = FeedDelay()
    deliver_batches(state, START_MS, POLL_MS, 20, lambda rng: rng.integers(POLL_MS, size=50))
    holds_ms = deliver_batches(state, START_MS + 20 * POLL_MS, MINUTE_MS, 180, lambda rng: rng.integers(500, size=5))
    assert (holds_ms[0] >= POLL_MS, holds_ms[-1]) == (True, 0)
