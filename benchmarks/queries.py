"""Queries over HTTP, with ten million synthetic visits in four shards and 20,000 posts, in worker-sized blocks.

The queried edges exist, and users are sampled by visit, so heavy users and popular pages are covered.
The efforts are the latest: about half are still live, which costs more.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import timedelta
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from processes import RIPPLECAST_EXECUTABLE

from ripplecast.state.storage.directory import ShardDirectory
from ripplecast.streams.config.settings import Settings
from ripplecast.streams.processing.processor import TimeContext
from ripplecast.streams.schema.rows import ROW_SCHEMAS, STREAMS, Stream
from ripplecast.streams.shard.shard import Shard
from ripplecast.streams.synthetic.log import generate_log
from ripplecast.streams.worker.intake.partitioning import partition_by_shard

_SHARD_COUNTS = {"visits": 4, "clicks": 4, "feedback": 1}
_BLOCK_ROWS = 37_000
_QUERY_COUNT = 1000
_EFFORT_COUNT = 20_000


def build_state(directory: Path, visits: int, effort_count: int = _EFFORT_COUNT) -> list[tuple[str, str]]:
    """Fill a state directory, and return the pairs of a user and an effort to query."""
    sizes = {"users": visits // 20, "categories": 189, "networks": 2, "brands": 100, "efforts": effort_count}
    generate_log(directory, **sizes, seed=1, format="parquet")
    efforts = pl.read_parquet(directory / "efforts.parquet").sort("ts")
    for stream in STREAMS:
        shard_directories = [
            ShardDirectory(directory / "state", stream, index) for index in range(_SHARD_COUNTS[stream])
        ]
        (directory / "state").mkdir(exist_ok=True)
        with ExitStack() as stack:
            shards = [
                stack.enter_context(closing(Shard(shard_directory.path, stream, Settings(), len(shard_directories))))
                for shard_directory in shard_directories
            ]
            for block in _read_blocks(directory, stream):
                for index, rows in partition_by_shard(block, stream, len(shards)).items():
                    shards[index].process_batch(rows, TimeContext(rows["ts"].max()))
                    shards[index].commit()
            for shard, shard_directory in zip(shards, shard_directories, strict=True):
                shard.store.flush()
                shard_directory.set_complete(True)
    users = pl.read_parquet(directory / "visits.parquet", columns=["user_id"])["user_id"].sample(_QUERY_COUNT, seed=1)
    latest = efforts.filter(pl.col("ts") > pl.col("ts").max() - timedelta(days=14))["effort_id"]
    return list(zip(users, latest.sample(_QUERY_COUNT, with_replacement=True, seed=1), strict=True))


def _read_blocks(directory: Path, stream: Stream) -> Iterator[pl.DataFrame]:
    events = pl.read_parquet(directory / f"{stream}.parquet")
    if stream == "feedback":
        efforts = pl.read_parquet(directory / "efforts.parquet").with_columns(is_effort=True)
        earlier = events.filter(pl.col("ts") <= efforts["ts"].max()).with_columns(is_effort=False)
        events = pl.concat([efforts, earlier], how="diagonal_relaxed")
    events = events.with_columns(pl.col("ts").dt.epoch("ms")).sort("ts", maintain_order=True)
    return pl.concat([ROW_SCHEMAS[stream].to_frame(), events], how="diagonal").rechunk().iter_slices(_BLOCK_ROWS)


def time_request(connection: HTTPConnection, path: str) -> tuple[Any, float]:
    """Return the JSON response to `/api/<path>` and its latency in milliseconds."""
    start = time.perf_counter()
    connection.request("GET", f"/api/{path}")
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return json.loads(body), 1000 * (time.perf_counter() - start)


def measure_latencies(connection: HTTPConnection, query_keys: list[tuple[str, str]]) -> dict[str, dict[str, float]]:
    """Return the median and the 99th percentile of the latency of each query."""
    latencies_ms: dict[str, list[float]] = {"edge": [], "user": [], "effort": [], "neighbours": []}
    for user, effort in query_keys:
        latencies_ms["effort"].append(time_request(connection, f"effort?effort_id={effort}")[1])
        latencies_ms["user"].append(time_request(connection, f"user?user_id={user}")[1])
        result, latency_ms = time_request(connection, f"neighbours?user_id={user}&top=10")
        latencies_ms["neighbours"].append(latency_ms)
        for closest in result["neighbours"][:1]:
            edge, latency_ms = time_request(connection, f"edge?user_id={user}&peer_id={closest['user_id']}")
            assert edge["weights"][closest["network"]] == closest["weight"]
            latencies_ms["edge"].append(latency_ms)
    return {
        name: {f"p{level}_ms": round(np.percentile(ms, level), 2) for level in (50, 99)}
        for name, ms in latencies_ms.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visits", type=int, default=10_000_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        query_keys = build_state(Path(temporary_directory), arguments.visits)
        command = [RIPPLECAST_EXECUTABLE, "serve", "--state", Path(temporary_directory, "state"), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.findall(r"http://([^/]+)", next(iter(server.stdout or ())))[0]
                results = measure_latencies(HTTPConnection(address), query_keys)
            finally:
                server.kill()
    print(json.dumps(results, indent=None if arguments.json else 2))
