"""Queries all shards and merges their responses, so that no result depends on how the rows are sharded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ...core.arrays import AnyFloatArray, IdArray, IndexArray, StructuredArray, factorize_ids, get_sorted_unique
from ...core.errors import InvalidInputError
from ...core.ids import NULL_ID, hash_name
from ...core.records import concatenate_records, drop_duplicate_records
from ...models.networks.activity import ClickActivity, count_clicks, count_decayed_clicks
from ...models.networks.network import (
    Network,
    PageVisitors,
    TieList,
    build_network,
    concatenate_pages,
    group_visits_by_page,
)
from ...models.networks.sparse import IdAlignment
from ...state.structures.runs import HourRange
from ...state.tables.ties import select_active_ties
from ..processing.queries import ShardReader
from ..schema.network_options import AdSet
from . import shard_queries
from .id_maps import NO_ID_MAPS, IdMap, IdMaps, build_alias_map, build_id_maps
from .shard_queries import ClickColumns, TableExtent

SCAN_BATCH_SIZE = 1_000_000
"""The approximate maximum number of rows in one response."""
_MAX_LISTED_NETWORKS = 10


@dataclass(frozen=True)
class GraphData:
    """The pages and ties of all networks in one time window."""

    pages: PageVisitors
    ties: StructuredArray

    def build_network(self, network_id: int) -> Network:
        """Build the network whose name hashes to `network_id`."""
        ties = self.ties.compress(self.ties["network"] == network_id)
        return build_network(*self.pages.select_visits(network_id), TieList(ties["key"], ties["peer"], ties["weight"]))

    def rank_networks(self) -> IdArray:
        """Return the ids of the networks that have edges, by descending number of visits and ties."""
        ids, indices = factorize_ids(np.concatenate([self.pages.networks, self.ties["network"]]))
        sizes = np.bincount(indices, np.append(self.pages.sizes, np.ones(len(self.ties))))
        return ids[np.argsort(-sizes, kind="stable")]


class EgoData(NamedTuple):
    """One person's pages and ties, the person's id in them, and the names of their networks by id."""

    graph_data: GraphData
    user: int
    network_names: dict[int, str]


@dataclass(frozen=True)
class ClickLog:
    """The clicks of all shards in one time window."""

    clicks: ClickColumns

    @cached_property
    def factorized_users(self) -> tuple[IdArray, IndexArray]:
        """The sorted distinct users, and each click's index among them."""
        return factorize_ids(self.clicks.users)

    @cached_property
    def factorized_ad_sets(self) -> tuple[IdArray, IndexArray]:
        """The sorted distinct ad sets, and each click's index among them."""
        return factorize_ids(self.clicks.ad_sets)

    def find_clicks(self, hours: HourRange) -> IndexArray:
        """Return the indices of the clicks during `hours`."""
        return np.flatnonzero((self.clicks.hours >= hours[0]) & (self.clicks.hours < hours[1]))

    def compute_activity(self, hours: HourRange, fitted_ad_sets: IdArray) -> ClickActivity:
        """Count the clicks during `hours` that have an ad set, with one column for each of `fitted_ad_sets`."""
        (users, user_indices), rows = self.factorized_users, self._find_clicks_with_ad_set(hours)
        return count_clicks(users, user_indices[rows], self.get_columns(fitted_ad_sets)[rows], len(fitted_ad_sets))

    def get_columns(self, fitted_ad_sets: IdArray) -> IndexArray:
        """Return the index of each click's ad set in `fitted_ad_sets`, or −1."""
        (ad_sets, indices), order = self.factorized_ad_sets, np.argsort(fitted_ad_sets)
        return (IdAlignment(fitted_ad_sets[order], ad_sets).align_values(order + 1) - 1)[indices]

    def rank_ad_sets(self) -> IdArray:
        """Return the ids of the ad sets, by descending number of clicks."""
        ids, indices = self.factorized_ad_sets
        ranked_ids = ids[np.argsort(-np.bincount(indices), kind="stable")]
        return ranked_ids.compress(ranked_ids != NULL_ID)

    def compute_decayed_counts(self, end_hour: int, period_hours: int, users: IdArray) -> AnyFloatArray:
        """Return the decayed click count of each of `users`, over the 2 · `period_hours` before `end_hour`."""
        clickers, user_indices = self.factorized_users
        rows = self._find_clicks_with_ad_set((end_hour - 2 * period_hours, end_hour))
        counts = count_decayed_clicks(user_indices[rows], self.clicks.hours[rows], len(clickers), period_hours)
        return IdAlignment(clickers, users).align_values(counts)

    def _find_clicks_with_ad_set(self, hours: HourRange) -> IndexArray:
        rows = self.find_clicks(hours)
        return rows.compress(self.clicks.ad_sets[rows] != NULL_ID)


