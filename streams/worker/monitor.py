"""Polls the cluster for group membership, shard owners and consumer lag."""

import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from ...core.time import MIN_TIMESTAMP_MS
from ..kafka.admin import CommittedOffset, PartitionKey, compute_lag, expand_partitions
from ..kafka.control_records import JournalRegistry
from ..schema.rows import Stream
from . import metrics
from .context import WorkerContext
from .identity import WorkerIdentity, parse_worker_url
from .intake.commits import verify_commit_owner
from .integrity import verify_end_offsets, verify_journal_topics
from .shards.manager import ShardManager
from .supervision import retry_in_thread

_POLL_INTERVAL_S = 5
_MEMBERSHIP_HEARTBEAT = "membership of the group"


class _ClusterState(NamedTuple):
    member_client_ids: set[str]
    end_offsets: dict[PartitionKey, int]
    committed_offsets: dict[PartitionKey, CommittedOffset]
    intake_commits: dict[Stream, dict[PartitionKey, CommittedOffset]]


class ClusterMonitor:
    """Confirms that this worker is still a group member, and reports the journal's offsets to `shards`.

    It raises if a journal of `registry` loses blocks, or another deployment commits in an intake group.
    """

    def __init__(self, context: WorkerContext, shards: ShardManager, registry: JournalRegistry) -> None:
        self._context, self._shards, self._registry = context, shards, registry
        self.owner_urls: dict[PartitionKey, str] = {}
        """The URL of the worker that owns each journal partition."""
        self.lag_by_stream: Counter[Stream] = Counter()
        self.notes: list[str] = []
        """What the deployment lacks, for the health report."""
        self.dead_letter_count = 0
        self._confirmed_at = -math.inf
        self._refresh_requested = asyncio.Event()

    @property
    def is_membership_current(self) -> bool:
        """Whether membership was confirmed so recently that the group cannot have reassigned this worker's shards."""
        max_age_s = max(self._context.settings.session_timeout_s, 2 * _POLL_INTERVAL_S)
        return time.monotonic() - self._confirmed_at < max_age_s

    def request_refresh(self) -> None:
        """Start the next poll immediately."""
        self._refresh_requested.set()

    async def run(self, identity: WorkerIdentity) -> None:
        """Poll until cancelled. `identity` is the group member to confirm."""
        self._context.watchdog.record_heartbeat(_MEMBERSHIP_HEARTBEAT)
        while True:
            self._refresh_requested.clear()
            await self._poll_cluster(identity)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._refresh_requested.wait(), _POLL_INTERVAL_S)

    def refresh_owners(self) -> set[str]:
        """Update `owner_urls` with a blocking request, and return the client ids of the group's members."""
        assignments = self._context.admin.get_group_assignments(self._context.names.group)
        self.owner_urls = {
            partition: parse_worker_url(client_id)
            for client_id, partitions in assignments.items()
            for partition in partitions
        }
        return set(assignments)

    async def _poll_cluster(self, identity: WorkerIdentity) -> None:
        started_at, assigned_at = time.monotonic(), self._shards.assigned_at
        known, journals = self._context.journal_end_offsets, self._context.names.journals.values()
        known.record_offsets((task.spec.partition, task.status.offset) for task in self._shards.list_tasks())
        expected_end_offsets = dict(known.offsets)
        cluster = await retry_in_thread(self._fetch_cluster_state)
        verify_end_offsets(expected_end_offsets, cluster.end_offsets)
        known.record_offsets(item for item in cluster.end_offsets.items() if item[0][0] in journals)
        is_assignment_stable = assigned_at and assigned_at == self._shards.assigned_at
        if not (is_assignment_stable and identity.client_id in cluster.member_client_ids):
            return
        self._confirmed_at = started_at
        self._context.watchdog.record_heartbeat(_MEMBERSHIP_HEARTBEAT)
        urls = Counter(map(parse_worker_url, cluster.member_client_ids))
        self.notes = [
            f"{count} workers advertise {url}, so queries cannot reach them all: set host and advertised_url on each"
            for url, count in urls.items()
            if count > 1
        ]
        self._update_lag(cluster)
        self._update_watermark_metrics()
        self._shards.confirm_assignment(cluster.end_offsets, cluster.committed_offsets)

    def _fetch_cluster_state(self) -> _ClusterState:
        admin, names = self._context.admin, self._context.names
        member_client_ids = self.refresh_owners()
        topics = admin.describe_topics([*names.list_input_names(), *names.journals.values(), names.dead_letters])
        verify_journal_topics(self._registry, names, topics)
        committed_offsets = admin.get_committed_offsets(names.group)
        intake_commits = {stream: admin.get_committed_offsets(group) for stream, group in names.intake_groups.items()}
        for stream, commits in intake_commits.items():
            verify_commit_owner(commits, names, self._registry, stream)
        end_offsets = admin.get_end_offsets(expand_partitions(topics))
        return _ClusterState(member_client_ids, end_offsets, committed_offsets, intake_commits)

    def _update_lag(self, cluster: _ClusterState) -> None:
        def sum_lag(topic: str, commits: dict[PartitionKey, CommittedOffset]) -> int:
            return sum(lag for key, lag in compute_lag(cluster.end_offsets, commits).items() if key[0] == topic)

        names = self._context.names
        self.dead_letter_count = sum_lag(names.dead_letters, {})
        lags = {topic: sum_lag(topic.name, cluster.intake_commits[topic.stream]) for topic in names.input_topics}
        self.lag_by_stream = Counter(
            {stream: sum(lags[topic] for topic in lags if topic.stream == stream) for stream in names.inputs}
        )
        for name in names.list_input_names():  # streams that share a topic have a group each
            metrics.LAG.labels(name).set(max(lag for topic, lag in lags.items() if topic.name == name))
        for topic in names.journals.values():
            metrics.LAG.labels(topic).set(sum_lag(topic, cluster.committed_offsets))

    def _update_watermark_metrics(self) -> None:
        metrics.WATERMARK.clear()
        for task in self._shards.list_tasks():
            if task.is_open and task.status.watermark_ms > MIN_TIMESTAMP_MS:
                metrics.WATERMARK.labels(task.spec.stream, task.spec.index).set(task.status.watermark_ms / 1000)
