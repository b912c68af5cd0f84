"""The paper's scale: synthetic networks of 26.1M and 7.6M users with some 6.4 billion edges, and 189 categories.

One user in ten clicks. Each stage is a process of its own, and `gb` is its peak memory. Edges are counted on a sample.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from paper_like import CATEGORY_COUNT, PAPER_USER_COUNT, generate_paper_like_log
from processes import measure_command

from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.fit.job import fit_network_utility, load_latest_utility
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.service.query_service import QueryService

_DISK_BYTES_PER_USER = 500  # the log, the sorted copy that a replay makes, and the tables


def run_generation(directory: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Write the synthetic log and return its row counts."""
    users = round(PAPER_USER_COUNT * options.scale)
    ground_truth = generate_paper_like_log(directory / "log", users, clicker_count=users // 10, clicks_per_user=2)
    return {"visits": ground_truth["visits"], "clicks": ground_truth["clicks"]}


def run_timed_replay(directory: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Replay the log and time each phase. The fit is the two-step refit, with its statistics, ranker and backtest."""
    starts: list[tuple[str, float, float]] = []

    def start_phase(stage: str, size: int) -> Callable[[int], None]:
        starts.append((stage, time.monotonic(), time.process_time()))
        return lambda _: None

    run_replay([directory / "log"], directory, create_settings(steps=2), progress=start_phase)
    starts.append(("", time.monotonic(), time.process_time()))
    with DirectoryShardReader(directory / "state") as shard_reader:
        utility = load_latest_utility(shard_reader)
    assert utility
    return {
        **{f"{stage.lower()}_s": round(end - start, 1) for (stage, start, _), (_, end, _) in pairwise(starts)},
        **{f"{stage.lower()}_cpu_s": round(end - start, 1) for (stage, _, start), (_, _, end) in pairwise(starts)},
        "tables_gb": round(sum(path.stat().st_size for path in (directory / "state").rglob("*")) / 2**30, 2),
        "networks": {network.name: {"users": network.users, "edges": network.edges} for network in utility.networks},
        "categories": len(utility.categories),
    }


def run_audience(directory: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Score every user in one category, and keep the top 100,000."""
    with DirectoryShardReader(directory / "state") as shard_reader:
        return {"users": QueryService(shard_reader, create_settings()).rank_audience("Sports/Golf", 100_000).height}


def run_stationary_refit(directory: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Refit the replayed state with the stationary random walk."""
    with DirectoryShardReader(directory / "state") as shard_reader:
        utility = fit_network_utility(
            shard_reader, create_settings(steps="stationary", max_ad_sets=options.stationary_categories)
        )
    assert utility
    return {"categories": len(utility.categories)}


STAGES = {
    "generating": run_generation,
    "replaying": run_timed_replay,
    "audience": run_audience,
    "stationary_refit": run_stationary_refit,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of the paper's size")
    parser.add_argument("--stationary-categories", type=int, default=CATEGORY_COUNT, help="0 leaves this slow walk out")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        print(json.dumps(STAGES[arguments.stage[0]](Path(arguments.stage[1]), arguments)))
        sys.exit()
    results: dict[str, Any] = {"scale": arguments.scale}
    with tempfile.TemporaryDirectory() as temporary_directory:
        max_scale = shutil.disk_usage(temporary_directory).free / _DISK_BYTES_PER_USER / PAPER_USER_COUNT
        if max_scale < arguments.scale:
            sys.exit(f"free disk space allows --scale {max_scale:.2f} at most")
        for name in list(STAGES)[: None if arguments.stationary_categories else -1]:
            stdout, cost = measure_command(
                sys.executable, __file__, *sys.argv[1:], "--stage", name, temporary_directory
            )
            results[name] = json.loads(stdout) | cost
            print(name, results[name], file=sys.stderr)
    print(json.dumps(results, indent=None if arguments.json else 2))
