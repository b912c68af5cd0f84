"""With default settings, Kafka holds the snapshots."""

import shutil
import time

import pytest

from support.commands import wait_until
from support.journals import is_text_in_journals
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = pytest.mark.kafka
SNAPSHOT_INTERVAL_S = 10
USER_ID, PAGE = "erased-user", "https://example.org/private-page"


def test_wiped_disk_recovers_from_trimmed_journals_and_erasure_completes_within_two_intervals(deployment):
    deployment.overrides["snapshot_interval_s"] = SNAPSHOT_INTERVAL_S
    traffic, worker = TrafficGenerator(24), deployment.add_worker().start()
    journals = deployment.cluster.list_partitions(deployment.topic_names.journals.values())
    deployment.send_events(traffic.generate_events(1000))
    wait_until(lambda: all(deployment.cluster.get_start_offsets(journals).values()))
    deployment.send_events(traffic.generate_events(300))
    worker.kill()
    shutil.rmtree(worker.state_directory)
    assert_exactly_once(worker.start(), traffic)
    assert "from the journal's snapshot" in worker.read_log()

    common = {"user_id": USER_ID, "ts": traffic.time_s}
    deployment.send_events(
        [
            ("visits", {**common, "page": PAGE}),
            ("clicks", {**common, "category": "c0"}),
            ("feedback", {**common, "type": "feedback", "effort_id": "last", "brand_id": "b0"}),
        ]
    )
    deployment.wait_until_processed()
    assert is_text_in_journals(deployment, USER_ID)
    worker.run_command("forget", USER_ID)
    deadline = time.monotonic() + 2 * SNAPSHOT_INTERVAL_S
    wait_until(lambda: not is_text_in_journals(deployment, USER_ID), deadline - time.monotonic())
    assert not is_text_in_journals(deployment, PAGE)
    assert USER_ID not in worker.http_get("/api/health")[1]
