"""`ripplecast seed` and `ripplecast reconfigure`: write a new deployment's state as snapshots in its journals.

Until the new deployment is complete, workers refuse it and the source stays intact, so either command can be repeated
after an interruption.
"""

import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from ....core.errors import NotFoundError, SettingError, StateConflictError
from ....state.storage.directory import ShardDirectory
from ....state.storage.manifest import lock_finished_replay
from ....state.storage.store import StateStore
from ....state.tables.erasures import load_erased_users
from ....state.tables.formats import migrate_store
from ....state.tables.journal import save_journal_state
from ....state.tables.shard import WatermarkState, load_settings, save_shard_record
from ...config.settings import FIXED_SETTING_NAMES, Settings, create_settings
from ...kafka.admin import ClusterAdmin, open_cluster_admin
from ...kafka.control_records import (
    SEEDING_KEY,
    SETTINGS_KEY,
    START_OFFSETS_KEY_PREFIX,
    InputStartOffsets,
    JournalRegistry,
    SeedingStatus,
    build_erasure_message,
    build_journals_key,
)
from ...kafka.journal import KafkaJournalPartition
from ...kafka.topics import TopicNames, build_topic_specs, get_shard_count
from ...processing.status import get_journal_state, get_shard_record, get_stream_status
from ...processing.store_reader import StoreShardReader
from ...schema.rows import STREAMS, Stream
from ...shard.reconfiguration import change_fixed_settings, describe_changes, merge_stored_settings
from ...shard.resharding.stream import reshard_stream
from ..control import ControlTable, open_control_table
from ..producer import OutputProducer, open_output_producer
from ..repair import require_stopped_workers
from ..shards.journal_snapshots import seed_journal
from ..startup import require_topics
from ..supervision import Watchdog
from .previous_generation import StoppedDeployment

type StoresByStream = dict[Stream, list[StateStore]]


class SeedingSummary(msgspec.Struct):
    """What the new deployment starts with."""

    generation: int
    events: dict[Stream, int]
    erased_users: int
    changes: list[str]
    """The fixed settings and shard counts that differ from the source's."""
    notes: list[str] = []


async def seed_from_replay(
    state_directory: Path, overrides: Mapping[str, Any], *, force: bool = False
) -> SeedingSummary:
    """Start the deployment of the settings `overrides` from the replay in `state_directory`.

    An unnamed fixed setting keeps the replay's value. `force` is as for `change_fixed_settings`.
    """
    async with _open_session(create_settings(**overrides)) as session:
        with lock_finished_replay(state_directory):
            stores = {stream: [session.copy_replay_store(state_directory, stream)] for stream in STREAMS}
        stored_values = load_settings(stores["feedback"][0])
        settings = merge_stored_settings(stored_values, overrides)
        return await session.install_stores(stores, settings, describe_changes(stored_values, settings), force=force)


async def start_next_generation(overrides: Mapping[str, Any], *, force: bool = False) -> SeedingSummary:
    """Start the deployment of the settings `overrides` from its previous generation, whose workers are stopped.

    An unnamed fixed setting or shard count keeps its value. `force` is as for `change_fixed_settings`.
    """
    settings = create_settings(**overrides)
    if settings.generation == 1:
        raise SettingError("give --generation, one above the deployment's, or --state for a replay's state")
    async with _open_session(settings) as session:
        previous, names = session.previous_control, TopicNames(replace(settings, generation=settings.generation - 1))
        if not previous or not (stored_values := await previous.get_value(SETTINGS_KEY, dict[str, Any])):
            raise NotFoundError(f"generation {settings.generation - 1} has never run: {names.control} has no settings")
        previous.raise_if_refused()
        journals = session.admin.describe_topics(names.journals.values())
        shard_counts = {
            "shards": journals[names.journals["visits"]].partition_count,
            "feedback_shards": journals[names.journals["feedback"]].partition_count,
        }
        settings = merge_stored_settings(stored_values, shard_counts | dict(overrides))
        other_overrides = {name: value for name, value in overrides.items() if name not in FIXED_SETTING_NAMES}
        previous_settings = create_settings(
            **stored_values | other_overrides | shard_counts | {"generation": settings.generation - 1}
        )
        deployment = StoppedDeployment(
            previous_settings, session.admin, session.producer, session.scratch_directory, session.resources
        )
        stores = {
            stream: [shard.store for shard in await deployment.rebuild_stream(stream, previous.erased_users)]
            for stream in STREAMS
        }
        start_keys = [START_OFFSETS_KEY_PREFIX + topic for topic in names.list_input_names()]
        start_offsets = {key: await previous.get_value(key, InputStartOffsets) for key in start_keys}
        changes = describe_changes(stored_values, settings)
        changes += [
            f"{name}: {count} -> {getattr(settings, name)}"
            for name, count in shard_counts.items()
            if count != getattr(settings, name)
        ]
        summary = await session.install_stores(stores, settings, changes, start_offsets, force=force)
        if not deployment.delete_state():
            summary.notes.append(f"Delete {', '.join(names.journals.values())}: later erasures do not reach them.")
        return summary


