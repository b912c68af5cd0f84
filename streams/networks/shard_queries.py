"""The queries of a visits or clicks shard. Each filters and aggregates on the shard, to keep its response small.

RPC names, handler parameter names and encoded field names are sent between workers, so they are fixed. `hours` is a
half-open range of epoch hours, `cap` is the `page_cap` setting, and a scan returns part `part` of `parts`.
"""

from collections import Counter

import msgspec
import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from ...core.arrays import BoolArray, IdArray, Int32Array, StructuredArray
from ...core.records import drop_duplicate_records
from ...core.serialization import deserialize
from ...models.networks.network import PageVisitors, group_visits_by_page
from ...state.storage.store import StoreReader
from ...state.structures.runs import HourRange
from ...state.structures.string_dictionary import StringDictionary
from ...state.tables.ad_texts import AD_TEXTS, TEXT_CATEGORIES_KEY, TEXT_LABELS
from ...state.tables.aliases import ALIASES, load_connected_links, load_pending_erasures, select_valid_links
from ...state.tables.clicks import AD_SET_NAMES, CLICKER_NAMES, CLICKS, MODEL_KEY, OUTLIERS_KEY, UTILITY_KEY
from ...state.tables.erasures import count_erased_users, mask_erased_users
from ...state.tables.ties import TIES, UNDATED_HOUR, select_active_ties
from ...state.tables.visits import NETWORK_NAMES, VISITOR_NAMES, VISITS_BY_PAGE, VISITS_BY_USER, load_visits_under_cap
from ..processing.queries import shard_query
from ..schema.audiences import TextAssignments, TimeOutliers
from ..schema.network_options import AdSet
from ..schema.utility import FittedNetworkModel, Utility


class TableExtent(msgspec.Struct):
    """The size of a shard's table, and the `hours` that it covers; None if it is empty."""

    row_count: int = msgspec.field(name="rows")
    hours: HourRange | None
    tie_count: int = msgspec.field(name="ties", default=0)
    text_count: int = 0


class ClickColumns(msgspec.Struct):
    """Parallel arrays with one entry for each click."""

    users: IdArray
    hours: Int32Array
    ad_sets: IdArray
    domains: IdArray


class EgoNetwork(msgspec.Struct):
    """One user's pages with all their visitors, the user's ties, and the names of the networks of both."""

    pages: PageVisitors
    ties: StructuredArray
    network_names: dict[int, str]


class FitVersion(msgspec.Struct):
    """A hash of the stored fit, and the number of erased users."""

    fit_hash: int
    erased_count: int


@shard_query("visits.visits_extent")
def get_visits_extent(reader: StoreReader) -> TableExtent:
    """Return the extent of the visits, and the number of tie rows."""
    return TableExtent(*VISITS_BY_PAGE.get_extent(reader), tie_count=TIES.get_extent(reader)[0])


@shard_query("clicks.clicks_extent")
def get_clicks_extent(reader: StoreReader) -> TableExtent:
    """Return the extent of the clicks, and the number of rows of ad texts."""
    return TableExtent(*CLICKS.get_extent(reader), text_count=AD_TEXTS.get_extent(reader)[0])


@shard_query("visits.pages_in")
def scan_pages(reader: StoreReader, hours: HourRange, cap: int, part: int, parts: int) -> PageVisitors:
    """Return the visits during `hours`, grouped by page."""
    return _group_visits(VISITS_BY_PAGE.scan(reader, hours, part, parts), cap)


@shard_query("visits.ties_at")
def scan_ties(reader: StoreReader, until: int, part: int, parts: int) -> StructuredArray:
    """Return the ties that are active just before the epoch hour `until`, in one direction each."""
    rows = TIES.scan(reader, (UNDATED_HOUR, until), part, parts)
    return select_active_ties(rows.compress(rows["key"] < rows["peer"]))


@shard_query("visits.edge_weights")
def get_edge_weights(reader: StoreReader, user: int, peer: int, hours: HourRange, cap: int) -> dict[str, int | float]:
    """Return, by network name, the number of pages that `user` and `peer` have in common plus their tie's weight."""
    visits = VISITS_BY_USER.get_rows(reader, [user, peer], hours)
    user_pages, peer_pages = (set(visits["page"][visits["key"] == key].tolist()) for key in (user, peer))
    weights: Counter[int] = Counter()
    if common_pages := user_pages & peer_pages:
        page_visits = load_visits_under_cap(reader, np.fromiter(common_pages, np.uint64), hours, cap)
        user_visits = page_visits[["key", "network"]][page_visits["user"] == user]
        weights.update(network for _, network in set(user_visits.tolist()))
    if len(ties := TIES.get_rows(reader, [user], (UNDATED_HOUR, hours[1]))):
        weights.update(dict(select_active_ties(ties[ties["peer"] == peer])[["network", "weight"]].tolist()))
    names = NETWORK_NAMES.decode_ids(reader, np.fromiter(weights, np.uint64)) if weights else {}
    return {names[network]: weight for network, weight in weights.items()}


