"""A worker under a flood of requests or of input. Memory is read from /proc."""

import json
import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import urllib3
from kafka import KafkaProducer

from ripplecast.streams.kafka.connection import create_client
from support.commands import wait_until

pytestmark = [pytest.mark.kafka, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]
EFFORT_COUNT = 1000


def get_peak_memory_mb(worker):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())[1]) / 1024


def list_child_ids(worker):
    paths = Path(f"/proc/{worker.process.pid}/task").glob("*/children")
    return [int(process_id) for path in paths for process_id in path.read_text().split()]


def is_running(process_id):
    try:
        return "State:\tZ" not in Path(f"/proc/{process_id}/status").read_text()
    except OSError:
        return False


def post_request(worker, path, body=None):
    return urllib3.request("POST", worker.url + path, body=body, timeout=120, retries=False)


def send_efforts(deployment, effort_ids):
    fields = {"type": "effort", "brand_id": "b", "ts": int(time.time())}
    deployment.send_events(("feedback", fields | {"effort_id": effort_id}) for effort_id in effort_ids)


def test_request_flood_stalls_neither_forecasts_nor_membership(deployment):
    worker = deployment.add_worker().start()
    send_efforts(deployment, [f"e{index}" for index in range(EFFORT_COUNT)])
    deployment.wait_until_processed()
    assert list_child_ids(worker) == []
    assert len(post_request(worker, "/api/efforts").json()) == EFFORT_COUNT
    memory_before_mb, stopped, statuses = get_peak_memory_mb(worker), threading.Event(), Counter()

    def send_requests(path):
        with urllib3.PoolManager(retries=False, timeout=120) as pool:
            while not stopped.is_set():
                status = pool.request("POST", worker.url + path).status
                statuses[status] += 1
                stopped.wait(1 if status == 429 else 0)

    with ThreadPoolExecutor(120) as executor:
        try:
            paths = [f"/api/live?top={EFFORT_COUNT}"] * 100 + ["/api/efforts"] * 20
            futures = [executor.submit(send_requests, path) for path in paths]
            wait_until(lambda: statuses[429])
            send_efforts(deployment, ["during the flood"])
            deployment.wait_until_processed()  # a block's forecasts are published before its offset is committed
            assert worker.http_get("/readyz")[0] == 200
        finally:
            stopped.set()
    assert [future.exception() for future in futures] == [None] * len(paths)
    assert statuses.keys() == {200, 429}
    assert "during the flood" in [message["effort_id"] for message in deployment.read_messages("forecasts")]
    for path, expected_status in [("/api/audience", 413), ("/shards/0/visits.record", 400)]:
        assert post_request(worker, path, b"[" + b"[]," * 10**7 + b"[]]").status == expected_status
    assert get_peak_memory_mb(worker) < memory_before_mb + 200

    (child_id,) = list_child_ids(worker)
    worker.kill()
    wait_until(lambda: not is_running(child_id))


def test_memory_is_bounded_for_queries_and_for_a_compressed_backlog(deployment):
    worker = deployment.add_worker().start(query_memory_mb=1)
    send_efforts(deployment, [f"e{index}" for index in range(EFFORT_COUNT)])
    deployment.wait_until_processed()
    response = post_request(worker, "/api/efforts")
    assert response.status == 507
    assert "query_memory_mb" in response.json()["error"]
    assert len(post_request(worker, "/api/live").json()) == 200

    memory_before_mb = get_peak_memory_mb(worker)
    worker.stop()
    event = json.dumps({"user_id": "u", "category": "c", "ts": 1_704_067_200, "padding": "x" * 100_000}).encode()
    with closing(
        create_client(KafkaProducer, deployment.settings, compression_type="gzip", batch_size=2**20)
    ) as producer:
        for _ in range(3000):  # 300 MB, which the broker stores in under 1 MB
            producer.send(deployment.topic_names.inputs["clicks"], event)
        producer.flush()
    worker.start()
    deployment.wait_until_processed()
    assert post_request(worker, "/api/health").json()["streams"]["clicks"]["events"] == 3000
    assert get_peak_memory_mb(worker) < memory_before_mb + 250
