"""Finds the few events that a wrong date has put far outside the rest of a log."""

import numpy as np

from ...core.arrays import Int32Array

_MAX_OUTLIER_FRACTION = 0.005
_MIN_EVENT_COUNT = 20
_MIN_GAP_HOURS = 7 * 24
_GAP_RATIO = 2


def find_plausible_hours(hours: Int32Array) -> tuple[int, int] | None:
    """Return the half-open range of the events' `hours` without outliers; None if there is no event.

    Up to 0.5% of the events at either end, or one, are outliers if the gap that separates them from the others is over
    a week, and over twice the longest gap among the central events.
    """
    if not len(hours):
        return None
    first_hour = int(hours.min())
    counts = np.bincount(hours - first_hour)
    occupied = np.flatnonzero(counts)
    limit = max(int(_MAX_OUTLIER_FRACTION * len(hours)), 1) if len(hours) >= _MIN_EVENT_COUNT else 0
    gaps, counts_before = np.diff(occupied), counts[occupied].cumsum()[:-1]
    is_leading, is_trailing = counts_before <= limit, len(hours) - counts_before <= limit
    is_long = gaps > max(_MIN_GAP_HOURS, _GAP_RATIO * gaps[~is_leading & ~is_trailing].max(initial=0))
    start = occupied[1:][is_long & is_leading].max(initial=0)
    last = occupied[:-1][is_long & is_trailing].min(initial=occupied[-1])
    return first_hour + int(start), first_hour + int(last) + 1
