"""Learns from the journal how late a feed regularly is, and so how long the watermark should be held.

The hold is a high quantile of the delay from event time to ingestion time. It is limited to the delays that recur, as
a poller's do. An outage or a backfill gives each delay once, so it does not lengthen the hold.
"""

import numpy as np

from ...core.arrays import IntArray
from ...core.time import MINUTE_MS, SECOND_MS
from ...models.feedback.delays import DELAY_EDGES_MS, add_delays, bin_delays, compute_delay_quantile
from ...state.tables.shard import FeedDelay

_HOLD_LEVEL = 0.998
_BAND_WIDTH = 3  # in histogram bins: the delays of one band are within a factor of 1.7
_MIN_OCCURRENCES = 3
_MIN_SPACING_MS = 5 * SECOND_MS
# An occurrence expires after this many times its delay, this much time, and this many events, whichever is last.
_EXPIRY_DELAYS, _EXPIRY_MS, _EXPIRY_EVENTS = 6, 5 * MINUTE_MS, 300


def update_feed_delay(
    state: FeedDelay, event_times_ms: IntArray, now_ms: int, unheld_watermark_ms: int, max_hold_ms: int
) -> None:
    """Add the new responses dated `event_times_ms`, ingested at `now_ms`, to `state` and recompute its `hold_ms`.

    Only a response at or behind `unheld_watermark_ms` needed a hold: an ordered backlog, however old, needs none.
    """
    event_times_ms = event_times_ms[event_times_ms >= now_ms - max_hold_ms]
    if not len(event_times_ms):
        return
    delays_ms = now_ms - event_times_ms
    state.histogram = add_delays(state.histogram, delays_ms, now_ms - state.observed_at_ms)
    state.observed_at_ms, state.event_count = now_ms, state.event_count + len(delays_ms)
    late_bins = np.unique(bin_delays(delays_ms[event_times_ms <= unheld_watermark_ms])).tolist()
    for band in sorted({index + offset for index in late_bins for offset in range(_BAND_WIDTH)}):
        occurrences = state.occurrences.setdefault(band, [])
        if not occurrences or now_ms - occurrences[-1][0] >= max(_get_band_edge_ms(band) // 3, _MIN_SPACING_MS):
            occurrences.append((now_ms, state.event_count))
            del occurrences[:-_MIN_OCCURRENCES]
    _expire_occurrences(state)
    recurring_bands = [band for band, occurrences in state.occurrences.items() if len(occurrences) >= _MIN_OCCURRENCES]
    recurring_ms = max(map(_get_band_edge_ms, recurring_bands), default=0)
    state.hold_ms = min(compute_delay_quantile(state.histogram, _HOLD_LEVEL), recurring_ms, max_hold_ms)


def _get_band_edge_ms(band: int) -> int:
    """A band is named by its last bin."""
    return int(DELAY_EDGES_MS[min(band, len(DELAY_EDGES_MS) - 1)])


def _expire_occurrences(state: FeedDelay) -> None:
    for band, occurrences in list(state.occurrences.items()):
        time_ms, event_count = occurrences[0]
        is_old = state.observed_at_ms - time_ms > max(_EXPIRY_DELAYS * _get_band_edge_ms(band), _EXPIRY_MS)
        if is_old and state.event_count - event_count > _EXPIRY_EVENTS:
            del occurrences[0]
        if not occurrences:
            del state.occurrences[band]