@shard_query("visits.surroundings")
def get_ego_network(reader: StoreReader, user: int, hours: HourRange, cap: int) -> EgoNetwork:
    """Return the pages that `user` visited during `hours`, and the ties that are active at their end."""
    page_ids = VISITS_BY_USER.get_rows(reader, [user], hours)["page"]
    ties = TIES.get_rows(reader, [user], (UNDATED_HOUR, hours[1]))
    if not len(page_ids) and not len(ties):
        return _EMPTY_EGO_NETWORK
    pages = _group_visits(load_visits_under_cap(reader, page_ids, hours, cap), cap)
    network_names = NETWORK_NAMES.decode_ids(reader, np.append(pages.networks, ties["network"]))
    return EgoNetwork(pages, select_active_ties(ties), network_names)


@shard_query("clicks.clicks_in")
def scan_clicks(reader: StoreReader, hours: HourRange, ad_set: AdSet, part: int, parts: int) -> ClickColumns:
    """Return the clicks during `hours`, with ads grouped by `ad_set`."""
    return _to_click_columns(CLICKS.scan(reader, hours, part, parts), ad_set)


@shard_query("clicks.clicks_by")
def get_clicks_by_users(reader: StoreReader, users: IdArray, hours: HourRange, ad_set: AdSet) -> ClickColumns:
    """Return the clicks of `users` during `hours`, with ads grouped by `ad_set`."""
    return _to_click_columns(CLICKS.get_rows(reader, users, hours), ad_set)


@shard_query("clicks.click_counts")
def get_click_counts(reader: StoreReader, user: int, hours: HourRange, ad_set: AdSet) -> list[tuple[str | None, int]]:
    """Return the (ad set name, click count) pairs of `user` during `hours`. Clicks without `ad_set` have no name."""
    ids, counts = np.unique(CLICKS.get_rows(reader, [user], hours)[ad_set], return_counts=True)
    names = AD_SET_NAMES.decode_ids(reader, ids)
    return list(zip(map(names.get, ids.tolist()), counts.tolist(), strict=True))


@shard_query("visits.visitor_names")
def get_visitor_names(reader: StoreReader, ids: IdArray) -> dict[int, str]:
    """Return the names of the users among `ids` who have a visit or tie on this shard."""
    return VISITOR_NAMES.decode_ids(reader, ids)


@shard_query("visits.network_names")
def get_network_names(reader: StoreReader, ids: IdArray) -> dict[int, str]:
    """Return the names of the networks among `ids` that occur on this shard."""
    return NETWORK_NAMES.decode_ids(reader, ids)


@shard_query("clicks.clicker_names")
def get_clicker_names(reader: StoreReader, ids: IdArray) -> dict[int, str]:
    """Return the names of the users among `ids` who have a click on this shard."""
    return CLICKER_NAMES.decode_ids(reader, ids)


@shard_query("clicks.label_names")
def get_ad_set_names(reader: StoreReader, ids: IdArray) -> dict[int, str]:
    """Return the names of the ad sets among `ids` that occur on this shard."""
    return AD_SET_NAMES.decode_ids(reader, ids)


@shard_query("clicks.stored_utility")
def get_stored_utility(reader: StoreReader) -> Utility | None:
    """Return the latest fit, which only shard 0 stores."""
    return reader.get_object(UTILITY_KEY, Utility)


@shard_query("clicks.stored_model")
def get_stored_model(reader: StoreReader) -> FittedNetworkModel | None:
    """Return the latest fit's model, which only shard 0 stores; None if that fit had insufficient data."""
    return deserialize(data, FittedNetworkModel | None) if (data := reader.get(MODEL_KEY)) else None


@shard_query("visits.visit_rows")
def scan_visits(reader: StoreReader, hours: HourRange, part: int, parts: int) -> StructuredArray:
    """Return the visits during `hours` as rows of the table by page, possibly with duplicates."""
    return VISITS_BY_PAGE.scan(reader, hours, part, parts)