def build_id_array(names: Iterable[str]) -> IdArray:
    """Return the id of each of `names`."""
    return np.fromiter(map(hash_name, names), np.uint64)


def merge_hour_ranges(extents: Iterable[TableExtent]) -> HourRange | None:
    """Return the smallest range that covers the hours of all `extents`; None if all are empty."""
    ranges = [extent.hours for extent in extents if extent.hours]
    return (min(start for start, _ in ranges), max(end for _, end in ranges)) if ranges else None


def gather_data_hours(reader: ShardReader, stream: Literal["visits", "clicks"]) -> HourRange | None:
    """Return the hours that `stream` covers, without wrong dates at their end that the latest fit has found."""
    query = shard_queries.get_visits_extent if stream == "visits" else shard_queries.get_clicks_extent
    hours = merge_hour_ranges(reader.query_all_shards(query))
    outliers = reader.query_shard(0, shard_queries.get_time_outliers).get(stream)
    return (
        (hours[0], outliers.plausible_hours[1])
        if hours and outliers and hours[1] == outliers.stored_hours[1]
        else hours
    )


def gather_alias_map(reader: ShardReader, ids: IdArray | None = None) -> IdMap:
    """Return the map from aliases to people: for the people who have one of `ids`, or for all if it is None."""
    if ids is None:
        return build_alias_map(reader.query_shard(0, shard_queries.scan_alias_links))
    return build_alias_map(reader.query_shard(0, shard_queries.get_alias_links, ids))


def gather_person_ids(reader: ShardReader, user: int) -> IdArray:
    """Return the sorted ids of the person who has the id `user`, which is among them."""
    ids = np.array([user], np.uint64)
    aliases = gather_alias_map(reader, ids)
    return aliases.find_preimage(aliases.map_ids(ids))


def gather_id_maps(reader: ShardReader, users: IdArray | None = None) -> IdMaps:
    """Return the latest fit's categories of texts, with the aliases that `gather_alias_map` gives for `users`."""
    return build_id_maps(gather_alias_map(reader, users), reader.query_shard(0, shard_queries.get_text_assignments))


def iter_visit_rows(
    reader: ShardReader, hours: HourRange, users: IdMap, *, batch_size: int = SCAN_BATCH_SIZE
) -> Iterator[StructuredArray]:
    """Yield the distinct visits during `hours`, with `users` applied. All visits of a page are in one batch."""
    row_counts = [extent.row_count for extent in reader.query_all_shards(shard_queries.get_visits_extent)]
    for shard, part, part_count in _plan_scans(row_counts, batch_size):
        rows = reader.query_shard(shard, shard_queries.scan_visits, hours, part, part_count)
        yield drop_duplicate_records(_map_users(rows, users, "user"))


def gather_ties(
    reader: ShardReader, end_hour: int, users: IdMap, *, batch_size: int = SCAN_BATCH_SIZE
) -> StructuredArray:
    """Return the ties that are active just before the epoch `end_hour`, with `users` applied."""
    tie_counts = [extent.tie_count for extent in reader.query_all_shards(shard_queries.get_visits_extent)]
    parts = (
        reader.query_shard(shard, shard_queries.scan_ties, end_hour, part, part_count)
        for shard, part, part_count in _plan_scans(tie_counts, batch_size)
    )
    return _map_ties(concatenate_records(*parts), users)


