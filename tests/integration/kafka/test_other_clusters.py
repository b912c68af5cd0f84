"""Topics and brokers that differ from the ones a worker creates."""

import json
import re
import time
from contextlib import closing
from itertools import islice

import pytest
from kafka import KafkaAdminClient, KafkaConsumer
from prometheus_client import REGISTRY

from ripplecast.streams.client import refit
from ripplecast.streams.kafka.admin import NO_TOPIC_ID, ClusterAdmin
from ripplecast.streams.kafka.connection import create_client
from ripplecast.streams.kafka.control_records import JournalRegistry
from ripplecast.streams.kafka.producers import open_bulk_producer
from ripplecast.streams.kafka.topics import TopicSpec
from ripplecast.streams.worker.context import WorkerContext
from ripplecast.streams.worker.monitor import ClusterMonitor
from support.commands import wait_until
from support.faults import delete_topics
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = pytest.mark.kafka


def create_small_topic(deployment, name):
    spec = TopicSpec(name, "output", 1, advised={"max.message.bytes": "16384"})
    deployment.cluster.create_missing_topics([spec], None)


def read_metric(worker, name):
    return float(re.search(rf"^ripplecast_{name} (.*)", worker.http_get("/metrics")[1], re.MULTILINE)[1])


def test_forecasts_topic_may_be_small_and_is_missed_when_deleted(deployment):
    forecasts_topic = deployment.topic_names.forecasts
    create_small_topic(deployment, forecasts_topic)
    deployment.create_topics()
    traffic, worker = TrafficGenerator(25), deployment.add_worker().start(create_topics=False)
    delete_topics(deployment, [forecasts_topic])
    deployment.send_events(traffic.generate_events())
    wait_until(lambda: f"{forecasts_topic} does not exist" in worker.http_get("/readyz")[1])
    create_small_topic(deployment, forecasts_topic)
    assert assert_exactly_once(worker, traffic) == 0


def test_idempotent_producer_splits_batches_for_a_small_topic(deployment):
    create_small_topic(deployment, deployment.topic_names.forecasts)
    expected = [{"index": index, "text": "x" * 200} for index in range(1000)]
    with open_bulk_producer(deployment.settings) as send_values:
        for values in (expected[:5], expected[5:]):
            send_values(deployment.topic_names.forecasts, [json.dumps(value).encode() for value in values])
    assert deployment.read_messages("forecasts") == expected


def test_metadata_without_topic_ids_is_accepted(deployment):
    deployment.create_topics()
    with closing(create_client(KafkaAdminClient, deployment.settings, api_version=(2, 7))) as client:
        (topic,) = ClusterAdmin(client).describe_topics([deployment.topic_names.control]).values()
    assert topic == (NO_TOPIC_ID, 1)


def test_lag_is_counted_for_each_stream_on_a_shared_topic(deployment):
    deployment.overrides |= {"clicks_topic": "page-visits", "partitions": 1}
    deployment.create_topics()
    names, admin = deployment.topic_names, deployment.cluster
    deployment.send_events([("visits", b"{}")] * 10)
    topic, journals = names.inputs["visits"], admin.describe_topics(names.journals.values())
    for stream, offset in {"visits": 3, "clicks": 10}.items():
        admin.set_committed_offsets(names.intake_groups[stream], {(topic, 0): offset})
    registry = JournalRegistry({stream: journals[name].id for stream, name in names.journals.items()})
    monitor = ClusterMonitor(WorkerContext(deployment.settings, names, admin, None, None, None), None, registry)
    monitor._update_lag(monitor._fetch_cluster_state())
    assert monitor.lag_by_stream == {"visits": 7, "clicks": 0, "feedback": 0}
    assert REGISTRY.get_sample_value("ripplecast_lag", {"topic": topic}) == 7


def test_omitted_category_gets_a_tombstone_and_the_fit_time_survives_a_restart(deployment, monkeypatch):
    worker = deployment.add_worker().start()
    deployment.send_events(TrafficGenerator(14).generate_events(4000))
    utility = refit.refit_and_publish(worker.create_reader(), deployment.settings, wait=True)
    omitted, *kept = [fit.category for fit in utility.categories]
    del utility.categories[0]
    monkeypatch.setattr(refit, "fit_network_utility", lambda *_, **__: utility)
    refit.refit_and_publish(worker.create_reader(), deployment.settings, wait=True)
    options = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 60_000}
    with closing(create_client(KafkaConsumer, deployment.settings, **options)) as consumer:
        consumer.subscribe([deployment.topic_names.utility])
        latest = {record.key.decode(): record.value for record in islice(consumer, 2 * (len(kept) + 1))}
    assert latest[omitted] is None
    assert all(latest[category] for category in kept)
    assert len(deployment.read_messages("utility")) == 2 * len(kept) + 1

    worker.kill()
    worker.start()
    assert wait_until(lambda: read_metric(worker, "refitted_at_seconds")) == pytest.approx(time.time(), abs=300)
