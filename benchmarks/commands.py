"""The cost of the CLI's commands, and how it grows with ten times the events, users, brands or categories.

With `--baseline`, another `ripplecast` executable runs each command on the same logs, alternating with this one, and
each cost is reported as `{"current": ..., "baseline": ..., "cpu_ratio": ...}`.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from processes import RIPPLECAST_EXECUTABLE, measure_command

type Cost = dict[str, float]
type CommandBuilder = Callable[[str], dict[str, Sequence[object]]]

_SIZES = {
    "networks": {"users": 30_000, "categories": 19, "networks": 2, "efforts": 0},
    "feedback": {"users": 20_000, "networks": 0, "brands": 20, "efforts": 4000},
}
_SCALED_PARAMETERS = {
    "visits, clicks and users": ("networks", "users"),
    "categories": ("networks", "categories"),
    "efforts and feedback": ("feedback", "efforts"),
    "responding users": ("feedback", "users"),
    "brands": ("feedback", "brands"),
}


@dataclass(frozen=True)
class CommandTimer:
    """Times commands with each of `executables`, keyed by label, and keeps the median of `repeats` runs."""

    executables: dict[str, str]
    repeats: int

    def measure_commands(self, build_commands: CommandBuilder) -> dict[str, dict[str, Cost]]:
        """Return the costs by command and executable. `build_commands` receives a new output directory each run."""
        samples: dict[str, dict[str, list[Cost]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(self.repeats):
            for label, executable in self.executables.items():
                with tempfile.TemporaryDirectory() as output_directory:
                    for name, arguments in build_commands(output_directory).items():
                        samples[name][label].append(measure_command(executable, *arguments)[1])
        return {
            name: {label: _compute_median_cost(costs) for label, costs in costs_by_label.items()}
            for name, costs_by_label in samples.items()
        }

    def measure_log(self, log: Path, *, has_feedback: bool) -> dict[str, dict[str, Cost]]:
        """Time the replay of `log`, and the commands that read its state."""
        readers = (["advise"], ["score"]) if has_feedback else (["refit"], ["audience", "--all"])
        return self.measure_commands(
            lambda output_directory: {
                "replay": ["replay", log, "--out", output_directory],
                **{command[0]: [*command, "--state", f"{output_directory}/state"] for command in readers},
            }
        )

    def measure_synthetic_log(self, sizes: dict[str, int]) -> dict[str, dict[str, Cost]]:
        """Apply `measure_log` to a log generated with `sizes` as flags."""
        with tempfile.TemporaryDirectory() as log:
            flags = [f"--{name}={size}" for name, size in sizes.items()]
            measure_command(RIPPLECAST_EXECUTABLE, "generate", "--out", log, *flags)
            return self.measure_log(Path(log), has_feedback=bool(sizes["efforts"]))


def _compute_median_cost(costs: list[Cost]) -> Cost:
    return {key: round(median(cost[key] for cost in costs), 2) for key in costs[0]}


def _format_costs(costs_by_command: dict[str, dict[str, Cost]]) -> dict[str, Any]:
    return {
        name: {**costs, "cpu_ratio": round(costs["current"]["cpu_s"] / costs["baseline"]["cpu_s"], 2)}
        if "baseline" in costs
        else costs["current"]
        for name, costs in costs_by_command.items()
    }


def _build_startup_commands(output_directory: str) -> dict[str, Sequence[object]]:
    return {"demo": ["demo", "--out", output_directory], "--help": ["--help"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, help="directories of real logs to time as well")
    parser.add_argument("--baseline", metavar="EXECUTABLE", help="another ripplecast executable to compare with")
    parser.add_argument("--repeats", type=int, default=1, help="runs of each command, of which the median is given")
    parser.add_argument("--no-scaling", action="store_true", help="leave out the logs of ten times the size")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    executables = {"current": RIPPLECAST_EXECUTABLE} | ({"baseline": options.baseline} if options.baseline else {})
    CommandTimer(executables, 1).measure_commands(_build_startup_commands)  # fills the bytecode and Numba caches
    timer = CommandTimer(executables, options.repeats)
    results = _format_costs(timer.measure_commands(_build_startup_commands))
    for log in options.logs:
        results[log.name] = _format_costs(timer.measure_log(log, has_feedback=any(log.glob("efforts*"))))
    for name, sizes in _SIZES.items():
        results[f"synthetic {name}"] = _format_costs(timer.measure_synthetic_log(sizes))
    for title, (name, parameter) in () if options.no_scaling else _SCALED_PARAMETERS.items():
        sizes = _SIZES[name] | {parameter: 10 * _SIZES[name][parameter]}
        results[f"ten times the {title}"] = _format_costs(timer.measure_synthetic_log(sizes))
    print(json.dumps(results, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