def gather_graph_data(
    reader: ShardReader,
    hours: HourRange,
    page_cap: int,
    users: IdMap = NO_ID_MAPS.users,
    *,
    batch_size: int = SCAN_BATCH_SIZE,
) -> GraphData:
    """Read the pages visited during `hours` and the ties active at their end, about `batch_size` rows at a time."""
    if len(users.sources):  # the cap counts people, so the shards cannot apply it
        batches = iter_visit_rows(reader, hours, users, batch_size=batch_size)
        pages = [group_visits_by_page(rows["key"], rows["network"], rows["user"], page_cap) for rows in batches]
    else:
        row_counts = [extent.row_count for extent in reader.query_all_shards(shard_queries.get_visits_extent)]
        pages = [
            reader.query_shard(shard, shard_queries.scan_pages, hours, page_cap, part, part_count)
            for shard, part, part_count in _plan_scans(row_counts, batch_size)
        ]
    return GraphData(concatenate_pages(pages), gather_ties(reader, hours[1], users, batch_size=batch_size))


def gather_ego_network(reader: ShardReader, user: int, hours: HourRange, page_cap: int) -> EgoData:
    """Read the pages and ties during `hours` of the person who has the id `user`, with all aliases merged."""
    own_ids = gather_person_ids(reader, user)
    parts = [
        part
        for own_id in own_ids.tolist()
        for part in reader.query_all_shards(shard_queries.get_ego_network, own_id, hours, page_cap)
    ]
    pages = concatenate_pages([part.pages for part in parts])
    ties = concatenate_records(*(part.ties for part in parts))
    aliases = gather_alias_map(reader, get_sorted_unique(own_ids, pages.visitors, ties["peer"]))
    if len(aliases.sources):
        page_ids, networks = np.repeat(pages.ids, pages.sizes), np.repeat(pages.networks, pages.sizes)
        pages = group_visits_by_page(page_ids, networks, aliases.map_ids(pages.visitors), page_cap)
    names = _merge_names(part.network_names for part in parts)
    return EgoData(GraphData(pages, _map_ties(ties, aliases)), int(aliases.map_ids(own_ids)[0]), names)


def gather_clicks(
    reader: ShardReader,
    hours: HourRange,
    ad_set: AdSet,
    id_maps: IdMaps = NO_ID_MAPS,
    *,
    batch_size: int = SCAN_BATCH_SIZE,
) -> ClickLog:
    """Read all clicks during `hours`, with ads grouped by `ad_set`, about `batch_size` rows at a time."""
    row_counts = [extent.row_count for extent in reader.query_all_shards(shard_queries.get_clicks_extent)]
    parts = [
        reader.query_shard(shard, shard_queries.scan_clicks, hours, ad_set, part, part_count)
        for shard, part, part_count in _plan_scans(row_counts, batch_size)
    ]
    return _build_click_log(reader, parts, id_maps)


def gather_clicks_by_users(reader: ShardReader, users: IdArray, hours: HourRange, ad_set: AdSet) -> ClickLog:
    """Read the clicks of the people `users`, under all their ids, during `hours`, with ads grouped by `ad_set`."""
    id_maps = gather_id_maps(reader, users)
    parts = reader.query_all_shards(
        shard_queries.get_clicks_by_users, id_maps.users.find_preimage(users), hours, ad_set
    )
    return _build_click_log(reader, list(parts), id_maps)


def gather_network_names(reader: ShardReader, ids: IdArray) -> dict[int, str]:
    """Return the names of the networks with these `ids`. An unknown id is omitted."""
    return _merge_names(reader.query_all_shards(shard_queries.get_network_names, ids))


def gather_ad_set_names(reader: ShardReader, ids: IdArray, id_maps: IdMaps = NO_ID_MAPS) -> dict[int, str]:
    """Return the names of the ad sets with these `ids`. An unknown id is omitted."""
    assigned_names = {key: id_maps.category_names[key] for key in id_maps.category_names.keys() & ids.tolist()}
    return _merge_names([assigned_names, *reader.query_all_shards(shard_queries.get_ad_set_names, ids)])


