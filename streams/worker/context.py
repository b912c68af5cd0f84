"""The connections and services that the components of a running worker share."""

from dataclasses import dataclass, field

from ..config.settings import Settings
from ..kafka.admin import ClusterAdmin
from ..kafka.topics import TopicNames
from .control import ControlTable
from .integrity import JournalEndOffsets
from .producer import OutputProducer
from .supervision import Watchdog


@dataclass(frozen=True)
class WorkerContext:
    """Created once by `open_worker`. Shard tasks do not receive it, so they can run without a broker."""

    settings: Settings
    names: TopicNames
    admin: ClusterAdmin
    producer: OutputProducer
    control: ControlTable
    watchdog: Watchdog
    journal_end_offsets: JournalEndOffsets = field(default_factory=JournalEndOffsets)
