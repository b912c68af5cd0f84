"""Selects the networks and ad sets of a fit, loads them over the four periods, and counts what was excluded."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....core.arrays import get_sorted_unique
from ....core.ids import hash_name
from ....models.networks.activity import ClickActivity
from ....models.networks.fit import compute_memberships
from ....models.networks.network import Network, PageVisitors
from ...config.networks import NetworkSettings
from ...processing.queries import ShardReader
from ...schema.utility import Checks, PeriodRows
from ..hours import format_hour
from ..id_maps import NO_ID_MAPS, IdMaps
from ..scatter_gather import (
    ClickLog,
    GraphData,
    build_id_array,
    format_network_list,
    gather_ad_set_names,
    gather_clicks,
    gather_graph_data,
    gather_network_names,
    validate_network_names,
)
from .periods import PERIOD_NAMES, FitPeriods


@dataclass(frozen=True)
class FitInputs:
    """Everything that one fit reads from the shards."""

    periods: FitPeriods
    networks: dict[str, Network]
    over_cap_counts: dict[str, tuple[int, int]]
    """By network name: the number of pages over `page_cap`, and of their visits."""
    ad_sets: list[str]
    click_log: ClickLog
    activities: list[ClickActivity]
    """For the history, train and test periods."""
    checks: Checks
    notes: list[str]


class _Selection(NamedTuple):
    names: list[str]
    excluded_count: int
    notes: list[str]


def load_fit_inputs(
    reader: ShardReader, periods: FitPeriods, settings: NetworkSettings, id_maps: IdMaps = NO_ID_MAPS
) -> FitInputs:
    """Load the networks and clicks of `periods`, limited to the networks and ad sets that `settings` allow."""
    graph_data = gather_graph_data(reader, periods.graph_hours, settings.page_cap, id_maps.users)
    network_selection = _select_networks(reader, graph_data, settings)
    networks = {name: graph_data.build_network(hash_name(name)) for name in network_selection.names}
    click_log = gather_clicks(reader, periods.click_hours, settings.ad_set, id_maps)
    ad_set_selection = _select_ad_sets(reader, click_log, settings, id_maps)
    ad_set_ids = build_id_array(ad_set_selection.names)
    activities = [click_log.compute_activity(hours, ad_set_ids) for hours in pairwise(periods.boundaries[1:])]
    clickers = get_sorted_unique(*(activity.users for activity in activities))
    checks = Checks(
        periods=_count_period_rows(periods, graph_data, list(networks.values()), click_log, activities),
        visits_over_cap=int(graph_data.pages.over_cap_sizes.sum()),
        shared_users=int(compute_memberships(clickers, list(networks.values())).any(axis=0).sum()),
        clicking_users=len(clickers),
        coverage=float(np.count_nonzero(click_log.clicks.ad_sets) / max(len(click_log.clicks.ad_sets), 1)),
        networks_left_out=network_selection.excluded_count,
        ad_sets_left_out=ad_set_selection.excluded_count,
    )
    return FitInputs(
        periods=periods,
        networks=networks,
        over_cap_counts={name: _count_over_cap(graph_data.pages, hash_name(name)) for name in networks},
        ad_sets=ad_set_selection.names,
        click_log=click_log,
        activities=activities,
        checks=checks,
        notes=network_selection.notes + ad_set_selection.notes,
    )


def _select_networks(reader: ShardReader, graph_data: GraphData, settings: NetworkSettings) -> _Selection:
    """Select `settings.networks`, or else the `settings.max_networks` with the most visits and ties."""
    ranked_ids, notes = graph_data.rank_networks(), []
    if settings.networks:
        validate_network_names(reader, settings.networks, ranked_ids)
        candidate_ids = build_id_array(settings.networks)
        selected_ids, over_limit_ids = np.intersect1d(ranked_ids, candidate_ids), ranked_ids[:0]
    else:
        candidate_ids = get_sorted_unique(graph_data.pages.over_cap_networks, graph_data.pages.single_visitor_networks)
        selected_ids, over_limit_ids = np.split(ranked_ids, [settings.max_networks])
    if len(over_limit_ids):
        names = format_network_list(reader, over_limit_ids)
        notes.append(f"Only the {len(selected_ids)} largest networks were fitted (max_networks), not {names}.")
    edgeless_ids = np.setdiff1d(candidate_ids, ranked_ids)
    is_over_cap = np.isin(edgeless_ids, graph_data.pages.over_cap_networks)
    if names := format_network_list(reader, edgeless_ids[is_over_cap]):
        notes.append(
            f"The page cap has emptied {names}: every shared page has over {settings.page_cap:,} visitors (page_cap). "
            "Audiences still use those pages."
        )
    if names := format_network_list(reader, edgeless_ids[~is_over_cap]):
        notes.append(f"Left out, as no page has two visitors in the graph period: {names}.")
    excluded_count = len(ranked_ids) - len(selected_ids) + len(edgeless_ids)
    return _Selection(sorted(gather_network_names(reader, selected_ids).values()), excluded_count, notes)


def _select_ad_sets(reader: ShardReader, click_log: ClickLog, settings: NetworkSettings, id_maps: IdMaps) -> _Selection:
    """Select the `settings.max_ad_sets` ad sets with the most clicks."""
    selected_ids, excluded_ids = np.split(click_log.rank_ad_sets(), [settings.max_ad_sets])
    notes = []
    if len(excluded_ids):
        notes.append(
            f"Only the {len(selected_ids):,} most clicked ad sets were fitted (max_ad_sets), "
            f"not {len(excluded_ids):,} others."
        )
    return _Selection(sorted(gather_ad_set_names(reader, selected_ids, id_maps).values()), len(excluded_ids), notes)


def _count_over_cap(pages: PageVisitors, network_id: int) -> tuple[int, int]:
    sizes = pages.over_cap_sizes[pages.over_cap_networks == network_id]
    return len(sizes), int(sizes.sum())


def _count_period_rows(
    periods: FitPeriods,
    graph_data: GraphData,
    networks: list[Network],
    click_log: ClickLog,
    activities: list[ClickActivity],
) -> list[PeriodRows]:
    pages, hour_ranges = graph_data.pages, list(pairwise(periods.boundaries))
    visit_count = int(pages.sizes.sum() + pages.over_cap_sizes.sum() + pages.single_visitor_counts.sum())
    usable_count = sum(network.visits.nnz + network.ties.nnz // 2 for network in networks)
    members = get_sorted_unique(np.empty(0, np.uint64), *(network.users for network in networks))
    period_counts = [(visit_count + len(graph_data.ties), usable_count, len(members))]
    for hours, activity in zip(hour_ranges[1:], activities, strict=True):
        period_counts.append((len(click_log.find_clicks(hours)), activity.totals.sum(), len(activity.users)))
    return [
        PeriodRows(name, format_hour(start), format_hour(end), *map(int, counts))
        for name, (start, end), counts in zip(PERIOD_NAMES, hour_ranges, period_counts, strict=True)
    ]
