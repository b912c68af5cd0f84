"""Chooses the networks that the ranker walks, and trains it."""

from collections.abc import Mapping

import numpy as np

from ....models.networks.ranking.features import MAX_SEPARATE_NETWORKS
from ....models.networks.ranking.ranker import train_ranker
from ....models.networks.ranking.results import Backtest
from ...processing.queries import ShardReader
from ...schema.audiences import FittedRanker
from ...schema.utility import Utility
from ..scatter_gather import gather_network_names
from .activity import Activity


def fit_ranker(
    reader: ShardReader, activity: Activity, utility: Utility, period_hours: int, *, train: bool
) -> tuple[FittedRanker | None, Backtest | None]:
    """Train on `activity` for periods of `period_hours`; None if no click has an ad set.

    The networks with the most weight in the mixture of `utility`, and then the largest, get a feature of their own.
    Without `train`, the ranker has fixed weights.
    """
    if not activity.ad_sets or not (click_hours := activity.hours["clicks"]):
        return None, None
    totals = utility.overall.networks if utility.overall else {}
    networks = _select_networks(reader, activity, {name: total.mean_weight for name, total in totals.items()})
    parameters, backtest = train_ranker(activity.log, click_hours[1], period_hours, networks, train=train)
    return FittedRanker(utility.ad_set, activity.ad_sets, period_hours, list(networks.values()), parameters), backtest


def _select_networks(reader: ShardReader, activity: Activity, weights: Mapping[str, float]) -> dict[int, str]:
    log = activity.log
    page_sizes = sum(np.bincount(events.items, minlength=len(log.page_networks)) for events in (log.visits, log.ties))
    ids, indices = np.unique(log.page_networks, return_inverse=True)
    sizes = dict(zip(ids.tolist(), np.bincount(indices, page_sizes, len(ids)).tolist(), strict=True))
    names = gather_network_names(reader, ids)
    ranked_ids = sorted(names, key=lambda network: (-weights.get(names[network], 0), -sizes[network], network))
    return {network: names[network] for network in ranked_ids[:MAX_SEPARATE_NETWORKS]}
