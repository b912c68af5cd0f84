"""Builds an archive of every stored format from synthetic events, for later releases to open and continue.

earlier/, later/   input files; `state/` is the result of replaying `earlier/`
live/kafka/data/   the broker's log directory: input topics, journals, control topic and committed offsets
live/worker-0/     the state directory of a worker that has processed those journals
live/snapshots/    that worker's snapshots, taken before its last batch of events
live/journals/     the journal blocks as `<stream>-<shard index>/<offset>`, for tests without a broker
"""

import shutil
import tarfile
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from kafka import KafkaConsumer, TopicPartition

from support.brokers import create_broker
from support.commands import run_cli, wait_until
from support.deployment import Deployment
from support.traffic import TrafficGenerator, write_log

REPLAY_OVERRIDES = {"horizons": "10min,8h"}
# With one input partition, a backlog is read before the watermark can follow the wall clock.
LIVE_OVERRIDES = {"prefix": "sample-", "partitions": 1, "shards": 2, "feedback_shards": 2}
# The samples are opened long after they were written, so the broker must expire nothing.
BROKER_PROPERTIES = {"log.retention.ms": "-1", "offsets.retention.minutes": str(2**31 - 1)}
_SHARD_COUNT = 6


def generate_live_batches():
    """Return the generator of the live sample, and the batches of events that the sample has processed."""
    traffic = TrafficGenerator(31)
    return traffic, [traffic.generate_events(count) for count in (4000, 300)]


def write_samples(archive_path):
    """Write the samples of the installed release to `archive_path`, which ends in `.tar.xz`."""
    with tempfile.TemporaryDirectory() as name, chdir(name):
        _write_replay_sample()
        _write_live_sample(Path(name, "live"))
        for rocksdb_log in Path().glob("**/LOG*"):
            rocksdb_log.unlink()
        with tarfile.open(archive_path, "w:xz", preset=9) as archive:  # its window spans the copies of each model
            archive.add(".")


def _write_replay_sample():
    traffic = TrafficGenerator(30)
    orphan = {"type": "feedback", "effort_id": "unknown", "brand_id": "b0", "user_id": "u1"}
    orphan["ts"] = traffic.time_s * 1000
    write_log(Path("earlier"), [*traffic.generate_events(2500), ("feedback", orphan)])
    Path("earlier", "ties.csv").write_text("user_id,peer_id,network\nu1,u2,a\n")
    write_log(Path("later"), traffic.generate_events(500) + traffic.generate_final_events())
    run_cli("replay", "earlier", "--out", "out", "--state", "state", **REPLAY_OVERRIDES)
    shutil.rmtree("out")


def _write_live_sample(directory):
    _, (first_batch, second_batch) = generate_live_batches()
    snapshot_directory = directory / "snapshots"
    with (
        create_broker(directory / "kafka", properties=BROKER_PROPERTIES) as broker,
        Deployment(broker.address, directory, **LIVE_OVERRIDES) as deployment,
    ):
        worker = deployment.add_worker().start(pool_interval_s=3600)
        deployment.send_events(first_batch)
        deployment.wait_until_processed()
        worker.run_command("refit")
        worker.run_command("forget", "erased-user")
        worker.stop()
        worker.start(pool_interval_s=1, snapshot_dir=snapshot_directory)
        wait_until(lambda: len(list(snapshot_directory.glob("*/*.snapshot"))) == _SHARD_COUNT)
        deployment.send_events(second_batch)
        deployment.wait_until_processed()
        worker.stop()
        _export_journals(deployment, broker.address, directory / "journals")
    for path in [*directory.glob("**/worker-*.log"), *(path for path in broker.directory.iterdir() if path.is_file())]:
        path.unlink()


def _export_journals(deployment, broker_address, output_directory):
    for stream, topic in deployment.topic_names.journals.items():
        with closing(KafkaConsumer(bootstrap_servers=broker_address, auto_offset_reset="earliest")) as consumer:
            partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)]
            for partition, end_offset in consumer.end_offsets(partitions).items():
                shard_directory = output_directory / f"{stream}-{partition.partition}"
                shard_directory.mkdir(parents=True)
                consumer.assign([partition])
                while consumer.position(partition) < end_offset:
                    for record in consumer.poll(1000).get(partition, []):
                        (shard_directory / f"{record.offset:06}").write_bytes(record.value)
