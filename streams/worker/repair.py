"""`ripplecast recover`: makes a stopped deployment consistent again after Kafka has lost journal blocks.

Afterwards every shard can be rebuilt from Kafka and `snapshot_dir` alone. Workers discard their stores, and intake
continues from the input positions that the rebuilt shards hold. An interrupted recovery can be repeated.
"""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from ...core.errors import JournalLossError, StateConflictError
from ...state.storage.directory import lock_state_directory
from ...state.storage.store import StateStore
from ..config.settings import Settings
from ..kafka.admin import NO_TOPIC_ID, ClusterAdmin, is_same_topic, open_cluster_admin
from ..kafka.control_records import JournalRegistry, build_journals_key
from ..kafka.journal import JournalPartition, KafkaJournalPartition
from ..kafka.topics import TopicNames, build_topic_specs, get_shard_count
from ..processing.status import get_shard_record
from ..schema.dead_letters import DeadLetter
from ..shard.shard import Shard
from .control import open_control_table
from .integrity import read_local_store
from .producer import open_output_producer
from .shards.journal_snapshots import restore_journal_snapshot, seed_journal
from .shards.recovery import restore_external_snapshot, verify_journal_continues
from .shards.spec import ShardSpec, build_shard_specs
from .startup import require_topics
from .supervision import Watchdog


class RecoverySummary(msgspec.Struct):
    """What `ripplecast recover` did."""

    sources: dict[str, str]
    """Where the state of each shard came from, by shard name."""
    data_loss: str | None
    """Why events may be missing. It is also sent as a dead letter."""


async def recover_deployment(
    settings: Settings, state_directories: Sequence[Path], *, allow_empty: bool = False
) -> RecoverySummary:
    """Recover the deployment of `settings`, using the workers' `state_directories` for shards that Kafka has lost.

    With `allow_empty`, a shard that has no copy anywhere starts empty, and reads whatever the input topic retains.
    """
    names = TopicNames(settings)
    with ExitStack() as stack:
        for directory in dict.fromkeys(path.resolve() for path in state_directories):
            stack.enter_context(lock_state_directory(directory))
        admin = stack.enter_context(open_cluster_admin(settings))
        require_stopped_workers(admin, names)
        if settings.create_topics:
            admin.create_missing_topics(build_topic_specs(settings), settings.replication)
        require_topics(admin, [topic for topic in build_topic_specs(settings) if topic.role in ("journal", "control")])
        async with (
            open_output_producer(settings, Watchdog(settings.watchdog_s)) as producer,
            open_control_table(settings, admin, producer) as control,
        ):
            previous, registry = _build_registries(
                admin, names, await control.get_value(build_journals_key(names), JournalRegistry)
            )
            specs = build_shard_specs(settings, registry.topic_ids)
            repair = _JournalRepair(settings, admin, state_directories, allow_empty)
            sources = {spec.name: repair.repair_shard(spec, previous.topic_ids[spec.stream]) for spec in specs}
            if missing := [name for name, source in sources.items() if not source]:
                raise StateConflictError(
                    f"no copy of {', '.join(missing)} was found: run `ripplecast recover` on the state directory of"
                    " each other worker, or with --allow-empty to rebuild them from what the input topics retain"
                )
            _reset_group_offsets(admin, names, specs)
            data_loss = None
            if (cause := control.get_refusal()) and previous.topic_ids == registry.topic_ids:
                data_loss = f"events may be missing, because {cause}"
                await producer.publish_dead_letters([DeadLetter(reason=data_loss)])
            await control.set_value(build_journals_key(names), registry)
            await control.set_refusal(None)
        _delete_previous_snapshots(specs, previous)
    return RecoverySummary({name: source or "" for name, source in sources.items()}, data_loss)


