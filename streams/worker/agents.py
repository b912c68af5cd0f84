"""The Faust application: one agent for each stream, which receives one Faust event for each journal block."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import faust
from faust.auth import OAuthCredentials
from faust.types import TP

from ..config.kafka import KafkaSettings
from ..kafka.connection import build_client_options
from ..schema.rows import STREAMS, Stream
from .context import WorkerContext
from .identity import WorkerIdentity
from .shards.manager import ShardManager
from .supervision import EVENT_LOOP_HEARTBEAT

_COMMIT_INTERVAL_S = 0.5
_FINAL_COMMIT_TIMEOUT_S = 5
_STOP_TIMEOUT_S = 10


class JournalAgents:
    """Consumes the journals in the workers' group, and passes blocks and rebalances to `shards`."""

    def __init__(
        self, context: WorkerContext, shards: ShardManager, identity: WorkerIdentity, on_assigned: Callable[[], None]
    ) -> None:
        self._context, self._shards, self._on_assigned = context, shards, on_assigned
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._app = _create_faust_app(context.settings, context.names.group, identity.client_id)
        self._app.on_partitions_revoked.connect(self._handle_revocation)
        self._app.on_partitions_assigned.connect(self._handle_assignment)
        for stream in STREAMS:
            self._add_agent(stream)

    async def run(self) -> None:
        """Run Faust and commit offsets. Raise on any failure: Faust would restart the agent and skip its event."""
        startup = asyncio.create_task(self._app.start())
        while not (self._failure.done() or self._app.crashed or (startup.done() and startup.exception())):
            await asyncio.wait([self._failure], timeout=_COMMIT_INTERVAL_S)
            self._context.watchdog.record_heartbeat(EVENT_LOOP_HEARTBEAT)
            await self.commit_offsets()
        raise (self._failure.exception() if self._failure.done() else None) or RuntimeError("Faust has stopped")

    async def commit_offsets(self) -> None:
        """Commit each shard's stored offset. Faust's own commits would include blocks that a shard has yet to read."""
        offsets = self._shards.get_uncommitted_offsets()
        request = {TP(*task.spec.partition): offset for task, offset in offsets.items()}
        if request and await self._app.consumer._commit(request):
            for task, offset in offsets.items():
                task.record_committed_offset(offset)

    async def stop(self) -> None:
        """Commit and leave the group, so that the shards are reassigned immediately."""
        with suppress(TimeoutError):  # a commit to a deleted topic or an unreachable broker is retried indefinitely
            await asyncio.wait_for(self.commit_offsets(), _FINAL_COMMIT_TIMEOUT_S)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._app.stop(), _STOP_TIMEOUT_S)

    def _add_agent(self, stream: Stream) -> None:
        journal = self._app.topic(self._context.names.journals[stream], value_serializer="raw", acks=False)

        async def process_journal(blocks: Any) -> None:
            async for event in blocks.events():
                message = event.message
                if task := self._shards.get_task(stream, message.partition):
                    try:
                        await task.submit_block(message.offset, message.value)
                    except Exception as error:
                        if not self._failure.done():
                            self._failure.set_exception(error)

        self._app.agent(journal, name=stream)(process_journal)

    async def _handle_revocation(self, app: Any, partitions: set[TP], **_: Any) -> None:
        await self.commit_offsets()
        self._shards.revoke_partitions()

    async def _handle_assignment(self, app: Any, partitions: set[TP], **_: Any) -> None:
        self._shards.assign_partitions([(partition.topic, partition.partition) for partition in partitions])
        self._on_assigned()


def _create_faust_app(settings: KafkaSettings, group: str, client_id: str) -> Any:
    return faust.App(
        group,
        broker=[f"kafka://{server}" for server in settings.broker],
        broker_credentials=_create_credentials(build_client_options(settings)),
        broker_client_id=client_id,
        broker_session_timeout=settings.session_timeout_s,
        broker_request_timeout=settings.session_timeout_s + 30,
        broker_heartbeat_interval=1,
        consumer_max_fetch_size=2 * 2**20,
        datadir=Path(settings.state, "faust"),
        stream_buffer_maxsize=64,
        stream_recovery_delay=0,
        stream_wait_empty=False,
        table_standby_replicas=1,  # assignment is sticky only with this
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )


def _create_credentials(options: dict[str, Any]) -> Any:
    if token_provider := options.get("sasl_oauth_token_provider"):
        return OAuthCredentials(oauth_cb=token_provider, ssl_context=options["ssl_context"])
    if "sasl_mechanism" in options:
        return faust.SASLCredentials(
            username=options["sasl_plain_username"],
            password=options["sasl_plain_password"],
            mechanism=options["sasl_mechanism"],
            ssl_context=options.get("ssl_context"),
        )
    return faust.SSLCredentials(options["ssl_context"]) if "ssl_context" in options else None
