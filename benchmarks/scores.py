"""`/api/scores` beside a plain `user` query, over HTTP, with ten million synthetic visits and 189 categories.

Users are sampled by visit, so heavy users are covered. Each time ends when the response has been read.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from processes import RIPPLECAST_EXECUTABLE
from queries import build_state

from ripplecast.core.serialization import serialize
from ripplecast.state.storage.directory import ShardDirectory
from ripplecast.state.storage.store import StateStore
from ripplecast.streams.config.settings import Settings
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.processors import ClicksProcessor
from ripplecast.streams.service.directory_reader import DirectoryShardReader

_SINGLE_REQUEST_COUNT, _BATCH_REQUEST_COUNT = 300, 15


def store_fit(state_directory: Path) -> None:
    """Fit the shards of `state_directory`, and store the result in the first clicks shard."""
    with DirectoryShardReader(state_directory) as shard_reader:
        utility = fit_network_utility(shard_reader, Settings())
    with StateStore(ShardDirectory(state_directory, "clicks", 0).path) as store:
        ClicksProcessor(store, Settings()).apply_model_update(serialize(utility))
        store.commit()


def time_post(connection: HTTPConnection, route: str, **parameters: object) -> float:
    """Return the latency of one request to `/api/<route>`, in milliseconds."""
    body, start = json.dumps(parameters).encode(), time.perf_counter()
    connection.request("POST", f"/api/{route}", body)
    response = connection.getresponse()
    content, latency_ms = response.read(), 1000 * (time.perf_counter() - start)
    assert response.status == 200, content
    assert b'"unknown"' not in content
    return latency_ms


def measure_scores(connection: HTTPConnection, users: list[str]) -> dict[str, object]:
    """Return the median latency of each request, and its ratio to that of `user`."""
    first_request_ms = time_post(connection, "scores", user_ids=users[:1])
    latencies_ms: dict[str, list[float]] = {"user": [], "one_user": [], "batch": [], "batch_one_category": []}
    for index, user in enumerate(users[:_SINGLE_REQUEST_COUNT]):
        latencies_ms["user"].append(time_post(connection, "user", user_id=user))
        latencies_ms["one_user"].append(time_post(connection, "scores", user_ids=[user]))
        if not index % (_SINGLE_REQUEST_COUNT // _BATCH_REQUEST_COUNT):
            latencies_ms["batch"].append(time_post(connection, "scores", user_ids=users))
            one_category_ms = time_post(connection, "scores", user_ids=users, categories=["Sports/Golf"])
            latencies_ms["batch_one_category"].append(one_category_ms)
    medians = {name: float(np.median(values)) for name, values in latencies_ms.items()}
    results = {name: {"p50_ms": round(ms, 2), "ratio": round(ms / medians["user"], 2)} for name, ms in medians.items()}
    return {"first_request_s": round(first_request_ms / 1000, 1), **results}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visits", type=int, default=10_000_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        user_ids = [user for user, _ in build_state(Path(temporary_directory), arguments.visits, effort_count=200)]
        store_fit(state := Path(temporary_directory, "state"))
        command = [RIPPLECAST_EXECUTABLE, "serve", "--state", state, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.findall(r"http://([^/]+)", next(iter(server.stdout or ())))[0]
                measurements = measure_scores(HTTPConnection(address), user_ids)
            finally:
                server.kill()
    print(json.dumps(measurements, indent=None if arguments.json else 2))
