"""The compacted topic of audiences, keyed by category. It exists only if `audiences_topic` is set."""

import msgspec
import numpy as np

from ..config.settings import Settings
from ..kafka.producers import open_producer
from ..networks.audiences.scorer import AudienceScorer
from ..networks.scatter_gather import build_id_array
from ..networks.shard_queries import find_erased_users, get_fit_version
from ..processing.queries import ShardReader
from ..schema.audiences import AudienceMember, AudienceMessage
from ..schema.utility import Utility
from .tailing import iter_topic_records


def publish_audiences(
    reader: ShardReader, settings: Settings, topic: str, utility: Utility, previous: Utility | None
) -> None:
    """Send each ad set's top users by the ranker of `utility`, and a tombstone for each that only `previous` has."""
    erased_count = reader.query_shard(0, get_fit_version).erased_count
    messages: dict[str, bytes | None] = dict.fromkeys(previous.ranker.ad_sets if previous and previous.ranker else ())
    if utility.ranker:
        audiences = AudienceScorer(reader, settings, utility).rank_audience(None, settings.audience_size, shares=False)
        for (category, as_of), rows in audiences.group_by("category", "as_of"):
            users = [AudienceMember(*row) for row in rows.select("user_id", "score", "lift").iter_rows()]
            messages[category] = msgspec.json.encode(AudienceMessage(category, as_of, users))
    with open_producer(settings) as producer:
        for category, message in messages.items():
            producer.send(topic, message, category.encode())
    if reader.query_shard(0, get_fit_version).erased_count != erased_count:
        remove_erased_members(reader, settings, topic)


def remove_erased_members(reader: ShardReader, settings: Settings, topic: str) -> None:
    """Replace each audience on `topic` that names a user whom the shards of `reader` have erased."""
    records = iter_topic_records(topic, settings, from_start=True, to_end=True)
    values_by_key = {record.key: record.value for record in records}
    with open_producer(settings) as producer:
        for key, value in values_by_key.items():
            if value is not None:
                audience = msgspec.json.decode(value, type=AudienceMessage)
                user_ids = build_id_array(user.user_id for user in audience.users)
                if (is_erased := reader.query_shard(0, find_erased_users, user_ids)).any():
                    audience.users = [audience.users[index] for index in np.flatnonzero(~is_erased)]
                    producer.send(topic, msgspec.json.encode(audience), key)
