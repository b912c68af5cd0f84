"""Synthetic events as keyed Kafka messages, for the Kafka benchmarks."""

import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl

from ripplecast.streams.synthetic.log import generate_log

_FEEDBACK_PER_EFFORT = 35
_KEYS = {"visits": "page", "clicks": "user_id", "feedback": "brand_id"}


def generate_messages(
    count: int, users: int, brands: int = 20, responses_per_post: int = _FEEDBACK_PER_EFFORT, has_kinds: bool = False
) -> dict[str, pl.DataFrame]:
    """Return up to `count` events of each stream, in time order, as the columns `key` and `value`."""
    copy_count = max(round(responses_per_post / _FEEDBACK_PER_EFFORT), 1)
    efforts = max(count // (copy_count * _FEEDBACK_PER_EFFORT), 100)
    with tempfile.TemporaryDirectory() as directory:
        sizes = {"users": users, "categories": 189, "networks": 2, "brands": brands, "efforts": efforts}
        generate_log(Path(directory), **sizes, seed=1, format="parquet")
        log = {path.stem: pl.read_parquet(path) for path in Path(directory).glob("*.parquet")}
    effort_rows = log["efforts"].with_columns(type=pl.lit("effort"))
    responses = (
        log["feedback"].drop("brand_id", strict=False).join(effort_rows["effort_id", "brand_id"], on="effort_id")
    )
    responses = responses if has_kinds else responses.with_columns(kind=pl.lit("comment"))
    responses = pl.concat(  # each copy of a response comes from another user, a second later
        responses.with_columns(pl.col("user_id").shift(997 * copy), pl.col("ts") + timedelta(seconds=copy))
        for copy in range(copy_count)
    )
    log["feedback"] = pl.concat([effort_rows, responses.with_columns(type=pl.lit("feedback"))], how="diagonal_relaxed")
    return {
        stream: _encode_messages(log[stream].sort("ts", maintain_order=True).head(count), key)
        for stream, key in _KEYS.items()
    }


def _encode_messages(events: pl.DataFrame, key: str) -> pl.DataFrame:
    events = events.with_columns(pl.col("ts").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"))
    return events.select(
        key=pl.col(key).cast(pl.String), value=pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)
    )
