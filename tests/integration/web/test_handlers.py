"""The API's limits, on a loopback server whose routes are stubs."""

import asyncio
import gzip
import io
import json
import threading
import tracemalloc
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import polars as pl
import pytest
from aiohttp import web

from ripplecast.core.errors import UnavailableError
from ripplecast.streams.config.settings import create_settings
from ripplecast.web.handlers import ApiHandler, ApiRoute
from ripplecast.web.parameters import MAX_BODY_BYTES, AudienceParameters, LiveParameters
from ripplecast.web.server import run_server

ECHO_ROUTE = ApiRoute(lambda _, **arguments: arguments, AudienceParameters)


@asynccontextmanager
async def open_client(**routes):
    handler = ApiHandler(None, None)
    definitions = [web.post(f"/{name}", partial(handler.handle_request, name, route)) for name, route in routes.items()]
    async with (
        run_server(definitions, create_settings(port=0)) as url,
        aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as client,
    ):
        yield client


def post_request(route, query="", **options):
    """Return the status and the body of one request to `route`."""

    async def send_request():
        async with open_client(data=route) as client, client.post(f"/data?{query}", **options) as response:
            return response.status, await response.text()

    return asyncio.run(send_request())


async def stream_spaces():
    for _ in range(30):
        yield b" " * 2**20


@pytest.mark.parametrize(
    ("create_options", "expected_status"),
    [
        (lambda: {"data": io.BytesIO(b" " * (MAX_BODY_BYTES + 1))}, 413),
        (lambda: {"data": stream_spaces()}, 413),
        (lambda: {"data": gzip.compress(b" " * 50 * 2**20), "headers": {"Content-Encoding": "gzip"}}, 400),
        (lambda: {"data": io.BytesIO(b'{"exclude": [' + b"[]," * 2_000_000 + b"[]]}")}, 400),
        (lambda: {"data": io.BytesIO(b'{"other": [' + b"{}," * 2_000_000 + b"{}]}")}, 400),
        (lambda: {"data": io.BytesIO(b'{"' + b"x" * 2_000_000 + b'": 1}')}, 400),
    ],
)
def test_oversized_or_wasteful_body_is_rejected_in_bounded_memory(create_options, expected_status):
    options = create_options()
    tracemalloc.start()
    try:
        status, body = post_request(ECHO_ROUTE, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert status == expected_status
    assert len(json.loads(body)["error"]) < 500
    assert peak_bytes < 5 * MAX_BODY_BYTES


@pytest.mark.parametrize(
    ("parameters", "query", "expected_message"),
    [
        (AudienceParameters, "top=10000000&category=a", "<= 1000000"),
        (AudienceParameters, "top=10001", "without a category"),
        (AudienceParameters, "category=" + "x" * 1025, "longer than 1,024"),
        (LiveParameters, "top=10001", "<= 10000"),
    ],
)
def test_parameter_past_its_limit_is_rejected_before_any_work(parameters, query, expected_message):
    status, body = post_request(ApiRoute(lambda *_, **__: pytest.fail("the query ran"), parameters), query)
    assert status == 400
    assert expected_message in body


def test_body_overrides_the_query_string():
    _, body = post_request(ECHO_ROUTE, "top=3&category=a", json={"top": "5", "exclude": ["u1"]})
    assert json.loads(body).items() >= {"top": 5, "category": "a", "exclude": ["u1"]}.items()


def test_large_frame_is_one_json_array_or_csv_file():
    frame = pl.DataFrame({"index": range(12_001)})
    assert json.loads(post_request(ApiRoute(lambda _: frame))[1]) == frame.to_dicts()
    assert post_request(ApiRoute(lambda _: frame), "format=csv")[1] == frame.write_csv()


def test_failure_in_a_stream_is_never_a_complete_response():
    def stream_frames(frame_count, _):
        yield from [pl.DataFrame({"value": [1]})] * frame_count
        raise UnavailableError("the shard has moved")

    assert post_request(ApiRoute(partial(stream_frames, 0), is_streamed=True))[0] == 503
    with pytest.raises(aiohttp.ClientError):
        post_request(ApiRoute(partial(stream_frames, 1), is_streamed=True))


def test_analytical_flood_is_shed_and_lookups_are_still_served():
    released, thread_ids = threading.Event(), set()

    def block_thread(_):
        thread_ids.add(threading.get_ident())
        return released.wait(60)

    async def send_flood():
        async with open_client(slow=ApiRoute(block_thread), fast=ApiRoute(lambda _: 1, is_lookup=True)) as client:
            requests = [asyncio.ensure_future(client.post("/slow")) for _ in range(100)]
            completed = asyncio.as_completed(requests)
            rejected = [await next(completed) for _ in range(84)]
            assert {(response.status, response.headers["Retry-After"]) for response in rejected} == {(429, "1")}
            assert (await client.post("/fast")).status == 200
            released.set()
            assert [(await request).status for request in completed] == [200] * 16

    asyncio.run(send_flood())
    assert len(thread_ids) <= 2
