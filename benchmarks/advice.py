"""How often `advise` finds what was planted in synthetic logs, and what it finds once the texts are shuffled."""

import argparse
import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from ripplecast.streams.analysis.advice import Adviser
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.history import History, load_history
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.synthetic.feedback import generate_feedback

SETTINGS = create_settings()


def replay_history(log: Path) -> History:
    """Replay `log` and return its history, without forecasts."""
    with TemporaryDirectory() as output_directory:
        run_replay([log], Path(output_directory), SETTINGS)
        with DirectoryShardReader(Path(output_directory, "state")) as shard_reader:
            return load_history(shard_reader, forecasts=False)


def count_shuffled_phrases(history: History, seed: int) -> int:
    """Return the number of phrases advised after the texts are shuffled; each is a false positive."""
    shuffled = msgspec.structs.replace(history, efforts=history.efforts.with_columns(pl.col("text").shuffle(seed)))
    advice = Adviser(shuffled, SETTINGS).advise()
    return len(advice.phrases + advice.phrases_to_avoid)


def evaluate_synthetic_log(seed: int) -> dict[str, int]:
    """Compare the advice for the synthetic log of `seed` with its ground truth."""
    with TemporaryDirectory() as log:
        ground_truth = generate_feedback(Path(log), users=3000, brands=3, efforts=2400, seed=seed, format="parquet")
        history = replay_history(Path(log))
    advice = Adviser(history, SETTINGS).advise()
    found = {item.phrase for item in advice.phrases + advice.phrases_to_avoid}
    planted = set(ground_truth["phrase_lift"])
    best_levels = [(item.feature, item.level) for item in advice.best]
    return {
        "right_hour": ("hour", f"{ground_truth['best_hour']}:00") in best_levels,
        "phrases_planted": len(planted),
        "phrases_found": len(found & planted),
        "phrases_false": len(found - planted),
        "phrases_when_shuffled": count_shuffled_phrases(history, seed),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="*", help="real logs, whose texts are shuffled once in each run")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    totals = Counter(runs=arguments.runs)
    for seed in range(arguments.runs):
        totals.update(evaluate_synthetic_log(seed))
    for log in arguments.logs:
        history = replay_history(log)
        totals[f"{log.name}_when_shuffled"] = sum(
            count_shuffled_phrases(history, seed) for seed in range(arguments.runs)
        )
    print(json.dumps(totals) if arguments.json else "\n".join(f"{name}: {value}" for name, value in totals.items()))
