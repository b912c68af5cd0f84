"""Synthetic count events, and a slow reference for the counts that messages must show."""

import numpy as np

from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, get_wall_time_ms
from support.feedback import START_MS, make_effort, sort_by_time

HORIZONS = ("1h", "4h", "12h")


def make_poll(effort_id, offset_ms, count, kind="like"):
    """Build a count row dated `offset_ms` after `START_MS`."""
    return {"is_effort": False, "effort_id": effort_id, "ts": START_MS + offset_ms, "count": count, "kind": kind}


def generate_polls(effort_count, seed=0, day_count=8, scale=1):
    """Generate efforts with irregular polls of likes and shares, some of which fall, repeat, start late or stop early.

    Both kinds depend on one appeal, but shares come later and are fewer. `scale` multiplies every count.
    """
    rng, events = np.random.default_rng(seed), []
    for index in range(effort_count):
        brand_index, launch_ms = rng.integers(2), int(rng.integers(day_count * DAY_MS // MINUTE_MS)) * MINUTE_MS
        events.append(make_effort(f"e{index}", launch_ms, ("acme", "bolt")[brand_index], text="hello"))
        ages_ms = rng.integers(5, 80, 24).cumsum() * MINUTE_MS
        ages_ms = ages_ms[4 * (rng.random() < 0.1) : 8 if rng.random() < 0.15 else None]
        appeal = (1 + 2 * brand_index) * rng.lognormal(0, 0.8)
        for kind, rate, delay_ms in (("like", 100, 2 * HOUR_MS), ("share", 10, 6 * HOUR_MS)):
            increments = rng.poisson(rate * appeal * np.diff(-np.expm1(-ages_ms / delay_ms), prepend=0))
            counts = scale * (increments - (rng.random(len(ages_ms)) < 0.05)).cumsum()
            polls = [
                make_poll(f"e{index}", launch_ms + age_ms, count, kind)
                for age_ms, count in zip(ages_ms.tolist(), counts.tolist(), strict=True)
            ]
            events += polls + polls[:1]
    return sort_by_time(events)


def index_polls(events):
    """Return each effort's launch time, and its polls as sorted pairs of an age and a count, by effort and kind."""
    launches_ms = {event["effort_id"]: event["ts"] for event in events if event["is_effort"]}
    polls = {effort_id: {} for effort_id in launches_ms}
    for event in sort_by_time(events):
        if not event["is_effort"]:
            age_ms = event["ts"] - launches_ms[event["effort_id"]]
            polls[event["effort_id"]].setdefault(event["kind"], []).append((age_ms, event["count"]))
    return launches_ms, polls


def find_latest_count(polls, age_ms):
    """Return the count of the last of `polls` at or before `age_ms`."""
    return next((count for poll_age_ms, count in reversed(polls) if poll_age_ms <= age_ms), 0)


def interpolate_count(polls, horizon_ms, known_until_ms=np.inf):
    """Return the count at `horizon_ms`, or None if no poll up to `known_until_ms` has reached it."""
    known = [(0, 0), *(poll for poll in polls if poll[0] <= known_until_ms)]
    return max(np.interp(horizon_ms, *zip(*known, strict=True)), 0) if known[-1][0] >= horizon_ms else None


def build_polled_history(like_counts):
    """Return Kafka events of finished efforts, launched every five hours up to yesterday and polled for four."""
    start_ms, events = get_wall_time_ms() - DAY_MS - len(like_counts) * 5 * HOUR_MS, []
    for index, like_count in enumerate(like_counts):
        effort = {"effort_id": f"old-{index}", "brand_id": "acme", "ts": start_ms + index * 5 * HOUR_MS}
        events.append(effort | {"type": "effort"})
        for hours in range(1, 5):
            counts = {"like": like_count * hours, "comment": 2}
            events.append(effort | {"type": "count", "ts": effort["ts"] + hours * HOUR_MS, "counts": counts})
    return [("feedback", event) for event in events]


def build_live_breakout():
    """Return Kafka events of a history, and of an effort that breaks out now. The last horizon must be 4h."""
    effort = {"effort_id": "viral", "brand_id": "acme", "ts": get_wall_time_ms() - MINUTE_MS}
    poll = effort | {"type": "count", "ts": get_wall_time_ms(), "counts": {"like": 9000}}
    return [*build_polled_history([5] * 6), ("feedback", effort | {"type": "effort"}), ("feedback", poll)]
