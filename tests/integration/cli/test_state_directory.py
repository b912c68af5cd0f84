"""Erasure from a replay's dead letters, and queries on a state directory that cannot be written."""

import base64
import csv
import gzip
import io
import json
import os
import re
import shutil
import subprocess

import pytest
import urllib3

from ripplecast.cli.commands.replay import replay_and_report
from ripplecast.streams.config.settings import Settings
from support.commands import RIPPLECAST_EXECUTABLE, build_environment, run_cli
from support.dashboard import run_dashboard

USERS = ("erased-user", "kept-user")
# Without these capabilities, root is subject to file modes too.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def replayed_directory(tmp_path_factory):
    """`log` and `out`. Each user has valid clicks, a click with a bad time, broken JSON and an orphaned response."""
    directory = tmp_path_factory.mktemp("replay")
    (directory / "log").mkdir()
    clicks = [f"{user},c,{time}\n" for user in USERS for time in ("2024-01-01", "2024-01-02", f"soon {user}")]
    (directory / "log/clicks.csv").write_text("user_id,category,ts\n" + "".join(clicks))
    (directory / "log/efforts.csv").write_text("effort_id,brand_id,ts\ne,b,2024-01-01\n")
    events = [{"effort_id": effort, "user_id": user, "ts": "2024-01-02"} for effort in "ex" for user in USERS]
    lines = [*map(json.dumps, events), *(json.dumps(event)[:-1] for event in events[:2])]
    (directory / "log/feedback.jsonl").write_text("\n".join(lines) + "\n")
    replay_and_report([directory / "log"], directory / "out", Settings())
    return directory


@pytest.fixture
def state_directory(replayed_directory, tmp_path):
    return shutil.copytree(replayed_directory / "out", tmp_path / "out") / "state"


def test_report_counts_rejections_and_names_no_user(replayed_directory):
    page = (replayed_directory / "out/report.html").read_text()
    encoded = dict(re.findall(r'<script type="text/plain" id="saved-([\w-]+)">([^<]*)<', page))
    documents = {name: gzip.decompress(base64.b64decode(text)).decode() for name, text in encoded.items()}
    rejections = json.loads(documents["health"])["result"]["rejections"]
    assert sorted((os.path.basename(item["source"]), item["reason"][:21], item["count"]) for item in rejections) == [
        ("clicks.csv", "ts is not a time in I", 2),
        ("feedback.jsonl", "effort_id: no effort ", 2),
        ("feedback.jsonl", "the event is not JSON", 2),
    ]
    assert not any(user in text for user in USERS for text in (page, *documents.values()))


def test_erased_user_is_in_no_response_or_file(replayed_directory, state_directory):
    with run_dashboard(state_directory) as url:
        assert all(user in urllib3.request("GET", url + "api/rejected").data.decode() for user in USERS)
        run_cli("forget", "erased-user", "--state", state_directory)
        paths = ("health", "rejected", "rejected?format=csv")
        health, lines, table = texts = [urllib3.request("GET", f"{url}api/{path}").data.decode() for path in paths]
        rejection = json.loads(health)["rejections"][0]
        selected = urllib3.request("POST", url + "api/rejected", json={"reason": rejection["reason"]})
    assert all("kept-user" in text and "erased-user" not in text for text in texts)
    assert len(lines.splitlines()) == len(list(csv.DictReader(io.StringIO(table)))) == 6
    assert len(selected.data.splitlines()) == rejection["count"] == 2

    def find_files_with_user():
        paths = (path for path in state_directory.parent.rglob("*") if path.is_file())
        return [path for path in paths if b"erased-user" in path.read_bytes()]

    assert find_files_with_user() == []
    replay_and_report([replayed_directory / "log"], state_directory.parent, Settings(), rebuild=True)
    assert find_files_with_user() == []


def test_forgetting_an_unknown_id_fails_and_is_recorded(state_directory):
    assert "check the id" in run_cli("forget", "mistyped", "--state", state_directory, expected_status=1).stderr
    run_cli("forget", "another", "--missing-ok", "--state", state_directory)
    assert len(json.loads((state_directory / "replay.json").read_text())["erased"]) == 2


def test_read_only_state_is_queried_and_unreadable_state_is_not_called_damaged(state_directory):
    def run_query():
        command = [*UNPRIVILEGED, RIPPLECAST_EXECUTABLE, "query", "user", "kept-user", "--state", state_directory]
        return subprocess.run(command, env=build_environment(), capture_output=True, text=True)

    subprocess.run(["chmod", "-R", "a-w", state_directory], check=True)
    assert "made 2 clicks" in run_query().stdout
    (state_directory / "clicks-0/CURRENT").chmod(0)
    assert re.fullmatch(r"ripplecast: cannot open .*Permission denied.*\n", run_query().stderr)
