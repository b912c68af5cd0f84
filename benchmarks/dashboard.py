"""The CPU time that one open dashboard costs a worker with 50,000 live synthetic posts, and the cost of each view.

Chromium shows the Posts view, which refreshes every two seconds, while new feedback arrives. The worker's CPU time,
with its child processes, is measured for equally long with and without the page, and the difference is divided by the
number of refreshes.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator

import numpy as np
import psutil
from environment import BenchmarkDeployment, get_cpu_time_s, run_broker
from playwright.sync_api import Page, sync_playwright

from ripplecast.core.time import DAY_MS, get_wall_time_ms

_REFRESH_INTERVAL_S = 2
_RESPONSES_PER_POST = 10
_RESPONSES_PER_SECOND = 50
_LOAD_TIMEOUT_MS = 300_000


def encode_event(event_type: str, post: int, time_ms: int, **fields: str) -> tuple[str, None, bytes]:
    """Return a message of the feedback topic."""
    event = {"type": event_type, "effort_id": f"e{post}", "brand_id": f"b{post % 200}", "ts": time_ms, **fields}
    return "feedback", None, json.dumps(event).encode()


def generate_backlog(post_count: int) -> Iterator[tuple[str, None, bytes]]:
    """Yield the posts of the last six days, each with a few early responses."""
    rng, now_ms = np.random.default_rng(1), get_wall_time_ms()
    for post, launch_ms in enumerate(np.linspace(now_ms - 6 * DAY_MS, now_ms - 60_000, post_count, dtype=int).tolist()):
        yield encode_event("effort", post, launch_ms, text=f"Post number {post}, with a text of the usual length. " * 3)
        for user in rng.integers(100_000, size=rng.poisson(_RESPONSES_PER_POST)).tolist():
            yield encode_event("feedback", post, launch_ms + user % 5000, user_id=f"u{user}")


def measure_cpu_s(deployment: BenchmarkDeployment, worker: psutil.Process, post_count: int, duration_s: int) -> float:
    """Return the worker's CPU time over `duration_s` seconds of live feedback."""
    rng, start_cpu_s = np.random.default_rng(2), get_cpu_time_s(worker)
    for _ in range(duration_s):
        posts = rng.integers(post_count, size=_RESPONSES_PER_SECOND).tolist()
        deployment.send_messages(encode_event("feedback", post, get_wall_time_ms()) for post in posts)
        time.sleep(1)
    return get_cpu_time_s(worker) - start_cpu_s


def load_view(page: Page, url: str) -> float:
    """Open `url`, and return the seconds until it shows every result."""
    start_s = time.monotonic()
    page.goto("about:blank")
    page.goto(url)
    page.locator("main .card").first.wait_for(timeout=_LOAD_TIMEOUT_MS)
    page.locator(".loading").first.wait_for(state="detached", timeout=_LOAD_TIMEOUT_MS)
    return round(time.monotonic() - start_s, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--posts", type=int, default=50_000)
    parser.add_argument("--seconds", type=int, default=60, help="of each measurement")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with run_broker() as broker, BenchmarkDeployment(*broker, refit_interval_s=0) as deployment:
        deployment.send_messages(generate_backlog(arguments.posts))
        with deployment.run_worker() as worker, sync_playwright() as playwright:
            deployment.wait_until_processed()
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            url = deployment.settings.worker_url
            views = ("health", "totals", "draft", "advice", "accuracy", "posts")
            load_times_s = {view: load_view(page, f"{url}/#{view}") for view in views}
            with_page_s = measure_cpu_s(deployment, worker, arguments.posts, arguments.seconds)
            live_post_count = page.get_by_text("1–10 of ").text_content()
            page.close()
            without_page_s = measure_cpu_s(deployment, worker, arguments.posts, arguments.seconds)
            result = {
                "listed": live_post_count,
                "cpu_s_per_refresh": round((with_page_s - without_page_s) / arguments.seconds * _REFRESH_INTERVAL_S, 3),
                "first_load_s": load_times_s,
                "worker_gb": round(worker.memory_info().rss / 2**30, 2),
            }
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
