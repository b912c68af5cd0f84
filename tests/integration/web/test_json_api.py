import csv
import io
import json
import re
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import msgspec
import pytest
from click.testing import CliRunner
from threadpoolctl import threadpool_limits

from ripplecast.cli.main import ripplecast
from ripplecast.web.routes import API_ROUTES
from support.dashboard import MARKUP
from support.real_logs import REPOSITORY_ROOT

BRAND_ID = MARKUP + "alder"


def fetch_text(server_url, name, body=None, **query):
    with urlopen(f"{server_url}api/{name}?{urlencode(query)}", body, timeout=60) as response:
        return response.read().decode()


def fetch_json(server_url, name, **query):
    return json.loads(fetch_text(server_url, name, **query))


@pytest.fixture(scope="module")
def required_arguments(server_url):
    network = fetch_json(server_url, "utility")["networks"][0]["name"]
    return {
        "effort_id": "e7",
        "brand_id": BRAND_ID,
        "user_id": "u1",
        "user_ids": "u1",
        "peer_id": "u2",
        "network": network,
    }


@pytest.mark.parametrize(
    ("name", "query", "command"),
    [
        ("edge", {"user_id": "u1", "peer_id": "u2"}, ["query", "edge", "u1", "u2"]),
        ("neighbours", {"user_id": "u1", "top": 3}, ["query", "neighbours", "u1", "--top", "3"]),
        ("effort", {"effort_id": "e7"}, ["query", "effort", "e7"]),
        ("brand", {"brand_id": BRAND_ID}, ["query", "brand", BRAND_ID]),
        (
            "responders",
            {"brand_id": BRAND_ID, "count": 3, "within_s": 3600},
            ["query", "responders", BRAND_ID, "--count", "3", "--within", "1h"],
        ),
        ("affinity", {"user_id": "u1"}, ["query", "affinity", "u1"]),
        ("forecast", {"effort_id": "e599", "at_least": 9}, ["forecast", "--effort", "e599", "--at-least", "9"]),
        ("draft", {"brand_id": BRAND_ID, "text": "Hi?"}, ["forecast", "--brand", BRAND_ID, "--text", "Hi?"]),
        ("audience", {"top": 2}, ["audience", "--all", "--top", "2"]),
        ("advice", {"brand_id": BRAND_ID}, ["advise", "--brand", BRAND_ID]),
        ("score", {"since": "2024-03-01"}, ["score", "--since", "2024-03-01"]),
    ],
)
def test_response_matches_cli_json_output(server_url, output_directory, name, query, command):
    with threadpool_limits(1, "blas"):  # as the executable sets it; the thread count changes the last digit
        cli_result = CliRunner().invoke(
            ripplecast, [*command, "--json", "--state", output_directory / "state"], catch_exceptions=False
        )
    assert fetch_json(server_url, name, **query) == json.loads(cli_result.stdout)


@pytest.mark.parametrize("name", API_ROUTES)
def test_route_is_documented_and_its_csv_has_no_formulas(server_url, required_arguments, name):
    parameters = msgspec.structs.fields(API_ROUTES[name].parameters)
    page = (REPOSITORY_ROOT / "docs" / "dashboard.md").read_text()
    (line,) = re.findall(rf"^\| `{name}` \|(.*?)\|", page, re.MULTILINE)
    assert re.findall(r"`(\w+)`", line) == [parameter.name for parameter in parameters]
    query = {parameter.name: required_arguments[parameter.name] for parameter in parameters if parameter.required}
    header, *rows = csv.reader(io.StringIO(fetch_text(server_url, name, format="csv", **query)))
    assert rows
    assert all(len(row) == len(header) for row in rows)
    assert not any(cell.startswith("=") for row in [header, *rows] for cell in row)


def test_table_parameter_selects_csv_rows(server_url):
    rows = csv.DictReader(io.StringIO(fetch_text(server_url, "advice", format="csv", table="phrases")))
    assert (
        [row["phrase"] for row in rows]
        == [phrase["phrase"] for phrase in fetch_json(server_url, "advice")["phrases"]]
        != []
    )


def test_timeline_curve_matches_checkpoint_counts(server_url):
    curve, effort = (
        fetch_json(server_url, "timeline", effort_id="e7")["curve"],
        fetch_json(server_url, "effort", effort_id="e7"),
    )
    for checkpoint in effort["checkpoints"]:
        counts = [count for age, count in zip(*curve.values(), strict=True) if age <= checkpoint["age_s"]]
        assert max(counts, default=0) == checkpoint["observed"]


def test_edges_stream_as_json_lines(server_url, required_arguments):
    edge = json.loads(
        fetch_text(server_url, "edges", network=required_arguments["network"], min_weight=2).splitlines()[0]
    )
    weights = fetch_json(server_url, "edge", user_id=edge["user_id"], peer_id=edge["peer_id"])["weights"]
    assert weights[edge["network"]] == edge["weight"] >= 2


def test_json_body_accepts_list_parameter(server_url):
    first = fetch_json(server_url, "audience", top=1)[0]
    body = json.dumps({"category": first["category"], "exclude": [first["user_id"]]}).encode()
    assert first["user_id"] not in [row["user_id"] for row in fetch_json(server_url, "audience", body=body)]


@pytest.mark.parametrize(
    ("name", "query", "expected_message"),
    [
        ("effort", {}, "missing required field `effort_id`"),
        ("live", {"limit": 3}, "unknown field `limit`"),
        ("live", {"top": "many"}, "top"),
        ("live", {"body": b"[1"}, "Expected `object`"),
        ("score", {"since": "soon"}, "soon"),
        ("score", {"format": "csv", "table": "nope"}, "accuracy"),
        ("draft", {"brand_id": "a", "within_s": -1}, "last horizon"),
    ],
)
def test_invalid_parameter_returns_400_with_message(server_url, name, query, expected_message):
    with pytest.raises(HTTPError) as raised:
        fetch_text(server_url, name, **query)
    assert raised.value.code == 400
    assert expected_message in json.load(raised.value)["error"]


@pytest.mark.parametrize("name", ["effort", "brand"])
def test_unknown_id_returns_404_with_message(server_url, name):
    with pytest.raises(HTTPError) as raised:
        fetch_text(server_url, name, **{f"{name}_id": "nope"})
    assert raised.value.code == 404
    assert f"no {name} 'nope'" in json.load(raised.value)["error"]
