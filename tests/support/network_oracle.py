"""The visit, tie and click tables in a comparable form: read from the stores, or computed directly from events.

Events are dicts with `ts` in Unix ms and `network` set, without duplicate ids or erased users.
"""

from collections import Counter, defaultdict

import numpy as np

from ripplecast.core.ids import NULL_ID, hash_name
from ripplecast.core.time import HOUR_MS
from ripplecast.state.structures.runs import ALL_HOURS
from ripplecast.state.tables.clicks import AD_SET_FIELDS
from ripplecast.state.tables.ties import UNDATED_HOUR
from ripplecast.state.tables.visits import compute_page_ids
from ripplecast.streams.networks.scatter_gather import build_id_array, gather_clicks, gather_graph_data


def read_stored_tables(reader):
    """Return all pages with their visitors, the active ties, and every click with its hour, from `reader`."""
    graph = gather_graph_data(reader, ALL_HOURS, 2**31)
    pages = graph.pages
    visitors = np.split(pages.visitors, pages.sizes.cumsum()[:-1]) if len(pages.ids) else []
    clicks_by_ad_set = {ad_set: gather_clicks(reader, ALL_HOURS, ad_set).clicks for ad_set in AD_SET_FIELDS}
    return {
        "pages": {page: sorted(users.tolist()) for page, users in zip(pages.ids.tolist(), visitors, strict=True)},
        "single_visitor_pages": Counter(np.repeat(pages.single_visitor_networks, pages.single_visitor_counts).tolist()),
        "ties": {(row[0], row[1], row[2]): row[3] for row in graph.ties.tolist()},
        "clicks": {
            ad_set: Counter(zip(clicks.users.tolist(), clicks.hours.tolist(), clicks.ad_sets.tolist(), strict=True))
            for ad_set, clicks in clicks_by_ad_set.items()
        },
    }


def compute_expected_tables(visits, clicks):
    """Return what `read_stored_tables` should return after `visits` (ties included) and `clicks` are processed."""
    visitors, tie_weights = defaultdict(set), {}
    for visit in visits:
        if not visit.get("peer_id"):
            visitors[visit["network"], visit["page"]].add(hash_name(visit["user_id"]))
    ties = (event for event in visits if event.get("peer_id"))
    for tie in sorted(ties, key=lambda tie: (_get_hour(tie), tie.get("weight", 1))):
        user, peer, network = (hash_name(tie[field]) for field in ("user_id", "peer_id", "network"))
        if user != peer:
            tie_weights[min(user, peer), max(user, peer), network] = tie.get("weight", 1)
    return {
        "pages": {_compute_page_id(*page): sorted(users) for page, users in visitors.items() if len(users) > 1},
        "single_visitor_pages": Counter(
            hash_name(network) for (network, _), users in visitors.items() if len(users) == 1
        ),
        "ties": {key: weight for key, weight in tie_weights.items() if weight > 0},
        "clicks": {
            ad_set: Counter(
                (
                    hash_name(click["user_id"]),
                    _get_hour(click),
                    hash_name(click[field]) if click.get(field) else NULL_ID,
                )
                for click in clicks
            )
            for ad_set, field in AD_SET_FIELDS.items()
        },
    }


def _compute_page_id(network, page):
    return int(compute_page_ids(build_id_array([network]), build_id_array([page]))[0])


def _get_hour(event):
    return UNDATED_HOUR if event.get("ts") is None else event["ts"] // HOUR_MS
