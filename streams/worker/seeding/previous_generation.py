"""Rebuilds the shards of a stopped deployment from Kafka, all at the same position in the input topics."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from kafka import KafkaConsumer, TopicPartition

from ....core.errors import BrokerError
from ....core.time import get_wall_time_ms
from ....state.tables.journal import JournalState, save_journal_state
from ...config.settings import Settings
from ...ingest.messages import MessageDecoder
from ...kafka.admin import ClusterAdmin
from ...kafka.connection import create_client
from ...kafka.journal import KafkaJournalPartition
from ...kafka.topics import InputTopic, TopicNames
from ...processing.status import get_journal_state
from ...schema.dead_letters import build_dead_letters
from ...schema.journal import BLOCK_FORMAT_VERSION, JournalBlock, encode_split_block
from ...schema.rows import Stream
from ...shard.shard import Shard
from ..intake.commits import parse_commit_metadata
from ..intake.partitioning import FetchedRecords, decode_fetch, partition_by_shard
from ..intake.positions import SourcePosition
from ..producer import OutputProducer
from ..shards.blocks import apply_encoded_block
from ..shards.journal_reader import KafkaJournalReader
from ..shards.recovery import recover_shard
from ..shards.spec import ShardSpec, build_shard_specs

_READ_TIMEOUT_MS = 60_000


class StoppedDeployment:
    """The deployment of `settings`, whose shards are rebuilt in `state_directory` and closed by `resources`."""

    def __init__(
        self,
        settings: Settings,
        admin: ClusterAdmin,
        producer: OutputProducer,
        state_directory: Path,
        resources: ExitStack,
    ) -> None:
        self._settings = replace(settings, state=str(state_directory))
        self._admin, self._producer, self._resources = admin, producer, resources
        self._names = TopicNames(settings)

    async def rebuild_stream(self, stream: Stream, erased_users: frozenset[int]) -> list[Shard]:
        """Return the shards of `stream`. Each one's journal state has the input positions at which all continue."""
        specs = [spec for spec in self._list_specs() if spec.stream == stream]
        shards = [
            self._resources.enter_context(closing(recover_shard(spec, self._settings, self._open_journal(spec))))
            for spec in specs
        ]
        for spec, shard in zip(specs, shards, strict=True):
            await self._process_journal(spec, shard)
        positions = {
            topic.get_partition_key(partition): await self._journal_missing_input(
                specs, shards, topic, partition, start, erased_users
            )
            for topic in self._names.input_topics
            if topic.stream == stream
            for partition, start in self._find_common_positions(topic, shards).items()
        }
        for spec, shard in zip(specs, shards, strict=True):
            await self._process_journal(spec, shard)
            for user in erased_users:
                shard.erase_user(user)
                shard.commit()
            save_journal_state(shard.store, JournalState(source_positions=positions))
            shard.commit()
        return shards

    def delete_state(self) -> bool:
        """Empty the journals and `snapshot_dir`, which no later erasure reaches. Return False if Kafka forbids it."""
        is_deleted = True
        for spec in self._list_specs():
            journal = self._open_journal(spec)
            is_deleted &= journal.trim_before(journal.get_offsets().stop)
            if snapshots := spec.snapshots:
                for offset in snapshots.list_offsets():
                    snapshots.delete_snapshot(offset)
        return is_deleted

    def _list_specs(self) -> list[ShardSpec]:
        journals = self._names.journals
        topics = self._admin.describe_topics(journals.values())
        return build_shard_specs(self._settings, {stream: topics[name].id for stream, name in journals.items()})

    def _open_journal(self, spec: ShardSpec) -> KafkaJournalPartition:
        return KafkaJournalPartition(self._settings, self._admin, spec.partition)

    async def _process_journal(self, spec: ShardSpec, shard: Shard) -> None:
        """Process the rest of the journal, and publish the output that no worker has. Nothing expires here."""
        offsets = await KafkaJournalReader(self._settings, self._admin, self._names.group, spec).fetch_offsets()
        for offset, block in self._open_journal(spec).read_range(range(shard.record.offset, offsets.available.stop)):
            result = apply_encoded_block(shard, block, spec.journal_location, self._settings)
            if offset >= offsets.committed:
                await self._producer.publish_output(result.output)
            shard.commit()

    def _find_common_positions(self, topic: InputTopic, shards: Sequence[Shard]) -> dict[int, SourcePosition]:
        """Return, for each input partition that intake has read, a position below which every shard has its rows."""
        states, group = [get_journal_state(shard.store) for shard in shards], self._names.intake_groups[topic.stream]
        positions = {
            partition: SourcePosition(*min(state.source_positions.get(key, (0, source_id)) for state in states))
            for state in states
            for key, (_, source_id) in state.source_positions.items()
            if (partition := topic.find_partition(key)) is not None
        }
        for (name, partition), commit in self._admin.get_committed_offsets(group).items():
            if name == topic.name:
                source_id = parse_commit_metadata(commit.metadata)[0] or self._admin.describe_topics([name])[name].id
                positions[partition] = SourcePosition(commit.offset, source_id)
        return positions

    async def _journal_missing_input(
        self,
        specs: Sequence[ShardSpec],
        shards: Sequence[Shard],
        topic: InputTopic,
        partition: int,
        start: SourcePosition,
        erased_users: frozenset[int],
    ) -> tuple[int, str]:
        """A worker can stop between two shards' blocks of one fetch. Journal that input again, and return its end."""
        stream, source_id = topic.stream, topic.qualify_source_id(start.source_id)
        key, decoder = f"{source_id}/{partition}", MessageDecoder(stream, self._settings, topic.extra_name)
        stop = max(start.offset, *(shard.record.source_offsets.get(key, -1) + 1 for shard in shards))
        for fetched in self._read_input(TopicPartition(topic.name, partition), range(start.offset, stop)):
            rows, rejects = decode_fetch(decoder, topic.name, fetched, erased_users)
            await self._producer.publish_dead_letters(build_dead_letters(rejects))
            for index, shard_rows in partition_by_shard(rows, stream, len(shards)).items():
                block = JournalBlock(BLOCK_FORMAT_VERSION, get_wall_time_ms(), shard_rows, {partition: source_id})
                self._open_journal(specs[index]).append_blocks(encode_split_block(block))
        return stop, start.source_id

    def _read_input(self, partition: TopicPartition, offsets: range) -> Iterator[FetchedRecords]:
        if not offsets:
            return
        options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed", "max_poll_records": 50_000}
        with closing(create_client(KafkaConsumer, self._settings, **options)) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, offsets.start)
            while (position := consumer.position(partition)) < offsets.stop:
                records = consumer.poll(timeout_ms=_READ_TIMEOUT_MS).get(partition, [])
                if consumer.position(partition) == position:
                    raise BrokerError(f"Kafka returned nothing from offset {position} of {partition.topic}")
                if records := [record for record in records if record.offset < offsets.stop]:
                    yield {partition.partition: records}
