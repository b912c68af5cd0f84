"""Actions on the dashboard in a Playwright page."""

import csv
from pathlib import Path

from playwright.sync_api import expect

PHONE_VIEWPORT = {"width": 390, "height": 844}


def open_view(page, view):
    """Follow the navigation link `view`, and wait for its queries."""
    page.locator("nav").get_by_role("link", name=view, exact=True).click()
    expect(page.locator("nav [aria-current]")).to_have_text(view)
    wait_until_loaded(page)


def wait_until_loaded(page):
    """Wait until the view shows a result in place of every placeholder."""
    expect(page.locator("main .card").first).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)


def download_file(page, control):
    """Click `control`, and return the path of the file that it downloads."""
    with page.expect_download() as download:
        control.click()
    return Path(download.value.path())


def download_csv(page, control):
    """Click `control`, and return the downloaded rows as dicts."""
    with download_file(page, control).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_table(page, label):
    """Return the text of each cell of the table `label`, by row."""
    rows = page.get_by_role("region", name=label, exact=True).locator("tbody tr")
    expect(rows.first).to_be_visible()
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def query_api(page, server_url, name, **parameters):
    """Return the JSON result of the route `name`."""
    response = page.request.post(f"{server_url}api/{name}", data=parameters or "{}")
    assert response.ok, response.text()
    return response.json()
