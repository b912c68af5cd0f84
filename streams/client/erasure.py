"""Erases a user from a running deployment."""

import time
from contextlib import suppress

from ...core.errors import UnavailableError
from ...core.ids import hash_name
from ..config.kafka import KafkaSettings
from ..kafka.control_records import build_erasure_message
from ..kafka.producers import open_producer
from ..kafka.topics import TopicNames
from ..networks.scatter_gather import gather_person_ids
from ..processing.queries import ShardReader
from ..processing.status import ERASURE_QUERIES

_CONFIRMATION_TIMEOUT_S = 120
_POLL_INTERVAL_S = 0.25


def erase_user_in_cluster(user_id: str, reader: ShardReader, settings: KafkaSettings) -> None:
    """Record the erasure of `user_id` and its aliases, and poll `reader` until every shard has applied it."""
    users = {hash_name(user_id)}
    with suppress(UnavailableError):  # otherwise a worker erases the aliases once their shard is back
        users.update(gather_person_ids(reader, hash_name(user_id)).tolist())
    with open_producer(settings) as producer:
        for user in users:
            producer.send(TopicNames(settings).control, *build_erasure_message(user))
    deadline = time.monotonic() + _CONFIRMATION_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if all(all(reader.query_all_shards(query, user)) for query in ERASURE_QUERIES.values() for user in users):
                return
        time.sleep(_POLL_INTERVAL_S)
    raise UnavailableError(
        f"the erasure is recorded, but some shards did not confirm it within {_CONFIRMATION_TIMEOUT_S} s;"
        " they apply it as they recover"
    )
