"""Queries for edges, neighbours and a user's clicks. Each is exact for any window of whole hours."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from ...core.arrays import AnyFloatArray, IdArray
from ...core.errors import InvalidInputError
from ...core.ids import hash_name
from ...models.networks.network import Network
from ...state.structures.runs import ALL_HOURS, HourRange
from ..config.networks import NetworkSettings, parse_hour
from ..processing.queries import ShardReader
from .hours import ceil_to_midnight, format_hour
from .id_maps import IdMap, build_id_maps
from .scatter_gather import (
    EgoData,
    gather_ad_set_names,
    gather_alias_map,
    gather_clicks_by_users,
    gather_data_hours,
    gather_ego_network,
    gather_graph_data,
    gather_person_ids,
    gather_user_names,
    validate_network_names,
)
from .shard_queries import get_click_counts, get_edge_weights, get_text_assignments

EDGE_SCHEMA = pl.Schema({"network": pl.String, "user_id": pl.String, "peer_id": pl.String, "weight": pl.Float64})


class Window(NamedTuple):
    """A time window as timestamp strings. `until` defaults to the newest data, and `since` to one period before it."""

    since: str | None = None
    until: str | None = None


LATEST_WINDOW = Window()


class Edge(msgspec.Struct):
    """The edge between two users in a time window."""

    user_id: str
    peer_id: str
    since: str | None
    until: str | None
    weights: dict[str, float]
    """By network: the number of common pages plus a declared tie's weight. Networks without the edge are omitted."""


class Neighbour(msgspec.Struct):
    """A user adjacent to the queried one, and the `weight` of their edge in `network`."""

    network: str
    user_id: str
    weight: float


class Neighbours(msgspec.Struct):
    """A user's degree in each network, and their neighbours by descending weight."""

    user_id: str
    since: str | None
    until: str | None
    degrees: dict[str, int]
    neighbours: list[Neighbour]


class UserClicks(msgspec.Struct):
    """A user's clicks in a time window: the total, and `counts` by ad set."""

    user_id: str
    since: str | None
    until: str | None
    clicks: int
    counts: dict[str, int]
    shares: dict[str, float]
    """Fractions of the clicks that have an ad set."""


def get_edge(
    reader: ShardReader, settings: NetworkSettings, user_id: str, peer_id: str, window: Window = LATEST_WINDOW
) -> Edge:
    """Return the weight of the edge between `user_id` and `peer_id` in each network, during `window`."""
    hours, resolved_window = _resolve_window(window, reader, "visits", settings.period_hours[0])
    user, peer = hash_name(user_id), hash_name(peer_id)
    weights: Counter[str] = Counter()
    aliases = gather_alias_map(reader, ids := np.array([user, peer], np.uint64))
    if len(aliases.sources):
        ego, peer = gather_ego_network(reader, user, hours, settings.page_cap), int(aliases.map_ids(ids)[1])
        for network_id, network_name in ego.network_names.items():
            peers, peer_weights = _get_edges(ego, network_id)
            weights.update(dict(zip([network_name], peer_weights[peers == peer].tolist(), strict=False)))
    elif user != peer:
        for shard_weights in reader.query_all_shards(get_edge_weights, user, peer, hours, settings.page_cap):
            weights.update(shard_weights)
    return Edge(user_id, peer_id, *resolved_window, dict(sorted(weights.items())))


def get_neighbours(
    reader: ShardReader, settings: NetworkSettings, user_id: str, window: Window = LATEST_WINDOW, top: int | None = None
) -> Neighbours:
    """Return the neighbours of `user_id` during `window`. `top` limits each network's list, but not its degree."""
    hours, resolved_window = _resolve_window(window, reader, "visits", settings.period_hours[0])
    ego = gather_ego_network(reader, hash_name(user_id), hours, settings.page_cap)
    degrees: dict[str, int] = {}
    edges: list[tuple[str, int, float]] = []
    for network_id, network_name in ego.network_names.items():
        all_peers, all_weights = _get_edges(ego, network_id)
        top_entries = np.lexsort([all_peers, -all_weights])[:top]
        peers, weights = all_peers[top_entries].tolist(), all_weights[top_entries].tolist()
        degrees[network_name] = len(all_peers)
        edges += zip([network_name] * len(peers), peers, weights, strict=True)
    user_names = gather_user_names(reader, np.array([peer for _, peer, _ in edges], np.uint64))
    neighbours = [Neighbour(name, user_names[peer], weight) for name, peer, weight in edges if peer in user_names]
    neighbours.sort(key=lambda neighbour: (-neighbour.weight, neighbour.network, neighbour.user_id))
    return Neighbours(user_id, *resolved_window, dict(sorted(degrees.items())), neighbours)


