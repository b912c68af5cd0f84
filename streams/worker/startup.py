"""The checks that a worker passes before it joins a group or writes a journal block."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import BrokerError, JournalLossError, StateConflictError
from ...state.tables.journal import JournalState
from ..kafka.admin import ClusterAdmin
from ..kafka.control_records import (
    SEEDING_KEY,
    SETTINGS_KEY,
    START_OFFSETS_KEY_PREFIX,
    InputStartOffsets,
    JournalRegistry,
    SeedingStatus,
    build_journals_key,
)
from ..kafka.topics import TopicSpec, build_topic_specs
from ..schema.rows import STREAMS
from .context import WorkerContext
from .control import ControlTable
from .intake.commits import verify_commit_owner
from .intake.positions import resolve_start_offsets
from .integrity import prepare_local_stores, verify_end_offsets, verify_journal_topics
from .shards.spec import ShardSpec, build_shard_specs

_REFUSAL_TIMEOUT_S = 10


class VerifiedDeployment(NamedTuple):
    """What the start-up checks established."""

    registry: JournalRegistry
    start_offsets: dict[str, InputStartOffsets]
    """Where the deployment's first start began to read each input topic, by name."""
    stored_states: dict[ShardSpec, JournalState]
    """The journal state of each store that was on this worker's disk."""


def require_topics(admin: ClusterAdmin, topics: Sequence[TopicSpec]) -> None:
    """Raise `StateConflictError` unless the cluster has each of `topics`, as it is specified."""
    if mismatches := admin.find_topic_mismatches(topics):
        raise StateConflictError("; ".join(mismatches) + " (see `ripplecast topics`)")


@asynccontextmanager
async def record_journal_loss(control: ControlTable) -> AsyncIterator[None]:
    """Record a `JournalLossError` from the block as a refusal, because later writes can hide its evidence."""
    try:
        yield
    except JournalLossError as error:
        with suppress(TimeoutError, BrokerError):
            await asyncio.wait_for(control.set_refusal(error.cause), _REFUSAL_TIMEOUT_S)
        raise


async def verify_deployment(context: WorkerContext) -> VerifiedDeployment:
    """Verify the journals, groups, local stores and fixed settings. At the first start, create and record them."""
    settings, names, admin, control = context.settings, context.names, context.admin, context.control
    registry_key = build_journals_key(names)
    registry = await control.get_value(registry_key, JournalRegistry)
    control.raise_if_refused()
    _verify_generation(settings.generation, await control.get_value(SEEDING_KEY, SeedingStatus))
    async with record_journal_loss(control):
        journal_specs = [topic for topic in build_topic_specs(settings) if topic.role == "journal"]
        if registry:
            verify_journal_topics(registry, names, admin.describe_topics(names.journals.values()))
        elif settings.create_topics:
            admin.create_missing_topics(journal_specs, settings.replication)
        require_topics(admin, journal_specs)
        if not registry:
            topics = admin.describe_topics(names.journals.values())
            registry = JournalRegistry({stream: topics[name].id for stream, name in names.journals.items()})
        specs = build_shard_specs(settings, registry.topic_ids)
        stores = prepare_local_stores(specs, registry, Path(settings.state))
        _verify_offsets(context, registry, {spec: record.offset for spec, (record, _) in stores.items()})
    await control.get_or_create_value(registry_key, registry, JournalRegistry)
    fixed_settings = await control.get_or_create_value(SETTINGS_KEY, settings.get_model_settings(), dict[str, Any])
    settings.validate_unchanged(fixed_settings, "this deployment")
    start_offsets = {}
    for topic in names.list_input_names():
        default = resolve_start_offsets(admin, topic, settings.start_from)
        key = START_OFFSETS_KEY_PREFIX + topic
        start_offsets[topic] = await control.get_or_create_value(key, default, InputStartOffsets)
    return VerifiedDeployment(registry, start_offsets, {spec: state for spec, (_, state) in stores.items()})


def _verify_generation(generation: int, status: SeedingStatus | None) -> None:
    """A later generation that started empty would bring erased users back, and restart every `sequence`."""
    if status == "replaced":
        raise StateConflictError(f"generation {generation} has been replaced: set generation to {generation + 1}")
    if status == "started" or (generation > 1 and not status):
        raise StateConflictError(
            f"generation {generation} has no complete state: run `ripplecast reconfigure` or `ripplecast seed` first"
        )


def _verify_offsets(context: WorkerContext, registry: JournalRegistry, stored_offsets: dict[ShardSpec, int]) -> None:
    admin, names, known = context.admin, context.names, context.journal_end_offsets
    for partitions in admin.get_group_assignments(names.group).values():
        if other_topics := {topic for topic, _ in partitions} - set(names.journals.values()):
            raise StateConflictError(
                f"the group {names.group} is consuming {min(other_topics)} for another deployment:"
                " give each its own group"
            )
    intake_commits = {stream: admin.get_committed_offsets(names.intake_groups[stream]) for stream in STREAMS}
    known.record_offsets((spec.partition, offset) for spec, offset in stored_offsets.items())
    known.record_offsets((key, commit.offset) for key, commit in admin.get_committed_offsets(names.group).items())
    end_offsets = admin.get_end_offsets(admin.list_partitions(names.journals.values()))
    verify_end_offsets(known.offsets, end_offsets)
    known.record_offsets(end_offsets.items())
    for stream, commits in intake_commits.items():
        verify_commit_owner(commits, names, registry, stream, is_new_deployment=not any(end_offsets.values()))
