"""Combines an effort's polls and individual events into cumulative counts, by series and age bin.

A poll replaces the events of its kind that are dated up to it. The count at a horizon is interpolated between the
polls around it. Until the later one arrives the count is censored: unknown, and never zero.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import BoolArray, FloatArray, IntArray
from ..timeline import Timeline
from .polls import PollBins

NEVER_MS = 2**62
TOTAL_SERIES = 0
_OUTCOME_UNIT = 1024  # in fixed point, a total does not depend on the order of its kinds
_MAX_LABEL_GAP = 2.0  # in horizons: polls that are further apart say too little about the count between them


class CountSeries(NamedTuple):
    """The cumulative counts of efforts. The first two axes of each array are the effort and the series."""

    counts: IntArray
    """By bin: the latest count at or before the bin's edge. It uses nothing that is dated later."""
    known_ages_ms: IntArray
    """By bin: the age at which that count was true, which is the poll's age, or the edge itself for events."""
    is_polled: BoolArray
    """By bin: whether the count comes, or is expected to come, from polls."""
    outcomes: FloatArray
    """By horizon: the count at the horizon."""
    outcome_ages_ms: IntArray
    """By horizon: the age at which the outcome became known, or `NEVER_MS` while it is censored."""
    is_precise: BoolArray
    """By horizon: whether the outcome is close enough to its polls to train on."""
    closing_counts: IntArray
    """The count at the last horizon's `outcome_ages_ms`."""

    def take(self, indices: IntArray) -> CountSeries:
        """Return the series of the efforts at `indices`."""
        return CountSeries._make(array[indices] for array in self)

    def compute_passed_counts(self, ages_ms: IntArray, timeline: Timeline) -> tuple[FloatArray, BoolArray]:
        """Return the count known by `ages_ms` within each horizon, and whether it is the horizon's outcome.

        Both are by effort, series and horizon. A total is the sum of its kinds' counts.
        """
        is_known = self.outcome_ages_ms <= ages_ms[:, None, None]
        bins = np.minimum(timeline.bin_edges_ms.searchsorted(ages_ms)[:, None, None], timeline.stage_bins[1:])
        counts = np.where(is_known, np.rint(self.outcomes), np.maximum(np.take_along_axis(self.counts, bins, 2), 0))
        counts[:, TOTAL_SERIES] = counts[:, 1:].sum(axis=1)
        return counts, is_known

    def compute_observed(self, ages_ms: IntArray, timeline: Timeline) -> IntArray:
        """Return the latest count at or before each of `ages_ms`, by effort and series."""
        bins = timeline.bin_edges_ms.searchsorted(np.minimum(ages_ms, timeline.lifetime_ms))
        is_closed = self.outcome_ages_ms[..., -1] <= ages_ms[:, None]
        observed = np.where(is_closed, self.closing_counts, self.counts[np.arange(len(bins)), :, bins])
        observed[:, TOTAL_SERIES] = observed[:, 1:].sum(axis=1)
        return observed


def build_count_series(
    event_counts: NDArray[np.int32], polls: PollBins, expects_polls: BoolArray, timeline: Timeline
) -> CountSeries:
    """Combine `event_counts` and `polls`. The arrays are by effort, kind and age bin.

    A kind with neither a poll nor an event is unknown where `expects_polls`, and zero elsewhere.
    """
    edges_ms = timeline.bin_edges_ms
    latest_bins = np.maximum.accumulate(np.where(polls.has_poll[..., :-1], np.arange(len(edges_ms)), -1), axis=2)
    has_poll, cumulative_events = latest_bins >= 0, event_counts.cumsum(axis=2)

    def select_latest(values: NDArray[np.integer]) -> IntArray:
        return np.where(has_poll, np.take_along_axis(values, latest_bins, 2), 0)

    later_events = cumulative_events - select_latest(cumulative_events) + select_latest(polls.later_event_counts)
    counts = select_latest(polls.last_counts) + later_events
    is_polled = has_poll | (expects_polls & (later_events == 0))
    known_ages_ms = np.where(is_polled & (later_events == 0), select_latest(polls.last_ages_ms), edges_ms)
    outcomes = _interpolate_outcomes(counts, known_ages_ms, polls, timeline)
    kinds = CountSeries(counts, known_ages_ms, is_polled, *outcomes)
    total = _sum_kinds(kinds, has_poll, timeline)
    return CountSeries._make(np.concatenate(arrays, axis=1) for arrays in zip(total, kinds, strict=True))


