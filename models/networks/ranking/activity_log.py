"""All visits and clicks in memory, indexed by user, so that features can be computed as of any hour."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import BoolArray, Float32Array, IdArray, IndexArray, Int32Array

NO_AD_SET = -1
NEVER_HOUR = 2**31 - 1


class EventBatch(NamedTuple):
    """Parallel arrays with one entry for each event. `rows` index the selected users, and never decrease."""

    rows: IndexArray
    items: Int32Array
    hours: Int32Array


class UserEvents(NamedTuple):
    """Events in CSR layout: those of user u are `indptr[u]` to `indptr[u + 1]`. `hours` count from 1970."""

    indptr: IndexArray
    items: Int32Array
    hours: Int32Array

    def select(self, user_indices: IndexArray, end_hour: int = NEVER_HOUR) -> EventBatch:
        """Return the events of `user_indices` before `end_hour`."""
        starts = self.indptr[user_indices]
        lengths = self.indptr[user_indices + 1] - starts
        rows = np.repeat(np.arange(len(user_indices)), lengths)
        positions = np.arange(len(rows)) + (starts - lengths.cumsum() + lengths)[rows]
        is_known = self.hours[positions] < end_hour
        positions = positions[is_known]
        return EventBatch(rows[is_known], self.items[positions], self.hours[positions])

    def filter(self, mask: BoolArray) -> UserEvents:
        """Return the events for which `mask`, with one entry for each event, is true."""
        return UserEvents(
            self.indptr - np.flatnonzero(~mask).searchsorted(self.indptr), self.items[mask], self.hours[mask]
        )

    def find_users(self, mask: BoolArray) -> IndexArray:
        """Return the sorted indices of the users who have an event for which `mask` is true."""
        return np.flatnonzero(np.diff(np.flatnonzero(mask).searchsorted(self.indptr)))

    def compute_first_hours(self) -> Int32Array:
        """Return the hour of each user's first event, or `NEVER_HOUR`."""
        first_hours = np.full(len(self.indptr) - 1, NEVER_HOUR, np.int32)
        has_events = np.diff(self.indptr) > 0
        first_hours[has_events] = np.minimum.reduceat(self.hours, self.indptr[:-1][has_events])
        return first_hours


def index_by_user(
    user_indices: NDArray[np.integer[Any]], items: Int32Array, hours: Int32Array, user_count: int
) -> UserEvents:
    """Group events, given one entry of `user_indices`, `items` and `hours` for each."""
    order = user_indices.astype(np.int64) << 32  # `sort` is several times faster than `argsort`
    order |= np.arange(len(order))
    order.sort()
    order &= 0xFFFFFFFF
    return UserEvents(
        np.append(0, np.bincount(user_indices, minlength=user_count).cumsum()), items[order], hours[order]
    )


@dataclass(frozen=True)
class ActivityLog:
    """The events of the sorted `users`. Ids are hashes, so any range of users is a random sample."""

    users: IdArray
    clicks: UserEvents
    """An item is an index below `ad_set_count`, or `NO_AD_SET`."""
    visits: UserEvents
    """An item is a page index. A user visits a page at most once in an hour."""
    ties: UserEvents
    """Each tie is a page with two visitors, as in the random walk."""
    page_networks: IdArray
    page_weights: Float32Array
    """A tie's weight, and 1 for any other page."""
    ad_set_count: int

    @cached_property
    def first_hours(self) -> Int32Array:
        """The hour in which each user first occurs, or `NEVER_HOUR` for a removed user."""
        first_hours: Int32Array = np.minimum.reduce(
            [events.compute_first_hours() for events in (self.clicks, self.visits, self.ties)]
        )
        return first_hours

    def remove_users(self, user_indices: IndexArray) -> ActivityLog:
        """Return the log without the events of `user_indices`. The users keep their indices."""
        if not len(user_indices):
            return self
        is_kept = np.ones(len(self.users), np.bool_)
        is_kept[user_indices] = False
        clicks, visits, ties = (
            events.filter(np.repeat(is_kept, np.diff(events.indptr)))
            for events in (self.clicks, self.visits, self.ties)
        )
        return replace(self, clicks=clicks, visits=visits, ties=ties)
