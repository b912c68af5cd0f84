"""Verifies the identities that exactness rests on: the journals' topic ids and end offsets, and the local stores."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...core.errors import CorruptStateError, JournalLossError, StateConflictError
from ...state.storage.store import StateStore
from ...state.tables.journal import JournalState
from ...state.tables.shard import ShardRecord, load_shard_record
from ..kafka.admin import PartitionKey, TopicInfo, is_same_topic
from ..kafka.control_records import JournalRegistry
from ..kafka.topics import TopicNames
from ..processing.status import get_journal_state
from .shards.spec import ShardSpec

logger = logging.getLogger(__name__)

_EPOCH_FILE_NAME = "EPOCH"


class JournalEndOffsets:
    """The highest end offset that each journal partition is known to have reached. An end offset never decreases."""

    def __init__(self) -> None:
        self.offsets: dict[PartitionKey, int] = {}

    def record_offsets(self, offsets: Iterable[tuple[PartitionKey, int]]) -> None:
        """Record that each partition in `offsets` has reached its offset."""
        for partition, offset in offsets:
            self.offsets[partition] = max(offset, self.offsets.get(partition, 0))


def verify_end_offsets(expected: Mapping[PartitionKey, int], actual: Mapping[PartitionKey, int]) -> None:
    """Raise `JournalLossError` if an `actual` end offset is below the `expected` one, which was known earlier."""
    for (topic, index), expected_offset in expected.items():
        if 0 <= (end_offset := actual.get((topic, index), -1)) < expected_offset:
            raise JournalLossError(
                f"{topic}, partition {index}, had reached offset {expected_offset},"
                f" but the broker has lost every block from offset {end_offset}"
            )


def verify_journal_topics(registry: JournalRegistry, names: TopicNames, topics: Mapping[str, TopicInfo]) -> None:
    """Raise `JournalLossError` unless the existing `topics` include every journal of `registry`."""
    for stream, name in names.journals.items():
        if name not in topics or not is_same_topic(topics[name].id, registry.topic_ids[stream]):
            raise JournalLossError(f"the journal {name} has been deleted")


def read_local_store(spec: ShardSpec) -> tuple[ShardRecord, JournalState] | None:
    """Return the metadata of the store of `spec`, or None if it is absent, empty or unreadable."""
    if spec.directory.path.exists():
        with suppress(CorruptStateError), StateStore(spec.directory.path, read_only=True) as store:
            if record := load_shard_record(store):
                return record, get_journal_state(store)
    return None


def prepare_local_stores(
    specs: Iterable[ShardSpec], registry: JournalRegistry, state_directory: Path
) -> dict[ShardSpec, tuple[ShardRecord, JournalState]]:
    """Discard the stores that predate a recovery, and return the metadata of the others.

    Raises `StateConflictError` if a store belongs to another deployment.
    """
    epoch_path = state_directory / _EPOCH_FILE_NAME
    is_stale = int((epoch_path.exists() and epoch_path.read_text()) or 0) < registry.epoch
    stores = {}
    for spec in specs:
        if not (metadata := read_local_store(spec)):
            continue
        journal_id = metadata[0].journal_id
        if is_stale and journal_id in (spec.journal_id, *registry.previous_topic_ids):
            logger.warning("discarding %s, which predates `ripplecast recover`", spec.directory.path)
            spec.directory.remove()
        elif journal_id == spec.journal_id:
            stores[spec] = metadata
        else:
            raise StateConflictError(
                f"{spec.directory.path} belongs to another journal topic than {spec.journal_topic}:"
                " check broker and prefix or, for a new deployment, choose another state directory"
            )
    if is_stale:
        epoch_path.write_text(str(registry.epoch))
    return stores
