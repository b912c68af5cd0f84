"""Reshards the tables of the visits and of the clicks, row by row."""

from collections.abc import Callable, Sequence

import numpy as np

from ....core.arrays import IdArray, StructuredArray
from ....state.storage.store import StateStore
from ....state.structures.runs import RunTable
from ....state.tables.ad_texts import AD_TEXTS, TEXT_LABELS
from ....state.tables.aliases import ALIASES
from ....state.tables.clicks import AD_SET_NAMES, CLICKER_NAMES, CLICKS
from ....state.tables.ties import TIES
from ....state.tables.visits import NETWORK_NAMES, VISITOR_NAMES, VISITS_BY_PAGE, VISITS_BY_USER, compute_address_ids

SHARD_KEYS: dict[RunTable, Callable[[StructuredArray], IdArray] | None] = {
    VISITS_BY_PAGE: lambda rows: compute_address_ids(rows["network"], rows["key"]),
    VISITS_BY_USER: lambda rows: compute_address_ids(rows["network"], rows["page"]),
    TIES: lambda rows: rows["network"],
    ALIASES: lambda rows: np.zeros(len(rows), np.uint64),
    VISITOR_NAMES: None,
    NETWORK_NAMES: None,
    CLICKS: lambda rows: rows["key"],
    CLICKER_NAMES: lambda rows: rows["key"],
    AD_SET_NAMES: None,
    AD_TEXTS: None,
    TEXT_LABELS: None,
}
"""For each table, the hash by which intake assigns a row's event to a shard; None if every shard gets the row."""
_SINGLETON_PREFIXES = (b"aliases/", b"clicks/")


def reshard_network_tables(sources: Sequence[StateStore], targets: Sequence[StateStore]) -> None:
    """Copy the tables of `sources` to `targets`, holding one run in memory at a time."""
    for table, get_shard_keys in SHARD_KEYS.items():
        for rows in (rows for source in sources for rows in table.iter_runs(source)):
            indices = get_shard_keys(rows) % np.uint64(len(targets)) if get_shard_keys else None
            for index, target in enumerate(targets):
                table.append(target, rows if indices is None else rows.compress(indices == index))
                target.commit()
    for prefix in _SINGLETON_PREFIXES:  # such as the latest fit, which only shard 0 holds
        targets[0].put_many({prefix + key: value for key, value in sources[0].scan(prefix) if b"/" not in key})
    targets[0].commit()
