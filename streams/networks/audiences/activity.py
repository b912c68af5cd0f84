"""Loads all visits and clicks as an `ActivityLog`: aliases merged, and wrong dates and bots left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....core.arrays import IdArray, IndexArray, Int32Array, factorize_ids
from ....models.networks.bots import compute_statistics, find_bots
from ....models.networks.ranking.activity_log import ActivityLog, UserEvents, index_by_user
from ....models.networks.sparse import IdAlignment
from ....models.networks.time_outliers import find_plausible_hours
from ....state.structures.runs import ALL_HOURS, HourRange
from ...config.networks import NetworkSettings
from ...processing.queries import ShardReader
from ...schema.audiences import TimeOutliers
from ..id_maps import IdMaps
from ..scatter_gather import build_id_array, gather_ad_set_names, gather_clicks, gather_ties, iter_visit_rows

LISTED_BOT_REASON = "listed"


@dataclass(frozen=True)
class Bots:
    """The users who are left out, in order of their ids, with the reason and the statistics of each."""

    users: IdArray
    reasons: list[str]
    statistics: dict[str, IndexArray]


@dataclass(frozen=True)
class Activity:
    """A log with the names of its ad sets, and what was left out of it."""

    log: ActivityLog
    ad_sets: list[str]
    hours: dict[str, HourRange | None]
    """The hours that the "visits" and the "clicks" cover, without `outliers`."""
    outliers: dict[str, TimeOutliers]
    bots: Bots
    id_maps: IdMaps
    """The given maps, with the bots mapped to `NULL_ID`."""


def load_activity(
    reader: ShardReader,
    settings: NetworkSettings,
    id_maps: IdMaps,
    *,
    hours: HourRange = ALL_HOURS,
    ad_sets: Sequence[str] | None = None,
) -> Activity:
    """Load the events during `hours`, with the `ad_sets` given or else the `settings.max_ad_sets` most clicked."""
    log, ad_sets = _load_log(reader, settings, id_maps, hours, ad_sets)
    plausible_hours, outliers, events_by_stream = {}, {}, {"visits": log.visits, "clicks": log.clicks}
    for stream, events in events_by_stream.items():
        plausible_hours[stream] = hour_range = find_plausible_hours(events.hours)
        if hour_range and hours == ALL_HOURS:
            is_plausible = (events.hours >= hour_range[0]) & (events.hours < hour_range[1])
            if count := int(np.count_nonzero(~is_plausible)):
                outliers[stream] = TimeOutliers(
                    count, hour_range, (int(events.hours.min()), int(events.hours.max()) + 1)
                )
                events_by_stream[stream] = events.filter(is_plausible)
    log = replace(log, visits=events_by_stream["visits"], clicks=events_by_stream["clicks"])
    bots = _select_bots(log, settings, id_maps)
    log = log.remove_users(log.users.searchsorted(bots.users))
    if click_hours := plausible_hours["clicks"]:
        # Predictions start at the newest click. Later visits and ties count as if they had just happened.
        for events in (log.visits, log.ties):
            np.minimum(events.hours, click_hours[1] - 1, out=events.hours)
    id_maps = replace(id_maps, users=id_maps.users.exclude_ids(bots.users))
    return Activity(log, list(ad_sets), plausible_hours, outliers, bots, id_maps)


def _load_log(
    reader: ShardReader, settings: NetworkSettings, id_maps: IdMaps, hours: HourRange, ad_sets: Sequence[str] | None
) -> tuple[ActivityLog, Sequence[str]]:
    click_log = gather_clicks(reader, hours, settings.ad_set, id_maps)
    if ad_sets is None:
        ad_sets = sorted(
            gather_ad_set_names(reader, click_log.rank_ad_sets()[: settings.max_ad_sets], id_maps).values()
        )
    click_columns, clicks = click_log.get_columns(build_id_array(ad_sets)).astype(np.int32), click_log.clicks
    network_filter = build_id_array(settings.networks)
    visitors, visit_pages, visit_hours, page_networks, page_ids = [], [], [], [], list[IdArray]()
    for rows in iter_visit_rows(reader, hours, id_maps.users):
        rows = rows.compress(np.isin(rows["network"], network_filter)) if len(network_filter) else rows
        ids, indices = factorize_ids(rows["key"])
        page_networks.append(np.empty_like(ids))
        page_networks[-1][indices] = rows["network"]
        visit_pages.append((indices + sum(map(len, page_ids))).astype(np.int32))
        page_ids.append(ids)
        visitors.append(rows["user"].copy())
        visit_hours.append(rows["hour"].copy())
    ties = gather_ties(reader, hours[1], id_maps.users)
    ties = ties.compress(np.isin(ties["network"], network_filter)) if len(network_filter) else ties
    ties = ties[np.lexsort([ties["weight"], ties["network"], ties["peer"], ties["key"]])]
    # Pages are numbered in the order of their ids, so that no sum depends on how the rows are sharded.
    page_order = np.argsort(np.concatenate(page_ids))
    page_count, page_numbers = len(page_order), np.argsort(page_order).astype(np.int32)
    boundaries = np.cumsum([len(clicks.users), 2 * len(ties)])
    user_ids = np.concatenate([clicks.users, ties["key"], ties["peer"], *visitors])
    visitors.clear()
    users, user_indices = factorize_ids(user_ids)
    del user_ids
    clickers, tie_users, visitor_indices = np.split(user_indices, boundaries)

    def index_events(indices: IndexArray, items: Int32Array, event_hours: Int32Array) -> UserEvents:
        return index_by_user(indices, items, event_hours, len(users))

    tie_pages = np.arange(page_count, page_count + len(ties), dtype=np.int32)
    log = ActivityLog(
        users=users,
        clicks=index_events(clickers, click_columns, clicks.hours),
        visits=index_events(visitor_indices, page_numbers[np.concatenate(visit_pages)], np.concatenate(visit_hours)),
        ties=index_events(tie_users, np.tile(tie_pages, 2), np.tile(ties["hour"], 2)),
        page_networks=np.append(np.concatenate(page_networks)[page_order], ties["network"]),
        page_weights=np.append(np.ones(page_count), ties["weight"]).astype(np.float32),
        ad_set_count=len(ad_sets),
    )
    return log, ad_sets


def _select_bots(log: ActivityLog, settings: NetworkSettings, id_maps: IdMaps) -> Bots:
    """Combine the detected bots with the settings `bots` and `not_bots`."""

    def find_users(names: Sequence[str]) -> list[int]:
        ids = id_maps.users.map_ids(build_id_array(names))
        known_ids = ids[IdAlignment(log.users, ids).matched_indices]
        return list(map(int, log.users.searchsorted(known_ids)))

    reasons = dict.fromkeys(find_users(settings.bots), LISTED_BOT_REASON)
    if settings.detect_bots:
        flags = find_bots(log)
        reasons |= zip(flags.user_indices.tolist(), flags.reasons, strict=True)
    indices = np.array(sorted(reasons.keys() - find_users(settings.not_bots)), np.intp)
    statistics = compute_statistics(log, "clicks", indices) | compute_statistics(log, "visits", indices)
    return Bots(log.users[indices], [reasons[index] for index in indices.tolist()], statistics)
