"""Late feedback corrects the published counts and the trends."""

import numpy as np
import pytest

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from ripplecast.streams.feedback.layout import load_layout
from support.feedback import assert_forecast_invariants, make_effort, make_response, sort_by_time


def read_moving_averages(harness):
    ((_, trends),) = load_layout(harness.store).trends.scan(harness.store)
    return np.array([trends.slow_means, trends.slow_mean_squares, trends.fast_means])


def test_correction_shows_every_passed_horizon_also_after_the_last(create_harness):
    harness = create_harness(horizons="10min,1h,1d")
    harness.process_batch([make_effort("e", 0), make_response("e", MINUTE_MS)], 2 * HOUR_MS)
    (live,) = harness.process_batch([make_response("e", 30 * MINUTE_MS)], 2 * HOUR_MS)
    assert harness.process_batch([make_response("e", 90 * MINUTE_MS)], 2 * HOUR_MS) == []
    harness.process_batch([], 2 * DAY_MS)
    (final,) = harness.process_batch([make_response("e", 2 * MINUTE_MS)], 2 * DAY_MS)
    summaries = [
        (m["trigger"], m["sequence"], m["final"], [horizon["estimate"] for horizon in m["horizons"][:2]], m["observed"])
        for m in (live, final)
    ]
    assert summaries == [("correction", 3, False, [1, 2], 2), ("correction", 5, True, [2, 3], 4)]
    assert_forecast_invariants(live)
    assert_forecast_invariants(final)


def test_burst_of_late_blocks_gives_one_correction_a_second(create_harness):
    harness = create_harness()
    harness.process_batch([make_effort("e", 0)], 8 * DAY_MS, 8 * DAY_MS)
    for index in range(1, 31):
        harness.restart()
        harness.process_batch([make_response("e", index)], 8 * DAY_MS, 8 * DAY_MS + 40 * index)
    harness.process_batch([], 8 * DAY_MS, 8 * DAY_MS + 3 * SECOND_MS)
    assert [message["observed"] for message in harness.messages if message["trigger"] == "correction"] == [1, 26, 30]


@pytest.mark.parametrize("effort_count", [5, 150])
def test_corrected_trends_equal_those_of_on_time_delivery_without_a_retraining(create_harness, effort_count):
    efforts = [make_effort(f"e{index}", index * HOUR_MS, f"brand{index % 2}") for index in range(effort_count)]
    responses = [
        make_response(f"e{index}", index * HOUR_MS + (n + 1) * 12 * SECOND_MS)
        for index in range(0, effort_count, 1 + effort_count // 20)
        for n in range(40)
    ]
    on_time, late = create_harness(horizons="10min,8h"), create_harness(horizons="10min,8h")
    on_time.process_batch(sort_by_time(efforts + responses), effort_count * HOUR_MS)
    late.process_batch(efforts, effort_count * HOUR_MS)
    assert not read_moving_averages(late).any()
    late.process_batch(responses, effort_count * HOUR_MS)
    np.testing.assert_allclose(read_moving_averages(late), read_moving_averages(on_time), atol=1e-9)
