"""Totals, alerts, activity and the forecast of each kind."""

import json
from collections import Counter
from datetime import datetime

import polars as pl
import pytest
from playwright.sync_api import expect

from support.browser import download_csv, query_api, read_table
from support.dashboard import MARKUP

pytestmark = pytest.mark.browser
BRAND_ID = f"{MARKUP}birch"


def test_totals_match_api_for_selected_brand_and_kind(page, page_url, server_url):
    page.goto(f"{page_url}#totals")
    page.get_by_role("combobox", name="Brand").select_option(label=BRAND_ID)
    page.get_by_role("combobox", name="Kind of feedback").select_option("comment")
    page.reload()
    expected = query_api(page, server_url, "totals", brand_id=BRAND_ID, feedback_kind="comment")
    assert [(row[0], int(row[3].replace(",", ""))) for row in read_table(page, "Totals by brand and day")] == [
        (row["day"], row["observed"]) for row in expected[:12]
    ]
    rows = download_csv(page, page.get_by_role("button", name="Download CSV"))
    assert [float(row["mean"]) for row in rows] == [row["mean"] for row in expected] != []


def test_alert_links_to_its_post(page, page_url, output_directory):
    latest = json.loads((output_directory / "alerts.jsonl").read_text().splitlines()[-1])
    page.goto(f"{page_url}#totals")
    page.get_by_role("link", name=latest["effort_id"], exact=True).click()
    expect(page.locator("nav [aria-current]")).to_have_text("Posts")
    expect(page.locator(".post")).to_contain_text(latest["brand_id"])
    assert f"post={latest['effort_id']}" in page.url


def test_post_shows_forecast_of_each_kind(page, page_url, server_url):
    forecast = query_api(page, server_url, "live", top=1)[0]["forecast"]
    page.goto(f"{page_url}#posts?post={forecast['effort_id']}")
    assert [row[:3] for row in read_table(page, "Kinds of feedback")] == [
        [kind, f"{series['observed']:,}", f"{int(series['horizons'][-1]['estimate'] + 0.5):,}"]
        for kind, series in forecast["kinds"].items()
    ]


def test_category_timeline_matches_log(page, server_url, log_directory):
    efforts = pl.read_parquet(log_directory / "efforts.parquet")
    category = efforts["category"][0]
    efforts = efforts.filter(category=category)
    feedback = pl.read_parquet(log_directory / "feedback.parquet").join(efforts, on="effort_id", suffix="_launch")
    times = feedback.filter(pl.col("ts") - pl.col("ts_launch") <= pl.duration(days=7))["ts"]
    expected = Counter(times.dt.truncate("1h").dt.replace_time_zone(None))
    page.goto(f"{server_url}#totals?from=2024-03-01&to=2024-03-20")
    with page.expect_response(lambda response: "category" in (response.request.post_data or "")):
        page.get_by_role("combobox", name="Category").select_option(label=category)
    chart = page.get_by_role("img", name="Launches and feedback over time").locator(".js-plotly-plot")
    hours, counts = chart.evaluate("chart => [chart.data[0].x, chart.data[0].y]")
    assert (hours[0], len(hours)) == ("2024-03-01T00:00:00", 20 * 24)
    assert counts == [expected[datetime.fromisoformat(hour)] for hour in hours]
    assert sum(counts) > 1000
