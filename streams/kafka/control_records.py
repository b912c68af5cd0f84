"""Record formats of the control topic, which outlives every disk, snapshot and journal trim. Values are JSON.

settings          the model settings of the first start
start/<topic>     an `InputStartOffsets`
journals/<topics> a `JournalRegistry`
refusal/<topics>  why no worker may run until `ripplecast recover`, or null
seeding           a `SeedingStatus`, unless the deployment started empty and has not been replaced
fit-error/<topic> why the latest network fit failed, or null
erased/<id, hex>  true
"""

from typing import Literal

import msgspec

from ..schema.rows import Stream
from .producers import ProducerMessage
from .topics import TopicNames

SETTINGS_KEY = "settings"
SEEDING_KEY = "seeding"
START_OFFSETS_KEY_PREFIX = "start/"
_ERASURE_KEY_PREFIX = b"erased/"

SeedingStatus = Literal["started", "finished", "replaced"]
"""How far `seed` or `reconfigure` has written this generation's state, or that the next generation has taken it."""


class InputStartOffsets(msgspec.Struct):
    """The offsets, by partition, from which the deployment's first start read an input topic."""

    topic_id: str
    offsets: dict[int, int]


class JournalRegistry(msgspec.Struct):
    """The Kafka topic id of each stream's journal."""

    topic_ids: dict[Stream, str]
    epoch: int = 0
    """Incremented by `ripplecast recover`. A worker discards the stores that it wrote in an earlier epoch."""
    previous_topic_ids: list[str] = []
    """The ids of the deployment's deleted journals."""


def build_journals_key(names: TopicNames) -> str:
    """Return the key of the `JournalRegistry`. It names the journals, so deployments can share a control topic."""
    return "journals/" + ",".join(names.journals.values())


def build_refusal_key(names: TopicNames) -> str:
    """Return the key of the deployment's refusal."""
    return "refusal/" + ",".join(names.journals.values())


def build_fit_error_key(names: TopicNames) -> str:
    """Return the key of the latest network fit's error."""
    return "fit-error/" + names.journals["clicks"]


def build_erasure_message(user: int) -> ProducerMessage:
    """Return the control record that erases `user`, a 64-bit hashed id."""
    return ProducerMessage(b"true", _ERASURE_KEY_PREFIX + b"%016x" % user, 0)


def parse_erasure_key(key: bytes) -> int | None:
    """Return the hashed user id in `key`, or None if `key` is not an erasure's."""
    return int(key.removeprefix(_ERASURE_KEY_PREFIX), 16) if key.startswith(_ERASURE_KEY_PREFIX) else None
