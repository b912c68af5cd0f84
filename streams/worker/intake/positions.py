"""Determines where intake resumes reading an input partition, and detects data loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....core.time import parse_timestamp_argument
from ....state.tables.journal import JournalState
from ...kafka.admin import ClusterAdmin, PartitionKey, is_same_topic
from ...kafka.control_records import InputStartOffsets, JournalRegistry
from ...kafka.topics import InputTopic
from ...processing.queries import ShardReader
from ...processing.status import JOURNAL_STATE_QUERIES
from ...schema.rows import Stream
from ..context import WorkerContext
from .commits import encode_commit_metadata, get_owner_id, parse_commit_metadata, verify_commit_owner


class SourcePosition(NamedTuple):
    """An offset in an input partition."""

    offset: int
    source_id: str
    """Names the offset sequence, and is committed in the offset's metadata. It starts with the topic id, so the
    offsets of a recreated topic are never mistaken for duplicates."""


class ResumePoint(NamedTuple):
    """The position to read from, and a description of the data loss if it is not the committed position."""

    position: SourcePosition
    data_loss: str | None = None


def resolve_start_offsets(admin: ClusterAdmin, topic: str, start_from: str) -> InputStartOffsets:
    """Return the offsets of `topic` that `start_from` selects: "earliest", "latest" or a timestamp."""
    partitions = admin.list_partitions([topic])
    if start_from == "earliest":
        offsets = admin.get_start_offsets(partitions)
    else:
        offsets = admin.get_end_offsets(partitions, read_committed=True)
        if start_from != "latest":
            offsets_at_time = admin.get_offsets_at_time(partitions, parse_timestamp_argument(start_from))
            offsets |= {partition: offset for partition, offset in offsets_at_time.items() if offset >= 0}
    topic_id = admin.describe_topics([topic])[topic].id
    return InputStartOffsets(topic_id, {index: offset for (_, index), offset in offsets.items()})


@dataclass(frozen=True)
class PositionResolver:
    """Finds where the intake of `topic` resumes. `list_local_states` returns those of the shards on this disk."""

    context: WorkerContext
    topic: InputTopic
    registry: JournalRegistry
    start_offsets: InputStartOffsets
    shards: ShardReader
    list_local_states: Callable[[Stream], list[JournalState]]

    def encode_metadata(self, source_id: str) -> str:
        """Return the metadata with which intake commits an offset of `source_id`."""
        return encode_commit_metadata(source_id, get_owner_id(self.context.names, self.registry, self.topic.stream))

    def find_resume_points(self, partitions: Sequence[PartitionKey], topic_id: str) -> dict[PartitionKey, ResumePoint]:
        """Return where each of `partitions` resumes: at its committed offset, or else where the shards have reached.

        Blocking. Raises `UnavailableError` if it needs a shard that is still recovering.
        """
        admin, names = self.context.admin, self.context.names
        local_states = self.list_local_states(self.topic.stream)
        commits = admin.get_committed_offsets(names.intake_groups[self.topic.stream])
        verify_commit_owner(commits, names, self.registry, self.topic.stream)
        shard_states = self._query_shard_states() if set(partitions) - commits.keys() else []
        start_offsets, end_offsets = admin.get_start_offsets(partitions), admin.get_end_offsets(partitions)
        resume_points = {}
        for partition in partitions:
            key, end_offset = self.topic.get_partition_key(partition[1]), end_offsets[partition]
            if commit := commits.get(partition):
                source_id = parse_commit_metadata(commit.metadata)[0] or topic_id
                positions = [detect_truncation(SourcePosition(commit.offset, source_id), local_states, key, end_offset)]
            else:
                initial = SourcePosition(self.start_offsets.offsets.get(partition[1], 0), self.start_offsets.topic_id)
                positions = [choose_stored_position(state, key, initial, topic_id) for state in shard_states]
            candidates = (
                choose_resume_point(item, topic_id, start_offsets[partition], end_offset) for item in positions
            )
            resume_points[partition] = min(candidates, key=lambda point: (point.position.offset, not point.data_loss))
        return resume_points

    def _query_shard_states(self) -> list[JournalState]:
        """At the first start the journal is empty, so intake need not wait for the shards."""
        admin = self.context.admin
        if any(admin.get_end_offsets(admin.list_partitions([self.context.names.journals[self.topic.stream]])).values()):
            return list(self.shards.query_all_shards(JOURNAL_STATE_QUERIES[self.topic.stream]))
        return [JournalState()]


def choose_stored_position(state: JournalState, key: int, initial: SourcePosition, topic_id: str) -> SourcePosition:
    """Return where `state` has reached in the input partition `key`, or `initial` if it never read this topic.

    If the topic was recreated, both belong to the old one, and the caller reports the loss.
    """
    stored = SourcePosition(*state.source_positions.get(key, initial))
    is_other_topic = not is_same_topic(stored.source_id.partition("@")[0], topic_id)
    return initial if is_other_topic and initial.source_id == topic_id else stored


def detect_truncation(
    committed: SourcePosition, states: Sequence[JournalState], index: int, end_offset: int
) -> SourcePosition:
    """Return a shard's position if it is beyond `end_offset`: the broker lost the commit together with the input."""
    for state in states:
        offset, source_id = state.source_positions.get(index, committed)
        if source_id == committed.source_id and offset > end_offset:
            return SourcePosition(offset, source_id)
    return committed


def choose_resume_point(committed: SourcePosition, topic_id: str, start_offset: int, end_offset: int) -> ResumePoint:
    """Return the valid position nearest to `committed` in a partition that spans `start_offset` to `end_offset`.

    The data loss text is published as a dead letter's `reason`.
    """
    offset, source_id = committed
    if not is_same_topic(source_id.partition("@")[0], topic_id):
        data_loss = "the topic was deleted and made again; what was unread in the old one is lost"
        return ResumePoint(SourcePosition(start_offset, topic_id), data_loss)
    if offset < start_offset:
        data_loss = f"offsets {offset} to {start_offset - 1} were deleted before they were read"
        return ResumePoint(SourcePosition(start_offset, source_id), data_loss)
    if offset > end_offset:
        # The truncated offsets will be reused for other messages, so they start a new sequence.
        data_loss = f"the broker truncated its log below offset {offset}; reading resumes at offset {end_offset}"
        return ResumePoint(SourcePosition(end_offset, f"{source_id}@{offset}"), data_loss)
    return ResumePoint(committed)
