"""Polls the counters of a Bluesky account's recent posts, and publishes them as efforts and count events.

    python poller.py https://public.api.bsky.app example.bsky.social --broker 127.0.0.1:9092

For another platform, change `fetch_posts` and `build_events`. Running it twice, or restarting it, counts nothing twice.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

from kafka import KafkaProducer

COUNT_FIELDS = {"like": "likeCount", "comment": "replyCount", "share": "repostCount", "quote": "quoteCount"}
MAX_AGE_S = 8 * 86_400  # beyond the last horizon: its count is interpolated between the polls on either side of it


def fetch_posts(api_url: str, account: str) -> Iterator[dict[str, Any]]:
    """Yield the posts of `account` that are younger than `MAX_AGE_S`, following the API's pages."""
    query = {"actor": account, "filter": "posts_no_replies", "limit": 100}
    while True:
        with urlopen(f"{api_url}/xrpc/app.bsky.feed.getAuthorFeed?{urlencode(query)}", timeout=30) as response:
            page = json.load(response)
        posts = [item["post"] for item in page["feed"] if "reason" not in item]  # a repost has a reason
        recent_posts = [
            post for post in posts if time.time() - datetime.fromisoformat(post["indexedAt"]).timestamp() < MAX_AGE_S
        ]
        yield from recent_posts
        if len(recent_posts) < len(posts) or not page.get("cursor"):
            return
        query["cursor"] = page["cursor"]


def build_events(post: dict[str, Any], account: str, is_new: bool) -> list[dict[str, Any]]:
    """Return the count event of `post`, after its effort event if it `is_new`."""
    ids = {"effort_id": post["uri"], "brand_id": account}
    effort = {**ids, "type": "effort", "ts": post["indexedAt"], "text": post["record"].get("text")}
    counts = {kind: post[field] for kind, field in COUNT_FIELDS.items() if field in post}
    poll = {**ids, "type": "count", "ts": time.time(), "counts": counts}
    return [effort] * is_new + [poll] * bool(counts)


def main() -> None:
    """Poll until interrupted, or once."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("api_url")
    parser.add_argument("account")
    parser.add_argument("--broker", default="127.0.0.1:9092")
    parser.add_argument("--topic", default="brand-feedback")
    parser.add_argument("--interval", type=float, default=300, help="seconds between polls")
    parser.add_argument("--once", action="store_true")
    arguments = parser.parse_args()

    producer = KafkaProducer(bootstrap_servers=arguments.broker)
    known_ids: set[str] = set()
    while True:
        try:
            posts = {post["uri"]: post for post in fetch_posts(arguments.api_url, arguments.account)}
        except (OSError, HTTPException, ValueError) as error:
            if arguments.once:
                sys.exit(f"poll failed: {error}")
            # A count is cumulative, so the next poll makes up for this one.
            print(f"poll failed: {error}", file=sys.stderr, flush=True)
        else:
            deliveries = [
                producer.send(arguments.topic, json.dumps(event).encode(), key=arguments.account.encode())
                for effort_id, post in posts.items()
                for event in build_events(post, arguments.account, effort_id not in known_ids)
            ]
            for delivery in deliveries:
                delivery.get(timeout=30)
            known_ids = set(posts)
            print(f"polled {len(posts)} posts", flush=True)
        if arguments.once:
            return producer.close()
        time.sleep(arguments.interval)


if __name__ == "__main__":
    main()
