"""Assembles a worker from intake, the journal agents, the assigned shards and the background jobs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from ...core.errors import BrokerError, StateConflictError
from ...state.storage.directory import lock_state_directory
from ...state.storage.manifest import get_manifest_path
from ...state.tables.journal import JournalState
from ..config.settings import Settings
from ..feedback.queries.event_time import get_event_time_status
from ..kafka.admin import open_cluster_admin
from ..kafka.journal import KafkaJournalPartition
from ..kafka.topics import InputTopic, TopicNames, build_topic_specs
from ..processing.status import get_stream_status
from ..schema.rows import STREAMS, Stream
from . import metrics
from .agents import JournalAgents
from .cluster_reader import ClusterShardReader
from .context import WorkerContext
from .control import open_control_table
from .identity import WorkerIdentity, resolve_reachable_url
from .intake.pipeline import IntakePipeline
from .intake.positions import PositionResolver
from .monitor import ClusterMonitor
from .periodic import PeriodicJobs
from .producer import open_output_producer
from .rejections import RejectionMonitor
from .shards.executor import ThreadShardExecutor
from .shards.journal_reader import KafkaJournalReader
from .shards.maintenance import StorageMaintenance, send_control_blocks
from .shards.manager import ShardManager
from .shards.spec import ShardSpec, build_shard_specs
from .shards.task import ShardTask
from .startup import VerifiedDeployment, record_journal_loss, require_topics, verify_deployment
from .supervision import EVENT_LOOP_HEARTBEAT, Watchdog, run_periodically, supervise_task
from .topic_watcher import TopicWatcher

_LAST_BLOCK_TIMEOUT_S = 2
_THREAD_POOL_SIZE = 64  # threads mostly block, some on other workers: a small pool could deadlock two workers


class Worker:
    """One worker process of `deployment`."""

    def __init__(self, context: WorkerContext, deployment: VerifiedDeployment) -> None:
        self._context, self._deployment = context, deployment
        self._task_group = asyncio.TaskGroup()
        specs = build_shard_specs(context.settings, deployment.registry.topic_ids)
        self._shards = ShardManager(specs, self._create_shard_task, self._task_group)
        self._monitor = ClusterMonitor(context, self._shards, deployment.registry)
        self._topic_watcher = TopicWatcher(context)
        self._rejections = RejectionMonitor(context)
        self._maintenance = StorageMaintenance(self._shards, self._open_journal, context.settings.snapshot_interval_s)
        self.shard_reader = ClusterShardReader(context.settings, self._shards, self._monitor)

    async def run(self, url: str) -> None:
        """Run until cancelled, or until any component fails. `url` is where this worker serves HTTP."""
        context, shards, settings = self._context, self._shards, self._context.settings
        identity = WorkerIdentity(settings.advertised_url or resolve_reachable_url(url, settings.broker[0]))
        agents = JournalAgents(context, shards, identity, self._monitor.request_refresh)
        jobs = PeriodicJobs(context, shards, self.shard_reader, url)
        # Each job's name is its public `work` label in `metrics.FAILURES`.
        schedule = [
            (1, "erasing", lambda: send_control_blocks(shards, context.control.erased_users)),
            (min(settings.snapshot_interval_s / 5, 5), "snapshot", self._maintenance.run_once),
            (5, "topics", lambda: asyncio.to_thread(self._topic_watcher.check_topics)),
            (min(settings.refit_interval_s or 10, 10), "refit", jobs.refit_if_due),
            (2, "erasing", jobs.propagate_erasures),
            (2, "refit", jobs.update_refit_metric),
            (settings.pool_interval_s, "pooling", jobs.pool_forecasters),
            (15, "accuracy", jobs.update_accuracy_metrics),
            (5, "event_time", jobs.update_event_time_metrics),
        ]
        metrics.initialize_counters(["intake", *(name for _, name, _ in schedule)])
        try:
            async with record_journal_loss(context.control):
                await self._run_tasks(
                    agents.run(),
                    *(self._create_intake(topic).run() for topic in context.names.input_topics),
                    context.control.run(),
                    self._rejections.run(),
                    self._monitor.run(identity),
                    *(run_periodically(interval_s, name, job) for interval_s, name, job in schedule),
                )
        except asyncio.CancelledError:
            with suppress(TimeoutError, BrokerError):
                async with asyncio.timeout(_LAST_BLOCK_TIMEOUT_S):
                    await send_control_blocks(shards, frozenset())
            raise
        finally:
            await agents.stop()

    def get_liveness_problems(self) -> list[str]:
        """Return the components that have been stalled for half of the watchdog's timeout."""
        return self._context.watchdog.find_stalled(timeout_fraction=0.5)

    def get_readiness_problems(self) -> list[str]:
        """Return the reasons why this worker cannot serve queries; empty if it can."""
        if not self._shards.assigned_at:
            return ["waiting for the group to assign shards"]
        if not self._monitor.is_membership_current:
            return ["Kafka has not confirmed the group membership"]
        recovering = [f"{task.spec.name} is recovering" for task in self._shards.list_tasks() if not task.is_running]
        return self._topic_watcher.problems + recovering

    def get_health(self) -> dict[str, object]:
        """Return the deployment's health report. It blocks, because it queries every shard."""
        notes = [*self._monitor.notes, *self._topic_watcher.notes, *self._maintenance.notes, *self._rejections.notes]
        event_time = get_event_time_status(self.shard_reader)
        notes += event_time.list_notes(self._context.settings.lateness_s)
        return {
            "mode": "live",
            "error": self._context.control.get_fit_error(),
            "notes": self.get_readiness_problems() + notes,
            "streams": {
                stream: get_stream_status(self.shard_reader, stream) | {"lag": self._monitor.lag_by_stream[stream]}
                for stream in STREAMS
            },
            "event_time": msgspec.structs.asdict(event_time),
            "rejected": self._monitor.dead_letter_count,
            **self._rejections.to_health(),
        }

    async def _run_tasks(self, *coroutines: Awaitable[None]) -> None:
        """Run `coroutines` and the shards, and raise the first failure."""
        try:
            async with self._task_group:
                for coroutine in coroutines:
                    self._task_group.create_task(supervise_task(coroutine))
        except* Exception as failures:
            raise failures.exceptions[0] from None

    def _create_intake(self, topic: InputTopic) -> IntakePipeline:
        context, (registry, start_offsets, _) = self._context, self._deployment
        resolver = PositionResolver(
            context, topic, registry, start_offsets[topic.name], self.shard_reader, self._list_local_states
        )
        return IntakePipeline(context, topic, resolver, partial(self._shards.get_max_latency_ms, topic.stream))

    def _list_local_states(self, stream: Stream) -> list[JournalState]:
        open_states = {task.spec: task.status.journal for task in self._shards.list_tasks() if task.is_open}
        return [
            state for spec, state in (self._deployment.stored_states | open_states).items() if spec.stream == stream
        ]

    def _open_journal(self, spec: ShardSpec) -> KafkaJournalPartition:
        return KafkaJournalPartition(self._context.settings, self._context.admin, spec.partition)

    def _create_shard_task(self, spec: ShardSpec) -> ShardTask:
        context = self._context
        executor = ThreadShardExecutor(spec, context.settings, self._open_journal(spec))
        reader = KafkaJournalReader(context.settings, context.admin, context.names.group, spec)
        return ShardTask(spec, executor, reader, context.producer)


@asynccontextmanager
async def open_worker(settings: Settings) -> AsyncIterator[Worker]:
    """Lock the state directory, verify the deployment, and yield a `Worker` ready to run."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREAD_POOL_SIZE))
    state_directory, names, watchdog = Path(settings.state), TopicNames(settings), Watchdog(settings.watchdog_s)
    if get_manifest_path(state_directory).exists():
        raise StateConflictError(f"{state_directory} belongs to a replay: choose another state directory")
    with lock_state_directory(state_directory), open_cluster_admin(settings) as admin:
        # A missing journal may be a deleted one, so `verify_deployment` creates the journals.
        topic_specs = [topic for topic in build_topic_specs(settings) if topic.role != "journal"]
        if settings.create_topics:
            admin.create_missing_topics(topic_specs, settings.replication)
        require_topics(admin, topic_specs)
        watchdog.record_heartbeat(EVENT_LOOP_HEARTBEAT)
        watchdog.start()
        async with (
            open_output_producer(settings, watchdog) as producer,
            open_control_table(settings, admin, producer) as control,
        ):
            context = WorkerContext(settings, names, admin, producer, control, watchdog)
            yield Worker(context, await verify_deployment(context))
