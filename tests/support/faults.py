"""Helpers for injecting faults into a running deployment."""

import shutil
import threading
import time
from contextlib import contextmanager

from ripplecast.streams.worker.identity import parse_worker_url
from support.commands import wait_until


@contextmanager
def send_in_background(deployment, traffic, batch_size=150, interval_s=0.4):
    """Send `batch_size` events every `interval_s` while the context is open, so that faults occur in mid-stream."""
    stop_requested, errors = threading.Event(), []

    def generate_events():
        while not stop_requested.is_set():
            yield from traffic.generate_events(batch_size)
            time.sleep(interval_s)

    def send_events():
        try:
            deployment.send_events(generate_events())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=send_events)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()
    assert not errors


def get_shard_owners(deployment):
    """Return the URLs of the workers that are assigned at least one shard."""
    assignments = deployment.cluster.get_group_assignments(deployment.topic_names.group)
    return {parse_worker_url(client_id) for client_id, partitions in assignments.items() if partitions}


def delete_topics(deployment, topics):
    """Delete `topics`, and wait until the broker no longer lists those particular topics."""
    previous = deployment.cluster.describe_topics(topics)
    deployment.admin.delete_topics(topics)
    wait_until(lambda: not previous.items() & deployment.cluster.describe_topics(topics).items())


def expire_input(deployment):
    """Delete every message of the input topics, as their retention does."""
    partitions = deployment.cluster.list_partitions(deployment.topic_names.inputs.values())
    for partition, end_offset in deployment.cluster.get_end_offsets(partitions).items():
        deployment.cluster.delete_records_before(partition, end_offset)


def expire_group_offsets(deployment):
    """Delete the deployment's groups, as the broker does after seven days without a member."""
    groups = [deployment.topic_names.group, *deployment.topic_names.intake_groups.values()]
    wait_until_groups_are_empty(deployment)
    deployment.admin.delete_groups(groups)
    assert not any(map(deployment.cluster.get_committed_offsets, groups))


def wait_until_groups_are_empty(deployment):
    """Block until the sessions of the deployment's stopped workers have ended."""
    groups = [deployment.topic_names.group, *deployment.topic_names.intake_groups.values()]
    wait_until(lambda: not any(map(deployment.cluster.get_group_assignments, groups)))


@contextmanager
def lose_broker_writes(kafka):
    """Undo everything that the broker stores while the context is open, as a power failure can."""
    data_directory, backup_directory = kafka.directory / "data", kafka.directory / "backup"
    kafka.stop()
    shutil.copytree(data_directory, backup_directory)
    kafka.start()
    yield
    kafka.stop()
    shutil.rmtree(data_directory)
    backup_directory.rename(data_directory)
    kafka.start()