class _JournalRepair:
    """Gives each shard a journal from which it can be rebuilt."""

    def __init__(
        self, settings: Settings, admin: ClusterAdmin, state_directories: Sequence[Path], allow_empty: bool
    ) -> None:
        self._settings, self._admin = settings, admin
        self._state_directories, self._allow_empty = state_directories, allow_empty

    def repair_shard(self, spec: ShardSpec, previous_id: str) -> str | None:
        """Return where the shard's state comes from, or None if there is no copy. Its journal had `previous_id`."""
        journal = KafkaJournalPartition(self._settings, self._admin, spec.partition)
        with tempfile.TemporaryDirectory() as scratch_directory:
            scratch = dataclasses.replace(spec, state_directory=Path(scratch_directory))
            diverged_offsets, has_external_snapshot = _check_external_snapshots(scratch, journal)
            # Without topic ids, a recreated journal looks like an intact one, so a local store takes precedence.
            is_same_journal = spec.journal_id == previous_id != NO_TOPIC_ID
            if is_same_journal and has_external_snapshot:
                source: str | None = "snapshot_dir"
            elif (is_same_journal and not journal.get_offsets().start) or _has_journal_snapshot(scratch, journal):
                source = "its journal"
            elif source := self._copy_best_store(dataclasses.replace(scratch, journal_id=previous_id)):
                with StateStore(scratch.directory.path) as store:
                    seed_journal(journal, store, spec.journal_id, keep_source_positions=True)
        if source and (snapshots := spec.snapshots):
            for offset in diverged_offsets:
                snapshots.delete_snapshot(offset)
        return source

    def _copy_best_store(self, scratch: ShardSpec) -> str | None:
        """Copy the shard's most recent store or snapshot to `scratch`, and return a description of it."""
        scratch.directory.remove()
        offsets_by_path = {}
        for directory in self._state_directories:
            spec = dataclasses.replace(scratch, state_directory=directory)
            if (metadata := read_local_store(spec)) and metadata[0].journal_id == scratch.journal_id:
                offsets_by_path[spec.directory.path] = metadata[0].offset
        if snapshots := scratch.snapshots:
            for offset in snapshots.list_offsets():
                is_newer = offset > max(offsets_by_path.values(), default=0)
                if is_newer and restore_external_snapshot(snapshots, offset, scratch.directory):
                    return "snapshot_dir"
        if offsets_by_path:
            path = max(offsets_by_path, key=offsets_by_path.__getitem__)
            shutil.copytree(path, scratch.directory.path)
            return str(path)
        if self._allow_empty:
            shard_count = get_shard_count(self._settings, scratch.stream)
            Shard(scratch.directory.path, scratch.stream, self._settings, shard_count).close()
            return "the input topic"
        return None


def require_stopped_workers(admin: ClusterAdmin, names: TopicNames) -> None:
    """Raise `StateConflictError` if any group of the deployment of `names` has a member."""
    for group in (names.group, *names.intake_groups.values()):
        if admin.get_group_assignments(group):
            raise StateConflictError(
                f"the group {group} still has members: stop every worker, and wait session_timeout_s after a crash"
            )


def _build_registries(
    admin: ClusterAdmin, names: TopicNames, stored: JournalRegistry | None
) -> tuple[JournalRegistry, JournalRegistry]:
    """Return the registry before the recovery, and after it."""
    topics = admin.describe_topics(names.journals.values())
    previous = stored or JournalRegistry({stream: topics[name].id for stream, name in names.journals.items()})
    topic_ids, deleted_ids = dict(previous.topic_ids), []
    for stream, name in names.journals.items():
        if not is_same_topic(topics[name].id, topic_ids[stream]):
            deleted_ids.append(topic_ids[stream])
            topic_ids[stream] = topics[name].id
    return previous, JournalRegistry(topic_ids, previous.epoch + 1, previous.previous_topic_ids + deleted_ids)


def _check_external_snapshots(scratch: ShardSpec, journal: JournalPartition) -> tuple[list[int], bool]:
    """Return the snapshots in `snapshot_dir` that include lost blocks, and whether `journal` continues another one."""
    diverged_offsets: list[int] = []
    if snapshots := scratch.snapshots:
        start_offset = journal.get_offsets().start
        for offset in snapshots.list_offsets():
            if offset >= start_offset and restore_external_snapshot(snapshots, offset, scratch.directory):
                try:
                    with StateStore(scratch.directory.path) as store:
                        verify_journal_continues(store, journal, scratch.name)
                except JournalLossError:
                    diverged_offsets.append(offset)
                else:
                    return diverged_offsets, True
    return diverged_offsets, False


def _has_journal_snapshot(scratch: ShardSpec, journal: JournalPartition) -> bool:
    offsets = journal.get_offsets()
    if not offsets.start or restore_journal_snapshot(journal, offsets, scratch.directory) is None:
        return False
    with StateStore(scratch.directory.path) as store:
        return get_shard_record(store).journal_id == scratch.journal_id


def _reset_group_offsets(admin: ClusterAdmin, names: TopicNames, specs: Sequence[ShardSpec]) -> None:
    committed = admin.get_committed_offsets(names.group)
    end_offsets = admin.get_end_offsets(spec.partition for spec in specs)
    admin.set_committed_offsets(
        names.group, {key: min(committed[key].offset, end) for key, end in end_offsets.items() if key in committed}
    )
    for stream, group in names.intake_groups.items():
        admin.set_committed_offsets(group, dict.fromkeys(admin.list_partitions(names.list_input_names(stream)), -1))


def _delete_previous_snapshots(specs: Sequence[ShardSpec], previous: JournalRegistry) -> None:
    """The snapshots of a deleted journal would keep the users who are erased later."""
    for spec in specs:
        previous_spec = dataclasses.replace(spec, journal_id=previous.topic_ids[spec.stream])
        if previous_spec != spec and (snapshots := previous_spec.snapshots):
            for offset in snapshots.list_offsets():
                snapshots.delete_snapshot(offset)
