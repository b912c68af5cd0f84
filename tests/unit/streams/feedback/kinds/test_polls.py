"""Count events, from the processor's input to its messages."""

import json

import numpy as np
import pytest

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, format_timestamp, parse_timestamp
from ripplecast.state.tables.kinds import KIND_MODEL_PREFIX, KIND_STATE_KEY, MAX_KIND_COUNT, PENDING_LABELS_KEY
from ripplecast.streams.feedback.queries.statistics import get_orphan_rejects
from ripplecast.streams.service.query_service import QueryService
from support.feedback import START_MS, make_effort, make_response, sort_by_time
from support.polls import HORIZONS, find_latest_count, generate_polls, index_polls, interpolate_count, make_poll

EVENTS = generate_polls(160)
LAUNCHES_MS, POLLS = index_polls(EVENTS)
END_MS = 10 * DAY_MS
SMALL_EVENTS = generate_polls(24, seed=1, day_count=2)


@pytest.fixture(scope="module")
def replayed(create_harness):
    return create_harness(horizons=HORIZONS).replay_events(EVENTS, until_ms=END_MS)


@pytest.fixture(scope="module")
def small_replay(create_harness):
    return create_harness(horizons=HORIZONS).replay_events(SMALL_EVENTS, until_ms=END_MS)


def replay(create_harness, events, **settings):
    return create_harness(horizons=HORIZONS, **settings).replay_events(sort_by_time(events), until_ms=END_MS)


def create_service(harness):
    return QueryService(harness.shard_reader, harness.settings)


def list_estimates(forecast):
    return [horizon["estimate"] for horizon in forecast["horizons"]]


def read_learned_tables(harness):
    tables = harness.store.read_prefix(KIND_MODEL_PREFIX)
    del tables[KIND_STATE_KEY.removeprefix(KIND_MODEL_PREFIX)]  # its dictionaries are in order of arrival
    return tables


def test_messages_show_the_latest_poll_and_interpolate_passed_horizons(replayed):
    first_poll_ms, exact_count, open_count = min(event["ts"] for event in EVENTS if "count" in event), 0, 0
    for message in replayed.messages:
        effort_id, as_of_ms = message["effort_id"], parse_timestamp(message["as_of"])
        assert ("kinds" in message) == (as_of_ms >= first_poll_ms)
        age_ms = as_of_ms - LAUNCHES_MS[effort_id]
        for kind, forecast in message.get("kinds", {}).items():
            polls = POLLS[effort_id][kind]
            assert forecast["observed"] == find_latest_count(polls, age_ms)
            for horizon in forecast["horizons"]:
                figures = [horizon["estimate"], horizon["mean"], *horizon["quantiles"].values()]
                if (expected := interpolate_count(polls, horizon["horizon_s"] * 1000, age_ms)) is None:
                    assert min(figures) >= forecast["observed"]
                    assert figures[2:] == sorted(figures[2:])
                    open_count += 1
                else:
                    assert figures == pytest.approx([expected] * len(figures), abs=0.501)
                    exact_count += 1
        assert message["observed"] == sum(forecast["observed"] for forecast in message.get("kinds", {}).values())
    assert min(exact_count, open_count) > 1000


def test_last_message_has_the_true_count_and_a_stopped_effort_is_censored(replayed):
    counts = create_service(replayed).get_history().counts
    final_counts, censored_count = dict(counts["effort_id", "at_43200"].rows()), 0
    all_messages = replayed.messages
    for effort_id, polls in POLLS.items():
        messages = [message for message in all_messages if message["effort_id"] == effort_id]
        assert [message["sequence"] for message in messages] == list(range(len(messages)))
        last, outcomes = messages[-1], [interpolate_count(kind_polls, 12 * HOUR_MS) for kind_polls in polls.values()]
        assert last["final"]
        if None in outcomes:
            assert final_counts[effort_id] is None
            assert last["horizons"][-1]["quantiles"]["0.95"] > last["observed"] > 0
            censored_count += 1
        else:
            assert list_estimates(last)[-1] == final_counts[effort_id] == pytest.approx(sum(outcomes), abs=1.01)
    assert censored_count > 10


