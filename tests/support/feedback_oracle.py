"""A test oracle for the feedback tables: their stored and their expected contents, in one form that supports `==`."""

import math
from collections import Counter, defaultdict

import numpy as np

from ripplecast.core.ids import NULL_ID, hash_name
from ripplecast.core.records import encode_values
from ripplecast.core.time import DAY_MS
from ripplecast.state.tables.forecaster import CORRECTION_KEY, EXAMPLE_SEGMENT_KEY, STATISTICS_KEY
from ripplecast.streams.feedback.layout import load_layout
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.feedback.queries.statistics import get_feedback_counters
from ripplecast.streams.feedback.queries.users import load_reaction_sums
from ripplecast.streams.feedback.repository import ModelRepository

COUNTER_NAMES = ("counted", "after_last_horizon", "waiting_for_effort")


def read_stored_tables(shard_reader):
    """Read the tables of all shards. The result is complete once the watermark has passed the latest event."""
    history = load_history(shard_reader, forecasts=False)
    feedback = {effort_id: Counter() for effort_id in history.efforts["effort_id"]}
    for effort_id, user, delay_ms in history.feedback["effort_id", "user", "delay_ms"].rows():
        feedback[effort_id][user, delay_ms] += 1
    users = np.setdiff1d(history.feedback["user"].to_numpy(), np.array([NULL_ID], np.uint64))
    *user_sums, population_sums = sum(shard_reader.query_all_shards(load_reaction_sums, users)).tolist()
    counters = get_feedback_counters(shard_reader)
    return {
        "launch_times": dict(history.efforts["effort_id", "ts"].rows()),
        "feedback": feedback,
        "user_sums": {user: sums for user, sums in zip(users.tolist(), user_sums, strict=True) if any(sums)},
        "population_sums": population_sums,
        "counters": {name: counters[name] for name in COUNTER_NAMES},
    }


def compute_expected_tables(events, max_age_ms=7 * DAY_MS):
    """Compute the tables from deduplicated `events`, counting feedback up to `max_age_ms` after a launch.

    Each event is a dict with `type` or `is_effort`, `effort_id`, `ts` in milliseconds, and optionally `user_id`.
    """
    launch_times, responses = {}, []
    for event in events:
        effort_id = event["effort_id"]
        if event.get("is_effort") or event.get("type") == "effort":
            launch_times[effort_id] = min(event["ts"], launch_times.get(effort_id, math.inf))
        else:
            user = hash_name(user_id) if (user_id := event.get("user_id")) else NULL_ID
            responses.append((effort_id, user, event["ts"]))

    feedback = {effort_id: Counter() for effort_id in launch_times}
    first_delays_ms = {}
    counters = dict.fromkeys(COUNTER_NAMES, 0)
    for effort_id, user, time_ms in responses:
        if effort_id not in launch_times:
            counters["waiting_for_effort"] += 1
        elif (delay_ms := time_ms - launch_times[effort_id]) > max_age_ms:
            counters["after_last_horizon"] += 1
        else:
            counters["counted"] += 1
            feedback[effort_id][user, delay_ms] += 1
            first_delays_ms[effort_id, user] = min(delay_ms, first_delays_ms.get((effort_id, user), math.inf))

    reaction_times_ms = defaultdict(list)
    for (_, user), delay_ms in first_delays_ms.items():
        if user != NULL_ID and delay_ms >= 0:
            reaction_times_ms[user].append(max(delay_ms, 1000))
    user_sums = {user: _compute_gamma_sums(times_ms) for user, times_ms in reaction_times_ms.items()}
    return {
        "launch_times": launch_times,
        "feedback": feedback,
        "user_sums": user_sums,
        "population_sums": [sum(sums[column] for sums in user_sums.values()) for column in range(3)],
        "counters": counters,
    }


def _compute_gamma_sums(times_ms):
    return [len(times_ms), sum(times_ms), sum(round(math.log(time_ms / 1000) * 2**30) for time_ms in times_ms)]


def read_model(store):
    """Read everything that later forecasts depend on, without the order in which the model was stored."""
    layout = load_layout(store)
    model = ModelRepository(store, layout)
    efforts = {}
    for ids, scanned in layout.efforts.scan(store):
        records = scanned.copy()
        records.next_sequence = records.updated_at_ms = records.delivery_times_ms = 0
        efforts |= dict(zip(ids.tolist(), encode_values(records.array), strict=True))
    example_keys = [EXAMPLE_SEGMENT_KEY % segment for segment in range(model.state.example_segment_count)]
    examples = np.frombuffer(b"".join(map(store.get, example_keys)), layout.example_dtype)
    return {
        "efforts": efforts,
        **{prefix: store.read_prefix(prefix) for prefix in (b"trend/", b"effort/notes/")},
        **{key: store.get(key) for key in (STATISTICS_KEY, CORRECTION_KEY)},
        "hashed_weights": model.hashed_weights.tobytes(),
        "pending_examples": [examples[name].tobytes() for name in ("stage", "bin_counts", "prior_mean")],
        "schedule": (model.state.last_refit_ms, model.state.trained_example_count, model.state.scores),
    }


def assert_same_model(store, expected_store):
    """Assert that both stores hold the same model, byte for byte."""
    actual, expected = read_model(store), read_model(expected_store)
    different_parts = [name for name in expected if actual[name] != expected[name]]
    assert not different_parts, different_parts