def gather_user_names(reader: ShardReader, ids: IdArray, *, batch_size: int = SCAN_BATCH_SIZE) -> dict[int, str]:
    """Return the names of the users with these `ids`, `batch_size` at a time, omitting any who were erased since."""
    names: dict[int, str] = {}
    for start in range(0, len(ids), batch_size):
        unresolved = ids[start : start + batch_size]
        for query in (shard_queries.get_visitor_names, shard_queries.get_clicker_names):
            for shard in range(reader.get_shard_count(query.stream)):
                if len(unresolved):
                    resolved = reader.query_shard(shard, query, unresolved)
                    unresolved = unresolved[~np.isin(unresolved, np.fromiter(resolved, np.uint64))]
                    names |= resolved
    return names


def validate_network_names(reader: ShardReader, names: Sequence[str], ranked_ids: IdArray) -> None:
    """Raise `InvalidInputError` if one of `names` is not a stored network, and suggest the first of `ranked_ids`."""
    if unknown_names := sorted(set(names) - set(gather_network_names(reader, build_id_array(names)).values())):
        hint = f"; the largest are {format_network_list(reader, ranked_ids)}" if len(ranked_ids) else ""
        raise InvalidInputError(f"no visit or tie is in a network called {unknown_names[0]!r}{hint}")


def format_network_list(reader: ShardReader, network_ids: IdArray) -> str:
    """Return the names of the first of `network_ids`, and a count of the others, for use in a message."""
    listed_ids, omitted_count = network_ids[:_MAX_LISTED_NETWORKS], len(network_ids) - _MAX_LISTED_NETWORKS
    names = gather_network_names(reader, listed_ids)
    text = ", ".join(names[network_id] for network_id in listed_ids.tolist() if network_id in names)
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _plan_scans(row_counts: Iterable[int], batch_size: int) -> Iterator[tuple[int, int, int]]:
    """Yield (shard, part, part count) so that each part of a shard's `row_counts` has about `batch_size` at most."""
    for shard, row_count in enumerate(row_counts):
        part_count = row_count // batch_size + 1
        yield from ((shard, part, part_count) for part in range(part_count))


def _build_click_log(reader: ShardReader, parts: Sequence[ClickColumns], id_maps: IdMaps) -> ClickLog:
    users, hours, ad_sets, domains = map(np.concatenate, zip(*map(msgspec.structs.astuple, parts), strict=True))
    if any(extent.text_count for extent in reader.query_all_shards(shard_queries.get_clicks_extent)):
        ids, indices = factorize_ids(ad_sets)
        ids = id_maps.categories.map_ids(ids)
        named_ids = np.fromiter(gather_ad_set_names(reader, ids, id_maps), np.uint64)
        ad_sets = np.where(np.isin(ids, named_ids), ids, np.uint64(NULL_ID))[indices]  # the others are texts
    users = id_maps.users.map_ids(users)
    selection = users != NULL_ID if len(id_maps.users.sources) else slice(None)
    return ClickLog(ClickColumns(users[selection], hours[selection], ad_sets[selection], domains[selection]))


def _map_users(rows: StructuredArray, users: IdMap, field: str) -> StructuredArray:
    if not len(users.sources):
        return rows
    rows = rows.copy()
    rows[field] = users.map_ids(rows[field])
    return rows.compress(rows[field] != NULL_ID)


def _map_ties(ties: StructuredArray, users: IdMap) -> StructuredArray:
    """Apply `users` to both ends. Of the ties that then join the same people, the latest holds."""
    if not len(users.sources):
        return ties
    ties = _map_users(_map_users(ties, users, "key"), users, "peer")
    ties["key"], ties["peer"] = np.minimum(ties["key"], ties["peer"]), np.maximum(ties["key"], ties["peer"])
    return select_active_ties(ties.compress(ties["key"] != ties["peer"]))


def _merge_names(responses: Iterable[dict[int, str]]) -> dict[int, str]:
    return {key: name for response in responses for key, name in response.items()}