def _interpolate_outcomes(
    counts: IntArray, known_ages_ms: IntArray, polls: PollBins, timeline: Timeline
) -> tuple[FloatArray, IntArray, BoolArray, IntArray]:
    """Return the last four fields of `CountSeries`, for each kind. Before the first poll, the count starts at 0."""
    bins, horizons_ms, bin_count = timeline.stage_bins[1:], timeline.stage_ages_ms[1:], polls.has_poll.shape[2]
    poll_bins = np.where(polls.has_poll, np.arange(bin_count), bin_count - 1)
    next_bins = np.minimum.accumulate(poll_bins[..., ::-1], axis=2)[..., ::-1][..., bins + 1]
    has_next, next_ages_ms, next_counts = (
        np.take_along_axis(values, next_bins, 2) for values in (polls.has_poll, polls.first_ages_ms, polls.first_counts)
    )
    start_counts, start_ages_ms = counts[..., bins], known_ages_ms[..., bins]
    is_exact = start_ages_ms == horizons_ms
    end_ages_ms = np.where(is_exact, horizons_ms, np.where(has_next, next_ages_ms, NEVER_MS))
    end_counts = np.where(has_next & ~is_exact, next_counts, start_counts)
    gaps_ms = np.maximum(end_ages_ms - start_ages_ms, 1)
    outcomes = np.maximum(start_counts + (end_counts - start_counts) * ((horizons_ms - start_ages_ms) / gaps_ms), 0)
    outcomes = np.rint(outcomes * _OUTCOME_UNIT) / _OUTCOME_UNIT
    return outcomes, end_ages_ms, gaps_ms <= _MAX_LABEL_GAP * horizons_ms, end_counts[..., -1]


def _sum_kinds(kinds: CountSeries, has_poll: BoolArray, timeline: Timeline) -> CountSeries:
    """A total waits for each kind that has been polled by the horizon or, without any feedback, for a first poll."""
    bins = timeline.stage_bins[1:]
    is_missing = kinds.is_polled & ~has_poll
    awaits_first_poll = is_missing.any(axis=1) & ~has_poll.any(axis=1) & ~kinds.counts.any(axis=1)
    weights = np.where(is_missing, 0, np.maximum(kinds.counts, 0) + has_poll)
    lags_ms = ((timeline.bin_edges_ms - kinds.known_ages_ms) * weights.astype(float)).sum(axis=1)
    known_ages_ms = timeline.bin_edges_ms - np.rint(lags_ms / np.maximum(weights.sum(axis=1), 1)).astype(np.int64)
    outcome_ages_ms = np.where(
        awaits_first_poll[:, bins],
        np.where(is_missing[..., bins], kinds.outcome_ages_ms, NEVER_MS).min(axis=1),
        np.where(is_missing[..., bins], 0, kinds.outcome_ages_ms).max(axis=1),
    )
    is_included = kinds.outcome_ages_ms <= outcome_ages_ms[:, None]
    columns = (
        kinds.counts.sum(axis=1),
        np.where(awaits_first_poll, 0, known_ages_ms),
        has_poll.any(axis=1) | awaits_first_poll,
        (kinds.outcomes * is_included).sum(axis=1),
        outcome_ages_ms,
        (kinds.is_precise | ~is_included).all(axis=1),
        (kinds.closing_counts * is_included[..., -1]).sum(axis=1),
    )
    return CountSeries._make(column[:, None] for column in columns)
