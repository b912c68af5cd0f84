"""The network fit as a plain script: Polars to read, SciPy to walk, and every point of the ε-net. It stores nothing.

    plain_scipy.py explicit|factored LOG_DIRECTORY STEPS T0,T1,T2,T3,T4

It has the default method's predictors and users, in single precision, but no significance tests, intervals or curves.
"""

import json
import sys
from collections.abc import Callable
from datetime import datetime
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

RESTART, PAGE_CAP, PRIOR_CLICKS = 0.15, 600, 2
Array = NDArray[Any]
Step = Callable[[Array], Array]


class EncodedLog(NamedTuple):
    """Users, pages and categories as small integers."""

    users: int
    categories: list[str]
    visits: list[tuple[Array, ...]]
    clicks: list[tuple[Array, ...]]


def read_clicks_and_visits(directory: Path, periods: list[str]) -> EncodedLog:
    """Read the visits of the first period and the clicks of each later one."""
    graph, *later = (pl.col("ts").is_between(*map(datetime.fromisoformat, ends), "left") for ends in pairwise(periods))
    visits = pl.scan_parquet(directory / "visits.parquet").filter(graph).collect()
    clicks = pl.read_parquet(directory / "clicks.parquet", columns=["user_id", "category", "ts"])
    users = pl.concat([visits["user_id"], clicks["user_id"]]).unique()
    categories = clicks["category"].unique().sort()
    user, category = _encode_column("user_id", users), _encode_column("category", categories)
    by_network = visits.with_columns(user).sort("network").partition_by("network")
    clicks = clicks.with_columns(user, category)
    return EncodedLog(
        len(users),
        categories.to_list(),
        [
            tuple(part.select("user_id", _encode_column("page", part["page"].unique())).to_numpy().T)
            for part in by_network
        ],
        [tuple(clicks.filter(period).select("user_id", "category").to_numpy().T) for period in later],
    )


def _encode_column(column: str, names: pl.Series) -> pl.Expr:
    return pl.col(column).cast(pl.Enum(names)).to_physical().cast(pl.Int32)


def count_pairs(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    """Return the sparse matrix that counts each (row, column) pair."""
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def create_explicit_step(visits: csr_array) -> Step:
    """Return one step of the walk on the materialized user-by-user edge matrix."""
    edges = visits @ visits.T.tocsr()
    edges.data[edges.indices == np.repeat(np.arange(edges.shape[0], dtype=np.int32), np.diff(edges.indptr))] = 0
    scale = ((1 - RESTART) / edges.sum(axis=1).clip(1))[:, None]
    return lambda values: (edges @ values) * scale


def create_factored_step(visits: csr_array) -> Step:
    """Return one step of the walk as two products with the user-by-page matrix."""
    pages = visits.sum(axis=1)[:, None]
    scale = ((1 - RESTART) / (visits @ (visits.sum(axis=0) - 1)).clip(1))[:, None]

    def apply_step(values: Array) -> Array:
        propagated: Array = visits @ (visits.T @ values)
        propagated -= pages * values
        propagated *= scale
        return propagated

    return apply_step


def fit_weights(log: EncodedLog, create_step: Callable[[csr_array], Step], steps: int) -> dict[str, dict[str, Any]]:
    """Return each category's best weights on the ε-net, with their training and test errors."""
    walks, members = [], np.zeros(log.users, bool)
    for users, pages in log.visits:
        visits = count_pairs(users, pages, (log.users, pages.max() + 1)).sign()
        sizes = visits.sum(axis=0)
        visits = visits[:, (sizes > 1) & (sizes <= PAGE_CAP)]
        members |= np.diff(visits.indptr) > 0
        walks.append(create_step(visits))
    counts = [count_pairs(*clicks, (log.users, len(log.categories))) for clicks in log.clicks]
    train, test = (compute_grams(walks, members, *periods, steps) for periods in pairwise(counts))
    size = train.shape[1]
    bars = np.array(list(combinations(range(99 + size), size - 1)))
    net = (np.diff(bars, prepend=-1, append=99 + size) - 1) / 100
    squares = (net[:, :, None] * net[:, None, :]).reshape(len(net), -1)
    best = net[(train.reshape(len(train), -1) @ squares.T).argmin(axis=1)]
    return {
        name: {"weights": w.tolist(), "train_error": w @ train[index] @ w, "test_error": w @ test[index] @ w}
        for index, (name, w) in enumerate(zip(log.categories, best, strict=True))
    }


def compute_grams(walks: list[Step], members: Array, past: csr_array, target: csr_array, steps: int) -> Array:
    """Return each category's Gram matrix of the predictors' residuals."""
    totals, target_totals = past.sum(axis=1)[:, None], target.sum(axis=1)
    rows = np.flatnonzero(members & (target_totals > 0))
    clickers = members & (totals[:, 0] > 0)
    population = (clickers / totals[:, 0].clip(1) @ past / clickers.sum()).astype(np.float32)
    shrunk_shares = np.column_stack([past.toarray(), totals])
    shrunk_shares /= totals + PRIOR_CLICKS
    features = [population, shrunk_shares[rows, :-1] + population * (PRIOR_CLICKS / (totals[rows] + PRIOR_CLICKS))]
    for walk in walks:
        propagated = walk(shrunk_shares)
        for _ in range(steps - 1):
            propagated += RESTART * shrunk_shares
            propagated = walk(propagated)
        propagated = propagated[rows]
        has_support = propagated[:, -1:] > 1e-6
        features.append(np.where(has_support, propagated[:, :-1] / propagated[:, -1:].clip(1e-6), population))
    y_true = target[rows].toarray() / target_totals[rows, None]
    residuals = [feature - y_true for feature in features]
    products = np.empty((past.shape[1], len(residuals), len(residuals)))
    for i, j in zip(*np.triu_indices(len(residuals)), strict=True):
        products[:, i, j] = products[:, j, i] = np.einsum("uc,uc->c", residuals[i], residuals[j], dtype=np.float64)
    return products / len(rows)


STEP_FACTORIES = {"factored": create_factored_step, "explicit": create_explicit_step}

if __name__ == "__main__":
    form, directory, steps, periods = sys.argv[1:]
    log = read_clicks_and_visits(Path(directory), periods.split(","))
    print(json.dumps(fit_weights(log, STEP_FACTORIES[form], int(steps))))
