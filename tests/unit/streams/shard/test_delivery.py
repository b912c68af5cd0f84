"""Whatever the delivery, each effort ends with its true counts, and the model converges to an ordered replay's."""

from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from ripplecast.streams.feedback.queries.efforts import get_effort_report
from ripplecast.streams.feedback.queries.event_time import get_event_time_status
from support.delivery import index_last_messages, open_journal_harness
from support.feedback import (
    START_MS,
    FeedbackHarness,
    assert_forecast_invariants,
    generate_events,
    make_effort,
    make_response,
)
from support.feedback_oracle import assert_same_model, compute_expected_tables, read_stored_tables

HORIZONS, HORIZONS_MS = "10min,2h,1d", (10 * MINUTE_MS, 2 * HOUR_MS, DAY_MS)
END_MS = 12 * DAY_MS


def add_disorder(events, rng):
    """Return the events that remain after some retractions, and everything to send: those, repeats and retractions."""
    events = [event | {"event_id": f"id{index}"} for index, event in enumerate(events)]
    efforts, responses = ([event for event in events if event["is_effort"] == flag] for flag in (True, False))
    deleted = [efforts[rng.integers(len(efforts))], *rng.choice(responses, 15, replace=False)]
    remaining = [event for event in events if event not in deleted and event["effort_id"] != deleted[0]["effort_id"]]
    retractions = [event | {"deleted": True, "ts": event["ts"] + int(rng.integers(DAY_MS))} for event in deleted]
    updates = [event | {"ts": event["ts"] + HOUR_MS, "event_id": None, "fans": 9} for event in rng.choice(efforts, 5)]
    return remaining, [*events, *rng.choice(events, len(events) // 10), *retractions, *updates]


def schedule_deliveries(events, rng):
    """Group `events` by delivery time, with polls, skew, stragglers, fast clocks, an outage and a backfill."""
    poll_interval_ms, outage_start_ms = int(rng.choice([2, 3])) * HOUR_MS, rng.integers(2 * DAY_MS, 4 * DAY_MS)
    deliveries = defaultdict(list)
    for event in events:
        time_ms, partition = event["ts"] - START_MS, int(rng.integers(3))
        time_ms += rng.choice([0, rng.exponential(12 * HOUR_MS), -50 * MINUTE_MS], p=[0.92, 0.04, 0.04])
        time_ms += (partition == 2) * 40 * MINUTE_MS
        if outage_start_ms <= time_ms < outage_start_ms + 12 * HOUR_MS:
            time_ms = outage_start_ms + 12 * HOUR_MS
        if time_ms < DAY_MS:  # the first day is backfilled, newest first
            time_ms = 6 * DAY_MS - time_ms / 3
        deliveries[min(int(time_ms // poll_interval_ms + 1) * poll_interval_ms, END_MS - 2 * DAY_MS)].append(
            event | {"partition": partition}
        )
    return [(time_ms, list(rng.permutation(events))) for time_ms, events in sorted(deliveries.items())]


@pytest.mark.parametrize("seed", range(4))
def test_disordered_delivery_converges_to_the_ordered_replay(tmp_path, seed):
    rng = np.random.default_rng(seed)
    remaining, sent = add_disorder(generate_events(40, seed, day_count=5), rng)
    with (
        open_journal_harness(tmp_path / "live", partition_count=3, horizons=HORIZONS, max_lateness_s=14_400) as harness,
        closing((reference := FeedbackHarness(tmp_path / "ordered", horizons=HORIZONS)).store),
    ):
        for time_ms, events in schedule_deliveries(sent, rng):
            harness.deliver_events(events, time_ms)
            if rng.random() < 0.1:
                harness.restart()
        harness.deliver_events([], END_MS)

        expected, last_messages = compute_expected_tables(remaining, DAY_MS), index_last_messages(harness.messages)
        for effort_id, feedback in expected["feedback"].items():
            message = last_messages.pop(effort_id)
            counts = [sum(delay_ms <= age_ms for _, delay_ms in feedback.elements()) for age_ms in HORIZONS_MS]
            assert (message["final"], [horizon["estimate"] for horizon in message["horizons"]]) == (True, counts)
            sequences = [message["sequence"] for message in harness.messages if message["effort_id"] == effort_id]
            assert sequences == list(range(len(sequences)))
        assert all(message["deleted"] for message in last_messages.values())
        for message in harness.messages:
            if "deleted" not in message:
                assert_forecast_invariants(message)
        actual = read_stored_tables(harness.shard_reader)
        assert actual | {"counters": actual["counters"]["counted"]} == expected | {
            "counters": expected["counters"]["counted"]
        }

        assert get_event_time_status(harness.shard_reader).retrainings > 0
        harness.shard.processor.request_retraining()
        harness.shard.processor.finish_retraining()
        reference.replay_events(remaining, until_ms=harness.shard.record.watermark.time_ms - START_MS)
        assert_same_model(harness.shard.store, reference.store)


def test_regularly_late_feedback_is_corrected_and_then_awaited(tmp_path):
    """Each post gets 40 comments in 8 minutes, which arrive together 3 minutes after its 10-minute checkpoint."""
    with open_journal_harness(tmp_path) as harness:
        for index in range(5):
            launch_ms, effort_id = index * HOUR_MS, f"e{index}"
            harness.deliver_events([make_effort(effort_id, launch_ms)], launch_ms)
            comments = [make_response(effort_id, launch_ms + 12 * SECOND_MS * (n + 1), f"u{n}") for n in range(40)]
            harness.deliver_events(comments, launch_ms + 13 * MINUTE_MS)
            harness.deliver_events([], launch_ms + 30 * MINUTE_MS)
        messages = harness.messages
        assert [m["observed"] for m in messages if (m["trigger"], m["age_s"]) == ("checkpoint", 600)] == [
            0,
            0,
            0,
            40,
            40,
        ]
        assert [m["horizons"][0]["estimate"] for m in messages if m["trigger"] == "correction"] == [40, 40, 40]
        status = get_event_time_status(harness.shard_reader)
        assert (status.corrections, 768 <= status.hold_s < 1000) == (3, True)
        assert "checkpoints wait" in status.list_notes(10)[0]


def test_on_time_feed_waits_only_for_lateness(tmp_path):
    with open_journal_harness(tmp_path, horizons="1min") as harness:
        harness.process_block([make_effort("e", 0)], 0)
        for now_ms in range(SECOND_MS, 72 * SECOND_MS, SECOND_MS):
            harness.process_block([make_response("e", now_ms - 300)], now_ms)
        assert harness.messages[-1]["final"]
        assert harness.shard.record.watermark.time_ms == START_MS + 71_000 - 300 - 10_001


def test_response_from_a_fast_clock_moves_no_age(tmp_path):
    forecasts = []
    for skew_ms in (0, 50 * MINUTE_MS):
        with open_journal_harness(tmp_path / str(skew_ms)) as harness:
            harness.process_block([make_effort("e", 0), *(make_response("e", n, f"u{n}") for n in range(20))], 4000)
            (update,) = harness.process_block([make_response("e", 5000 + skew_ms, "fast")], 5000)
            assert get_effort_report(harness.shard_reader, "e").forecast.age_s == 5
            forecasts.append(update)
    assert (forecasts[1]["age_s"], forecasts[1]["observed"]) == (5, 21)
    assert forecasts[1] == forecasts[0]


@pytest.mark.parametrize("is_polled", [True, False])
def test_nowcast_adds_only_the_feedback_that_is_typically_missing(tmp_path, is_polled):
    """One response every 10 s, either polled every 5 minutes or each 0 to 10 minutes late."""
    rng, times_ms = np.random.default_rng(0), np.arange(0, 50 * MINUTE_MS, 10 * SECOND_MS)
    delays_ms = -times_ms % (5 * MINUTE_MS) if is_polled else rng.integers(21, size=len(times_ms)) * 30 * SECOND_MS
    estimates = []
    for name, arrivals_ms in {"on-time": times_ms, "late": times_ms + delays_ms}.items():
        arrivals_ms = -(-arrivals_ms // MINUTE_MS) * MINUTE_MS
        with open_journal_harness(tmp_path / name, horizons="1h") as harness:
            for now_ms in range(0, 46 * MINUTE_MS, MINUTE_MS):
                events = [make_effort(effort_id, 0) for effort_id in ["e"] if not now_ms]
                events += [make_response("e", int(time_ms)) for time_ms in times_ms[arrivals_ms == now_ms]]
                harness.process_block(events, now_ms)
            estimates.append((harness.messages[-1]["observed"], harness.messages[-1]["horizons"][0]["estimate"]))
    (true_count, expected_estimate), (observed, estimate) = estimates
    assert observed == true_count if is_polled else observed < 0.92 * true_count
    assert estimate == pytest.approx(expected_estimate, rel=0.04)
