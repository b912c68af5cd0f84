"""The unit of work of one block: the records of the efforts that it affects, read once and written once."""

from ...core.arrays import IdArray, IntArray, get_sorted_unique
from ...state.storage.store import StateStore
from ...state.structures.record_table import CachedRecordTable
from ...state.tables.efforts import EffortMetadata, load_metadata
from ...state.tables.feedback import FeedbackShardState
from ...state.tables.reactions import USER_REACTIONS
from .layout import FeedbackLayout
from .records import EffortRecords

_EFFORT_CACHE_BYTES, _USER_CACHE_BYTES = 16 * 2**20, 40 * 2**20


class RecordCaches:
    """Write-through caches of the effort and user tables, which outlive a batch."""

    def __init__(self, store: StateStore, layout: FeedbackLayout) -> None:
        self.efforts = CachedRecordTable(store, layout.efforts.table, _EFFORT_CACHE_BYTES)
        self.users = CachedRecordTable(store, USER_REACTIONS, _USER_CACHE_BYTES)


class EffortBatch:
    """The efforts in any of `id_groups`. An effort's index is its position in the sorted `ids` and in `records`."""

    def __init__(
        self,
        store: StateStore,
        layout: FeedbackLayout,
        caches: RecordCaches,
        state: FeedbackShardState,
        *id_groups: IdArray,
    ) -> None:
        self.store, self.layout, self.timeline = store, layout, layout.timeline
        self.caches, self.state = caches, state
        self.ids = get_sorted_unique(*id_groups)
        self.records = EffortRecords(caches.efforts.load(self.ids))
        self._metadata: dict[int, EffortMetadata] = {}

    def find_indices(self, ids: IdArray) -> IntArray:
        """Return the index of each of `ids`, all of which must be in the batch."""
        return self.ids.searchsorted(ids)

    def get_metadata(self, indices: IntArray) -> list[EffortMetadata]:
        """Return the metadata of the registered efforts at `indices`, reading each from the store at most once."""
        requested = indices.tolist()
        missing = list(set(requested).difference(self._metadata))
        self._metadata.update(zip(missing, filter(None, load_metadata(self.store, self.ids[missing])), strict=True))
        return [self._metadata[index] for index in requested]

    def unregister(self, indices: IntArray) -> None:
        """Reset the records at `indices`, in the cache too, after which the caller deletes them from the store."""
        self.records.put(indices, self.layout.efforts.create(len(indices)))
        self.caches.efforts.save(self.ids[indices], self.records.take(indices).array)

    def save(self) -> None:
        """Write the records of the registered efforts."""
        is_registered = self.records.is_registered
        self.caches.efforts.save(self.ids[is_registered], self.records.compress(is_registered).array)
