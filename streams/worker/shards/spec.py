"""The identity of a shard: its journal partition, its state directory and its snapshots."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ....state.storage.directory import ShardDirectory
from ....state.storage.snapshots import SnapshotStore
from ...config.kafka import KafkaSettings
from ...kafka.admin import PartitionKey
from ...kafka.topics import TopicNames, get_shard_count
from ...schema.rows import Stream


@dataclass(frozen=True)
class ShardSpec:
    """Shard `index` of `stream`. `journal_id` is the Kafka topic id of `journal_topic`."""

    stream: Stream
    index: int
    journal_topic: str
    journal_id: str
    state_directory: Path
    snapshot_location: str | None

    @property
    def name(self) -> str:
        """The shard's name in logs and probes, such as `visits-0`."""
        return f"{self.stream}-{self.index}"

    @property
    def partition(self) -> PartitionKey:
        """The shard's journal partition."""
        return self.journal_topic, self.index

    @property
    def journal_location(self) -> str:
        """The shard's journal partition, for error messages."""
        return f"{self.journal_topic}, partition {self.index}"

    @property
    def directory(self) -> ShardDirectory:
        """The directory of the shard's state store on this worker."""
        return ShardDirectory(self.state_directory, self.stream, self.index)

    @property
    def snapshots(self) -> SnapshotStore | None:
        """The shard's snapshots in `snapshot_dir`, or None if it stores them in its journal."""
        if not self.snapshot_location:
            return None
        return SnapshotStore(f"{self.snapshot_location.rstrip('/')}/{self.name}-{self.journal_id}")


def build_shard_specs(settings: KafkaSettings, journal_ids: Mapping[Stream, str]) -> list[ShardSpec]:
    """Return every shard of the deployment whose journal topics have the ids `journal_ids`."""
    return [
        ShardSpec(stream, index, topic, journal_ids[stream], Path(settings.state), settings.snapshot_dir)
        for stream, topic in TopicNames(settings).journals.items()
        for index in range(get_shard_count(settings, stream))
    ]
