"""Topic, offset and consumer-group administration through kafka-python's admin client. Every call blocks."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import tenacity
from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    IncompatibleBrokerVersion,
    NodeNotReadyError,
    NoError,
    NotCoordinatorError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)

from ...core.errors import UnavailableError
from ..config.kafka import ConnectionSettings
from .connection import create_client, translate_kafka_errors
from .topics import TopicNames, TopicSpec

type PartitionKey = tuple[str, int]
"""A topic name and a partition index. It compares equal to either client library's `TopicPartition`."""

_DURABLE_REPLICATION_FACTOR = 3
_STARTUP_TIMEOUT_S = 15  # a new or restarted broker does not serve connections and groups immediately
_MAX_RECONNECT_BACKOFF_MS = 1000
_STARTUP_ERRORS = (NodeNotReadyError, CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError)
_STALL_TIMEOUT_S = 120
_LAG_POLL_INTERVAL_S = 0.2

NO_TOPIC_ID = "None"
"""The id of every topic on a broker that reports none, such as Kafka before 2.8."""


class TopicInfo(NamedTuple):
    """An existing topic's metadata."""

    id: str
    """Distinguishes the topic from a deleted one of the same name."""
    partition_count: int


class CommittedOffset(NamedTuple):
    """A group's committed offset on one partition, and the metadata committed with it."""

    offset: int
    metadata: str


NO_COMMIT = CommittedOffset(0, "")


