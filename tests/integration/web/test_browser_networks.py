"""The views of the network fit."""

import json
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from ripplecast.cli.commands.replay import replay_and_report
from ripplecast.core.errors import InvalidInputError
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.synthetic.networks import generate_networks
from support.browser import download_csv, open_view, query_api, read_table, wait_until_loaded
from support.commands import run_cli
from support.dashboard import run_dashboard

pytestmark = pytest.mark.browser
NETWORK_COUNT, CATEGORY_COUNT = 12, 20


@pytest.fixture(scope="module")
def wide_report_url(tmp_path_factory):
    """The report of more networks than there are colours, and more ad sets than a page holds."""
    directory = tmp_path_factory.mktemp("wide")
    sizes = {"users": 1000, "categories": CATEGORY_COUNT, "networks": NETWORK_COUNT}
    generate_networks(directory / "log", **sizes, seed=1, format="parquet")
    replay_and_report([directory / "log"], directory, create_settings())
    return (directory / "report.html").as_uri()


def test_download_follows_search(page, server_url):
    page.goto(f"{server_url}#networks")
    page.locator(".selectable").first.click()
    category = read_table(page, "Weights")[-1][0]
    page.get_by_role("searchbox").fill(category)
    rows = download_csv(page, page.get_by_role("link", name="Top users as CSV"))
    expected = query_api(page, server_url, "audience", category=category)
    assert [row["user_id"] for row in rows] == [row["user_id"] for row in expected] != []


def test_views_open_with_finding_and_explain_terms(page, server_url):
    fits = query_api(page, server_url, "weights")
    helped_count = sum(any(gain["verdict"] == "helps" for gain in fit["networks"].values()) for fit in fits)
    page.goto(f"{server_url}#networks")
    expect(page.locator(".finding")).to_contain_text(f"Networks help to predict clicks in {helped_count} of 4 ad sets")
    expect(page.locator("dl")).to_contain_text("Verdict")
    open_view(page, "Validation")
    expect(page.locator(".finding")).to_contain_text("Linked users click more alike than others in 2 of 2 networks")
    expect(page.locator("dl")).to_contain_text("Page cap")


def test_charts_account_for_every_network(page, wide_report_url):
    page.goto(f"{wide_report_url}#networks")
    expect(page.locator(".ad-set .ytick")).to_have_count(NETWORK_COUNT)
    expect(page.get_by_text("the 3 other networks")).to_be_visible()
    open_view(page, "Validation")
    expect(page.locator(".chart").first.locator(".legendtext")).to_have_count(NETWORK_COUNT)


def test_print_has_every_ad_set_coloured_bars_and_unbroken_charts(page, wide_report_url):
    page.goto(f"{wide_report_url}#networks")
    wait_until_loaded(page)
    assert len(read_table(page, "Weights")) < CATEGORY_COUNT
    page.evaluate("""() => {
        const getStyles = (selector) => [...document.querySelectorAll(selector)].map((node) => getComputedStyle(node));
        matchMedia("print").addEventListener("change", ({ matches }) => {
            if (!matches) return;
            window.printed = {
                bars: getStyles(".bar > :first-child").map((style) => style.printColorAdjust),
                charts: getStyles(".chart").map((style) => style.breakInside),
            };
        });
    }""")
    page.pdf()
    assert page.evaluate("window.printed") == {"bars": ["exact"] * CATEGORY_COUNT, "charts": ["avoid"] * 3}
    assert len(read_table(page, "Weights")) < CATEGORY_COUNT


def test_failed_fit_is_explained_beside_earlier_fit_until_refit_succeeds(page, tmp_path):
    generate_networks(tmp_path / "log", users=500, categories=2, networks=1, seed=1, format="parquet")
    empty_periods = create_settings(periods="2001-01-01,2001-02-01,2001-03-01,2001-04-01,2001-05-01")
    for index, (settings, expected_text) in enumerate(
        [
            (empty_periods, "There is no fit to show."),
            (create_settings(), "Weights"),
            (empty_periods, "The latest fit failed, so this page shows an earlier one."),
        ]
    ):
        with suppress(InvalidInputError):  # the report is written first
            replay_and_report([tmp_path / "log"], tmp_path, settings)
        error = json.loads((tmp_path / "summary.json").read_text())["error"]
        page.goto(f"{(tmp_path / 'report.html').as_uri()}?{index}")
        assert bool(error) == (settings is empty_periods)
        for view in ("Validation", "Networks"):
            open_view(page, view)
            expect(page.locator("main")).to_contain_text(error or "Terms")
        expect(page.locator("main")).to_contain_text(expected_text)
    run_cli("refit", "--state", tmp_path / "state", "--periods", "")
    with run_dashboard(tmp_path / "state") as server_url:
        page.goto(server_url)
        for view in ("Health", "Networks"):
            open_view(page, view)
            expect(page.locator("main")).not_to_contain_text(error)
        page.goto("about:blank")


def test_audience_follows_size_and_population_and_links_to_user_scores(page, server_url):
    page.goto(f"{server_url}#audiences")
    page.get_by_label("Ad set").select_option(index=1)
    page.get_by_role("combobox", name="Size").select_option("1000")
    page.get_by_role("button", name="Prospects").click()
    page.reload()
    category = page.get_by_label("Ad set").input_value()
    expected = query_api(page, server_url, "audience", category=category, top=1000, prospects=True)
    user_ids = [row["user_id"] for row in expected]
    assert [row[1] for row in read_table(page, "Audience")] == user_ids[:15] != []
    assert [row["user_id"] for row in download_csv(page, page.get_by_role("link", name="Download CSV"))] == user_ids

    methods = query_api(page, server_url, "backtest")["populations"]["prospects"]["methods"]
    expect(page.locator(".chart .legendtext")).to_have_text(list(methods))
    assert [float(row[1]) for row in read_table(page, "Backtest")] == pytest.approx(
        [method["average_precision"] for method in methods.values()], rel=0.01
    )

    page.get_by_role("link", name=user_ids[0], exact=True).click()
    scores = {row[0]: float(row[1]) for row in read_table(page, "The user's scores")}
    assert scores[category] == pytest.approx(expected[0]["score"], rel=0.01)
    page.get_by_label("User id").fill("nobody")
    expect(page.get_by_text("No visit or click of this user is stored.")).to_be_visible()