def test_forecasts_are_calibrated_and_improve_with_age(replayed):
    errors, is_covered = {0: [], 3600: [], 14400: []}, []
    for message in replayed.messages[len(replayed.messages) // 2 :]:
        actual = interpolate_count(POLLS[message["effort_id"]]["like"], 12 * HOUR_MS)
        if actual is not None and message["age_s"] in errors:
            horizon = message["kinds"]["like"]["horizons"][-1]
            errors[message["age_s"]].append(np.log1p(horizon["estimate"]) - np.log1p(actual))
            is_covered.append(horizon["quantiles"]["0.1"] <= round(actual) <= horizon["quantiles"]["0.9"])
            assert not message["cold"]
    launch_error, early_error, late_error = (np.mean(np.square(values)) for values in errors.values())
    assert launch_error > 1.5 * early_error > 4 * late_error
    assert 0.7 < np.mean(is_covered) < 0.95


def test_forecast_depends_on_the_age_of_the_poll(create_harness):
    launch_ms = 9 * DAY_MS
    extra_events = [
        event
        for effort_id, age_ms in (("fast", 15 * MINUTE_MS), ("slow", 58 * MINUTE_MS))
        for event in (make_effort(effort_id, launch_ms), make_poll(effort_id, launch_ms + age_ms, 40))
    ]
    messages = replay(create_harness, EVENTS + extra_events).messages
    estimates = {
        message["effort_id"]: list_estimates(message["kinds"]["like"])[-1]
        for message in messages
        if message["age_s"] == 3600 and "kinds" in message
    }
    assert estimates["fast"] > 1.5 * estimates["slow"]


def test_blocks_order_and_restarts_change_no_message(create_harness, small_replay):
    harness = create_harness(horizons=HORIZONS)
    harness.replay_events(SMALL_EVENTS, batch_size=37, until_ms=END_MS, restart_after_batch=True)
    assert harness.output_lines == small_replay.output_lines


def test_cutting_off_the_future_changes_no_earlier_message(create_harness, replayed):
    cutoff_ms = 4 * DAY_MS
    earlier_events = [event for event in EVENTS if event["ts"] <= START_MS + cutoff_ms]
    lines = create_harness(horizons=HORIZONS).replay_events(earlier_events, until_ms=cutoff_ms).output_lines
    assert len(lines) > 200
    assert lines == [
        line for line in replayed.output_lines if parse_timestamp(json.loads(line)["as_of"]) <= START_MS + cutoff_ms
    ]


def test_late_polls_are_corrected_and_retraining_gives_the_ordered_model(create_harness, small_replay):
    rng, harness = np.random.default_rng(0), create_harness(horizons=HORIZONS)
    is_late = [not event["is_effort"] and index > 20 and rng.random() < 0.5 for index, event in enumerate(SMALL_EVENTS)]
    harness.replay_events(
        [event for event, late in zip(SMALL_EVENTS, is_late, strict=True) if not late], until_ms=END_MS
    )
    late_events = [event for event, late in zip(SMALL_EVENTS, is_late, strict=True) if late]
    assert {message["trigger"] for message in harness.process_batch(late_events[::-1], END_MS)} == {"correction"}
    assert harness.process_batch(late_events, END_MS) == []

    def read_known_counts(messages):
        last_messages = {message["effort_id"]: message for message in sorted(messages, key=lambda m: m["sequence"])}
        polls = index_polls(SMALL_EVENTS)[1]
        return {
            effort_id: (message["observed"], message["as_of"], list_estimates(message))
            for effort_id, message in last_messages.items()
            if interpolate_count(polls[effort_id]["like"], 12 * HOUR_MS) is not None
        }

    assert read_known_counts(harness.messages) == read_known_counts(small_replay.messages)
    assert harness.processor.is_retraining_due()
    assert read_learned_tables(harness) != read_learned_tables(small_replay)
    assert read_learned_tables(harness.retrain()) == read_learned_tables(small_replay)
    assert small_replay.store.get(PENDING_LABELS_KEY) is not None


def test_size_of_a_count_does_not_affect_storage_or_limit_the_forecast(create_harness, small_replay):
    events = generate_polls(24, seed=1, day_count=2, scale=10**8)
    harness = replay(create_harness, events)
    sizes = [sum(map(len, each.store.read_prefix(b"kinds/log/").values())) for each in (harness, small_replay)]
    assert sizes[0] == sizes[1]
    message = [message for message in harness.messages if message["age_s"] == 3600 and message["observed"] > 0][-1]
    actual = interpolate_count(index_polls(events)[1][message["effort_id"]]["like"], 4 * HOUR_MS)
    assert 2**32 < actual / 3 < list_estimates(message["kinds"]["like"])[1] < actual * 3


@pytest.mark.parametrize("batch_size", [1, 100])
def test_poll_replaces_the_events_of_its_kind_up_to_its_time(create_harness, batch_size):
    events = [
        make_effort("e", 0),
        *(make_response("e", minute * MINUTE_MS, kind="like") for minute in (1, 56, 57, 59, 100)),
        make_response("e", 2 * MINUTE_MS, kind="comment"),
        make_poll("e", 57 * MINUTE_MS, 10),
        make_poll("e", 5 * HOUR_MS, 8),
        make_poll("e", 12 * HOUR_MS, 20),
    ]
    harness = create_harness(horizons=HORIZONS).replay_events(sort_by_time(events), batch_size, until_ms=END_MS)
    last = harness.messages[-1]
    assert list_estimates(last["kinds"]["like"]) == [11, 12, 20]
    assert list_estimates(last) == [12, 13, 21]


def test_polls_wait_for_their_effort_and_follow_its_launch_time(create_harness):
    harness = create_harness(horizons=HORIZONS)
    polls = [make_poll("e", hours * HOUR_MS, 10 * hours, None) for hours in (1, 3, 6, 12, 13)]
    assert harness.process_batch([*polls, make_poll("unknown", 0, 5, None)], DAY_MS) == []
    assert list_estimates(harness.process_batch([make_effort("e", HOUR_MS)], DAY_MS)[-1]) == [20, 50, 130]
    backdated = harness.process_batch([make_effort("e", 0)], DAY_MS)[-1]
    assert list_estimates(backdated) == list_estimates(backdated["kinds"]["feedback"]) == [10, 40, 120]
    assert get_orphan_rejects(harness.shard_reader)["reason"].to_list() == [
        "effort_id: no effort 'unknown' is in the log"
    ]


def test_live_update_shows_a_poll_that_is_ahead_of_the_watermark(create_harness):
    harness = create_harness(horizons=HORIZONS)
    for minute, count in ((5, 120), (10, 480), (15, 470)):
        time_ms = minute * MINUTE_MS
        events = [make_effort("e", 0), make_poll("e", time_ms, count)]
        update = harness.process_batch(events, time_ms - 2 * MINUTE_MS, time_ms)[-1]
        assert (update["trigger"], update["as_of"]) == ("update", format_timestamp(START_MS + time_ms))
        assert update["observed"] == update["kinds"]["like"]["observed"] == count < list_estimates(update)[-1]


def test_polls_beyond_the_kind_limit_are_rejected_and_such_events_are_pooled(create_harness):
    events = [make_effort("e", 0), *(make_poll("e", 1 + index, 1, f"k{index}") for index in range(MAX_KIND_COUNT + 1))]
    harness = replay(create_harness, [*events, make_response("e", 100, kind="x"), make_response("e", 100, kind="y")])
    (reject,) = harness.rejects
    assert f"'k{MAX_KIND_COUNT}' is beyond the limit of {MAX_KIND_COUNT} kinds" in reject["reason"]
    last = harness.messages[-1]
    assert (last["observed"], last["kinds"]["other"]["observed"]) == (MAX_KIND_COUNT + 2, 2)


def test_feedback_kinds_setting_selects_polls(create_harness):
    events = [make_effort("e", 0), make_poll("e", 1, 7, "Like"), make_poll("e", 1, 1000, "view")]
    last = replay(create_harness, events, feedback_kinds=("like",)).messages[-1]
    assert (last["observed"], list(last["kinds"])) == (7, ["Like"])


def test_retention_deletes_the_polls_and_series_of_an_effort(create_harness):
    harness = replay(create_harness, SMALL_EVENTS, effort_retention_days=1)
    harness.apply_retention(END_MS)
    prefixes = {key.partition(b"/")[0] for key in harness.store.read_prefix(b"kinds/")}
    assert prefixes == {b"names", b"model"}
    assert not harness.store.read_prefix(b"alert/")
