"""A retraining gives the model of an ordered replay, in the background or at once, and starts by itself."""

import numpy as np
import pytest

from ripplecast.core.ids import hash_name
from ripplecast.core.time import DAY_MS, MINUTE_MS
from ripplecast.state.tables.retraining import load_retraining_state, request_rebuild
from ripplecast.state.tables.shard import save_settings
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.feedback.queries.statistics import get_feedback_counters
from support.feedback import START_MS, generate_events, make_effort, make_response, sort_by_time
from support.feedback_oracle import assert_same_model, read_stored_tables

NOW_MS = 21 * DAY_MS
EVENTS = [event for event in generate_events(120, day_count=20) if event["ts"] < START_MS + NOW_MS]


@pytest.fixture(scope="module")
def reference(create_harness):
    return create_harness().replay_events(EVENTS, until_ms=NOW_MS)


def backfill_events(harness):
    """Deliver `EVENTS` newest first, behind the watermark."""
    harness.process_batch([], NOW_MS, NOW_MS)
    for stop in range(len(EVENTS), 0, -700):
        harness.process_batch(EVENTS[max(stop - 700, 0) : stop], NOW_MS, NOW_MS)
    return harness


def test_retraining_after_a_backfill_equals_the_ordered_replay(create_harness, reference):
    harness = backfill_events(create_harness())
    assert harness.processor.is_retraining_due()
    harness.processor.finish_retraining()
    assert_same_model(harness.store, reference.store)
    assert load_history(harness.shard_reader).forecasts.equals(load_history(reference.shard_reader).forecasts)
    assert not list(harness.store.scan(b"shadow/"))


def test_background_retraining_survives_restarts_while_updates_continue(create_harness):
    uninterrupted, restarted = backfill_events(create_harness()), backfill_events(create_harness())
    live_events, running_count = [], 0
    for now_ms in range(NOW_MS + 5000, NOW_MS + 8000, 200):
        events = [make_response("live", now_ms, "u1") if live_events else make_effort("live", now_ms)]
        events += [make_effort(f"new-{now_ms}", now_ms - 100)]
        live_events += events
        for harness in (uninterrupted, restarted):
            messages = harness.process_batch(events, now_ms - 50, now_ms)
            assert [m["observed"] for m in messages if m["effort_id"] == "live"][-1] == len(live_events) // 2 - 1
        restarted.restart()
        running_count += load_retraining_state(restarted.store).is_running
    assert running_count >= 3
    assert load_retraining_state(restarted.store).completed_count == 1
    assert restarted.output_lines == uninterrupted.output_lines
    assert dict(restarted.store.scan(b"")) == dict(uninterrupted.store.scan(b""))
    restarted.process_batch([], NOW_MS + MINUTE_MS)
    expected = create_harness().replay_events(sort_by_time(EVENTS + live_events), until_ms=NOW_MS + MINUTE_MS)
    assert_same_model(restarted.store, expected.store)


def test_erasure_during_a_retraining_leaves_no_trace(create_harness):
    harness = backfill_events(create_harness())
    for now_ms in (NOW_MS + 5000, NOW_MS + 5200):
        harness.process_batch([], NOW_MS, now_ms)
    user = hash_name("u1").to_bytes(8, "little")
    assert any(user in value for _, value in harness.store.scan(b"shadow/"))
    harness.erase_user(hash_name("u1"))
    assert not any(user in value or user[::-1] in key for key, value in harness.store.scan(b""))


def test_one_straggler_is_corrected_without_a_retraining(create_harness):
    harness = create_harness().replay_events(EVENTS, until_ms=NOW_MS)
    effort = next(event for event in EVENTS if event["is_effort"])
    straggler = make_response(effort["effort_id"], effort["ts"] - START_MS + DAY_MS)
    assert [message["trigger"] for message in harness.process_batch([straggler], NOW_MS)] == ["correction"]
    assert not harness.processor.is_retraining_due()


@pytest.mark.parametrize("changes", [{"horizons": "30min,6h,1d"}, {"feedback_kinds": "comment"}])
def test_rebuild_applies_changed_settings_and_keeps_sequences_rising(create_harness, changes):
    kinds = np.random.default_rng(0).choice(["Comment", "like"], len(EVENTS))
    events = [
        event if event["is_effort"] else event | {"kind": kind} for event, kind in zip(EVENTS, kinds, strict=True)
    ]
    harness, expected = create_harness(), create_harness(**changes)
    for instance in (harness, expected):
        instance.process_batch(events, 15 * DAY_MS)
    harness.settings = create_settings(**changes)
    save_settings(harness.store, harness.settings.get_model_settings())
    request_rebuild(harness.store, "settings")
    harness.store.commit()
    harness.restart()
    harness.processor.finish_retraining(only_rebuild=True)
    for instance in (harness, expected):
        instance.process_batch([], NOW_MS)
    assert_same_model(harness.store, expected.store)
    assert read_stored_tables(harness.shard_reader) == read_stored_tables(expected.shard_reader)
    counters = [get_feedback_counters(instance.shard_reader) for instance in (harness, expected)]
    assert counters[0]["left_out_by_settings"] == counters[1]["left_out_by_settings"]
    sequences = {}
    for message in harness.messages:
        assert message["sequence"] == sequences.get(message["effort_id"], -1) + 1
        sequences[message["effort_id"]] = message["sequence"]
