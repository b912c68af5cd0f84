"""The shard queries that a worker serves to other workers and to the CLI, keyed by RPC name."""

from typing import Any

from ..feedback import pooling
from ..feedback.queries import (
    activity,
    affinity,
    alerts,
    brands,
    efforts,
    event_time,
    forecasts,
    history,
    listing,
    series,
    statistics,
    totals,
    users,
)
from ..networks import shard_queries
from ..processing import status
from ..processing.queries import ShardQuery

_QUERIES: tuple[ShardQuery[..., Any], ...] = (
    *status.SHARD_QUERIES,
    *shard_queries.SHARD_QUERIES,
    *pooling.SHARD_QUERIES,
    *activity.SHARD_QUERIES,
    *affinity.SHARD_QUERIES,
    *alerts.SHARD_QUERIES,
    *brands.SHARD_QUERIES,
    *efforts.SHARD_QUERIES,
    *event_time.SHARD_QUERIES,
    *forecasts.SHARD_QUERIES,
    *history.SHARD_QUERIES,
    *listing.SHARD_QUERIES,
    *series.SHARD_QUERIES,
    *statistics.SHARD_QUERIES,
    *totals.SHARD_QUERIES,
    *users.SHARD_QUERIES,
)

QUERIES_BY_NAME: dict[str, ShardQuery[..., Any]] = {query.name: query for query in _QUERIES}
assert len(QUERIES_BY_NAME) == len(_QUERIES), "two shard queries have the same RPC name"
