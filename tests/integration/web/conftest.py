import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ripplecast.cli.commands.replay import replay_and_report
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.synthetic.feedback import generate_feedback
from ripplecast.streams.synthetic.networks import generate_networks
from support.dashboard import MARKUP, prefix_with_markup, run_dashboard

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def log_directory(tmp_path_factory):
    """A synthetic log in which every name and text starts with markup that is also a formula."""
    log_directory = tmp_path_factory.mktemp("log")
    generate_feedback(log_directory, users=2000, brands=2, efforts=600, seed=1, format="parquet")
    generate_networks(log_directory, users=1500, categories=4, networks=2, seed=1, format="parquet")
    prefix_with_markup(log_directory / "efforts.parquet", "brand_id", "category", "kind", "text")
    prefix_with_markup(log_directory / "feedback.parquet", "brand_id")
    prefix_with_markup(log_directory / "visits.parquet", "network")
    prefix_with_markup(log_directory / "clicks.parquet", "category")
    bot_clicks = ({"user_id": f"{MARKUP}bot", "ts": 1_714_000_000 + second} for second in range(2000))
    (log_directory / "clicks-bot.jsonl").write_text("\n".join(map(json.dumps, bot_clicks)))
    effort_line = '{"effort_id": "x", "brand_id": "x", "ts": "2024-02-01"}\n'
    (log_directory / "efforts-more.jsonl").write_text(effort_line * 2 + MARKUP)  # the last line is a dead letter
    return log_directory


@pytest.fixture(scope="session")
def output_directory(log_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("out")
    replay_and_report([log_directory], output_directory, create_settings(brand_timezones="*=Europe/Warsaw"))
    return output_directory


@pytest.fixture(scope="session")
def server_url(output_directory):
    with run_dashboard(output_directory / "state") as url:
        yield url


@pytest.fixture(params=["report", "dashboard"])
def page_url(request, output_directory):
    if request.param == "report":
        return (output_directory / "report.html").as_uri()
    return request.getfixturevalue("server_url")


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("browser tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that fails the test if it logs an error or sends a request to another host."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 850}), []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    local_urls = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(local_urls) or errors.append(request.url))
    yield page
    page.close()
    assert errors == []
