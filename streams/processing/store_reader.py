"""The shard reader of state stores that are already open."""

from collections.abc import Mapping, Sequence

from ...state.storage.store import StateStore
from ..schema.rows import Stream
from .queries import ShardQuery, ShardReader


class StoreShardReader(ShardReader):
    """Queries `stores`, which the caller opens and closes."""

    def __init__(self, stores: Mapping[Stream, Sequence[StateStore]]) -> None:
        self._stores = dict(stores)

    def get_stores(self, stream: Stream) -> Sequence[StateStore]:
        """Return the store of each shard of `stream`."""
        return self._stores[stream]

    def get_shard_count(self, stream: Stream) -> int:
        return len(self.get_stores(stream))

    def query_shard[**P, T](self, shard: int, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return query.handler(self.get_stores(query.stream)[shard].create_view(), *args, **kwargs)
