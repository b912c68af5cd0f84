"""Forecasts for logs with zero variance, a level shift or no events."""

import pytest

from ripplecast.core.time import HOUR_MS, MINUTE_MS
from ripplecast.streams.feedback.queries.efforts import list_live_efforts
from ripplecast.streams.feedback.queries.forecasts import Draft, Goal, forecast_draft
from support.feedback import assert_forecast_invariants, make_effort, make_response

pytestmark = pytest.mark.filterwarnings("error")


def generate_constant_events(response_count, first_index=0, effort_count=150, **fields):
    """Generate an effort every four hours, each with `response_count` responses at an age of one minute."""
    events = []
    for index in range(first_index, first_index + effort_count):
        events.append(make_effort(f"e{index}", index * 4 * HOUR_MS, **fields))
        events += [
            make_response(f"e{index}", index * 4 * HOUR_MS + MINUTE_MS, f"u{user}") for user in range(response_count)
        ]
    return events


def get_last_launch_forecast(harness):
    return next(message for message in reversed(harness.messages) if message["age_s"] == 0)["horizons"][-1]


@pytest.mark.parametrize(("response_count", "fans"), [(0, None), (1, 0), (200, 2**62)])
def test_constant_count_is_learned(create_harness, response_count, fans):
    harness = create_harness().replay_events(generate_constant_events(response_count, fans=fans))
    for message in harness.messages:
        assert_forecast_invariants(message)
    forecast = get_last_launch_forecast(harness)
    assert forecast["estimate"] == pytest.approx(response_count, rel=0.01, abs=0.02)
    # The residual scale has a lower bound, so the quantiles never converge to one value.
    assert list(forecast["quantiles"].values()) == pytest.approx([response_count] * 7, rel=0.2)


@pytest.mark.parametrize(("count_before", "count_after"), [(0, 100), (100, 2)])
def test_forecast_adapts_to_level_shift(create_harness, count_before, count_after):
    harness = create_harness().replay_events(
        generate_constant_events(count_before) + generate_constant_events(count_after, first_index=150)
    )
    assert 0.7 < (1 + get_last_launch_forecast(harness)["estimate"]) / (1 + count_after) < 1.4


def test_empty_shard_and_simultaneous_launches(create_harness):
    harness = create_harness()
    assert list_live_efforts(harness.shard_reader) == []
    assert forecast_draft(harness.shard_reader, Draft("acme"), Goal(1, 0)).forecast.cold
    assert len(harness.process_batch([make_effort(f"e{index}", 0) for index in range(2100)], 0)) == 2100
    assert len(harness.process_batch([], HOUR_MS)) == 4200
    assert len(list_live_efforts(harness.shard_reader, 10)) == 10
