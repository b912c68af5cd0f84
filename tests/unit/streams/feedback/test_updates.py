"""Forecast updates between checkpoints."""

import numpy as np

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from support.feedback import START_MS, assert_forecast_invariants, generate_events, make_effort, make_response

LATENESS_MS = 10 * SECOND_MS


def summarize_messages(messages):
    return [(message["trigger"], message["sequence"], message["observed"]) for message in messages]


def test_updates_precede_watermark_and_are_rate_limited(create_harness):
    harness = create_harness(update_interval_ms=100)

    def process_at(now_ms, *events):
        harness.restart()
        return summarize_messages(harness.process_batch(list(events), now_ms - LATENESS_MS, ingestion_time_ms=now_ms))

    assert process_at(0, make_effort("e", 0)) == [("update", 0, 0)]
    assert process_at(50, make_response("e", 40, "u")) == []
    assert process_at(99, make_response("e", 90, "v")) == []
    assert process_at(100) == [("update", 1, 2)]
    assert process_at(1000) == []
    assert process_at(LATENESS_MS) == [("checkpoint", 2, 0), ("update", 3, 2)]
    assert process_at(10 * MINUTE_MS + LATENESS_MS) == [("checkpoint", 4, 2)]
    assert process_at(HOUR_MS + 5, make_response("e", HOUR_MS + 1)) == [("update", 5, 3)]
    assert [horizon["estimate"] for horizon in harness.messages[-1]["horizons"][:2]] == [2, 2]
    assert harness.messages[-1]["as_of"] == "2024-01-01T01:00:00.001Z"


def test_finished_efforts_and_backlogs_produce_no_updates(create_harness):
    harness = create_harness()
    harness.process_batch([make_effort("finished", 0)], 8 * DAY_MS, ingestion_time_ms=100 * DAY_MS)
    backlog = [make_response("finished", DAY_MS), make_effort("ahead", 9 * DAY_MS)]
    messages = harness.process_batch(backlog, 8 * DAY_MS, ingestion_time_ms=100 * DAY_MS + SECOND_MS)
    assert summarize_messages(messages) == [("correction", 7, 1)]
    burst = [make_effort("e", 8 * DAY_MS + 1), *(make_response("e", 8 * DAY_MS + 2) for _ in range(3000))]
    assert harness.process_batch(burst, 8 * DAY_MS, ingestion_time_ms=100 * DAY_MS + 2 * SECOND_MS) == []
    messages = harness.process_batch([], 8 * DAY_MS, ingestion_time_ms=100 * DAY_MS + 3 * SECOND_MS)
    assert summarize_messages(messages) == [("update", 0, 3000)]


def test_updates_are_valid_calibrated_and_deterministic_across_restarts(create_harness):
    events, uninterrupted, restarted = generate_events(200), create_harness(), create_harness()
    for start in range(0, len(events), 80):
        batch = events[start : start + 80]
        for harness in (uninterrupted, restarted):
            harness.process_batch(
                batch, batch[-1]["ts"] - START_MS - LATENESS_MS, ingestion_time_ms=batch[-1]["ts"] - START_MS
            )
        restarted.restart()
    assert uninterrupted.output_lines == restarted.output_lines
    final_counts = {message["effort_id"]: message["observed"] for message in uninterrupted.messages if message["final"]}
    updates = [message for message in uninterrupted.messages if message["trigger"] == "update"]
    for message in updates:
        assert_forecast_invariants(message)
    intervals = [
        (final_counts.get(message["effort_id"]), message["horizons"][-1]["quantiles"])
        for message in updates
        if not message["cold"]
    ]
    is_covered = [quantiles["0.1"] <= count <= quantiles["0.9"] for count, quantiles in intervals if count is not None]
    assert 0.75 < np.mean(is_covered) < 0.97
