"""The Posts view."""

import codecs
import json
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from ripplecast.cli.commands.replay import replay_and_report
from ripplecast.streams.config.settings import create_settings
from support.browser import download_csv, download_file, query_api, read_table, wait_until_loaded
from support.dashboard import MARKUP, run_dashboard
from support.real_logs import require_real_log

pytestmark = pytest.mark.browser
LONG_TEXT = "Żółć gęślą jaźń. " + "filler " * 100 + "Łódź café"
READ_ALL_PAGES = """async () => {
    const rows = [];
    for (;;) {
        for (const row of document.querySelectorAll(".post-list tbody tr")) {
            const effortId = new URLSearchParams(row.querySelector("a").hash.split("?")[1]).get("post");
            rows.push([effortId, ...[...row.cells].slice(1).map((cell) => cell.textContent)]);
        }
        const next = [...document.querySelectorAll(".post-list button")].at(-1);
        if (next.ariaDisabled === "true") return rows;
        next.click();
        await new Promise((resolve) => setTimeout(resolve));
    }
}"""


@pytest.fixture(scope="module")
def small_report_url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("posts")
    efforts = [
        {"effort_id": "a", "brand_id": "acme", "ts": "2024-03-01T23:59:00Z", "text": LONG_TEXT},
        {"effort_id": "b", "brand_id": "acme", "ts": "2024-03-02T00:00:00Z", "text": '=1+1; @cmd "quoted"\nline'},
        {"effort_id": "c", "brand_id": "other", "ts": "2024-04-01T12:00:00Z", "text": "cafe"},
    ]
    (directory / "efforts.jsonl").write_text("\n".join(map(json.dumps, efforts)))
    replay_and_report([directory], directory / "out", create_settings())
    return (directory / "out" / "report.html").as_uri()


def list_shown_ids(page):
    wait_until_loaded(page)
    return [row["effort_id"] for row in download_csv(page, page.get_by_role("button", name="Download CSV"))]


def test_post_matches_published_forecasts(page, page_url, output_directory):
    messages = map(json.loads, (output_directory / "forecasts.jsonl").read_text().splitlines())
    published = {message["age_s"]: message for message in messages if message["effort_id"] == "e321"}
    page.goto(page_url)
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("searchbox").fill("e321")
    expect(page.locator(".post-list tbody tr")).to_have_count(1)
    page.locator(".post-list tbody tr").click()
    final = published[604_800]
    expect(page.locator(".post .tile").first).to_have_text(f"In the end{final['observed']}after 7 d")
    assert float(read_table(page, "Posts")[0][-1].lstrip("×")) == pytest.approx(final["times_usual"], abs=0.0051)
    for age_s, name in {0: "launch", 28_800: "8 h"}.items():
        page.get_by_role("button", name=name, exact=True).click()
        quantiles = published[age_s]["horizons"][-1]["quantiles"]
        expect(page.locator(".post .interval")).to_have_text(f"{quantiles['0.05']}–{quantiles['0.95']}")


def test_list_and_csv_match_effort_query_for_every_effort_of_real_log(page, tmp_path):
    replay_and_report([require_real_log("facebook-tv")], tmp_path, create_settings())
    with run_dashboard(tmp_path / "state") as server_url:
        expected = {
            row["effort_id"]: query_api(page, server_url, "effort", effort_id=row["effort_id"])
            for row in query_api(page, server_url, "efforts")
        }
        assert len(expected) == 802
        for url in (server_url, (tmp_path / "report.html").as_uri()):
            page.goto(f"{url}#posts?status=all")
            wait_until_loaded(page)
            csv_rows = download_csv(page, page.get_by_role("button", name="Download CSV"))
            table_rows = page.evaluate(READ_ALL_PAGES)
            assert [row[0] for row in table_rows] == [row["effort_id"] for row in csv_rows]
            assert len({row[0] for row in table_rows}) == len(expected)
            for (effort_id, observed, estimate, times_usual), csv_row in zip(table_rows, csv_rows, strict=True):
                forecast = expected[effort_id]["forecast"]
                assert int(observed.replace(",", "")) == int(csv_row["observed"]) == forecast["observed"]
                assert float(estimate.replace(",", "")) == pytest.approx(forecast["horizons"][-1]["estimate"], abs=0.51)
                assert float(csv_row["times_usual"]) == forecast["times_usual"]
                assert float(times_usual.lstrip("×")) == pytest.approx(forecast["times_usual"], abs=0.0051)


def test_url_restores_filters_selection_and_page_on_reload_and_back(page, page_url):
    page.goto(f"{page_url}#posts")
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_label("Brand").first.select_option(label=f"{MARKUP}birch")
    page.get_by_label("Order").select_option("observed")
    page.get_by_role("button", name="Next").click()
    wait_until_loaded(page)
    rows, links = read_table(page, "Posts"), page.locator(".post-list tbody a")
    links.nth(2).click()
    links.nth(3).click()
    page.get_by_role("button", name="launch", exact=True).click()
    page.reload()
    assert read_table(page, "Posts") == rows
    expect(links.nth(3)).to_have_attribute("aria-current", "true")
    expect(page.get_by_role("button", name="launch", exact=True)).to_have_attribute("aria-pressed", "true")
    page.go_back()
    page.go_back()
    expect(links.nth(2)).to_have_attribute("aria-current", "true")


def test_server_and_report_filter_by_brand_and_dates_alike(page, page_url, server_url):
    page.goto(f"{page_url}#posts?status=all&from=2024-03-01&to=2024-03-10")
    page.get_by_label("Brand").first.select_option(label=f"{MARKUP}alder")
    start_ms, end_ms = (datetime(2024, 3, day, tzinfo=UTC).timestamp() * 1000 for day in (1, 11))
    expected_ids = [
        row["effort_id"]
        for row in query_api(page, server_url, "efforts")
        if row["brand_id"] == f"{MARKUP}alder" and start_ms <= row["ts"] < end_ms
    ]
    assert list_shown_ids(page) == expected_ids != []


@pytest.mark.parametrize(
    ("parameters", "expected_ids"),
    [
        ("search=LODZ+zolc", ["a"]),  # words in any order, one of them beyond the first 400 characters
        ("search=café", ["c", "a"]),
        ("search=cafe&brand=acme", ["a"]),
        ("to=2024-03-01", ["a"]),
        ("from=2024-03-02&to=2024-03-02", ["b"]),
    ],
)
def test_search_and_filters_select_downloaded_rows(page, small_report_url, parameters, expected_ids):
    page.goto(f"{small_report_url}#posts?status=all&{parameters}")
    assert list_shown_ids(page) == expected_ids


def test_csv_has_byte_order_mark_readable_dates_whole_text_and_no_formulas(page, small_report_url):
    page.goto(f"{small_report_url}#posts?status=all&brand=acme")
    button = page.get_by_role("button", name="Download CSV")
    assert download_file(page, button).read_bytes().startswith(codecs.BOM_UTF8)
    assert [(row["launched_utc"], row["text"]) for row in download_csv(page, button)] == [
        ("2024-03-02 00:00:00", "'=1+1;' @cmd \"quoted\"\nline"),
        ("2024-03-01 23:59:00", LONG_TEXT),
    ]
