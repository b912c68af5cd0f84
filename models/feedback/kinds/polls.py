"""The fixed-width summary of an effort's polls: the first and the last poll of each age bin.

Those are the polls on either side of every bin edge, so neither the size of a count nor the number of polls affects
the cost of a forecast. The summary does not depend on the order of arrival, and a repeated poll does not change it.
"""

import numpy as np

from ....core.arrays import IndexArray, IntArray, find_run_starts
from ....core.records import Column, RecordArray
from ..timeline import Timeline


class PollBins(RecordArray):
    """Shape (efforts, kinds). Each column is by age bin, with one more bin for the polls after the last horizon."""

    has_poll = Column[np.bool_]()
    first_ages_ms = Column[np.int64]()
    first_counts = Column[np.int64]()
    last_ages_ms = Column[np.int64]()
    last_counts = Column[np.int64]()
    later_event_counts = Column[np.int32]()
    """The bin's individual events that are dated after its last poll, and so are not replaced by it."""

    def add_polls(
        self, efforts: IndexArray, kinds: IndexArray, ages_ms: IntArray, counts: IntArray, timeline: Timeline
    ) -> IndexArray:
        """Merge one poll for each entry of the arrays, and return the indices of those that changed the summary.

        A poll dated before the launch is at age 0. Of two polls with the same age, the greater count is kept.
        """
        ages_ms = np.maximum(ages_ms, 0)
        bins = timeline.bin_edges_ms.searchsorted(ages_ms)
        cell_ids = np.ravel_multi_index((efforts, kinds, bins), self.has_poll.shape)
        order = np.lexsort((counts, ages_ms, cell_ids))
        is_superseded = np.append((np.diff(cell_ids[order]) == 0) & (np.diff(ages_ms[order]) == 0), False)
        order = order[~is_superseded[: len(order)]]
        starts = find_run_starts(cell_ids[order])
        first, last = order[starts], order[np.append(starts, len(order))[1:] - 1]
        cells = efforts[first], kinds[first], bins[first]
        is_empty, changed = ~self.has_poll[cells], []
        for rows, stored_ages_ms, stored_counts, direction in (
            (first, self.first_ages_ms, self.first_counts, -1),
            (last, self.last_ages_ms, self.last_counts, 1),
        ):
            lead_ms = direction * (ages_ms[rows] - stored_ages_ms[cells])
            is_kept = is_empty | (lead_ms > 0) | ((lead_ms == 0) & (counts[rows] > stored_counts[cells]))
            if direction > 0:  # after the last horizon, only the first poll matters
                is_kept &= ages_ms[rows] <= timeline.lifetime_ms
            kept = rows[is_kept]
            kept_cells = efforts[kept], kinds[kept], bins[kept]
            stored_ages_ms[kept_cells], stored_counts[kept_cells] = ages_ms[kept], counts[kept]
            changed.append(kept)
        self.has_poll[cells] = True
        return np.union1d(*changed)

    def add_events(self, efforts: IndexArray, kinds: IndexArray, ages_ms: IntArray, timeline: Timeline) -> None:
        """Count those of the individual events that follow the last poll of their bin."""
        ages_ms = np.maximum(ages_ms, 0)
        bins = timeline.bin_edges_ms.searchsorted(ages_ms)
        is_later = self.has_poll[efforts, kinds, bins] & (ages_ms > self.last_ages_ms[efforts, kinds, bins])
        np.add.at(self.later_event_counts, (efforts, kinds, bins), is_later)

    def compute_max_ages(self, timeline: Timeline) -> IntArray:
        """Return the age of the latest poll of any kind, by effort and stage. It is 0 where there is none."""
        stage_starts = np.append(0, timeline.stage_bins[:-1] + 1)
        return np.maximum.reduceat(self.last_ages_ms[..., :-1].max(axis=1), stage_starts, axis=1)
