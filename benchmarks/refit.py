"""The two-step refit against plain SciPy, with explicit edges and in the factored form, on a synthetic log.

Each goes from its own stored form (RocksDB tables; Parquet files) to weights. `in_memory` leaves out the reading on
both sides, and with it Ripplecast's checks, statistics and curves, which the scripts do not have.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paper_like import assert_errors_agree, generate_paper_like_log
from peers import plain_scipy

from ripplecast.models.networks.fit import Cohort, compute_period_errors, fit_ad_sets, fit_mixtures
from ripplecast.models.networks.predictors import FitMethod
from ripplecast.models.networks.walk import RandomWalk
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.fit.inputs import load_fit_inputs
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.fit.periods import FitPeriods
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.synthetic.networks import generate_networks

TWO_STEPS = FitMethod(is_paper=False, steps=2)


def time_call[T](run: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Return the result of `run` and its CPU time in seconds."""
    start = time.process_time()
    return run(*arguments, **options), time.process_time() - start


def compare_with_scipy(directory: Path, users: int) -> dict[str, Any]:
    """Return the CPU seconds of Ripplecast and of each SciPy form, after checking that they agree."""
    periods = generate_paper_like_log(directory / "log", users, clicker_count=users, clicks_per_user=2)["periods"]
    settings = create_settings(periods=periods, steps=2)
    run_replay([directory / "log"], directory, settings)
    with DirectoryShardReader(directory / "state") as shard_reader:
        utility, refit_cpu_s = time_call(fit_network_utility, shard_reader, settings)
        inputs = load_fit_inputs(shard_reader, FitPeriods(settings.period_boundaries), settings)
    networks = list(inputs.networks.values())
    _, fit_cpu_s = time_call(
        lambda: fit_ad_sets(networks, [Cohort(period, networks, TWO_STEPS) for period in inputs.activities], TWO_STEPS)
    )
    stored, in_memory = {"ripplecast": refit_cpu_s}, {"ripplecast": fit_cpu_s}
    log, read_cpu_s = time_call(plain_scipy.read_clicks_and_visits, directory / "log", periods)
    assert utility
    for name, create_step in plain_scipy.STEP_FACTORIES.items():
        script_fits, in_memory[name] = time_call(plain_scipy.fit_weights, log, create_step, 2)
        stored[name] = read_cpu_s + in_memory[name]
        assert_errors_agree({fit.category: fit.train_error for fit in utility.categories}, script_fits)
    return {"edges": sum(network.edges for network in utility.networks), "stored": stored, "in_memory": in_memory}


def measure_twenty_networks(directory: Path, users: int) -> dict[str, float]:
    """`search_whole_net` keeps all twenty in every search, as the paper's method does; it is the harder search."""
    log = directory / "log"
    periods = generate_networks(log, users=users, categories=189, networks=20, seed=1, format="parquet")["periods"]
    settings = create_settings(periods=periods, steps=2)
    run_replay([log], directory, settings)
    with DirectoryShardReader(directory / "state") as shard_reader:
        _, refit_cpu_s = time_call(fit_network_utility, shard_reader, settings)
        inputs = load_fit_inputs(shard_reader, FitPeriods(settings.period_boundaries), settings)
    walks = [RandomWalk(network, 2) for network in inputs.networks.values()]
    cohorts = [Cohort(period, list(inputs.networks.values()), TWO_STEPS) for period in inputs.activities]
    errors = [compute_period_errors(walks, *cohorts[index : index + 2], TWO_STEPS) for index in (0, 1)]
    _, selection_cpu_s = time_call(fit_mixtures, *errors, select_networks=True)
    mixtures, search_cpu_s = time_call(fit_mixtures, *errors, select_networks=False)
    gap = float((mixtures.optima.search_gaps / mixtures.train_errors).max())
    return {
        "refit": refit_cpu_s,
        "search": selection_cpu_s,
        "search_whole_net": search_cpu_s,
        "largest_relative_gap": gap,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=300_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = compare_with_scipy(Path(temporary_directory, "two"), arguments.users)
        results["twenty_networks"] = measure_twenty_networks(Path(temporary_directory, "twenty"), arguments.users // 15)
    print(json.dumps({"cpu_s": results}, indent=None if arguments.json else 2))
