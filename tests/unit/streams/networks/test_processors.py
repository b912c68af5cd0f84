import polars as pl

from ripplecast.core.ids import hash_name
from ripplecast.core.time import DAY_MS
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.queries import list_edges
from support.network_logs import (
    PERIOD_BOUNDARIES_MS,
    PERIODS,
    START_MS,
    apply_to_processors,
    generate_random_log,
    open_processed_shards,
)
from support.network_oracle import compute_expected_tables, read_stored_tables


def test_erasure_removes_all_rows_and_name_of_user():
    visits, clicks = generate_random_log(2, tie_count=80)
    remaining = [
        [event for event in events if "u17" not in (event["user_id"], event.get("peer_id"))]
        for events in (visits, clicks)
    ]
    with open_processed_shards(visits, clicks, shard_count=2, batch_size=60) as reader:
        apply_to_processors(reader, create_settings(), lambda processor: processor.erase_user(hash_name("u17")))
        assert read_stored_tables(reader) == compute_expected_tables(*remaining)
        stores = [*reader.get_stores("visits"), *reader.get_stores("clicks")]
        content = b"".join(value for store in stores for key, value in store.scan(b"") if b"/chunk/" in key)
    assert b"u17\0" not in content
    assert hash_name("u17").to_bytes(8, "little") not in content
    assert b"u18\0" in content


def test_retention_keeps_rolling_periods_and_ties():
    visits, clicks = generate_random_log(3, tie_count=30)
    settings, cutoff_ms = create_settings(period_days="1,1,1,1", spare_days=1), PERIOD_BOUNDARIES_MS[1]
    retained = [
        [event for event in events if event.get("peer_id") or event["ts"] >= cutoff_ms] for events in (visits, clicks)
    ]
    with open_processed_shards(visits, clicks, shard_count=2, batch_size=60) as reader:
        apply_to_processors(reader, settings, lambda processor: processor.apply_retention(cutoff_ms + 5 * DAY_MS))
        assert read_stored_tables(reader) == compute_expected_tables(*retained)
        apply_to_processors(reader, settings, lambda processor: processor.apply_retention(cutoff_ms + 500 * DAY_MS))
        assert read_stored_tables(reader) == compute_expected_tables([tie for tie in visits if tie.get("peer_id")], [])
        assert len(pl.concat(list_edges(reader, settings, "a"))) == len(read_stored_tables(reader)["ties"]) > 0


def test_retention_keeps_rows_within_fixed_periods():
    visits, clicks = generate_random_log(4)
    settings = create_settings(periods=PERIODS)
    later_clicks = [{**click, "ts": click["ts"] + 100 * DAY_MS} for click in clicks]
    with open_processed_shards(visits, clicks + later_clicks) as reader:
        expected_fit = fit_network_utility(reader, settings)
        apply_to_processors(reader, settings, lambda processor: processor.apply_retention(START_MS + 1000 * DAY_MS))
        assert fit_network_utility(reader, settings) == expected_fit
        assert read_stored_tables(reader) == compute_expected_tables(visits, clicks)
