"""The metadata of intake's offset commits: `<source id> <owner id>`.

The owner id names the journal that holds the input below the offset. An operator's offset reset has no metadata, and
release 0.1.0 wrote no owner id.
"""

from collections.abc import Mapping

from ....core.errors import StateConflictError
from ...kafka.admin import NO_TOPIC_ID, CommittedOffset, PartitionKey
from ...kafka.control_records import JournalRegistry
from ...kafka.topics import TopicNames
from ...schema.rows import Stream


def get_owner_id(names: TopicNames, registry: JournalRegistry, stream: Stream) -> str:
    """Return the topic id of the journal of `stream`, or its name on a broker without topic ids."""
    topic_id = registry.topic_ids[stream]
    return names.journals[stream] if topic_id == NO_TOPIC_ID else topic_id


def encode_commit_metadata(source_id: str, owner_id: str) -> str:
    """Return the metadata of a commit."""
    return f"{source_id} {owner_id}"


def parse_commit_metadata(metadata: str) -> tuple[str, str]:
    """Return the source id and the owner id in `metadata`. Either may be empty."""
    source_id, _, owner_id = metadata.partition(" ")
    return source_id, owner_id


def verify_commit_owner(
    commits: Mapping[PartitionKey, CommittedOffset],
    names: TopicNames,
    registry: JournalRegistry,
    stream: Stream,
    *,
    is_new_deployment: bool = False,
) -> None:
    """Raise `StateConflictError` if another deployment made any of the `commits` on an input topic of `stream`.

    A deployment whose journals are still empty (`is_new_deployment`) cannot have made a commit without an owner id.
    """
    for (topic, _), commit in commits.items():
        source_id, owner_id = parse_commit_metadata(commit.metadata)
        is_foreign = owner_id != get_owner_id(names, registry, stream) if owner_id else source_id and is_new_deployment
        if topic in names.list_input_names(stream) and is_foreign:
            raise StateConflictError(
                f"the group {names.intake_groups[stream]} has offsets of another deployment, and the two would split"
                f" the events of {topic}: give each its own intake_group or, if the other is gone,"
                " run `ripplecast recover`"
            )
