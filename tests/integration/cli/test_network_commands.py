import csv
import io
import json

import polars as pl
import pytest
from click.testing import CliRunner

from ripplecast.cli.main import ripplecast
from support.network_logs import PERIOD_BOUNDARIES_MS, PERIODS, generate_random_log
from support.network_reference import compute_edge_weights

FORMULA_USER_ID = "=cmd|[red]"
PAGE_CAP = 12
VISITS, CLICKS = generate_random_log(0, user_count=60)
VISITS += [visit | {"user_id": FORMULA_USER_ID} for visit in VISITS[:60]]
EDGES = compute_edge_weights(VISITS, PERIOD_BOUNDARIES_MS[2], PERIOD_BOUNDARIES_MS[4], PAGE_CAP)


def invoke_cli(*arguments):
    return CliRunner().invoke(ripplecast, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    """A function that runs a command on the replayed state and returns its standard output."""
    log_directory = tmp_path_factory.mktemp("log")
    output_directory = log_directory / "out"
    pl.DataFrame(VISITS).write_csv(log_directory / "visits.csv")
    pl.DataFrame(CLICKS).write_csv(log_directory / "clicks.csv")
    output = invoke_cli(
        "replay", log_directory, "--out", output_directory, "--periods", PERIODS, "--page-cap", PAGE_CAP
    )
    assert "Weights by category" in output
    return lambda *arguments: invoke_cli(*arguments, "--state", output_directory / "state")


def test_queries_use_replay_settings(run_command):
    neighbours = json.loads(run_command("query", "neighbours", "u1", "--json"))["neighbours"]
    expected = {
        (network, peer, weight)
        for network, edges in EDGES.items()
        for (user, peer), weight in edges.items()
        if user == "u1"
    }
    assert {(row["network"], row["user_id"], row["weight"]) for row in neighbours} == expected
    assert neighbours[0]["network"] in run_command("query", "edge", "u1", neighbours[0]["user_id"])
    assert "No network links" in run_command("query", "edge", "u1", "unknown")


def test_user_ids_are_not_interpreted_as_markup(run_command):
    peer = next(peer for user, peer in EDGES["a"] if user == FORMULA_USER_ID)
    assert FORMULA_USER_ID in run_command("query", "neighbours", peer)


def test_user_query_includes_prediction_without_feedback(run_command):
    user = json.loads(run_command("query", "user", "u1", "--json", "--since", "2024-01-01"))
    assert user["clicks"] == sum(click["user_id"] == "u1" for click in CLICKS)
    assert sum(user["prediction"]["shares"].values()) == pytest.approx(1, abs=0.2)
    assert user["reactions"] is None
    assert "predicted shares" in run_command("query", "user", "u1")


def test_audience_exclusion_accepts_exported_csv_and_plain_text(run_command, tmp_path):
    user_ids = [row["user_id"] for row in json.loads(run_command("audience", "x", "--json"))]
    run_command("audience", "x", "--top", len(user_ids) - 1, "--out", tmp_path / "exported.csv")
    remaining = json.loads(run_command("audience", "x", "--json", "--exclude", tmp_path / "exported.csv"))
    assert [row["user_id"] for row in remaining] == user_ids[-1:]
    (tmp_path / "plain.txt").write_bytes(b"\xef\xbb\xbf" + " \r\n".join(user_ids).encode())
    assert "Nobody is left" in run_command("audience", "--all", "--exclude", tmp_path / "plain.txt")


def test_edges_lists_each_edge_once_and_escapes_formulas(run_command):
    rows = list(csv.DictReader(io.StringIO(run_command("edges", "a"))))
    assert len(rows) == len(EDGES["a"]) // 2
    assert f"'{FORMULA_USER_ID}" in {row[column] for row in rows for column in ("user_id", "peer_id")}


def test_edges_filters_by_min_weight(run_command):
    lines = run_command("edges", "a", "--json", "--min-weight", 2).splitlines()
    assert len(lines) == sum(weight >= 2 for weight in EDGES["a"].values()) // 2
