"""Checkpoint forecasts depend only on earlier events, and satisfy the invariants of their format."""

from collections import defaultdict
from datetime import datetime
from itertools import permutations

import numpy as np
import pytest

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.feedback.queries.statistics import get_running_accuracy
from support.feedback import (
    START_MS,
    assert_forecast_invariants,
    generate_events,
    make_effort,
    make_response,
    sort_by_time,
)

EVENTS = generate_events(300)


def get_as_of_ms(message):
    return round(datetime.fromisoformat(message["as_of"]).timestamp() * 1000)


@pytest.fixture(scope="module")
def reference(create_harness):
    return create_harness().replay_events(EVENTS)


@pytest.mark.parametrize(("batch_size", "restart_after_batch"), [(97, False), (701, True)])
def test_output_is_independent_of_batch_size_row_order_and_restarts(
    create_harness, reference, batch_size, restart_after_batch
):
    harness = create_harness().replay_events(EVENTS, batch_size, restart_after_batch=restart_after_batch)
    assert harness.output_lines == reference.output_lines


@pytest.mark.parametrize("cutoff_ms", [3 * DAY_MS, 17 * DAY_MS + 5 * MINUTE_MS])
def test_truncating_the_log_does_not_change_earlier_forecasts(create_harness, reference, cutoff_ms):
    events = [event for event in EVENTS if event["ts"] <= START_MS + cutoff_ms]
    harness = create_harness().replay_events(events, until_ms=cutoff_ms)
    assert harness.output_lines == [
        line
        for line, message in zip(reference.output_lines, reference.messages, strict=True)
        if get_as_of_ms(message) <= START_MS + cutoff_ms
    ]


def test_checkpoints_are_independent_of_partition_skew(create_harness, reference):
    leading_events, lagging_events = EVENTS[::2], EVENTS[1::2]
    harness = create_harness()
    harness.process_batch(leading_events, -1, ingestion_time_ms=400 * DAY_MS)
    for start in range(0, len(lagging_events), 700):
        batch = lagging_events[start : start + 700]
        harness.process_batch(batch, batch[-1]["ts"] - START_MS - 1, ingestion_time_ms=400 * DAY_MS + start)
    harness.process_batch([], EVENTS[-1]["ts"] - START_MS, ingestion_time_ms=401 * DAY_MS)
    published = [message | {"sequence": 0} for message in harness.messages if message["trigger"] == "checkpoint"]
    assert published == [message | {"sequence": 0} for message in reference.messages]


def test_effort_versions_are_order_independent(create_harness):
    versions = [
        make_effort("e", 0, text="win", fans=5),
        make_effort("e", HOUR_MS, text="x", incomplete=True),
        make_effort("e", 2 * HOUR_MS, fans=9),
    ]
    for events in permutations(versions):
        harness = create_harness()
        for event in events:
            harness.process_batch([event], -1)
        description = load_history(harness.shard_reader).efforts["ts", "text", "fans", "incomplete"].rows()
        assert description == [(START_MS, "x", 9, True)]


def test_messages_satisfy_invariants_and_count_feedback_by_event_time(reference):
    response_times_ms = defaultdict(list)
    for event in EVENTS:
        response_times_ms[event["effort_id"]] += [] if event["is_effort"] else [event["ts"]]
    for message in reference.messages:
        assert_forecast_invariants(message)
        assert message["observed"] == sum(
            time <= get_as_of_ms(message) for time in response_times_ms[message["effort_id"]]
        )
    assert sorted(map(get_as_of_ms, reference.messages)) == list(map(get_as_of_ms, reference.messages))


def test_history_equals_published_forecasts(reference):
    published = {
        (
            message["effort_id"],
            message["age_s"],
            horizon["horizon_s"],
            horizon["estimate"],
            horizon["quantiles"]["0.9"],
            message["times_usual"],
        )
        for message in reference.messages
        for horizon in message["horizons"]
        if horizon["horizon_s"] > message["age_s"]
    }
    stored_forecasts = load_history(reference.shard_reader).forecasts[
        "effort_id", "age_s", "horizon_s", "estimate", "q0.9", "times_usual"
    ]
    assert set(stored_forecasts.rows()) == published


