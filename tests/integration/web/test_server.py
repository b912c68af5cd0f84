import asyncio
import base64

import aiohttp
import pytest
from aiohttp import web

from ripplecast.core import errors
from ripplecast.streams.config.settings import create_settings
from ripplecast.web.server import run_server


def fetch_status(path="/data", headers=None, error=None, method="GET", **overrides):
    """Start a loopback server whose handlers succeed or raise `error`, and return the status of one request."""

    async def handle_request(_):
        if error:
            raise error
        return web.json_response({})

    async def send_request():
        routes = [web.route("*", "/data", handle_request), web.get("/readyz", handle_request)]
        async with run_server(routes, create_settings(port=0, **overrides)) as url, aiohttp.ClientSession() as session:
            return (await session.request(method, url + path, headers=headers)).status

    return asyncio.run(send_request())


def test_host_header_must_be_loopback_without_token():
    assert fetch_status() == fetch_status(headers={"Host": "localhost:6066"}) == 200
    assert fetch_status(headers={"Host": "rebound.example"}) == 403


def test_token_file_is_owner_only_and_required_except_for_probes(tmp_path):
    token_path = tmp_path / "token"
    assert fetch_status(token_file=str(token_path)) == 401
    assert fetch_status("/readyz", token_file=str(token_path)) == 200
    assert token_path.stat().st_mode & 0o777 == 0o600
    token = token_path.read_text().strip()
    basic_credentials = base64.b64encode(f"anyone:{token}".encode()).decode()
    for authorization, expected_status in [
        (f"Bearer {token}", 200),
        (f"Basic {basic_credentials}", 200),
        ("Bearer x", 401),
        ("Basic !é", 401),
    ]:
        assert fetch_status(headers={"Authorization": authorization}, token_file=str(token_path)) == expected_status


@pytest.mark.parametrize(
    ("error_class", "expected_status"),
    [
        (errors.InvalidInputError, 400),
        (errors.SettingError, 400),
        (errors.InsufficientDataError, 400),
        (errors.NotFoundError, 404),
        (errors.ReplayConflictError, 409),
        (errors.CorruptStateError, 500),
        (errors.UnavailableError, 503),
        (errors.BrokerError, 503),
    ],
)
def test_error_class_determines_http_status(error_class, expected_status):
    assert fetch_status(error=error_class("message")) == expected_status


@pytest.mark.parametrize("host", ["a:b:c", "localhost:99999", "[::1", "localhost:x", "a b"])
def test_malformed_host_header_returns_400(host):
    assert fetch_status(headers={"Host": host}) == 400


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"X-Forwarded-Host": "proxy.example", "Origin": "http://proxy.example"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_cross_origin_request_is_forbidden_unless_it_is_a_link(headers, expected_status):
    assert fetch_status(headers=headers) == expected_status


def test_cross_origin_form_is_forbidden_with_a_valid_token(tmp_path):
    (tmp_path / "token").write_text("secret")
    options = {"method": "POST", "token_file": str(tmp_path / "token")}
    headers = {"Authorization": "Bearer secret", "Sec-Fetch-Dest": "document"}
    assert fetch_status(headers=headers | {"Sec-Fetch-Site": "same-origin"}, **options) == 200
    assert fetch_status(headers=headers | {"Sec-Fetch-Site": "cross-site"}, **options) == 403
