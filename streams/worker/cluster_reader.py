"""Query routing in a worker: local shards are read directly, and the others through their owners."""

from collections.abc import Callable
from contextlib import suppress

from kafka.errors import KafkaError

from ...core.errors import InvalidInputError, UnavailableError
from ...core.serialization import serialize
from ..client.remote_reader import REQUEST_TIMEOUT_S, RemoteShardReader, deserialize_arguments
from ..config.kafka import KafkaSettings
from ..kafka.topics import TopicNames, get_shard_count
from ..processing.queries import ShardQuery, ShardReader
from ..schema.rows import Stream
from ..service.registry import QUERIES_BY_NAME
from .monitor import ClusterMonitor
from .shards.manager import ShardManager

_MIN_LOOKUP_TIMEOUT_S = 20


class ClusterShardReader(ShardReader):
    """Reads every shard of the deployment. Its methods block, and may be called from any thread."""

    def __init__(self, settings: KafkaSettings, shards: ShardManager, monitor: ClusterMonitor) -> None:
        self._settings, self._shards, self._monitor = settings, shards, monitor
        self._journal_topics = TopicNames(settings).journals

    def get_shard_count(self, stream: Stream) -> int:
        """Return the number of shards of `stream`."""
        return get_shard_count(self._settings, stream)

    def query_shard[**P, T](self, shard: int, query: ShardQuery[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on the shard with index `shard` of its stream, on whichever worker owns it."""
        if not (task := self._shards.get_task(query.stream, shard)):
            # Few threads serve lookups, so none waits for a frozen owner longer than the group does.
            timeout_s = max(self._settings.session_timeout_s, _MIN_LOOKUP_TIMEOUT_S)
            return self._forward_to_owner(
                query.stream, shard, timeout_s, lambda owner: owner.query_shard(shard, query, *args, **kwargs)
            )
        if not self._monitor.is_membership_current:
            raise UnavailableError("Kafka has not confirmed this worker's group membership, so its state may be stale")
        return task.run_query(query, *args, **kwargs)

    def owns_shard(self, shard_index: int, query_name: str) -> bool:
        """Return whether this worker owns the shard on which `query_serialized` would run `query_name`."""
        query = QUERIES_BY_NAME.get(query_name)
        return bool(query and self._shards.get_task(query.stream, shard_index))

    def query_serialized(self, shard_index: int, query_name: str, arguments: bytes, *, forwarded: bool) -> bytes:
        """Serve a `RemoteShardReader`'s request. A request that was already `forwarded` is not forwarded again."""
        if not (query := QUERIES_BY_NAME.get(query_name)) or shard_index >= self.get_shard_count(query.stream):
            raise InvalidInputError(
                f"this worker has no query {query_name} for shard {shard_index}: it may run another release"
            )
        if self._shards.get_task(query.stream, shard_index):
            return serialize(self.query_shard(shard_index, query, **deserialize_arguments(query, arguments)))
        if forwarded:
            raise UnavailableError(f"shard {shard_index} of {query.stream} is being reassigned")
        return self._forward_to_owner(
            query.stream,
            shard_index,
            REQUEST_TIMEOUT_S,
            lambda owner: owner.query_serialized(shard_index, query_name, arguments),
        )

    def _forward_to_owner[T](
        self, stream: Stream, shard_index: int, timeout_s: float, request: Callable[[RemoteShardReader], T]
    ) -> T:
        """Send `request` to the cached owner. If it is unavailable, refresh the owners and retry once."""
        with suppress(UnavailableError):
            return request(self._create_owner_reader(stream, shard_index, timeout_s))
        with suppress(KafkaError):
            self._monitor.refresh_owners()
        return request(self._create_owner_reader(stream, shard_index, timeout_s))

    def _create_owner_reader(self, stream: Stream, shard_index: int, timeout_s: float) -> RemoteShardReader:
        if not (url := self._monitor.owner_urls.get((self._journal_topics[stream], shard_index))):
            raise UnavailableError(f"no worker currently owns shard {shard_index} of {stream}")
        return RemoteShardReader(url, self._settings, forwarded=True, timeout_s=timeout_s)
