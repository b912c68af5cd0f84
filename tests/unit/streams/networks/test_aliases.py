import numpy as np
import polars as pl
import pytest

from ripplecast.core.ids import hash_name
from ripplecast.state.tables.aliases import MAX_USERS_PER_PREVIOUS_ID
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.audiences.scorer import AudienceScorer
from ripplecast.streams.networks.prediction import predict_user
from ripplecast.streams.networks.queries import get_edge, get_neighbours, get_user_clicks, list_edges
from ripplecast.streams.networks.scatter_gather import gather_person_ids
from ripplecast.streams.networks.shard_queries import get_pending_erasures
from support.network_logs import (
    PERIODS,
    apply_to_processors,
    fit_and_store_model,
    generate_random_log,
    open_processed_shards,
)

SETTINGS = create_settings(periods=PERIODS)
SUFFIXES = ("", "-cookie", "-device")


def build_aliases(*pairs):
    return [{"user_id": user, "previous_id": previous} for user, previous in pairs]


def query_everything(reader, suffix):
    utility = fit_and_store_model(reader, SETTINGS)
    users = [f"u{index}{suffix}" for index in range(4)]
    return (
        utility.categories,
        AudienceScorer(reader, SETTINGS).rank_audience(None, 10, exclude=users[:1]).rows(),
        pl.concat(list_edges(reader, SETTINGS, "a")).sort(pl.all()).rows(),
        [get_neighbours(reader, SETTINGS, user).neighbours for user in users],
        [get_edge(reader, SETTINGS, users[0], peer).weights for peer in users],
        [get_user_clicks(reader, SETTINGS, user).counts for user in users],
        [predict_user(reader, user).shares for user in users],
    )


@pytest.mark.parametrize("seed", range(2))
def test_log_with_split_ids_and_aliases_equals_the_log_with_one_id_for_each_person(seed):
    visits, clicks = generate_random_log(seed, tie_count=30)
    generator = np.random.default_rng(seed)
    split_visits, split_clicks = (
        [event | {"user_id": event["user_id"] + generator.choice(SUFFIXES)} for event in events]
        for events in (visits, clicks)
    )
    aliases = build_aliases(
        *((f"u{index}{SUFFIXES[k]}", f"u{index}{SUFFIXES[k + 1]}") for index in range(40) for k in (0, 1))
    )
    with open_processed_shards(visits, clicks) as reader:
        expected = query_everything(reader, "")
    with open_processed_shards(
        aliases[::2] + split_visits + aliases, split_clicks, shard_count=2, batch_size=90
    ) as reader:
        assert query_everything(reader, "-device") == expected


def test_placeholder_id_links_nobody_and_an_erasure_covers_the_whole_person():
    placeholders = [(f"u{index}", "undefined") for index in range(MAX_USERS_PER_PREVIOUS_ID + 1)]
    person = [("u1", "a"), ("a", "b"), ("b", "u1")]
    with open_processed_shards(build_aliases(*placeholders, *person, ("u2", "u2")), []) as reader:
        assert set(gather_person_ids(reader, hash_name("a")).tolist()) == set(map(hash_name, ("u1", "a", "b")))
        assert len(gather_person_ids(reader, hash_name("u2"))) == 1
        apply_to_processors(reader, SETTINGS, lambda processor: processor.erase_user(hash_name("u1")))
        assert set(reader.query_shard(0, get_pending_erasures)) == set(map(hash_name, "ab"))
        assert len(gather_person_ids(reader, hash_name("u2"))) == 1
