"""Makes a running deployment retrain its forecast model."""

import time
from contextlib import suppress

from ...core.errors import UnavailableError
from ...core.time import get_wall_time_ms
from ..config.kafka import KafkaSettings
from ..feedback.queries.event_time import get_retraining_state
from ..kafka.admin import open_cluster_admin, wait_until_processed
from ..kafka.producers import open_producer
from ..kafka.topics import TopicNames
from ..processing.queries import ShardReader
from ..schema.journal import encode_retraining_block

_STALL_TIMEOUT_S = 120
_POLL_INTERVAL_S = 0.5


def retrain_in_cluster(reader: ShardReader, settings: KafkaSettings, *, wait: bool = True) -> None:
    """Request a retraining in the journal of each feedback shard of `reader`.

    With `wait`, first wait until the published events are processed, and return when every shard is retrained.
    """
    names = TopicNames(settings)
    if wait:
        with open_cluster_admin(settings) as admin:
            wait_until_processed(admin, names)
    shard_count, requested_at_ms = reader.get_shard_count("feedback"), get_wall_time_ms()
    with open_producer(settings) as producer:
        for shard in range(shard_count):
            producer.send(names.journals["feedback"], encode_retraining_block(requested_at_ms), partition=shard)
    if wait:
        _wait_until_retrained(reader, requested_at_ms)


def _wait_until_retrained(reader: ShardReader, requested_at_ms: int) -> None:
    previous_states, deadline = None, time.monotonic() + _STALL_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            states = list(reader.query_all_shards(get_retraining_state))
            if all(state.history_as_of_ms >= requested_at_ms for state in states):
                return
            if states != previous_states:
                previous_states, deadline = states, time.monotonic() + _STALL_TIMEOUT_S
        time.sleep(_POLL_INTERVAL_S)
    raise UnavailableError(
        f"the retraining is requested, but has not advanced for {_STALL_TIMEOUT_S} s; it resumes with the workers"
    )
