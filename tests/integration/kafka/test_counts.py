"""The poller example, count events and alerts on a real broker."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from ripplecast.core.time import DAY_MS, MINUTE_MS, format_timestamp, get_wall_time_ms
from support.commands import wait_until
from support.polls import build_live_breakout, build_polled_history
from support.real_logs import REPOSITORY_ROOT

pytestmark = pytest.mark.kafka
HORIZONS = "1h,4h"


@contextmanager
def serve_author_feed(items):
    """Serve `items` on loopback as the pages of Bluesky's `getAuthorFeed`, one item each, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            index = int(parse_qs(url.query).get("cursor", ["0"])[0])
            if url.path != "/xrpc/app.bsky.feed.getAuthorFeed" or not items:
                return self.send_error(429)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"feed": [items[index]], "cursor": str(index + 1)}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def build_feed_item(uri, age_ms, like_count, **fields):
    post = {"uri": uri, "indexedAt": format_timestamp(get_wall_time_ms() - age_ms), "record": {"text": "Hello"}}
    return {"post": post | {"likeCount": like_count, "replyCount": 2}, **fields}


def test_poller_example_gives_forecasts_and_one_alert_but_history_gives_none(deployment, broker):
    deployment.overrides |= {"horizons": HORIZONS, "partitions": 1}
    worker, names = deployment.add_worker().start(), deployment.topic_names
    deployment.send_events(build_polled_history([5, 6, 4, 5, 6, 5, 4, 500]))
    items = [
        build_feed_item("at://acme/viral", 20 * MINUTE_MS, 9000),
        build_feed_item("at://other/reposted", 30 * MINUTE_MS, 1, reason={}),
        build_feed_item("at://acme/usual", 40 * MINUTE_MS, 3),
        build_feed_item("at://acme/expired", 9 * DAY_MS, 1),
    ]

    def find_observed_counts():
        messages = deployment.read_messages("forecasts")
        return {message["effort_id"]: message["observed"] for message in messages if "://" in message["effort_id"]}

    with serve_author_feed(items) as api_url:
        command = [sys.executable, REPOSITORY_ROOT / "examples/poller.py", api_url, "acme", "--once"]
        command += ["--broker", broker.address, "--topic", names.inputs["feedback"]]
        for like_count in (9000, 12_000):
            items[0]["post"]["likeCount"] = like_count
            subprocess.run(command, check=True)
            expected = {"at://acme/viral": like_count + 2, "at://acme/usual": 5}
            wait_until(lambda expected=expected: find_observed_counts() == expected)
        items.clear()
        assert "429" in subprocess.run(command, capture_output=True, text=True).stderr

    (alert,) = wait_until(lambda: deployment.read_messages("alerts"))
    assert (alert["effort_id"], alert["kinds"]["like"]["observed"]) == ("at://acme/viral", 9000)
    assert [message["effort_id"] for message in json.loads(worker.http_get("/api/alerts")[1])] == [
        "at://acme/viral",
        "old-7",
    ]
    assert json.loads(worker.http_get("/api/kinds")[1]) == ["comment", "like"]
    totals = json.loads(worker.run_command("totals", "--feedback-kind", "like", "--json").stdout)
    assert sum(row["observed"] for row in totals) == 12_003 + 4 * 535
    assert "breakout" in deployment.run_command("tail", "alerts", "--from-start", "--limit", 1).stdout
    command = [sys.executable, REPOSITORY_ROOT / "examples/alert_consumer.py", broker.address, names.alerts]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as consumer:
        try:
            assert "'at://acme/viral' is breaking out" in consumer.stdout.readline()
        finally:
            consumer.kill()


def test_worker_runs_without_the_alerts_topic_and_reports_it(deployment):
    deployment.overrides |= {"horizons": HORIZONS, "partitions": 1, "create_topics": False}
    deployment.create_topics()
    worker = deployment.add_worker().start()
    deployment.send_events(build_live_breakout())
    wait_until(lambda: any(message["breakout"] for message in deployment.read_messages("forecasts")))
    deployment.wait_until_processed()

    def list_alert_notes():
        return [note for note in json.loads(worker.http_get("/api/health")[1])["notes"] if "alerts" in note]

    assert deployment.topic_names.alerts in list_alert_notes()[0]
    deployment.run_command("topics", "--check")
    deployment.run_command("topics", "--create")
    wait_until(lambda: not list_alert_notes())
