"""Applies the latest fit's mixtures to the newest data, to predict users' click shares.

`scan_batch_size` (rows per response) and `ad_set_batch_size` (ad sets per pass) bound the memory that is used.
"""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from ...core.arrays import Float32Array, IdArray, get_sorted_unique
from ...core.ids import hash_name
from ...models.networks.fit import apply_degree_cap
from ...models.networks.network import Network
from ...models.networks.predictors import AD_SET_BATCH_SIZE, FIRST_NETWORK_INDEX, FitMethod, iter_predictor_batches
from ...models.networks.walk import RandomWalk
from ...state.structures.runs import ALL_HOURS, HourRange
from ..processing.queries import ShardReader
from ..schema.utility import FittedNetworkModel
from .hours import HOURS_PER_DAY, format_hour
from .id_maps import IdMaps
from .scatter_gather import (
    SCAN_BATCH_SIZE,
    ClickLog,
    build_id_array,
    gather_clicks,
    gather_clicks_by_users,
    gather_data_hours,
    gather_ego_network,
    gather_graph_data,
    gather_id_maps,
)
from .shard_queries import get_stored_model

NO_FIT_MESSAGE = "there is no fit: it needs clicks, and for network weights also visits or ties of the same users"


class Prediction(msgspec.Struct):
    """A user's predicted click shares for the period of `period_days` that starts at `as_of`."""

    as_of: str
    period_days: float
    shares: dict[str, float]
    """Each ad set is fitted independently, so the shares sum to 1 only approximately."""


def predict_user(
    reader: ShardReader,
    user_id: str,
    *,
    scan_batch_size: int = SCAN_BATCH_SIZE,
    ad_set_batch_size: int = AD_SET_BATCH_SIZE,
) -> Prediction | None:
    """Predict the shares of `user_id`; None if there is no fit or no click. An unknown user gets the population's."""
    if not (model := reader.query_shard(0, get_stored_model)) or not (hours := gather_data_hours(reader, "clicks")):
        return None
    end_hour, indices = hours[1], range(len(model.ad_sets))
    if model.method == "default" and model.steps == 1:  # one step depends on the ego network only
        ego = gather_ego_network(reader, hash_name(user_id), _get_graph_hours(reader, model), model.page_cap)
        networks = [ego.graph_data.build_network(hash_name(name)) for name in model.networks]
        users = np.array([ego.user], np.uint64)
        ego_users = get_sorted_unique(users, *(network.users for network in networks))
        click_log = gather_clicks_by_users(reader, ego_users, (end_hour - model.period_hours, end_hour), model.ad_set)
        rows = _apply_mixtures(model, indices, networks, click_log, end_hour, users, ad_set_batch_size)
    else:
        id_maps = gather_id_maps(reader)
        users = id_maps.users.map_ids(build_id_array([user_id]))
        batch_sizes = {"scan_batch_size": scan_batch_size, "ad_set_batch_size": ad_set_batch_size}
        rows = predict_shares(reader, model, indices, users, end_hour, id_maps, **batch_sizes)
    shares = zip(model.ad_sets, (float(row[0]) for row in rows), strict=True)
    ranked_shares = dict(sorted(shares, key=lambda pair: -pair[1]))
    return Prediction(format_hour(end_hour), model.period_hours / HOURS_PER_DAY, ranked_shares)


def predict_shares(
    reader: ShardReader,
    model: FittedNetworkModel,
    ad_set_indices: Sequence[int],
    users: IdArray,
    end_hour: int,
    id_maps: IdMaps,
    *,
    scan_batch_size: int = SCAN_BATCH_SIZE,
    ad_set_batch_size: int = AD_SET_BATCH_SIZE,
) -> Iterator[Float32Array]:
    """Yield the shares of the sorted `users` for each of `ad_set_indices` of `model`, from the epoch `end_hour` on."""
    hours = _get_graph_hours(reader, model)
    graph_data = gather_graph_data(reader, hours, model.page_cap, id_maps.users, batch_size=scan_batch_size)
    networks = [graph_data.build_network(hash_name(name)) for name in model.networks]
    hours = end_hour - model.period_hours, end_hour
    click_log = gather_clicks(reader, hours, model.ad_set, id_maps, batch_size=scan_batch_size)
    return _apply_mixtures(model, ad_set_indices, networks, click_log, end_hour, users, ad_set_batch_size)


def _apply_mixtures(
    model: FittedNetworkModel,
    ad_set_indices: Sequence[int],
    networks: list[Network],
    click_log: ClickLog,
    end_hour: int,
    users: IdArray,
    batch_size: int,
) -> Iterator[Float32Array]:
    """Yield the shares of `users` for each of `ad_set_indices`, predicted from the period before `end_hour`."""
    method = FitMethod(model.method == "paper", model.steps, model.restart_probability, model.degree_cap)
    weights = np.array(model.weights, np.float32)[ad_set_indices]
    population = np.array(model.population)[ad_set_indices]
    is_used = weights.any(axis=0) | (np.arange(weights.shape[1]) < FIRST_NETWORK_INDEX)
    used_networks = [networks[index] for index in np.flatnonzero(is_used[FIRST_NETWORK_INDEX:])]
    walks = [
        RandomWalk(network, model.steps, model.restart_probability)
        for network in apply_degree_cap(used_networks, method)
    ]
    ad_set_ids = build_id_array(model.ad_sets[index] for index in ad_set_indices)
    past = click_log.compute_activity((end_hour - model.period_hours, end_hour), ad_set_ids)
    batches = iter_predictor_batches(walks, past, population, users, is_paper=method.is_paper, batch_size=batch_size)
    for batch in batches:
        yield from batch.predict_shares(weights[:, is_used], len(users))


def _get_graph_hours(reader: ShardReader, model: FittedNetworkModel) -> HourRange:
    hours = gather_data_hours(reader, "visits")
    return (hours[1] - model.graph_hours, ALL_HOURS[1]) if hours else ALL_HOURS
