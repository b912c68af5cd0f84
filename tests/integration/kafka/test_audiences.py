import json

import pytest

from support.commands import wait_until
from support.network_logs import PERIODS, START_MS, generate_random_log

pytestmark = pytest.mark.kafka


def test_worker_publishes_audiences_reports_fit_errors_and_erases_aliases(deployment):
    deployment.overrides["audiences_topic"] = "audiences"
    worker = deployment.add_worker().start()
    visits, clicks = generate_random_log(0)
    deployment.send_events(
        [
            *(("visits", visit) for visit in visits),
            *(("clicks", click) for click in clicks),
            ("visits", {"type": "alias", "user_id": "u1", "previous_id": "u2", "ts": START_MS}),
        ]
    )

    def get_json(path):
        return json.loads(worker.http_get(path)[1])

    def read_members():
        audiences = {message["category"]: message["users"] for message in deployment.read_messages("audiences")}
        assert audiences.keys() == {"x", "y", "z"}
        return {user["user_id"] for users in audiences.values() for user in users}

    worker.run_command("refit", "--periods", PERIODS.replace("2024", "2023"), expected_status=1)
    assert "has no visits" in wait_until(lambda: get_json("/api/health")["error"])
    worker.run_command("refit")
    wait_until(lambda: get_json("/api/health")["error"] is None)
    members = read_members()
    assert members == {f"u{index}" for index in range(40)} - {"u2"}
    wait_until(lambda: worker.http_get("/api/scores?user_ids=u2")[0] == 200)
    assert get_json("/api/scores?user_ids=u2")["users"][0]["status"] == "known"

    worker.run_command("forget", "u2")
    assert get_json("/api/scores?user_ids=u1")["users"][0]["status"] == "unknown"
    deployment.send_events([("visits", {"type": "alias", "user_id": "u1", "previous_id": "u3", "ts": START_MS})])
    wait_until(lambda: read_members() == members - {"u1", "u3"})
    assert get_json("/api/user?user_id=u3&since=2024-01-01")["clicks"] == 0
