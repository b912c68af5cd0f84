"""Period selection, input validation and warnings of the fit."""

import pytest

from ripplecast.core.errors import InvalidInputError, SettingError
from ripplecast.core.time import DAY_MS
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.fit.job import fit_network_utility
from support.network_logs import PERIOD_BOUNDARIES_MS, PERIODS, START_MS, generate_random_log, open_processed_shards

VISITS, CLICKS = generate_random_log(0, user_count=60)
_, HISTORY_START_MS, TRAIN_START_MS, *_ = PERIOD_BOUNDARIES_MS


def fit_log(visits=VISITS, clicks=CLICKS, **settings):
    with open_processed_shards(visits, clicks) as reader:
        return fit_network_utility(reader, create_settings(**settings))


def map_fields(events, **transforms):
    return [event | {field: transform(event) for field, transform in transforms.items()} for event in events]


def scale_times(events, factor):
    return map_fields(events, ts=lambda event: START_MS + (event["ts"] - START_MS) * factor)


def has_note(utility, substring):
    return any(substring in note for note in utility.notes)


def test_fit_is_none_without_clicks():
    assert fit_log(clicks=[]) is None


def test_clicks_alone_give_ranker_and_no_weights():
    utility = fit_log(visits=[])
    assert (utility.categories, utility.ranker.ad_sets) == ([], ["x", "y", "z"])
    assert "has no visits or ties" in utility.notes[-1]


def test_short_log_is_split_proportionally_with_note():
    utility = fit_log()
    assert utility.periods == [f"{date}T00:00:00Z" for date in PERIODS.split(",")]
    assert has_note(utility, "split 2:1:1:1")


def test_rolling_periods_end_at_latest_day():
    utility = fit_log(scale_times(VISITS, 40), scale_times(CLICKS, 40))
    expected_dates = ["2024-02-20", "2024-04-20", "2024-05-20", "2024-06-19", "2024-07-19"]
    assert [timestamp[:10] for timestamp in utility.periods] == expected_dates
    assert not has_note(utility, "split")


def test_long_log_note_suggests_periods_that_cover_it():
    visits, clicks = scale_times(VISITS, 100), scale_times(CLICKS, 100)
    suggested_periods = fit_log(visits, clicks).notes[0].partition("--periods ")[2]
    assert (suggested_periods[:10], suggested_periods[-10:]) == ("2024-01-01", "2025-05-15")
    assert fit_log(visits, clicks, periods=suggested_periods).categories


def test_empty_rolling_periods_fall_back_to_proportional_split():
    visits, clicks = (
        map_fields(events, ts=lambda event: event["ts"] // DAY_MS * DAY_MS) for events in (VISITS, CLICKS)
    )
    utility = fit_log(scale_times(visits, 365), scale_times(clicks, 365))
    assert has_note(utility, "periods were empty")
    assert utility.categories


def test_log_with_only_ties_needs_no_graph_period():
    ties = [{"user_id": f"u{index}", "peer_id": f"u{index + 3}", "network": "friends"} for index in range(57)]
    utility = fit_log(ties)
    assert utility.periods[1] == "2024-01-01T00:00:00Z"
    assert [(network.name, network.edges) for network in utility.networks] == [("friends", 57)]


def test_checks_count_used_and_dropped_rows():
    utility = fit_log(periods=PERIODS, page_cap=6)
    visits = {(visit["network"], visit["page"], visit["user_id"]) for visit in VISITS if visit["ts"] < HISTORY_START_MS}
    over_cap = [visit for visit in visits if sum(other[:2] == visit[:2] for other in visits) > 6]
    clicks = [click for click in CLICKS if click["ts"] >= HISTORY_START_MS]
    assert (utility.checks.periods[0].rows, utility.checks.visits_over_cap) == (len(visits), len(over_cap))
    assert sum(period.rows for period in utility.checks.periods[1:]) == len(clicks)
    assert utility.checks.coverage == sum(bool(click["category"]) for click in clicks) / len(clicks)
    assert has_note(utility, "of the clicks have a category")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clicks": map_fields(CLICKS, user_id=lambda click: click["user_id"].upper())}, "share only 0 users"),
        ({"periods": PERIODS.replace("2024", "2023")}, "graph period, 2023-01-01.* has no visits"),
        ({"networks": "a,c"}, "called 'c'; the largest are"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        fit_log(**arguments)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"ad_set": "campaign"}, "has a campaign"),
        ({"visits": map_fields(VISITS, page=lambda visit: visit["user_id"])}, "no page has between 2 and 600"),
        ({"visits": VISITS[:1], "clicks": [CLICKS[0] | {"ts": VISITS[0]["ts"]}]}, "has no"),
        (
            {"visits": map_fields(VISITS, network=lambda visit: visit["user_id"][-1]), "method": "paper"},
            "every network",
        ),
    ],
)
def test_insufficient_data_gives_note_and_no_messages(arguments, reason):
    utility = fit_log(**arguments)
    assert reason in utility.notes[-1]
    assert utility.messages().is_empty()


def test_rare_category_gets_too_little_data_verdict():
    utility = fit_log(clicks=[*CLICKS, CLICKS[0] | {"category": "rare", "ts": TRAIN_START_MS}])
    assert {gain.verdict for gain in utility.categories[0].networks.values()} == {"too little data"}


def test_limits_keep_largest_networks_and_ad_sets_and_report_excluded():
    small_network = map_fields(VISITS[:99], network=lambda _: "small")
    visits = [*VISITS, *small_network, VISITS[0] | {"network": "edgeless", "ts": START_MS}]
    utility = fit_log(visits, max_networks=2, ad_set="domain", max_ad_sets=4)
    assert [network.name for network in utility.networks] == ["a", "b"]
    assert (len(utility.categories), utility.checks.ad_sets_left_out, utility.checks.networks_left_out) == (4, 5, 2)
    assert has_note(utility, "not small")
    assert has_note(utility, "period: edgeless")
    assert [network.name for network in fit_log(visits, networks="small").networks] == ["small"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("periods", "2024-01-01,2024-01-02"),
        ("periods", PERIODS.replace("01-06", "01-05")),
        ("periods", PERIODS + "T00:30"),
        ("periods", "a,b,c,d,e"),
        ("period_days", "60,30"),
        ("steps", "0"),
        ("steps", "many"),
        ("max_ad_sets", 100_000),
    ],
)
def test_invalid_setting_error_names_setting(name, value):
    with pytest.raises(SettingError, match=name):
        create_settings(**{name: value})
