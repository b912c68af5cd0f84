import asyncio

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

from ripplecast.streams.kafka.consumer import BulkConsumer

pytestmark = pytest.mark.kafka
BATCH_SIZE = 50


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_reads_committed_records_once_from_middle_of_batch_within_limits(deployment, compression):
    deployment.create_topics()
    partition = TopicPartition(deployment.topic_names.inputs["clicks"], 0)
    options = {"bootstrap_servers": deployment.settings.broker}

    async def produce():
        committed = []
        async with AIOKafkaProducer(
            **options, transactional_id=partition.topic, compression_type=compression
        ) as producer:
            for index in range(6):
                await producer.begin_transaction()
                batch, values = producer.create_batch(), [b"%d-%d" % (index, row) for row in range(BATCH_SIZE - 1)]
                for value in [*values, None]:
                    batch.append(key=None, value=value, timestamp=None)
                await (await producer.send_batch(batch, partition.topic, partition=0))
                await (producer.abort_transaction() if index in (1, 5) else producer.commit_transaction())
                committed += [] if index in (1, 5) else [*values, None]
        return committed

    async def consume(end_offset):
        fetches = []
        async with BulkConsumer(**options, isolation_level="read_committed") as consumer:
            consumer.assign([partition])
            consumer.seek(partition, 7)
            while await consumer.position(partition) < end_offset:
                fetches += (await consumer.get_records(1000, max_records=1000, max_bytes=1)).values()
        return fetches

    committed = asyncio.run(produce())
    fetches = asyncio.run(asyncio.wait_for(consume(6 * (BATCH_SIZE + 1)), 60))  # each transaction adds a marker
    assert [record.value for records in fetches for record in records] == committed[7:]
    assert list(map(len, fetches)) == [BATCH_SIZE - 7, *[BATCH_SIZE] * 3]