@shard_query("visits.alias_links")
def get_alias_links(reader: StoreReader, ids: IdArray) -> StructuredArray:
    """Return the valid links of the people who have one of `ids`. Only shard 0 stores aliases."""
    return load_connected_links(reader, ids)


@shard_query("visits.all_alias_links")
def scan_alias_links(reader: StoreReader) -> StructuredArray:
    """Return all valid links."""
    return select_valid_links(ALIASES.scan(reader))


@shard_query("visits.pending_erasures")
def get_pending_erasures(reader: StoreReader) -> list[int]:
    """Return the ids that are aliases of an erased user, and are not yet erased themselves."""
    return load_pending_erasures(reader)


@shard_query("clicks.erased_among")
def find_erased_users(reader: StoreReader, users: IdArray) -> BoolArray:
    """Return whether each of `users` is erased."""
    return mask_erased_users(reader, users)


@shard_query("clicks.fit_version")
def get_fit_version(reader: StoreReader) -> FitVersion:
    """Return a value that changes with every new fit and every erasure."""
    return FitVersion(xxh3_64_intdigest(reader.get(UTILITY_KEY) or b""), count_erased_users(reader))


@shard_query("clicks.time_outliers")
def get_time_outliers(reader: StoreReader) -> dict[str, TimeOutliers]:
    """Return, by stream, the wrong dates that the latest fit found. Only shard 0 stores them."""
    return reader.get_object(OUTLIERS_KEY, dict[str, TimeOutliers]) or {}


@shard_query("clicks.text_assignments")
def get_text_assignments(reader: StoreReader) -> TextAssignments | None:
    """Return the categories that the latest fit assigned to ad texts. Only shard 0 stores them."""
    return reader.get_object(TEXT_CATEGORIES_KEY, TextAssignments)


@shard_query("clicks.unlabelled_texts")
def count_unlabelled_texts(reader: StoreReader) -> pl.DataFrame:
    """Return the id, text and number of clicks of each ad text that has clicks without a category."""
    has_texts = AD_TEXTS.get_extent(reader)[0]
    ids, counts = np.unique(CLICKS.scan(reader)["category"] if has_texts else _NO_IDS, return_counts=True)
    return pl.DataFrame({"id": ids, "text": _decode_column(AD_TEXTS, reader, ids), "clicks": counts}).drop_nulls()


@shard_query("clicks.labelled_texts")
def get_labelled_texts(reader: StoreReader, limit: int) -> pl.DataFrame:
    """Return the id, text and category of the clicks that had both, for the `limit` texts with the lowest ids."""
    rows = TEXT_LABELS.scan(reader)
    rows = rows.compress(np.isin(rows["key"], np.unique(rows["key"])[:limit])).copy()
    rows["hour"] = 0
    rows = drop_duplicate_records(rows)
    texts, names = _decode_column(AD_TEXTS, reader, rows["key"]), _decode_column(AD_SET_NAMES, reader, rows["category"])
    return pl.DataFrame({"id": rows["key"].copy(), "text": texts, "category": names}).drop_nulls()


def _decode_column(dictionary: StringDictionary, reader: StoreReader, ids: IdArray) -> pl.Series:
    return pl.Series(list(map(dictionary.decode_ids(reader, ids).get, ids.tolist())), dtype=pl.String)


def _group_visits(visits: StructuredArray, page_cap: int) -> PageVisitors:
    return group_visits_by_page(visits["key"], visits["network"], visits["user"], page_cap)


def _to_click_columns(rows: StructuredArray, ad_set: AdSet) -> ClickColumns:
    return ClickColumns(*(rows[field].copy() for field in ("key", "hour", ad_set, "domain")))


_NO_IDS = np.empty(0, np.uint64)
_EMPTY_EGO_NETWORK = EgoNetwork(_group_visits(np.empty(0, VISITS_BY_PAGE.dtype), 0), np.empty(0, TIES.dtype), {})

SHARD_QUERIES = (
    get_visits_extent,
    get_clicks_extent,
    scan_pages,
    scan_ties,
    get_edge_weights,
    get_ego_network,
    scan_clicks,
    get_clicks_by_users,
    get_click_counts,
    get_visitor_names,
    get_network_names,
    get_clicker_names,
    get_ad_set_names,
    get_stored_utility,
    get_stored_model,
    scan_visits,
    get_alias_links,
    scan_alias_links,
    get_pending_erasures,
    find_erased_users,
    get_fit_version,
    get_time_outliers,
    get_text_assignments,
    count_unlabelled_texts,
    get_labelled_texts,
)
