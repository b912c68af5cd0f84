"""Kafka loses data, or an operator's mistake would. No event may be lost without a refusal or a report."""

import json
import shutil

import pytest

from support.brokers import create_broker
from support.commands import wait_until
from support.deployment import Deployment
from support.faults import (
    delete_topics,
    expire_group_offsets,
    expire_input,
    lose_broker_writes,
    wait_until_groups_are_empty,
)
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = [pytest.mark.kafka, pytest.mark.chaos]
LOST_CLICK = ("clicks", {"user_id": "lost", "category": "c0", "ts": 1_704_067_200})


def get_refusal(deployment, state_directory, **overrides):
    return deployment.run_command("worker", expected_status=1, state=state_directory, port=0, **overrides).stderr


def get_journal_end_offsets(deployment):
    return deployment.cluster.get_end_offsets(
        deployment.cluster.list_partitions(deployment.topic_names.journals.values())
    )


def test_lost_log_tail_is_refused_until_recovery_and_then_reported(tmp_path):
    """One deployment's worker runs through the loss, and the other's starts after it."""
    for name in ("running", "stopped"):
        (tmp_path / name).mkdir()
    with (
        create_broker(tmp_path / "kafka") as kafka,
        Deployment(kafka.address, tmp_path / "running", shards=1) as running,
        Deployment(kafka.address, tmp_path / "stopped", shards=1) as stopped,
    ):
        traffic = {deployment: TrafficGenerator(20) for deployment in (running, stopped)}
        for deployment in traffic:
            deployment.add_worker().start()
            deployment.send_events(traffic[deployment].generate_events(300))
            deployment.wait_until_processed()
        with lose_broker_writes(kafka):
            for deployment in traffic:
                deployment.send_events([LOST_CLICK] * 100)
                deployment.wait_until_processed()
            stopped.workers[0].kill()
        for deployment in traffic:
            deployment.send_events(traffic[deployment].generate_events(600))  # these reuse the lost events' offsets

        assert running.workers[0].process.wait(90) == 1
        assert "the broker has lost" in running.workers[0].read_log()
        assert "ripplecast recover" in get_refusal(running, tmp_path / "new-disk")
        end_offsets = get_journal_end_offsets(stopped)
        assert "the broker has lost" in get_refusal(stopped, stopped.workers[0].state_directory)
        assert get_journal_end_offsets(stopped) == end_offsets

        for deployment in traffic:
            wait_until_groups_are_empty(deployment)
            deployment.run_command("recover", deployment.workers[0].state_directory)
            assert_exactly_once(deployment.workers[0].start(), traffic[deployment])
            (report,) = deployment.read_messages("dead_letters")
            assert "events may be missing" in report["reason"]


def test_deleted_journal_is_refused_and_recovered_from_the_state_directory(deployment, tmp_path):
    traffic, worker = TrafficGenerator(21), deployment.add_worker().start()
    deployment.send_events(traffic.generate_events(500))
    deployment.wait_until_processed()
    expire_input(deployment)
    delete_topics(deployment, [deployment.topic_names.journals[stream] for stream in ("clicks", "feedback")])
    deployment.send_events(traffic.generate_events(300))
    assert worker.process.wait(90) == 1
    assert "has been deleted" in get_refusal(deployment, tmp_path / "new-disk")

    wait_until_groups_are_empty(deployment)
    assert "no copy of clicks-0" in deployment.run_command("recover", tmp_path / "new-disk", expected_status=1).stderr
    summary = json.loads(deployment.run_command("recover", worker.state_directory, "--json").stdout)
    assert summary["sources"]["clicks-0"] == str(worker.state_directory / "clicks-0")
    assert_exactly_once(worker.start(), traffic)
    assert not deployment.read_messages("dead_letters")


def test_second_deployment_cannot_share_a_group(deployment, tmp_path):
    traffic, worker = TrafficGenerator(22), deployment.add_worker().start()
    deployment.send_events(traffic.generate_events(300))
    deployment.wait_until_processed()
    names = ("visits_journal", "clicks_journal", "feedback_journal", "control_topic", "group")
    overrides = {name: name for name in names}
    assert "its own intake_group" in get_refusal(deployment, tmp_path / "other", **overrides)
    overrides["intake_group"] = overrides.pop("group")
    assert "its own group" in get_refusal(deployment, tmp_path / "other", **overrides)
    assert_exactly_once(worker, traffic)


def test_expired_group_offsets_cause_no_false_gap_and_no_repeated_forecast(deployment):
    traffic, worker = TrafficGenerator(23), deployment.add_worker().start()
    deployment.send_events(traffic.generate_events(500))
    deployment.wait_until_processed()
    wait_until(lambda: deployment.read_messages("forecasts"))
    worker.stop()
    expire_input(deployment)
    expire_group_offsets(deployment)
    shutil.rmtree(worker.state_directory)
    deployment.send_events(traffic.generate_events(300))

    assert assert_exactly_once(worker.start(), traffic) == 0
    assert not deployment.read_messages("dead_letters")
    metrics = worker.http_get("/metrics")[1]
    assert 'ripplecast_input_gaps_total{stream="clicks"} 0.0' in metrics
    assert 'ripplecast_failures_total{work="snapshot"} 0.0' in metrics