@dataclass(frozen=True)
class _Session:
    """The clients of one command. `previous_control` is None if there is no previous generation."""

    admin: ClusterAdmin
    producer: OutputProducer
    control: ControlTable
    previous_control: ControlTable | None
    scratch_directory: Path
    resources: ExitStack

    def copy_replay_store(self, state_directory: Path, stream: Stream) -> StateStore:
        """Return a copy of the replay's store of `stream`, without what it learned about simulated delivery."""
        source_path = ShardDirectory(state_directory, stream, 0).path
        path = shutil.copytree(source_path, self.scratch_directory / source_path.name)
        store = self.resources.enter_context(StateStore(path))
        migrate_store(store)
        record = get_shard_record(store)
        record.watermark, record.ingestion_time_ms = WatermarkState(record.watermark.time_ms), 0
        save_shard_record(store, record)
        store.commit()
        return store

    async def install_stores(
        self,
        stores: StoresByStream,
        settings: Settings,
        changes: list[str],
        control_values: Mapping[str, object] | None = None,
        *,
        force: bool,
    ) -> SeedingSummary:
        """Convert `stores` to `settings`, and write them, the erasures and `control_values` to the new deployment."""
        change_fixed_settings(stores, settings, force=force)
        names, topics = TopicNames(settings), build_topic_specs(settings)
        await self.control.set_value(SEEDING_KEY, "started")
        if settings.create_topics:
            self.admin.create_missing_topics(topics, settings.replication)
        require_topics(self.admin, topics)
        for stream, sources in stores.items():
            self._seed_journals(names.journals[stream], stream, sources, settings)
        erased_users = set(self.previous_control.erased_users if self.previous_control else ())
        erased_users.update(*(load_erased_users(store) for sources in stores.values() for store in sources))
        await self.producer.send_messages(names.control, list(map(build_erasure_message, sorted(erased_users))))
        own_values = {
            SETTINGS_KEY: settings.get_model_settings(),
            build_journals_key(names): await self._build_registry(settings),
        }
        for key, value in {**(control_values or {}), **own_values}.items():
            await self.control.set_value(key, value)
        if self.previous_control:  # first, so that the two generations can never both run
            await self.previous_control.set_value(SEEDING_KEY, "replaced")
        await self.control.set_value(SEEDING_KEY, "finished")
        event_counts = {stream: get_stream_status(StoreShardReader(stores), stream)["events"] for stream in STREAMS}
        return SeedingSummary(settings.generation, event_counts, len(erased_users), changes)

    async def _build_registry(self, settings: Settings) -> JournalRegistry:
        """A higher epoch makes each worker discard its stores of the previous generation."""
        registry = JournalRegistry(self._get_journal_ids(settings))
        if self.previous_control:
            previous_settings = replace(settings, generation=settings.generation - 1)
            key = build_journals_key(TopicNames(previous_settings))
            previous = await self.previous_control.get_value(key, JournalRegistry)
            previous = previous or JournalRegistry(self._get_journal_ids(previous_settings))
            registry.epoch = previous.epoch + 1
            registry.previous_topic_ids = [*previous.previous_topic_ids, *previous.topic_ids.values()]
        return registry

    def _get_journal_ids(self, settings: Settings) -> dict[Stream, str]:
        journals = TopicNames(settings).journals
        topics = self.admin.describe_topics(journals.values())
        return {stream: topics[name].id for stream, name in journals.items() if name in topics}

    def _seed_journals(self, topic: str, stream: Stream, sources: Sequence[StateStore], settings: Settings) -> None:
        journal_id, targets = self.admin.describe_topics([topic])[topic].id, sources
        if len(sources) != (shard_count := get_shard_count(settings, stream)):
            paths = [self.scratch_directory / f"new-{stream}-{index}" for index in range(shard_count)]
            targets = [self.resources.enter_context(StateStore(path)) for path in paths]
            reshard_stream(stream, sources, targets)
        for index, store in enumerate(targets):
            save_journal_state(store, get_journal_state(sources[0]))
            journal = KafkaJournalPartition(settings, self.admin, (topic, index))
            seed_journal(journal, store, journal_id, keep_source_positions=True)


@asynccontextmanager
async def _open_session(settings: Settings) -> AsyncIterator[_Session]:
    """Verify that the deployment of `settings` is new, and that no worker of its previous generation is running."""
    async with AsyncExitStack() as stack:
        admin = stack.enter_context(open_cluster_admin(settings))
        producer = await stack.enter_async_context(open_output_producer(settings, Watchdog(settings.watchdog_s)))
        previous_control, previous = None, replace(settings, generation=max(settings.generation - 1, 1))
        if previous != settings and admin.describe_topics([TopicNames(previous).control]):
            require_stopped_workers(admin, TopicNames(previous))
            previous_control = await stack.enter_async_context(open_control_table(previous, admin, producer))
            if await previous_control.get_value(SEEDING_KEY, SeedingStatus) == "started":
                raise StateConflictError(f"generation {previous.generation} is incomplete: finish that one instead")
        topics = [topic for topic in build_topic_specs(settings) if topic.role == "control"]
        if settings.create_topics:
            admin.create_missing_topics(topics, settings.replication)
        require_topics(admin, topics)
        control = await stack.enter_async_context(open_control_table(settings, admin, producer))
        is_interrupted = await control.get_value(SEEDING_KEY, SeedingStatus) == "started"
        if await control.get_value(SETTINGS_KEY, dict[str, Any]) and not is_interrupted:
            raise StateConflictError(
                f"generation {settings.generation} of this deployment has state already:"
                f" to replace it, give --generation {settings.generation + 1}"
            )
        scratch_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield _Session(admin, producer, control, previous_control, scratch_directory, stack.enter_context(ExitStack()))
