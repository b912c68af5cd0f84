"""Adds a batch's polls and individual events to the stored series of their efforts."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, IndexArray, IntArray
from ....core.records import build_records, concatenate_records
from ....models.feedback.kinds.polls import PollBins
from ....models.feedback.kinds.series import NEVER_MS
from ....state.tables.kinds import BRAND_SOURCES, SERIES_HEADERS
from ....state.tables.polls import POLL_LOG_DTYPE, PollLogEntries, append_entries, delete_entries, load_entries
from ..batch import EffortBatch
from .repository import KindRepository


class EffortEntries(NamedTuple):
    """Polls or individual events, each with the index of its effort."""

    indices: IndexArray
    entries: PollLogEntries

    @classmethod
    def create(
        cls, indices: IndexArray, kinds: IndexArray, times_ms: IntArray, counts: IntArray | None
    ) -> EffortEntries:
        """Build polls, or individual events if `counts` is None."""
        fields = {"kind": kinds, "count": 0 if counts is None else counts, "is_event": counts is None}
        return cls(indices, PollLogEntries(build_records(POLL_LOG_DTYPE, event_time_ms=times_ms, **fields)))

    @classmethod
    def concatenate(cls, parts: list[EffortEntries]) -> EffortEntries:
        """Return a copy of all `parts`, of which there is at least one."""
        entries = PollLogEntries(concatenate_records(*(part.entries.array for part in parts)))
        return cls(np.concatenate([part.indices for part in parts]), entries)

    def compress(self, mask: BoolArray) -> EffortEntries:
        """Return those where `mask` is true."""
        return EffortEntries(self.indices[mask], self.entries.compress(mask))


class SeriesAggregator:
    """Updates the series of the registered efforts at the ascending batch `indices`. A row is an index into those."""

    def __init__(self, batch: EffortBatch, repository: KindRepository, indices: IndexArray) -> None:
        self._batch, self._repository, self._timeline, self._indices = batch, repository, batch.timeline, indices
        self._ids, self._records = batch.ids[indices], batch.records.take(indices)
        self._events = repository.load_event_counts(self._ids)
        self._polls = repository.load_polls(self._ids) if repository.state.first_poll_ms else None

    def apply(self, events: EffortEntries, polls: EffortEntries, is_cleared: BoolArray) -> EffortEntries:
        """Add `events` and `polls`, store the result, and return the polls that changed it. Indices are the batch's.

        `is_cleared` marks the batch's efforts whose feedback is counted anew, from their current launch time.
        """
        store, schema, ids = self._batch.store, self._repository.schema, self._ids
        events, polls = (part._replace(indices=self._indices.searchsorted(part.indices)) for part in (events, polls))
        cleared_rows = np.flatnonzero(is_cleared[self._indices])
        self._events["counts"][cleared_rows] = 0
        bins = self._timeline.bin_edges_ms.searchsorted(self._compute_ages(events))
        np.add.at(self._events["counts"], (events.indices, events.entries.kind, bins), 1)
        self._repository.add_untracked_events(self._events, self._records)
        has_events = self._events["counts"].any(axis=2)
        is_saved = has_events.any(axis=1) | is_cleared[self._indices]
        schema.events.save(store, (ids[is_saved],), self._events[is_saved])
        headers = SERIES_HEADERS.load(store, ids)
        headers["launch_ms"], headers["brand"] = self._records.launch_ms, self._records.brand
        SERIES_HEADERS.save(store, ids, headers)
        if self._polls is not None:
            self._record_sources(events, polls)
            if len(cleared_rows):
                self._rebuild_polls(self._polls, cleared_rows)
            polls = self._add_polls(self._polls, events, polls, has_events)
        return polls._replace(indices=self._indices[polls.indices])

    def _compute_ages(self, part: EffortEntries) -> IntArray:
        return part.entries.event_time_ms - self._records.launch_ms[part.indices]

    def _merge_polls(self, bins: PollBins, polls: EffortEntries) -> IndexArray:
        kinds = polls.entries.kind.astype(np.intp)
        return bins.add_polls(polls.indices, kinds, self._compute_ages(polls), polls.entries.count, self._timeline)

    def _rebuild_polls(self, bins: PollBins, rows: IndexArray) -> None:
        """The logged events are dropped, as those that still count are among the batch's."""
        positions, entries = load_entries(self._batch.store, self._ids[rows])
        polls = EffortEntries(rows[positions], entries).compress(~entries.is_event)
        delete_entries(self._batch.store, self._ids[rows])
        append_entries(self._batch.store, self._ids[polls.indices], polls.entries)
        bins.array[rows] = np.zeros((), bins.array.dtype)
        self._merge_polls(bins, polls)

    def _add_polls(
        self, bins: PollBins, events: EffortEntries, polls: EffortEntries, has_events: BoolArray
    ) -> EffortEntries:
        store, timeline = self._batch.store, self._timeline
        is_change = np.zeros(len(polls.indices), bool)
        is_change[self._merge_polls(bins, polls)] = True
        events = events.compress(np.isin(events.entries.kind, list(self._repository.state.first_poll_ms)))
        for part in (events, polls.compress(is_change | (self._compute_ages(polls) <= timeline.lifetime_ms))):
            if len(part.indices):
                append_entries(store, self._ids[part.indices], part.entries)
        changes = polls.compress(is_change)

        # A new poll moves the boundary between the events that are replaced and those that are added.
        mixed_rows = np.unique(changes.indices[has_events[changes.indices, changes.entries.kind]])
        bins.later_event_counts[mixed_rows] = 0
        positions, entries = load_entries(store, self._ids[mixed_rows])
        logged_events = EffortEntries(mixed_rows[positions], entries).compress(entries.is_event)
        for part in (logged_events, events.compress(~np.isin(events.indices, mixed_rows))):
            bins.add_events(part.indices, part.entries.kind.astype(np.intp), self._compute_ages(part), timeline)

        has_poll = bins.has_poll.any(axis=(1, 2))
        self._repository.schema.polls.save(store, (self._ids[has_poll],), bins.array[has_poll])
        max_ages_ms = np.maximum(self._records.max_ages_ms, bins.compute_max_ages(timeline))
        self._batch.records.max_ages_ms[self._indices] = max_ages_ms
        return changes

    def _record_sources(self, events: EffortEntries, polls: EffortEntries) -> None:
        first_poll_ms = min(self._repository.state.first_poll_ms.values())
        events = events.compress(events.entries.event_time_ms >= first_poll_ms)
        brands, codes = np.unique(self._records.brand, return_inverse=True)
        sources = BRAND_SOURCES.load(self._batch.store, brands)
        previous = sources.copy()
        _lower_times(sources["first_event_ms"], (codes[events.indices],), events.entries.event_time_ms)
        _lower_times(sources["first_poll_ms"], (codes[polls.indices], polls.entries.kind), polls.entries.event_time_ms)
        is_changed = sources != previous
        BRAND_SOURCES.save(self._batch.store, brands[is_changed], sources[is_changed])


def _lower_times(stored_ms: np.ndarray, cells: tuple[np.ndarray, ...], times_ms: IntArray) -> None:
    lowest_ms = np.where(stored_ms > 0, stored_ms, NEVER_MS)
    np.minimum.at(lowest_ms, cells, times_ms)
    stored_ms[:] = np.where(lowest_ms < NEVER_MS, lowest_ms, 0)
