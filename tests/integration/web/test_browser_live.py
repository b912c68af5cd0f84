"""The dashboard of a running worker that requires a token."""

import re
import signal
from contextlib import closing

import pytest
from playwright.sync_api import expect

from ripplecast.core.time import get_wall_time_ms
from support.browser import open_view
from support.dashboard import MARKUP

pytestmark = [pytest.mark.browser, pytest.mark.kafka]
LAUNCH_MS = 1_704_067_200_000
TOKEN = "test-token"


@pytest.fixture
def worker(deployment, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    deployment.overrides["token_file"] = str(tmp_path / "token")
    return deployment.add_worker().start()


@pytest.fixture
def page(browser, worker):
    """A page that tolerates failed requests, but no exception in a script."""
    with closing(browser.new_page(http_credentials={"username": "anyone", "password": TOKEN})) as page:
        errors = []
        page.on("pageerror", errors.append)
        page.goto(worker.url)
        yield page
        assert errors == []


def send_efforts(deployment, effort_ids):
    efforts = ({"type": "effort", "effort_id": name, "brand_id": MARKUP, "text": MARKUP} for name in effort_ids)
    deployment.send_events(("feedback", effort | {"ts": LAUNCH_MS}) for effort in efforts)


def send_feedback(deployment, effort_id, users):
    event = {"type": "feedback", "effort_id": effort_id, "brand_id": MARKUP}
    deployment.send_events(
        ("feedback", event | {"user_id": f"u{user}", "ts": LAUNCH_MS + 1000 * user}) for user in users
    )


def test_forecast_updates_as_feedback_arrives_and_list_keeps_keyboard_focus(page, deployment):
    expect(page.get_by_text("No posts to show.")).to_be_visible()
    send_efforts(deployment, ["e0"])
    send_feedback(deployment, "e0", range(1, 4))
    observed_count, estimate = page.locator(".post .tile strong").first, page.locator(".estimate")
    expect(observed_count).to_have_text("3")
    expect(page.locator(".post h2")).to_have_text(MARKUP)
    initial_estimate = int(estimate.text_content().replace(",", ""))
    send_feedback(deployment, "e0", range(4, 81))
    expect(observed_count).to_have_text("80")
    expect(page.locator("tbody td.number").first).to_have_text("80")
    assert int(estimate.text_content().replace(",", "")) > max(initial_estimate, 80)

    send_efforts(deployment, [f"e{index}" for index in range(1, 8)])
    rows = page.locator(".post-list tbody tr")
    expect(rows).to_have_count(8)
    page.get_by_role("button", name="Download CSV").focus()
    for _ in range(6):
        page.keyboard.press("Tab")
    focused_link = rows.nth(5).get_by_role("link")
    expect(focused_link).to_be_focused()
    effort_id = focused_link.get_attribute("href").rpartition("post=")[2]
    send_feedback(deployment, effort_id, range(1, 201))  # it now ranks first, but must not move under the focus
    expect(rows.nth(5).locator("td.number").first).to_have_text("200")
    expect(focused_link).to_be_focused()
    page.keyboard.press("Enter")
    expect(observed_count).to_have_text("200")
    page.get_by_role("searchbox").focus()
    expect(rows.first.locator("td.number").first).to_have_text("200")


def test_status_reports_outage_and_view_opened_during_it_recovers(page, deployment, worker):
    send_efforts(deployment, ["e0"])
    status = page.get_by_role("status")
    expect(status).to_have_text("Live")
    worker.process.send_signal(signal.SIGSTOP)
    expect(status).to_have_text("Not responding", timeout=15_000)
    worker.kill()
    page.locator("nav").get_by_role("link", name="Draft").click()
    expect(page.get_by_role("alert").last).to_contain_text("does not respond")
    worker.start()
    expect(status).to_have_text("Live")
    expect(page.locator(".estimate")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    open_view(page, "Health")
    now_ms = get_wall_time_ms()
    event = {"effort_id": "recent", "brand_id": "acme"}
    deployment.send_events(
        [("feedback", event | {"type": "effort", "ts": now_ms - 600_000})]
        + [("feedback", event | {"type": "feedback", "ts": now_ms - 180_000})] * 50
    )
    expect(page.locator(".tile", has_text="Median delay").locator("strong")).to_have_text(re.compile(r"^3(\.\d)? min$"))
