"""Ripplecast's tables, kept one event at a time in a key-value store. Both peers run this same logic.

This favours them: one small key per fact, so no value grows; no repartitioning, as the log comes keyed; and no
forecasts, URL cleaning or checks, all of which Ripplecast does in the same run.
"""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

Get = Callable[[str, Any], Any]
Put = Callable[[str, Any], object]
_WEEK_S = 604_800


def store_visit(event: dict[str, Any], get: Get, put: Put) -> None:
    """Index a visit by page and by user."""
    hour, page, user = int(_parse_time_s(event) // 3600), f"{event['network']}/{event['page']}", event["user_id"]
    put(f"visitors/{page}/{hour}/{user}", 1)
    put(f"pages/{user}/{hour}/{page}", 1)


def store_click(event: dict[str, Any], get: Get, put: Put) -> None:
    """Count a click by user, hour and category."""
    key = f"clicks/{event['user_id']}/{int(_parse_time_s(event) // 3600)}/{event.get('category')}"
    put(key, get(key, 0) + 1)


def store_feedback(event: dict[str, Any], get: Get, put: Put) -> None:
    """Register an effort, or count a response and update its user's Gamma statistics."""
    key, now = f"effort/{event['effort_id']}", _parse_time_s(event)
    if event["type"] == "effort":
        put(key, [now, 0])
    elif effort := get(key, None):
        launch, count = effort
        put(key, [launch, count + 1])
        user = event.get("user_id")
        if user and 0 <= now - launch <= _WEEK_S and not get(reacted := f"reacted/{event['effort_id']}/{user}", 0):
            put(reacted, now)
            delay_s = max(now - launch, 1)
            reaction_count, total, total_log = get(f"gamma/{user}", (0, 0.0, 0.0))
            put(f"gamma/{user}", [reaction_count + 1, total + delay_s, total_log + math.log(delay_s)])


HANDLERS = {"visits": store_visit, "clicks": store_click, "feedback": store_feedback}


def _parse_time_s(event: dict[str, Any]) -> float:
    ts = event["ts"]
    return datetime.fromisoformat(ts).timestamp() if isinstance(ts, str) else ts / 1000
