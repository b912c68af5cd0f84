"""The forecast of each kind, from individual events."""

import json
from collections import Counter

import msgspec
import numpy as np
import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, parse_timestamp
from ripplecast.streams.service.query_service import QueryService
from support.feedback import START_MS, assert_forecast_invariants, make_effort, make_response, sort_by_time
from support.polls import HORIZONS

END_MS = 12 * DAY_MS


def generate_kind_events(effort_count, day_count):
    """Likes come at once and shares after an hour, so only the likes predict an effort's shares at that age."""
    rng, events = np.random.default_rng(0), []
    for index in range(effort_count):
        launch_ms, appeal = int(rng.integers(day_count * 1440)) * MINUTE_MS, rng.lognormal(0, 0.9)
        events.append(make_effort(f"e{index}", launch_ms))
        for kind, rate, minutes in (("like", 20, (1, 50)), ("share", 8, (70, 700))):
            delays_ms = rng.integers(*minutes, rng.poisson(rate * appeal)) * MINUTE_MS
            events += [make_response(f"e{index}", launch_ms + int(delay_ms), kind=kind) for delay_ms in delays_ms]
    return sort_by_time(events)


EVENTS = generate_kind_events(200, 10)
FINAL_COUNTS = Counter((event["effort_id"], event["kind"]) for event in EVENTS if not event["is_effort"])


@pytest.fixture(scope="module")
def replayed(create_harness):
    return create_harness(horizons=HORIZONS).replay_events(EVENTS, until_ms=END_MS)


@pytest.fixture(scope="module")
def service(replayed):
    return QueryService(replayed.shard_reader, replayed.settings)


def test_kinds_appear_with_the_second_kind_and_add_up_to_the_total(replayed):
    first_share_ms = min(event["ts"] for event in EVENTS if event.get("kind") == "share")
    for message in replayed.messages:
        assert ("kinds" in message) == (parse_timestamp(message["as_of"]) >= first_share_ms)
        for kind, forecast in message.get("kinds", {}).items():
            assert_forecast_invariants(message | forecast)
            assert not message["final"] or forecast["observed"] == FINAL_COUNTS[message["effort_id"], kind]
        if "kinds" in message:
            assert sum(forecast["observed"] for forecast in message["kinds"].values()) == message["observed"]


def test_other_kinds_are_inputs(service):
    score = service.get_score(since="2024-01-06", feedback_kind="share")
    errors = {row.age_s: row.error for row in score.accuracy if row.horizon_s == 43_200}
    assert errors[3600] < 0.4 * errors[0]


def test_kinds_change_no_total_and_one_kind_stores_no_series(create_harness, replayed):
    events = [event if event["is_effort"] else event | {"kind": "like"} for event in EVENTS]
    harness = create_harness(horizons=HORIZONS).replay_events(events, until_ms=END_MS)
    assert harness.messages == [
        {name: value for name, value in message.items() if name != "kinds"} for message in replayed.messages
    ]
    assert set(harness.store.read_prefix(b"kinds/")) == {b"names", b"model/state"}


def test_blocks_and_restarts_change_no_message(create_harness):
    events = generate_kind_events(16, 2)
    whole = create_harness(horizons=HORIZONS).replay_events(events, until_ms=END_MS)
    split = create_harness(horizons=HORIZONS).replay_events(events, 17, until_ms=END_MS, restart_after_batch=True)
    assert split.output_lines == whole.output_lines


def test_retraction_lowers_its_kind(create_harness):
    harness = create_harness(horizons=HORIZONS)
    responses = [make_response("e", index, kind=kind, event_id=f"r{index}") for index, kind in enumerate("aabb")]
    harness.process_batch([make_effort("e", 0), *responses, make_response("e", 3 * HOUR_MS, kind="b")], 2 * HOUR_MS)
    (correction,) = harness.process_batch([responses[2] | {"deleted": True}], 2 * HOUR_MS)
    assert {kind: forecast["observed"] for kind, forecast in correction["kinds"].items()} == {"a": 2, "b": 2}


def test_queries_agree_with_the_messages(replayed, service):
    messages = [message for message in replayed.messages if message["effort_id"] == "e7"]
    report = service.get_effort("e7")
    assert json.loads(msgspec.json.encode(report.checkpoints)) == messages
    assert json.loads(msgspec.json.encode(report.forecast.kinds)) == messages[-1]["kinds"]
    assert service.list_kinds() == list(service.get_brand("acme").usual_by_kind) == ["like", "share"]
    share_count = FINAL_COUNTS["e7", "share"]
    assert service.forecast_effort("e7", share_count, feedback_kind="SHARE").chance == 1
    assert service.forecast_effort("e7", share_count + 1, feedback_kind="share").chance == 0
    assert service.forecast_effort("e7", 1, 3600, feedback_kind="share").chance == 0


def test_draft_gets_the_forecast_of_its_launch_checkpoint(create_harness):
    harness = create_harness(horizons=HORIZONS).replay_events(generate_kind_events(16, 2), until_ms=END_MS)
    answer = QueryService(harness.shard_reader, harness.settings).forecast_draft("acme", feedback_kind="share")
    assert answer.quantiles == answer.forecast.kinds["share"].horizons[-1].quantiles
    assert parse_timestamp(answer.forecast.as_of) == START_MS + END_MS
    assert answer.forecast.kinds["like"].horizons[0].estimate > 10 * answer.forecast.kinds["share"].horizons[0].estimate


def test_advice_and_unknown_kind(service):
    assert service.get_advice(feedback_kind="share").efforts == 200
    with pytest.raises(InvalidInputError, match="'view'; the kinds are 'like', 'share'"):
        service.get_score(feedback_kind="view")
