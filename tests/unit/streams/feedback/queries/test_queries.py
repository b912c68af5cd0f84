"""Query results are consistent with the published forecasts."""

import msgspec
import pytest

from ripplecast.core.errors import InvalidInputError, NotFoundError
from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS
from ripplecast.streams.feedback.queries.brands import get_brand_report
from ripplecast.streams.feedback.queries.efforts import get_effort_report, list_live_efforts
from ripplecast.streams.feedback.queries.forecasts import Draft, Goal, forecast_draft, forecast_effort
from support.feedback import START_MS, generate_events, make_effort, make_response, sort_by_time

NOW_MS = 50 * DAY_MS
LIVE_EVENTS = [
    make_effort("live", NOW_MS - HOUR_MS, text="win today"),
    *(make_response("live", NOW_MS - index * MINUTE_MS, f"n{index}") for index in range(12)),
]


@pytest.fixture(scope="module")
def harness(create_harness):
    quiet_events = [make_effort("quiet", NOW_MS - 2 * HOUR_MS, "bolt", fans=1000)]
    return create_harness().replay_events(
        sort_by_time(generate_events(200) + LIVE_EVENTS + quiet_events), until_ms=NOW_MS
    )


def query_forecast(harness, subject, goal):
    if subject == "draft":
        return forecast_draft(harness.shard_reader, Draft("cove", "win today"), goal)
    return forecast_effort(harness.shard_reader, subject, goal)


def test_draft_forecast_equals_launch_checkpoint(create_harness):
    harness = create_harness().replay_events(generate_events(60), until_ms=NOW_MS)
    harness.process_batch([make_effort("warm-up", NOW_MS + 1, "bolt")], NOW_MS + 1)
    draft = forecast_draft(harness.shard_reader, Draft("acme", "win today", "photo", ts=START_MS + NOW_MS + 2)).forecast
    (launch,) = harness.process_batch(
        [make_effort("draft", NOW_MS + 2, text="win today", kind="photo", category="shops")], NOW_MS + 2
    )
    assert msgspec.to_builtins(draft) == launch
    assert forecast_draft(harness.shard_reader, Draft("unknown")).forecast.cold


def test_report_at_checkpoint_age_equals_published_checkpoint(harness):
    report = get_effort_report(harness.shard_reader, "live")
    published = [message for message in harness.messages if message["effort_id"] == "live"]
    assert msgspec.to_builtins(report.checkpoints) == published
    assert msgspec.to_builtins(report.forecast) == published[-1] | {"trigger": "update"}
    assert (report.observed, report.responders, report.viral_share) == (12, 12, 1)


@pytest.mark.parametrize("subject", ["draft", "live", "quiet"])
def test_probabilities_are_consistent_with_published_quantiles(harness, subject):
    for horizon in query_forecast(harness, subject, Goal()).forecast.horizons:
        assert query_forecast(harness, subject, Goal(None, horizon.horizon_s)).quantiles == horizon.quantiles
        for level, count in msgspec.to_builtins(horizon.quantiles).items():
            assert query_forecast(harness, subject, Goal(count, horizon.horizon_s)).chance >= 1 - float(level) - 1e-9
            assert (
                query_forecast(harness, subject, Goal(count + 1, horizon.horizon_s)).chance <= 1 - float(level) + 1e-9
            )


@pytest.mark.parametrize("subject", ["draft", "live"])
def test_time_to_reach_is_first_age_with_required_probability(harness, subject):
    ages_s = query_forecast(harness, subject, Goal(40)).time_to_reach_s
    assert ages_s["0.05"] is not None
    for level, age_s in ages_s.items():
        assert query_forecast(harness, subject, Goal(40, age_s - 1 if age_s else None)).chance < float(level)
        assert age_s is None or query_forecast(harness, subject, Goal(40, age_s)).chance >= float(level)


def test_past_ages_use_actual_counts(harness):
    assert set(query_forecast(harness, "live", Goal(3)).time_to_reach_s.values()) == {51 * 60}
    assert [query_forecast(harness, "live", Goal(3, age_s)).chance for age_s in (51 * 60 - 1, 51 * 60)] == [0, 1]
    finished = query_forecast(harness, effort_id := harness.messages[0]["effort_id"], Goal()).forecast
    assert [query_forecast(harness, effort_id, Goal(finished.observed + excess)).chance for excess in (0, 1)] == [1, 0]


def test_live_efforts_are_ranked_by_times_usual(harness):
    assert [report.effort_id for report in list_live_efforts(harness.shard_reader)] == ["live", "quiet"]
    assert len(list_live_efforts(harness.shard_reader, limit=1)) == 1


def test_brand_report_counts_efforts_and_estimates_prior(harness):
    acme, cove = (get_brand_report(harness.shard_reader, brand) for brand in ("acme", "cove"))
    launch_count = sum(message["brand_id"] == "acme" and not message["age_s"] for message in harness.messages)
    assert acme.efforts == acme.finished + 1 == launch_count
    assert acme.recent[0].effort_id == "live"
    assert 2 < cove.usual[-1].count / acme.usual[-1].count < 4


def test_reach_is_proportional_to_fan_count(create_harness):
    events = [
        make_effort("a", 0, fans=100),
        make_effort("b", 0, "bolt", fans=300),
        *(make_response("a", 1) for _ in range(8)),
    ]
    report = get_brand_report(create_harness().replay_events(events, until_ms=8 * DAY_MS).shard_reader, "bolt")
    assert (report.responses_per_fan, report.reach) == (0.02, 6)


@pytest.mark.parametrize(
    ("query", "arguments", "error_type", "pattern"),
    [
        (get_effort_report, ["unknown"], NotFoundError, "no effort 'unknown'"),
        (forecast_effort, ["unknown"], NotFoundError, "no effort 'unknown'"),
        (get_brand_report, ["unknown"], NotFoundError, "no brand 'unknown'"),
        (forecast_effort, ["live", Goal(5, 8 * 86_400)], InvalidInputError, "last horizon, 7d"),
        (forecast_effort, ["live", Goal(-1)], InvalidInputError, "at_least .* but is -1"),
        (forecast_draft, [Draft("acme", fans=-1)], InvalidInputError, "fans .* but is -1"),
        (forecast_draft, [Draft("acme", ts=10**18)], InvalidInputError, "between the years"),
    ],
)
def test_invalid_query_raises_specific_error(harness, query, arguments, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        query(harness.shard_reader, *arguments)
