"""Whether a worker's memory and disk level off: years of synthetic event time, with ever new users, pages and posts.

Every retention is left at its default, and Kafka holds the snapshots. Only the wall-clock timers are shortened, so
that retention keeps up. Afterwards the worker idles, erases a user, and recovers from a wiped disk.
"""

import argparse
import json
import random
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import psutil
from environment import BenchmarkDeployment, run_broker

from ripplecast.streams.processing.status import get_stream_status
from ripplecast.streams.schema.rows import STREAMS
from support import feedback_oracle, network_oracle
from support.commands import wait_until
from support.journals import is_text_in_journals, read_journal_records

_START_S, _DAY_S, _STEP_DAYS = 1_500_000_000, 86_400, 30
_ACTIVE_S = 23 * 3600  # so that the idle watermark reaches no expiry while the tables are compared
_EFFORTS_PER_DAY = 10
_SAMPLE_COUNT = 10
_SNAPSHOT_INTERVAL_S = 10


def generate_day_events(day: int, count: int, rng: random.Random) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the efforts of `day`, then `count` other events."""
    start = _START_S + day * _DAY_S
    efforts = [{"effort_id": f"e{day}/{index}", "brand_id": f"b{index}"} for index in range(_EFFORTS_PER_DAY)]
    for effort in efforts:
        yield "feedback", {"type": "effort", **effort, "ts": start}
    for index in range(count):
        user = f"u{day * 100 + rng.randrange(3000)}"  # each user is active for a month
        common = {"user_id": user, "ts": start + index * _ACTIVE_S // count, "event_id": f"{day}/{index}"}
        effort = rng.choice(efforts)
        yield rng.choice(
            [
                ("visits", {**common, "page": f"https://example.org/{day * 50 + rng.randrange(2000)}"}),
                ("clicks", {**common, "category": f"c{rng.randrange(20)}"}),
                ("feedback", {**common, "type": "feedback", **effort}),
            ]
        )


def get_size_mb(directory: Path, pattern: str) -> float:
    """Return the total size of the files under `directory` that match `pattern`, in megabytes."""
    while True:
        try:
            return round(sum(path.stat().st_size for path in directory.rglob(pattern)) / 1e6, 1)
        except FileNotFoundError:  # deleted by a compaction during the scan
            continue


def measure_sizes(deployment: BenchmarkDeployment) -> dict[str, float]:
    """Return the worker's memory, and the sizes of its tables and of the journals' readable records."""
    records = read_journal_records(deployment)
    return {
        "memory_mb": round(psutil.Process(deployment.workers[0].process.pid).memory_info().rss / 1e6),
        "tables_mb": get_size_mb(deployment.directory, "*.sst"),
        "journal_mb": round(sum(map(len, records)) / 1e6, 1),
        "journal_blocks": len(records),
    }


def measure_erasure_time_s(deployment: BenchmarkDeployment, time_s: int) -> float:
    """Return the time from the start of `forget` until no journal record holds a user who was active at `time_s`."""
    common = {"user_id": "erased-user", "ts": time_s}
    deployment.send_events([("visits", {**common, "page": "private"}), ("clicks", {**common, "category": "c0"})])
    deployment.wait_until_processed()
    assert is_text_in_journals(deployment, "erased-user")
    started_at = time.monotonic()
    deployment.workers[0].run_command("forget", "erased-user")
    wait_until(lambda: not is_text_in_journals(deployment, "erased-user"))
    return round(time.monotonic() - started_at, 1)


def measure_recovery_time_s(deployment: BenchmarkDeployment) -> float:
    """Return the time from a start on a wiped disk until the worker is ready, and assert that its tables are equal."""

    def read_tables(reader: Any) -> object:
        event_counts = [get_stream_status(reader, stream)["events"] for stream in STREAMS]
        return event_counts, network_oracle.read_stored_tables(reader), feedback_oracle.read_stored_tables(reader)

    worker = deployment.workers[0]
    expected = worker.query_when_available(read_tables)
    worker.stop()
    shutil.rmtree(worker.state_directory)
    started_at = time.monotonic()
    worker.start()
    duration_s = time.monotonic() - started_at
    assert worker.query_when_available(read_tables) == expected
    return round(duration_s, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=1500)
    parser.add_argument("--events-a-day", type=int, default=3000)
    parser.add_argument("--idle-s", type=float, default=30)
    parser.add_argument("--json", action="store_true")
    options, rng, samples = parser.parse_args(), random.Random(0), []
    timers = {"sweep_interval_s": 3, "snapshot_interval_s": _SNAPSHOT_INTERVAL_S, "refit_interval_s": 0}
    sample_days = max(options.days // _SAMPLE_COUNT // _STEP_DAYS, 1) * _STEP_DAYS
    with (
        run_broker() as (broker_address, directory),
        BenchmarkDeployment(broker_address, directory, **timers) as deployment,
    ):
        deployment.add_worker().start()
        for first_day in range(0, options.days, _STEP_DAYS):
            days = (
                generate_day_events(day, options.events_a_day, rng) for day in range(first_day, first_day + _STEP_DAYS)
            )
            deployment.send_messages(
                (stream, None, msgspec.json.encode(event)) for day in days for stream, event in day
            )
            deployment.wait_until_processed()
            if (first_day + _STEP_DAYS) % sample_days == 0:
                samples.append({"day": first_day + _STEP_DAYS, **measure_sizes(deployment)})
                print(samples[-1], file=sys.stderr)
        time.sleep(options.idle_s)
        result = {
            "samples": samples,
            "after_idling": measure_sizes(deployment),
            "snapshot_interval_s": _SNAPSHOT_INTERVAL_S,
            "erasure_s": measure_erasure_time_s(deployment, _START_S + (options.days - 1) * _DAY_S),
            "recovery_s": measure_recovery_time_s(deployment),
        }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
