from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripplecast.core.errors import InvalidInputError
from ripplecast.core.time import DAY_MS, HOUR_MS, format_timestamp
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.queries import Window, get_edge, get_neighbours, get_user_clicks, list_edges
from support.network_logs import START_MS, generate_random_log, open_processed_shards, process_events
from support.network_oracle import compute_expected_tables, read_stored_tables
from support.network_reference import compute_edge_weights

DEFAULT_SETTINGS = create_settings()


def make_visit(user, page, ts=START_MS):
    return {"user_id": user, "network": "n", "page": page, "ts": ts}


def make_tie(user, peer, weight=1.0, ts=None):
    return {"user_id": user, "peer_id": peer, "network": "n", "weight": weight, "ts": ts}


def shuffle_events(events, seed):
    return [events[index] for index in np.random.default_rng(seed).permutation(len(events))]


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    shard_count=st.integers(1, 3),
    batch_size=st.sampled_from([9, 50, 1000]),
    page_cap=st.integers(2, 12),
    hours=st.tuples(st.integers(0, 60), st.integers(61, 120)),
)
def test_queries_match_oracle_for_shuffled_and_repeated_events(seed, shard_count, batch_size, page_cap, hours):
    visits, clicks = generate_random_log(seed, user_count=12, page_count=10, tie_count=15)
    visits, clicks = shuffle_events(visits + visits[::3], seed), shuffle_events(clicks + clicks[::3], seed)
    since_ms, until_ms = (START_MS + hour * HOUR_MS for hour in hours)
    window = Window(format_timestamp(since_ms), format_timestamp(until_ms))
    query_settings = create_settings(page_cap=page_cap)
    expected_edges = compute_edge_weights(visits, since_ms, until_ms, page_cap)
    window_clicks = [click for click in clicks if since_ms <= click["ts"] < until_ms]
    with open_processed_shards(visits, clicks, shard_count=shard_count, batch_size=batch_size) as reader:
        assert read_stored_tables(reader) == compute_expected_tables(visits, clicks)
        for user in ("u0", "u1", "unknown"):
            user_edges = {
                (network, target): weight
                for network, edges in expected_edges.items()
                for (source, target), weight in edges.items()
                if source == user
            }
            result = get_neighbours(reader, query_settings, user, window)
            assert {(row.network, row.user_id): row.weight for row in result.neighbours} == user_edges
            assert result.degrees == Counter(network for network, _ in user_edges)
            for peer in ("u0", "u2", "u3"):
                weights = get_edge(reader, query_settings, user, peer, window).weights
                assert weights == {
                    network: weight for (network, target), weight in user_edges.items() if target == peer
                }
            categories = [click["category"] for click in window_clicks if click["user_id"] == user]
            counts = Counter(filter(None, categories))
            user_clicks = get_user_clicks(reader, query_settings, user, window)
            assert user_clicks.clicks == len(categories)
            assert user_clicks.shares == {category: count / counts.total() for category, count in counts.items()}
        rows = pl.concat(list_edges(reader, query_settings, "a", window)).rows()
        directed_edges = [(pair, weight) for _, user, peer, weight in rows for pair in ((user, peer), (peer, user))]
        assert sorted(directed_edges) == sorted(expected_edges.get("a", {}).items())


def test_fit_is_independent_of_event_order_batch_size_and_shard_count():
    visits, clicks = generate_random_log(1, user_count=150, page_count=90, tie_count=60)
    with open_processed_shards(visits, clicks) as reader:
        expected = fit_network_utility(reader, DEFAULT_SETTINGS)
    assert expected.categories
    visits, clicks = shuffle_events(visits, 0), shuffle_events(clicks, 0)
    with open_processed_shards(visits, clicks, shard_count=3, batch_size=97) as reader:
        assert fit_network_utility(reader, DEFAULT_SETTINGS) == expected


def test_page_over_cap_contributes_no_edges():
    visits = [make_visit(f"u{index}", "p", START_MS + hour * HOUR_MS) for index in range(600) for hour in range(9)]
    with open_processed_shards(visits, []) as reader:
        assert get_edge(reader, DEFAULT_SETTINGS, "u0", "u599").weights == {"n": 1}
        process_events(reader, [make_visit("u600", "p")], [])
        assert get_edge(reader, DEFAULT_SETTINGS, "u0", "u599").weights == {}


def test_latest_tie_before_window_end_sets_weight():
    ties = [
        make_tie("a", "b"),
        make_tie("b", "a"),
        make_tie("a", "b", 3, START_MS + DAY_MS),
        make_tie("b", "a", 0, START_MS + 2 * DAY_MS),
    ]
    windows = [Window(until=until) for until in ("2024-01-02", "2024-01-03", "2024-01-04", None)]
    with open_processed_shards(ties, []) as reader:
        weights = [get_edge(reader, DEFAULT_SETTINGS, "a", "b", window).weights for window in windows]
    assert weights == [{"n": 1}, {"n": 3}, {}, {}]


def test_default_window_ends_at_latest_day():
    times_by_page = {"old": START_MS, "new": START_MS + 60 * DAY_MS}
    visits = [make_visit(user, page, ts) for user in "ab" for page, ts in times_by_page.items()]
    with open_processed_shards(visits, []) as reader:
        edge = get_edge(reader, DEFAULT_SETTINGS, "a", "b")
    assert (edge.since, edge.until, edge.weights) == ("2024-01-02T00:00:00Z", "2024-03-02T00:00:00Z", {"n": 1})


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (Window("2024-01-01T10:30"), "inside an hour"),
        (Window("2024-01-02", "2024-01-01"), "must come before"),
        (Window("yesterday"), "not a time"),
        (Window(until="9999-06-01"), "between the years"),
    ],
)
def test_invalid_window_is_rejected(window, message):
    with open_processed_shards([make_visit("a", "p")], []) as reader, pytest.raises(InvalidInputError, match=message):
        get_edge(reader, DEFAULT_SETTINGS, "a", "b", window)
