"""Audiences from files to HTTP: one served state directory, which later commands change."""

import json
import urllib.error
import urllib.request

import polars as pl
import pytest
from click.testing import CliRunner

from ripplecast.cli.main import ripplecast
from support.dashboard import run_dashboard
from support.network_logs import PERIOD_BOUNDARIES_MS, PERIODS, generate_random_log

VISITS, CLICKS = generate_random_log(0, user_count=60)
LAST_MS = PERIOD_BOUNDARIES_MS[-1] - 1


def invoke_cli(*arguments, status=0):
    result = CliRunner().invoke(ripplecast, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.stdout


def replay_rows(directory, name, **rows_by_kind):
    (directory / name).mkdir()
    for kind, rows in rows_by_kind.items():
        pl.DataFrame(rows).write_csv(directory / name / f"{kind}.csv")
    return invoke_cli("replay", directory / name, "--out", directory / "out")


def fetch_json(url, body=None):
    with urllib.request.urlopen(url, body and json.dumps(body).encode(), timeout=120) as response:
        return json.load(response)


def fetch_statuses(url, *user_ids):
    return [user["status"] for user in fetch_json(f"{url}api/scores", {"user_ids": user_ids})["users"]]


@pytest.fixture
def state_directory(tmp_path):
    bot_clicks = [{"user_id": "crawler", "category": "x", "ts": LAST_MS - index} for index in range(2000)]
    replay_rows(tmp_path, "first", visits=VISITS, clicks=[*CLICKS, *bot_clicks])
    return tmp_path / "out/state"


def test_commands_show_prospects_backtest_and_bots(state_directory):
    def run_audience(*arguments):
        return invoke_cli("audience", *arguments, "--state", state_directory)

    clickers = {click["user_id"] for click in CLICKS if click["category"] == "x"}
    prospects = {row["user_id"] for row in json.loads(run_audience("x", "--prospects", "--json"))}
    assert prospects == {event["user_id"] for event in VISITS + CLICKS} - clickers != set()
    assert "past clickers" in run_audience("--evaluate")
    assert run_audience("--evaluate", "--out", "-").startswith("population,method,size,reach")
    assert [bot["user_id"] for bot in json.loads(run_audience("--list-bots", "--json"))] == ["crawler"]
    assert "crawler" not in run_audience("x") + (state_directory / "summary.json").read_text()
    assert json.loads(run_audience("x", "--json", "--not-bots", "crawler"))[0]["user_id"] == "crawler"


def test_server_scores_users_and_follows_later_commands(state_directory, tmp_path):
    with run_dashboard(state_directory) as url:
        (top,) = fetch_json(f"{url}api/audience?category=y&top=1")
        scores = fetch_json(f"{url}api/scores?user_ids={top['user_id']}&user_ids=newcomer&categories=y")
        assert scores["users"][0]["score"] == pytest.approx([top["score"]], rel=1e-3)
        assert scores["users"][0]["lift"] == pytest.approx([top["lift"]], rel=1e-3)
        assert scores["users"][1] == {"user_id": "newcomer", "status": "unknown", "score": None, "lift": None}
        assert fetch_statuses(url, "crawler") == ["bot"]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            fetch_json(f"{url}api/scores?user_ids=u1&categories=missing")

        clicks = [{"user_id": user, "category": "x", "ts": LAST_MS + 1} for user in ("cookie", "later_cookie")]
        replay_rows(tmp_path, "second", clicks=clicks, aliases=[{"user_id": "newcomer", "previous_id": "cookie"}])
        assert fetch_statuses(url, "newcomer", "cookie", "later_cookie") == ["known"] * 3
        invoke_cli("forget", "newcomer", "--state", state_directory)
        assert fetch_statuses(url, "newcomer", "cookie", "later_cookie") == ["unknown", "unknown", "known"]
        replay_rows(tmp_path, "third", aliases=[{"user_id": "newcomer", "previous_id": "later_cookie"}])
        assert fetch_json(f"{url}api/user?user_id=later_cookie")["clicks"] == 0

        invoke_cli("refit", "--state", state_directory, "--periods", PERIODS.replace("2024", "2023"), status=1)
        assert "has no visits" in fetch_json(f"{url}api/health")["error"]
        assert json.loads((tmp_path / "out/summary.json").read_text())["error"]
        invoke_cli("refit", "--state", state_directory, "--periods", PERIODS)
        assert fetch_json(f"{url}api/health")["error"] is None