def test_running_accuracy_matches_published_forecasts(reference):
    final_counts = {message["effort_id"]: message["observed"] for message in reference.messages if message["final"]}
    for row in get_running_accuracy(reference.shard_reader):
        published = [
            message
            for message in reference.messages
            if message["age_s"] == row.age_s and message["effort_id"] in final_counts
        ]
        pairs = [(final_counts[message["effort_id"]], message["horizons"][-1]) for message in published]
        assert row.effort_count == len(final_counts)
        assert row.mean_squared_error == pytest.approx(
            np.mean([np.log((1 + count) / (1 + horizon["estimate"])) ** 2 for count, horizon in pairs]), abs=1e-3
        )
        assert row.coverage == pytest.approx(
            np.mean([horizon["quantiles"]["0.1"] <= count <= horizon["quantiles"]["0.9"] for count, horizon in pairs])
        )
    assert 0.72 < get_running_accuracy(reference.shard_reader)[0].coverage < 0.92


def test_model_learns_word_and_brand_effects(reference):
    texts = {event["effort_id"]: event["text"] for event in EVENTS if event["is_effort"]}
    launches = [message for message in reference.messages if message["age_s"] == 0][-120:]

    def compute_median_estimate(brand, text):
        matching = [
            message for message in launches if message["brand_id"] == brand and texts[message["effort_id"]] == text
        ]
        return np.median([message["horizons"][-1]["estimate"] for message in matching])

    expected = {("acme", "news today"): 6, ("acme", "win today"): 18, ("cove", "win today"): 54}
    assert {case: compute_median_estimate(*case) for case in expected} == pytest.approx(expected, rel=0.3)


def test_forecast_is_cold_for_untrained_model_or_new_brand_but_not_for_anonymous_feedback(create_harness):
    end_ms = 41 * DAY_MS
    extra_events = [
        make_effort("known", end_ms),
        make_effort("new", end_ms, "new-brand"),
        make_effort("anonymous", end_ms),
        make_response("anonymous", end_ms),
    ]
    messages = create_harness().replay_events(sort_by_time(EVENTS + extra_events)).messages
    launches = {message["effort_id"]: message for message in messages if message["age_s"] == 0}
    first_quantiles = messages[0]["horizons"][-1]["quantiles"]
    assert messages[0]["cold"]
    assert first_quantiles["0.95"] > 30 * max(first_quantiles["0.05"], 1)
    assert [launches[effort_id]["cold"] for effort_id in ("known", "new", "anonymous")] == [False, True, False]
    assert 5 < launches["new"]["horizons"][-1]["estimate"] < 30


def test_effort_far_above_prior_is_flagged_as_breakout(create_harness, reference):
    start = 50 * DAY_MS
    viral_events = [
        make_effort("viral", start),
        *(make_response("viral", start + 200 * index, f"fan{index}") for index in range(3000)),
    ]
    messages = create_harness().replay_events(sort_by_time(EVENTS + viral_events), until_ms=start + HOUR_MS).messages
    launch, early, _ = (message for message in messages if message["effort_id"] == "viral")
    assert (launch["breakout"], early["breakout"], early["horizons"][-1]["volume_percentile"]) == (False, True, 1)
    assert early["times_usual"] > 100
    assert 3000 < early["horizons"][-1]["estimate"] < 100_000
    assert np.mean([message["breakout"] for message in reference.messages]) < 0.15


@pytest.mark.parametrize("reason", ["incomplete", "late"])
def test_incomplete_and_late_efforts_are_excluded_from_training(create_harness, reason):
    harness = create_harness()
    harness.process_batch([], 20 * DAY_MS if reason == "late" else -1)
    harness.process_batch(
        [make_effort(f"e{index}", index * HOUR_MS, incomplete=reason == "incomplete") for index in range(60)],
        20 * DAY_MS,
    )
    assert (len(harness.output_lines), get_running_accuracy(harness.shard_reader)) == (60 * 7, [])
    (actual,), (expected,) = (
        instance.process_batch([make_effort("next", 30 * DAY_MS)], 30 * DAY_MS)
        for instance in (harness, create_harness())
    )
    assert actual == expected


@pytest.mark.parametrize("horizons", ["1s", "5min,6min", "1h,30d"])
def test_custom_horizons_satisfy_invariants(create_harness, horizons):
    harness = create_harness(horizons=horizons).replay_events(generate_events(80), batch_size=500, until_ms=80 * DAY_MS)
    assert len(harness.output_lines) == 80 * (horizons.count(",") + 2)
    for message in harness.messages:
        assert_forecast_invariants(message)


def test_positive_share_uses_word_lists(create_harness):
    events = [
        make_effort("e", 0),
        make_response("e", 1, text="I love it"),
        make_response("e", 2, text="świetny"),
        make_response("e", 3),
    ]
    shares = [
        [message["positive_share"] for message in create_harness(**settings).process_batch(events, HOUR_MS)[:2]]
        for settings in ({}, {"positive_words": "świetny"})
    ]
    assert shares == [[None, 0.5], [None, 1]]
