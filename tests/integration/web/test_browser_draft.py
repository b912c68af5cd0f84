"""The Draft view."""

import pytest
from playwright.sync_api import expect

from support.browser import open_view, query_api, wait_until_loaded
from support.dashboard import MARKUP

pytestmark = pytest.mark.browser
BRAND_ID = f"{MARKUP}alder"
APPEALING_TEXT = "Behind the scenes. Sneak peek. Tell us in the comments. Which one is yours?"


def get_estimate(page, server_url, **parameters):
    forecast = query_api(page, server_url, "draft", brand_id=BRAND_ID, **parameters)["forecast"]
    return int(forecast["horizons"][-1]["estimate"] + 0.5)


def test_versions_are_forecast_side_by_side_in_the_brands_time_zone(page, server_url):
    page.goto(f"{server_url}#draft")
    page.get_by_label("Brand").fill(BRAND_ID)
    page.get_by_label("Goal: at least").fill("30")
    page.get_by_label("Launch, in Europe/Warsaw").fill("2024-05-30T20:00")
    page.get_by_role("button", name="Add a version").click()
    page.get_by_label("Text").last.fill(APPEALING_TEXT)
    expected = [get_estimate(page, server_url, at="2024-05-30T18:00Z", text=text) for text in (None, APPEALING_TEXT)]
    expect(page.locator(".estimate")).to_have_text([str(estimate) for estimate in expected])
    assert expected[1] > expected[0]
    expect(page.get_by_text("30 within 7 d")).to_have_count(2)
    first, second = (version.bounding_box() for version in page.locator(".version").all())
    assert first["y"] == second["y"]

    hours = query_api(page, server_url, "draft-hours", brand_id=BRAND_ID, at="2024-05-30", timezone="Europe/Warsaw")
    assert [row["local_time"] for row in hours] == [f"2024-05-30T{hour:02}:00:00+02:00" for hour in range(24)]
    assert int(hours[20]["estimate"] + 0.5) == expected[0]
    best_time = max(hours, key=lambda row: row["estimate"])["local_time"][11:16]
    expect(page.locator(".version").first).to_contain_text(f"highest at {best_time} Europe/Warsaw")

    page.get_by_role("button", name="Remove").first.click()
    expect(page.get_by_label("Text")).to_have_value(APPEALING_TEXT)


def test_draft_survives_change_of_view_theme_and_reload(page, server_url):
    page.goto(f"{server_url}#draft")
    text = "A & B? 100% #1 =ż\nsecond line"
    page.get_by_label("Text").press_sequentially(text)
    open_view(page, "Health")
    open_view(page, "Draft")
    page.emulate_media(color_scheme="dark")
    expect(page.get_by_label("Text")).to_have_value(text)
    page.reload()
    expect(page.get_by_label("Text")).to_have_value(text)


def test_edit_removes_previous_result_until_new_one_arrives(page, server_url):
    page.goto(f"{server_url}#draft")
    expect(page.locator(".estimate")).to_be_visible()
    pending_routes = []
    page.route("**/api/draft*", lambda route: pending_routes.append(route))
    page.get_by_label("Text").fill(APPEALING_TEXT)
    expect(page.locator(".estimate, .chart")).to_have_count(0)


def test_misspelled_names_are_matched_or_reported(page, server_url):
    page.goto(f"{server_url}#draft")
    page.get_by_label("Brand").fill(BRAND_ID)
    page.get_by_role("combobox", name="Kind").fill(f"{MARKUP}Photo")
    expect(page.get_by_role("note")).to_have_text(f"Using the kind “{MARKUP}photo”.")
    wait_until_loaded(page)
    expect(page.locator(".estimate")).to_have_text(str(get_estimate(page, server_url, kind=f"{MARKUP}photo")))
    page.get_by_role("combobox", name="Kind").fill("phtoo")
    page.get_by_label("Brand").fill("adler")
    expect(page.get_by_role("note")).to_contain_text(["No post has the brand “adler”", "No post has the kind “phtoo”"])
