"""What every view must do: escape text, be accessible, and fit a phone and a sheet of paper."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from ripplecast.cli.commands.replay import replay_and_report
from ripplecast.streams.config.settings import create_settings
from support.browser import PHONE_VIEWPORT, download_csv, open_view, query_api, read_table, wait_until_loaded
from support.dashboard import MARKUP

pytestmark = pytest.mark.browser
EXPECTED_TEXT_BY_VIEW = {
    "Posts": "Observed",
    "Totals": "Launches",
    "Draft": "Outlook",
    "Advice": "behind the scenes",
    "Accuracy": "Szabo–Huberman",
    "Networks": "Beside the others",
    "Validation": "Pages in common",
    "Audiences": "Clickers reached",
    "Health": "Rejected events",
}
VIEWS_WITHOUT_NAMES = {"report": {"Health", "Audiences"}, "dashboard": set()}


def test_every_view_renders_and_escapes_markup(page, page_url):
    page.goto(page_url)
    main = page.locator("main")
    for view, expected_text in EXPECTED_TEXT_BY_VIEW.items():
        open_view(page, view)
        expect(main).to_contain_text(expected_text)
        if view not in VIEWS_WITHOUT_NAMES["report" if page_url.startswith("file:") else "dashboard"]:
            expect(main).to_contain_text(MARKUP)
        expect(main.locator("img, b, script, svg a, .error")).to_have_count(0)
        if view in ("Advice", "Networks", "Validation"):
            expect(main.locator("svg text", has_text=MARKUP).first).to_be_visible()


def test_report_of_single_event_renders_every_view_without_errors(page, tmp_path):
    (tmp_path / "clicks.csv").write_text("user_id,ts,category\nu,2024-01-01,golf\n")
    replay_and_report([tmp_path / "clicks.csv"], tmp_path / "out", create_settings())
    page.goto((tmp_path / "out" / "report.html").as_uri())
    for view in EXPECTED_TEXT_BY_VIEW:
        open_view(page, view)
        expect(page.locator(".error")).to_have_count(0)


def test_no_view_has_serious_accessibility_violation_in_either_theme(page, server_url):
    page.goto(server_url)
    for view in EXPECTED_TEXT_BY_VIEW:
        open_view(page, view)
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            serious_violations = [
                (violation["id"], violation["nodes"][0]["html"], violation["nodes"][0]["failureSummary"])
                for violation in Axe().run(page).response["violations"]
                if violation["impact"] in ("serious", "critical")
            ]
            assert serious_violations == [], (view, theme)


def test_no_view_overflows_phone_width(page, server_url):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(server_url)
    for view in EXPECTED_TEXT_BY_VIEW:
        open_view(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"], view


def test_phone_shows_verdicts_long_titles_and_tapped_post(page, server_url):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(f"{server_url}#networks")
    for table in ("Weights", "Gain of each network"):
        verdict = page.get_by_role("region", name=table, exact=True).locator(".badge").first.bounding_box()
        assert verdict["x"] + verdict["width"] <= PHONE_VIEWPORT["width"]
    open_view(page, "Posts")
    title = page.locator(".title").nth(1)
    assert title.bounding_box()["width"] > 150
    assert title.bounding_box()["height"] > 40  # three lines
    expect(page.locator(".post")).not_to_be_in_viewport()
    title.click()
    expect(page.locator(".post h2")).to_have_text(title.text_content())
    expect(page.locator(".post h2")).to_be_in_viewport()


def test_advice_and_accuracy_offer_every_brand_and_name_the_time_zone(page, page_url):
    page.goto(f"{page_url}#advice")
    brands = [f"{MARKUP}alder", f"{MARKUP}birch", "x"]
    for view, label in (("Advice", "Advice for"), ("Accuracy", "Accuracy for")):
        open_view(page, view)
        assert set(brands) <= set(page.get_by_label(label).locator("option").all_text_contents())
        page.get_by_label(label).select_option(label=brands[1])
        page.reload()
        wait_until_loaded(page)
        expect(page.get_by_label(label)).to_have_value(f"brand_id:{brands[1]}")
        expect(page.locator("main")).to_contain_text("In Europe/Warsaw" if view == "Advice" else "Szabo–Huberman")


def test_health_counts_rejections_by_source_and_reason_and_downloads_them(page, server_url):
    page.goto(f"{server_url}#health")
    ((source, reason, count),) = read_table(page, "Rejections by source and reason")
    assert (source.endswith("efforts-more.jsonl"), "JSON" in reason, count) == (True, True, "1")
    (row,) = download_csv(page, page.get_by_role("link", name="Download CSV"))
    assert row["original"] == f"'{MARKUP}"


def test_model_is_charted_against_baseline_and_outcome(page, server_url):
    page.goto(f"{server_url}#accuracy")
    chart = page.get_by_role("img", name="Mean cumulative feedback by horizon").locator(".js-plotly-plot")
    rows = query_api(page, server_url, "score")["against_svm"]
    expected = [[row[field] for row in rows] for field in ("mean_count", "mean_forecast", "mean_svm")]
    assert chart.evaluate("chart => chart.data.map(trace => trace.y)") == expected != [[], [], []]


def test_accuracy_shows_narrow_win_of_baseline(page, server_url):
    def make_baseline_win(route):
        score = route.fetch().json()
        for row in score["accuracy"]:
            row.update(error=0.00123449, static_error=0.5, szabo_huberman_error=0.00123421)
        route.fulfill(json=score)

    page.route("**/api/score", make_baseline_win)
    page.goto(f"{server_url}#accuracy")
    row = page.get_by_role("region", name="Accuracy", exact=True).locator("tbody tr").first
    expect(row.locator("strong")).to_have_text(["0.0012342"])
    expect(row).to_contain_text("0.0012345")
