"""Decodes a fetch into validated rows, and partitions them by shard."""

from collections.abc import Collection
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl

from ....core.ids import hash_names
from ....core.time import get_wall_time_ms
from ....state.tables.erasures import drop_erased_rows
from ...ingest.messages import MessageDecoder
from ...schema.rows import SOURCE_COLUMNS, Stream, ValidatedRows

type FetchedRecords = dict[int, list[Any]]
"""The records of one fetch, by input partition."""

# A row's shard key is the first of these columns that is not null.
_SHARD_KEY_COLUMNS: dict[Stream, tuple[str, ...]] = {
    "visits": ("page", "network"),
    "clicks": ("user_id",),
    "feedback": ("brand_id",),
}


def decode_fetch(
    decoder: MessageDecoder, topic: str, fetched: FetchedRecords, erased_users: Collection[int]
) -> ValidatedRows:
    """Decode and validate the records `fetched` from `topic`, and drop the rows of `erased_users` (hashed ids)."""
    records = [record for partition_records in fetched.values() for record in partition_records]
    source_columns = {
        "source": pl.repeat(topic, len(records), eager=True),
        "partition": np.repeat(list(fetched), list(map(len, fetched.values()))),
        "position": np.fromiter(map(attrgetter("offset"), records), np.int64, len(records)),
    }
    values = list(map(attrgetter("value"), records))
    rows, rejects = decoder.decode(values, pl.DataFrame(source_columns, SOURCE_COLUMNS), get_wall_time_ms())
    return ValidatedRows(drop_erased_rows(rows, erased_users), rejects)


def partition_by_shard(rows: pl.DataFrame, stream: Stream, shard_count: int) -> dict[int, pl.DataFrame]:
    """Return `rows` by shard index, in their original order, omitting shards that have none.

    Visits are keyed by page, ties by network, clicks by user and feedback by brand. Aliases go to shard 0.
    """
    if shard_count == 1 or not rows.height:
        return {0: rows} if rows.height else {}
    keys = rows.select(pl.coalesce(_SHARD_KEY_COLUMNS[stream])).to_series()
    shard_indices = hash_names(keys) % np.uint64(shard_count)
    groups = rows.with_columns(shard=shard_indices).partition_by("shard", as_dict=True, include_key=False)
    return {shard_index: shard_rows for (shard_index,), shard_rows in groups.items()}
