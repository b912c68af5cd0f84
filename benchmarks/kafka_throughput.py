"""CPU and wall time per event from a Kafka backlog to RocksDB tables: Ripplecast beside other stream processors.

All read the same synthetic log from the same broker, in turn. Start-up and JIT compilation are left out, for all alike,
by subtracting a run on the log's first quarter. CPU time covers the whole process tree, but not the broker.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import polars as pl
import psutil
from environment import BenchmarkDeployment, get_cpu_time_s, run_broker
from kafka_events import generate_messages
from local_kafka import fetch_jars

from ripplecast.streams.kafka.admin import compute_lag

_PEERS = Path(__file__).with_name("peers")
# One stream thread takes the least CPU time, and two the least wall time on two cores.
_KAFKA_STREAMS_THREADS = {"kafka-streams": 1, "kafka-streams-2": 2}
_SYSTEMS = ("ripplecast", *_KAFKA_STREAMS_THREADS, "quix", "faust")
_WARM_UP_FRACTION = 4


class Cost(NamedTuple):
    """CPU time and wall time, in seconds."""

    cpu_s: float
    wall_s: float


def run_ripplecast(deployment: BenchmarkDeployment) -> Cost:
    """Return what a worker takes to process the backlog."""
    start_s = time.monotonic()
    with deployment.run_worker() as process:
        deployment.wait_until_processed()
        wall_s = time.monotonic() - start_s
        time.sleep(deployment.settings.idle_s + 2)  # the watermark passes the last checkpoints once the input is idle
        deployment.wait_until_processed()
        stored_bytes = sum(path.stat().st_size for path in deployment.directory.rglob("*.sst"))
        memory_bytes = process.memory_info().rss
        print(f"ripplecast: {stored_bytes / 1e6:.0f} MB stored, {memory_bytes / 1e6:.0f} MB in memory", file=sys.stderr)
        return Cost(get_cpu_time_s(process), wall_s)


def run_peer(name: str, deployment: BenchmarkDeployment, streams: Iterable[str]) -> Cost:
    """Return what the peer `name` takes to process the backlog of `streams`."""
    topics = {stream: deployment.topic_names.inputs[stream] for stream in streams}
    group = deployment.settings.prefix + name
    arguments = [",".join(deployment.settings.broker), group, str(deployment.directory / name)]
    if name in _KAFKA_STREAMS_THREADS:
        project = _PEERS / "kafka-streams"
        jars = fetch_jars("kafka-streams", (project / "pom.xml").read_text())
        options = [
            "-XX:+UseSerialGC",
            f"-Dthreads={_KAFKA_STREAMS_THREADS[name]}",
            "--enable-native-access=ALL-UNNAMED",
        ]
        command = ["java", *options, "-cp", f"{jars}/*", str(project / "Tables.java"), *arguments, "exactly_once_v2"]
    else:
        command = [sys.executable, str(_PEERS / f"plain_{name}.py"), *arguments]
    end_offsets = deployment.cluster.get_end_offsets(deployment.cluster.list_partitions(topics.values()))
    start_s = time.monotonic()
    with deployment.run_process([*command, *(f"{stream}={topic}" for stream, topic in topics.items())]) as process:
        while any(compute_lag(end_offsets, deployment.cluster.get_committed_offsets(group)).values()):
            assert process.status() != psutil.STATUS_ZOMBIE, f"{name} has exited"
            time.sleep(0.25)
        return Cost(get_cpu_time_s(process), time.monotonic() - start_s)


def measure_cost_per_million(
    broker: tuple[str, Path], events: dict[str, pl.DataFrame], systems: list[str], repeats: int
) -> dict[str, dict[str, float]]:
    """Return each system's median CPU and wall seconds per million events, net of start-up."""
    warm_up_log = {stream: rows.head(rows.height // _WARM_UP_FRACTION) for stream, rows in events.items()}
    millions = sum(events[stream].height - warm_up_log[stream].height for stream in events) / 1e6
    runs: dict[str, list[Cost]] = {name: [] for name in systems}
    for _ in range(repeats):
        warm_up_costs, full_costs = (_run_systems(broker, log, systems) for log in (warm_up_log, events))
        for name in systems:
            pairs = zip(full_costs[name], warm_up_costs[name], strict=True)
            runs[name].append(Cost(*(round((full - warm_up) / millions, 2) for full, warm_up in pairs)))
    print(f"{' and '.join(events)}: {runs}", file=sys.stderr)
    return {name: Cost(*map(median, zip(*costs, strict=True)))._asdict() for name, costs in runs.items()}


def _run_systems(broker: tuple[str, Path], log: dict[str, pl.DataFrame], systems: list[str]) -> dict[str, Cost]:
    with BenchmarkDeployment(*broker, refit_interval_s=0) as deployment:
        deployment.send_messages(
            (stream, key, value) for stream, rows in log.items() for key, value in rows.iter_rows()
        )
        return {
            name: run_ripplecast(deployment) if name == "ripplecast" else run_peer(name, deployment, log)
            for name in systems
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3_600_000, help="in all, a third of each stream")
    parser.add_argument("--responses-per-post", type=int, default=200)
    parser.add_argument("--kinds", action="store_true", help="give feedback two kinds, each with its own forecast")
    parser.add_argument("--systems", nargs="+", choices=_SYSTEMS, default=_SYSTEMS[:3])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--each-stream", action="store_true", help="also measure each stream alone")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    systems, events_per_stream = list(arguments.systems), arguments.events // 3
    events = generate_messages(
        events_per_stream,
        users=max(events_per_stream // 4, 1000),
        responses_per_post=arguments.responses_per_post,
        has_kinds=arguments.kinds,
    )
    result: dict[str, Any] = {"events": {stream: rows.height for stream, rows in events.items()}}
    with run_broker() as broker:
        result["per_million"] = measure_cost_per_million(broker, events, systems, arguments.repeats)
        if arguments.each_stream:
            result["alone"] = {
                stream: measure_cost_per_million(broker, {stream: events[stream]}, systems, arguments.repeats)
                for stream in events
            }
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
