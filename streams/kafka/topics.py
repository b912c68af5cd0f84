"""The topics and consumer groups of one deployment, and the minimum permissions that a worker needs on them."""

from typing import Literal, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from ..config.ingest import parse_extra_topics
from ..config.kafka import KafkaSettings, TopicSettings
from ..schema.events import STREAM_BY_KIND
from ..schema.rows import STREAMS, Stream
from .connection import MAX_MESSAGE_BYTES

TopicRole = Literal["input", "output", "journal", "control"]

_PARTITION_BITS = 20
_LARGE_MESSAGE_CONFIG = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
_COMPACTED_CONFIG = {"cleanup.policy": "compact"}
# The journal is the only full copy of the state, so broker retention is off and only workers trim it.
_JOURNAL_CONFIG = {**_LARGE_MESSAGE_CONFIG, "cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Trimming frees disk space one segment at a time.
_SMALL_SEGMENT_CONFIG = {"segment.bytes": str(128 * 2**20), "segment.ms": "86400000"}
_AUDIENCES_CONFIG = {**_COMPACTED_CONFIG, **_LARGE_MESSAGE_CONFIG}
# A superseded audience may name a user who has since been erased.
_PROMPT_COMPACTION_CONFIG = {"max.compaction.lag.ms": "3600000"}


class TopicSpec(msgspec.Struct):
    """A topic that a deployment needs. `ripplecast topics --json` prints these fields."""

    name: str
    role: TopicRole
    partitions: int
    required: dict[str, str] = {}
    """Configuration that a worker validates at start-up."""
    advised: dict[str, str] = {}
    """Configuration that is applied at creation and never validated."""


class Permission(msgspec.Struct):
    """The ACL operations that a worker needs on one topic or group."""

    resource: Literal["TOPIC", "GROUP"]
    name: str
    operations: list[str]


class InputTopic(NamedTuple):
    """The input topic `name` of `stream`. `extra_name` is its name in `extra_topics`, or None for the main one."""

    stream: Stream
    name: str
    extra_name: str | None = None

    def get_partition_key(self, partition: int) -> int:
        """Return the key of `partition` in a journal. It does not depend on which other topics there are."""
        topic_key = xxh3_64_intdigest(self.extra_name.encode()) >> (_PARTITION_BITS + 1) if self.extra_name else 0
        return topic_key << _PARTITION_BITS | partition

    def find_partition(self, key: int) -> int | None:
        """Return the partition that has the journal key `key`, or None if it is another topic's."""
        partition = key % 2**_PARTITION_BITS
        return partition if self.get_partition_key(partition) == key else None

    def qualify_source_id(self, source_id: str) -> str:
        """Return `source_id` made unique within the stream, even if the broker gives topics no ids."""
        return f"{self.extra_name}/{source_id}" if self.extra_name else source_id


class TopicNames:
    """The full name of every topic and consumer group, with `settings.prefix` and `settings.generation` applied."""

    def __init__(self, settings: TopicSettings) -> None:
        prefix, suffix = settings.prefix, f"-{settings.generation}" if settings.generation > 1 else ""
        self.inputs: dict[Stream, str] = {
            "visits": prefix + settings.visits_topic,
            "clicks": prefix + settings.clicks_topic,
            "feedback": prefix + settings.feedback_topic,
        }
        """The main input topics, which `publish` writes to."""
        self.input_topics = [InputTopic(stream, name) for stream, name in self.inputs.items()] + [
            InputTopic(STREAM_BY_KIND[kind], prefix + name, name)
            for name, kind in parse_extra_topics(settings.extra_topics).items()
        ]
        self.journals: dict[Stream, str] = {
            "visits": prefix + settings.visits_journal + suffix,
            "clicks": prefix + settings.clicks_journal + suffix,
            "feedback": prefix + settings.feedback_journal + suffix,
        }
        self.forecasts = prefix + settings.forecasts_topic
        self.alerts = prefix + settings.alerts_topic
        self.utility = prefix + settings.utility_topic
        self.audiences = prefix + settings.audiences_topic if settings.audiences_topic else None
        self.dead_letters = prefix + settings.dead_letters_topic
        self.control = prefix + settings.control_topic + suffix
        self.group = prefix + settings.group + suffix
        self.intake_groups = {stream: f"{prefix}{settings.intake_group}{suffix}-{stream}" for stream in STREAMS}

    def list_input_names(self, stream: Stream | None = None) -> list[str]:
        """Return the names of the main and extra input topics of `stream`, or of all streams."""
        return list(dict.fromkeys(topic.name for topic in self.input_topics if stream in (None, topic.stream)))


def get_shard_count(settings: TopicSettings, stream: Stream) -> int:
    """Return the number of shards of `stream`, which is also its journal's partition count."""
    return settings.feedback_shards if stream == "feedback" else settings.shards


def build_topic_specs(settings: TopicSettings) -> list[TopicSpec]:
    """Return the specification of every topic that the deployment cannot run without."""
    names = TopicNames(settings)
    return [
        *(TopicSpec(topic.name, "input", settings.partitions) for topic in names.input_topics),
        TopicSpec(names.forecasts, "output", settings.partitions),
        TopicSpec(names.utility, "output", 1, advised=_COMPACTED_CONFIG),
        *(
            [TopicSpec(names.audiences, "output", 1, _AUDIENCES_CONFIG, _PROMPT_COMPACTION_CONFIG)]
            if names.audiences
            else []
        ),
        TopicSpec(names.dead_letters, "output", 1, required=_LARGE_MESSAGE_CONFIG),
        *(
            TopicSpec(name, "journal", get_shard_count(settings, stream), _JOURNAL_CONFIG, _SMALL_SEGMENT_CONFIG)
            for stream, name in names.journals.items()
        ),
        TopicSpec(names.control, "control", 1, required=_COMPACTED_CONFIG),
    ]


def build_alerts_topic_spec(settings: TopicSettings) -> TopicSpec:
    """Return the specification of the alerts topic, without which a worker also runs."""
    return TopicSpec(TopicNames(settings).alerts, "output", 1)


def build_permissions(settings: KafkaSettings) -> list[Permission]:
    """Return the minimum permissions that a worker with `settings` needs."""
    names = TopicNames(settings)
    operations_by_role = {
        "input": ["READ"],
        "output": ["WRITE"],
        "journal": ["READ", "WRITE", "DELETE"],
        "control": ["READ", "WRITE"],
    }
    permissions = []
    for topic in (*build_topic_specs(settings), build_alerts_topic_spec(settings)):
        operations = list(operations_by_role[topic.role])
        if topic.name == names.audiences:  # to remove erased users
            operations.append("READ")
        if topic.required:
            operations.append("DESCRIBE_CONFIGS")
        if settings.create_topics:
            operations.append("CREATE")
        permissions.append(Permission("TOPIC", topic.name, operations))
    # Separate, because a worker runs without it: only health's `rejections` and `/api/rejected` need it.
    permissions.append(Permission("TOPIC", names.dead_letters, ["READ"]))
    return permissions + [
        Permission("GROUP", group, ["READ"]) for group in (names.group, *names.intake_groups.values())
    ]
