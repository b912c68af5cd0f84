"""Interactive queries. A shard query is a function of one shard's store, and callers merge the shards' results.

The same query runs on a state directory, inside a worker, or by RPC on the worker that owns the shard.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Concatenate, cast

from ...state.storage.store import StoreReader
from ..schema.rows import Stream


@dataclass(frozen=True)
class ShardQuery[**P, T]:
    """A named `handler`, whose parameters and result are annotated with types that `core.serialization` encodes."""

    name: str
    """The RPC name, which workers of different releases must agree on."""
    stream: Stream
    handler: Callable[Concatenate[StoreReader, P], T]


def shard_query[**P, T](name: str) -> Callable[[Callable[Concatenate[StoreReader, P], T]], ShardQuery[P, T]]:
    """Declare the decorated handler as the query with the RPC name `name`, which is "<stream>.<query>"."""
    return lambda handler: ShardQuery(name, cast(Stream, name.partition(".")[0]), handler)


class ShardReader(ABC):
    """Read access to all shards of all streams. A query returns a complete result or raises `RipplecastError`."""

    @abstractmethod
    def get_shard_count(self, stream: Stream) -> int:
        """Return the number of shards of `stream`."""

    @abstractmethod
    def query_shard[**P, T](self, shard: int, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on the shard with index `shard`."""

    def query_all_shards[**P, T](self, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        """Yield the result of `query` on each shard in turn, so that large results need not all be in memory."""
        for shard in range(self.get_shard_count(query.stream)):
            yield self.query_shard(shard, query, *args, **kwargs)