class ClusterAdmin:
    """A thread-safe wrapper of one `KafkaAdminClient`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._request_lock = threading.Lock()

    def describe_topics(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Return the metadata of the topics in `names`, omitting those that do not exist."""
        topics = {}
        for topic in self._send_request(self._client.describe_topics, list(names)):
            if not topic["error_code"]:
                topics[topic["name"]] = TopicInfo(str(topic.get("topic_id") or NO_TOPIC_ID), len(topic["partitions"]))
            elif topic["error_code"] != UnknownTopicOrPartitionError.errno:
                raise for_code(topic["error_code"])(topic["name"])
        return topics

    def list_partitions(self, names: Iterable[str]) -> list[PartitionKey]:
        """Return every partition of the existing topics in `names`."""
        return expand_partitions(self.describe_topics(names))

    def create_missing_topics(self, topics: Sequence[TopicSpec], replication: int | None) -> None:
        """Create those of `topics` that do not exist. `replication` defaults to 3, or the broker count if lower."""
        existing = self.describe_topics(topic.name for topic in topics)
        if not (missing := [topic for topic in topics if topic.name not in existing]):
            return
        if not replication:
            broker_count = len(self._send_request(self._client.describe_cluster)["brokers"])
            replication = min(_DURABLE_REPLICATION_FACTOR, broker_count)
        durability_config = {"min.insync.replicas": "2"} if replication >= _DURABLE_REPLICATION_FACTOR else {}
        new_topics = {
            topic.name: {
                "num_partitions": topic.partitions,
                "replication_factor": replication,
                "configs": topic.required | topic.advised | durability_config,
            }
            for topic in missing
        }
        for result in self._send_request(self._client.create_topics, new_topics, raise_errors=False)["topics"]:
            if result["error_code"] not in (0, TopicAlreadyExistsError.errno):  # another worker may create it first
                raise for_code(result["error_code"])(f"{result['name']}: {result['error_message']}")
        self._send_request(self._client.wait_for_topics, list(new_topics))

    def find_topic_mismatches(self, topics: Sequence[TopicSpec]) -> list[str]:
        """Return one message for each difference between the cluster and the requirements of `topics`."""
        existing = self.describe_topics(topic.name for topic in topics)
        mismatches = [f"the topic {topic.name} does not exist" for topic in topics if topic.name not in existing]
        for topic in (topic for topic in topics if topic.name in existing):
            if topic.role == "journal" and (shard_count := existing[topic.name].partition_count) != topic.partitions:
                mismatches.append(
                    f"{topic.name} holds {shard_count} shards, and that cannot change to {topic.partitions}"
                )
            config = self._get_required_config(topic)
            if unknown_keys := [key for key in topic.required if config.get(key) is None]:
                mismatches.append(
                    f"cannot verify {', '.join(unknown_keys)} of {topic.name}: grant DESCRIBE_CONFIGS on that topic"
                )
                continue
            for key, actual in config.items():
                expected = topic.required[key]
                if int(actual) < int(expected) if key == "max.message.bytes" else actual != expected:
                    mismatches.append(f"{topic.name} needs {key}={expected}, not {actual}")
        return mismatches

    def get_start_offsets(self, partitions: Iterable[PartitionKey]) -> dict[PartitionKey, int]:
        """Return the log start offset of each of `partitions`."""
        return self.get_offsets_at_time(partitions, OffsetSpec.EARLIEST)

    def get_end_offsets(
        self, partitions: Iterable[PartitionKey], *, read_committed: bool = False
    ) -> dict[PartitionKey, int]:
        """Return the end offset of each of `partitions`. With `read_committed`, stop at the first open transaction."""
        return self.get_offsets_at_time(partitions, OffsetSpec.LATEST, isolation_level=int(read_committed))

    def get_offsets_at_time(
        self, partitions: Iterable[PartitionKey], timestamp_ms: int, **options: Any
    ) -> dict[PartitionKey, int]:
        """Return each partition's first offset at or after `timestamp_ms` (Unix time), or -1 if there is none."""
        if not (request := {TopicPartition(*partition): timestamp_ms for partition in partitions}):
            return {}
        response = self._send_request(self._client.list_partition_offsets, request, **options)
        return {partition: result.offset for partition, result in response.items()}

    def get_committed_offsets(self, group: str) -> dict[PartitionKey, CommittedOffset]:
        """Return the committed offsets of `group`."""
        return {
            partition: CommittedOffset(commit.offset, commit.metadata or "")
            for partition, commit in self._send_request(self._client.list_group_offsets, [group])[group].items()
            if commit.offset >= 0
        }

    def set_committed_offsets(self, group: str, offsets: Mapping[PartitionKey, int]) -> None:
        """Commit `offsets` for `group`, which must have no members. An offset of -1 clears a commit."""
        request = {
            TopicPartition(*partition): OffsetAndMetadata(offset, "", -1) for partition, offset in offsets.items()
        }
        for error_class in self._send_request(self._client.alter_group_offsets, group, request).values():
            if error_class is not NoError:
                raise error_class(f"cannot set the offsets of the group {group}")

    def get_group_assignments(self, group: str) -> dict[str, list[PartitionKey]]:
        """Return the partitions of each member of `group`, by client id. They are empty during a rebalance."""
        return {
            member["client_id"]: [
                (topic["topic"], index)
                for topic in (member["member_assignment"] or {}).get("assigned_partitions", [])
                for index in topic["partitions"]
            ]
            for member in self._send_request(self._describe_group, group)["members"]
        }

    def delete_records_before(self, partition: PartitionKey, offset: int) -> bool:
        """Advance the log start offset of `partition` to `offset`. Return False if the cluster does not allow it."""
        try:
            self._send_request(self._client.delete_records, {TopicPartition(*partition): offset})
        except TopicAuthorizationFailedError, PolicyViolationError, IncompatibleBrokerVersion:
            return False
        return True

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_STARTUP_ERRORS),
        wait=tenacity.wait_exponential(multiplier=0.1, max=0.4) + tenacity.wait_random(0, 0.1),
        stop=tenacity.stop_after_delay(_STARTUP_TIMEOUT_S),
        reraise=True,
    )
    def _send_request(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        with self._request_lock:  # the client fails a request if too many are in flight
            return method(*args, **kwargs)

    def _describe_group(self, group: str) -> Any:
        """kafka-python reports a coordinator that is still loading as a group without members."""
        description = self._client.describe_groups([group])[group]
        for error_class in _STARTUP_ERRORS:
            if error_class.__name__ in (description["error"] or ""):
                raise error_class(group)
        return description

    def _get_required_config(self, topic: TopicSpec) -> dict[str, str]:
        """Return the cluster's value for each key of `topic.required`. kafka-python reports an error as no keys."""
        if not topic.required:
            return {}
        resource = ConfigResource("TOPIC", topic.name, list(topic.required))
        response = self._send_request(self._client.describe_configs, [resource], config_filter="all")
        return {key: entry["value"] for key, entry in response["topic"][topic.name].items() if key in topic.required}


@contextmanager
def open_cluster_admin(settings: ConnectionSettings) -> Iterator[ClusterAdmin]:
    """Yield a `ClusterAdmin`. A kafka-python error that leaves the block is raised as `BrokerError`."""
    options = {"reconnect_backoff_max_ms": _MAX_RECONNECT_BACKOFF_MS}
    with translate_kafka_errors(), closing(create_client(KafkaAdminClient, settings, **options)) as client:
        yield ClusterAdmin(client)


def is_same_topic(first_id: str, second_id: str) -> bool:
    """Return False only if the two ids prove that the topic was recreated."""
    return first_id == second_id or NO_TOPIC_ID in (first_id, second_id)


def expand_partitions(topics: Mapping[str, TopicInfo]) -> list[PartitionKey]:
    """Return every partition of `topics`."""
    return [(name, index) for name, info in topics.items() for index in range(info.partition_count)]


def compute_lag(
    end_offsets: Mapping[PartitionKey, int], committed_offsets: Mapping[PartitionKey, CommittedOffset]
) -> dict[PartitionKey, int]:
    """Return the consumer lag, in messages, of each partition in `end_offsets`."""
    return {
        partition: max(end_offset - committed_offsets.get(partition, NO_COMMIT).offset, 0)
        for partition, end_offset in end_offsets.items()
    }


def wait_until_processed(admin: ClusterAdmin, names: TopicNames) -> None:
    """Block until every event published before this call is in the shards' state stores."""
    for stream, group in names.intake_groups.items():
        _wait_until_committed(admin, names.list_input_names(stream), group)
    _wait_until_committed(admin, names.journals.values(), names.group)


def _wait_until_committed(admin: ClusterAdmin, topics: Iterable[str], group: str) -> None:
    end_offsets = admin.get_end_offsets(admin.list_partitions(topics), read_committed=True)
    previous_lag, changed_at = None, time.monotonic()
    while lag := sum(compute_lag(end_offsets, admin.get_committed_offsets(group)).values()):
        if lag != previous_lag:
            previous_lag, changed_at = lag, time.monotonic()
        elif time.monotonic() - changed_at > _STALL_TIMEOUT_S:
            raise UnavailableError(
                f"the workers' lag is {lag:,} messages, and has not changed for {_STALL_TIMEOUT_S} s"
            )
        time.sleep(_LAG_POLL_INTERVAL_S)
