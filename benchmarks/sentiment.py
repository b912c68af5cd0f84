"""Column-wise sentiment against VADER's own scorer: CPU per text, and how often their signs agree."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import polars as pl
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from ripplecast.models.text.sentiment import classify_sentiment


def compare_with_vader(texts: pl.Series) -> dict[str, object]:
    """Return the agreement of the signs and the CPU microseconds per text."""
    vader = SentimentIntensityAnalyzer()
    classify_sentiment(texts[:1])
    runs = {
        "vader": lambda: np.array([vader.polarity_scores(text)["compound"] for text in texts]),
        "ripplecast": lambda: classify_sentiment(texts),
        "ripplecast, 100 at a time": lambda: [
            classify_sentiment(texts[row : row + 100]) for row in range(0, len(texts), 100)
        ],
    }
    results, costs = {}, {}
    for name, run in runs.items():
        start = time.process_time()
        results[name] = run()
        costs[name] = round((time.process_time() - start) / len(texts) * 1e6, 2)
    signs = np.sign(results["vader"]) * (np.abs(results["vader"]) >= 0.05)
    return {"texts": len(texts), "agreement": float(np.mean(signs == results["ripplecast"])), "cpu_us_per_text": costs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a Parquet file with a text column")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    result = compare_with_vader(pl.read_parquet(arguments.file)["text"].drop_nulls())
    print(json.dumps(result) if arguments.json else "\n".join(f"{name}: {value}" for name, value in result.items()))