def get_user_clicks(
    reader: ShardReader, settings: NetworkSettings, user_id: str, window: Window = LATEST_WINDOW
) -> UserClicks:
    """Return the clicks of `user_id` during `window`, with the ad sets by descending count."""
    hours, resolved_window = _resolve_window(window, reader, "clicks", settings.period_hours[-1])
    own_ids, all_counts = gather_person_ids(reader, hash_name(user_id)), Counter[str | None]()
    for own_id in own_ids.tolist():
        for pairs in reader.query_all_shards(get_click_counts, own_id, hours, settings.ad_set):
            for name, count in pairs:
                all_counts[name] += count
    if all_counts[None] and (texts := reader.query_shard(0, get_text_assignments)):
        ad_sets = gather_clicks_by_users(reader, own_ids, hours, settings.ad_set).clicks.ad_sets
        names = gather_ad_set_names(reader, np.unique(ad_sets), build_id_maps(IdMap(), texts))
        all_counts = Counter(map(names.get, ad_sets.tolist()))
    counts = dict(
        sorted(((name, count) for name, count in all_counts.items() if name), key=lambda pair: (-pair[1], pair[0]))
    )
    count_with_ad_set = sum(counts.values())
    shares = {name: count / count_with_ad_set for name, count in counts.items()}
    return UserClicks(user_id, *resolved_window, all_counts.total(), counts, shares)


def list_edges(
    reader: ShardReader, settings: NetworkSettings, network: str, window: Window = LATEST_WINDOW, min_weight: float = 0
) -> Iterator[pl.DataFrame]:
    """Return each edge of `network` during `window` with at least `min_weight` once, in `EDGE_SCHEMA` frames.

    The frames have bounded size and are built lazily, but `reader` is not used after this function returns.
    """
    hours, _ = _resolve_window(window, reader, "visits", settings.period_hours[0])
    graph_data = gather_graph_data(reader, hours, settings.page_cap, gather_alias_map(reader))
    validate_network_names(reader, [network], graph_data.rank_networks())
    graph = graph_data.build_network(hash_name(network))
    names_by_id = gather_user_names(reader, graph.users)
    user_names = pl.Series(list(map(names_by_id.get, graph.users.tolist())), dtype=pl.String)
    return _iter_edge_frames(network, graph, user_names, min_weight)


def _get_edges(ego: EgoData, network_id: int) -> tuple[IdArray, AnyFloatArray]:
    """Return the neighbours of the person of `ego` in one network, and the weight of each edge."""
    network = ego.graph_data.build_network(network_id)
    row = network.get_weight_rows(np.flatnonzero(network.users == ego.user))
    return network.users[row.indices], row.data


def _iter_edge_frames(
    network_name: str, network: Network, user_names: pl.Series, min_weight: float
) -> Iterator[pl.DataFrame]:
    for user_indices, rows in network.iter_weight_rows(np.arange(len(user_names))):
        entries = rows.tocoo()
        mask = (user_indices[entries.row] < entries.col) & (entries.data >= min_weight)
        frame = pl.DataFrame(
            {
                "user_id": user_names.gather(user_indices[entries.row[mask]]),
                "peer_id": user_names.gather(entries.col[mask]),
                "weight": entries.data[mask].astype(np.float64),
            }
        )
        yield frame.select(pl.lit(network_name).alias("network"), pl.all()).drop_nulls()


def _resolve_window(
    window: Window, reader: ShardReader, stream: Literal["visits", "clicks"], default_length_hours: int
) -> tuple[HourRange, Window]:
    """Return the hours to read, and the window to report.

    Without `window.until` the read is unbounded, so that ties newer than the last visit are included.
    """
    if window.until:
        reported_end = read_end = parse_hour(window.until)
    elif stored_hours := gather_data_hours(reader, stream):
        reported_end, read_end = ceil_to_midnight(stored_hours[1]), ALL_HOURS[1]
    else:
        return ALL_HOURS, window
    start = parse_hour(window.since) if window.since else reported_end - default_length_hours
    if start >= read_end:
        raise InvalidInputError(f"since ({window.since}) must come before until ({window.until})")
    return (start, read_end), Window(format_hour(start), format_hour(max(start, reported_end)))
