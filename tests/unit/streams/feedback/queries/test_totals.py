from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.core.time import DAY_MS, HOUR_MS
from ripplecast.streams.service.query_service import QueryService
from support.feedback import START_MS
from support.polls import HORIZONS, find_latest_count, generate_polls, index_polls, interpolate_count

EVENTS = generate_polls(80, day_count=4)
CUTOFF_MS = 3 * DAY_MS + 8 * HOUR_MS
ZONES = {"acme": ZoneInfo("Asia/Tokyo"), "bolt": ZoneInfo("UTC")}


@pytest.fixture(scope="module")
def service(create_harness):
    harness = create_harness(horizons=HORIZONS, brand_timezones=("acme=Asia/Tokyo",))
    harness.replay_events([event for event in EVENTS if event["ts"] <= START_MS + CUTOFF_MS], until_ms=CUTOFF_MS)
    return QueryService(harness.shard_reader, harness.settings)


def test_totals_add_up_the_efforts_of_each_brand_and_local_day(service):
    expected, polls = {}, index_polls(EVENTS)[1]
    for event in EVENTS:
        if event["is_effort"] and (age_ms := START_MS + CUTOFF_MS - event["ts"]) >= 0:
            day = datetime.fromtimestamp(event["ts"] / 1000, ZONES[event["brand_id"]]).date().isoformat()
            kind_polls = polls[event["effort_id"]]["like"]
            forecast = service.get_effort(event["effort_id"]).forecast
            assert forecast.kinds["like"].observed == find_latest_count(kind_polls, forecast.age_s * 1000)
            expected.setdefault((event["brand_id"], day), Counter()).update(
                efforts=1,
                unfinished=interpolate_count(kind_polls, 12 * HOUR_MS, age_ms) is None,
                observed=min(forecast.kinds["like"].observed, forecast.kinds["like"].horizons[-1].quantiles.p95),
                mean=forecast.kinds["like"].horizons[-1].mean,
            )
    rows = service.get_totals(feedback_kind="like").to_dicts()
    assert [(row["brand_id"], row["day"]) for row in rows] == sorted(
        sorted(expected), key=lambda key: key[1], reverse=True
    )
    for row in rows:
        figures = expected[row["brand_id"], row["day"]]
        assert {name: row[name] for name in figures} == pytest.approx(dict(figures), abs=0.2)
        assert row["low"] <= row["mean"] <= row["high"]
        assert (row["low"] < row["high"]) == bool(row["unfinished"])


def test_filters_select_whole_days_and_change_no_figure(service):
    totals = service.get_totals()
    selected = service.get_totals("acme", since="2024-01-02T15:00Z", until="2024-01-04")
    assert selected["day"].to_list() == ["2024-01-03", "2024-01-02"]
    assert selected.equals(totals.join(selected, on=["brand_id", "day"], how="semi", maintain_order="left"))
    assert service.get_totals("unknown").is_empty()
    with pytest.raises(InvalidInputError, match="earlier day"):
        service.get_totals(since="2024-01-03", until="2024-01-03")
