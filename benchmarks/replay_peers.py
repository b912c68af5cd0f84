"""A whole `ripplecast replay` against scripts that fit the same two-step model from the same files and store nothing.

Each is a process of its own, and its CPU time includes start-up. The two fast ones alternate, and the median of
five runs is given. The log is synthetic.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from paper_like import assert_errors_agree, generate_paper_like_log
from processes import RIPPLECAST_EXECUTABLE, measure_command

_SCRIPT = Path(__file__).parent / "peers" / "plain_scipy.py"
_REPEATS = 5


def compare_with_peers(directory: Path, users: int) -> dict[str, dict[str, float]]:
    """Return the cost of each implementation, after checking that their errors agree."""
    periods = ",".join(
        generate_paper_like_log(directory / "log", users, clicker_count=users, clicks_per_user=2)["periods"]
    )
    replay_command = [RIPPLECAST_EXECUTABLE, "replay", directory / "log", "--periods", periods, "--steps", "2", "--out"]
    # An installation compiles its Python and its Numba loops once, so the first run of each side is not counted.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
    runs: dict[str, list[dict[str, float]]] = {"ripplecast": [], "factored": []}
    for run in range(_REPEATS + 1):
        runs["ripplecast"].append(measure_command(*replay_command, directory / f"out-{run}")[1])
        factored, cost = measure_command(sys.executable, _SCRIPT, "factored", directory / "log", 2, periods)
        runs["factored"].append(cost)
    costs = {name: {key: median(run[key] for run in samples[1:]) for key in cost} for name, samples in runs.items()}
    explicit, costs["explicit"] = measure_command(sys.executable, _SCRIPT, "explicit", directory / "log", 2, periods)
    fits = map(json.loads, (directory / "out-0" / "network-utility.jsonl").read_text().splitlines())
    errors = {fit["category"]: fit["train_error"] for fit in fits}
    for stdout in (factored, explicit):
        assert_errors_agree(errors, json.loads(stdout))
    return costs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = compare_with_peers(Path(temporary_directory), arguments.users)
    print(json.dumps(results, indent=None if arguments.json else 2))
