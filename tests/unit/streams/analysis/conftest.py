import polars as pl
import pytest

from ripplecast.core.time import MINUTE_MS
from ripplecast.streams.feedback.queries.history import EFFORT_SCHEMA, FEEDBACK_SCHEMA, FORECAST_SCHEMA, History
from support.synthetic_feedback import synthetic_replay  # noqa: F401


@pytest.fixture
def small_history():
    """Two finished efforts, an incomplete one, and one that has reached only the first horizon."""
    efforts = [
        {"effort_id": "a", "brand_id": "x", "ts": 0, "fans": 10},
        {"effort_id": "b", "brand_id": "x", "ts": 1, "fans": 20},
        {"effort_id": "incomplete", "brand_id": "x", "ts": 2, "incomplete": True},
        {"effort_id": "unfinished", "brand_id": "x", "ts": 80 * MINUTE_MS},
    ]
    feedback = [
        ("a", 1, -MINUTE_MS, 1),
        ("a", 1, 10 * MINUTE_MS, -1),
        ("a", 2, 20 * MINUTE_MS, None),
        ("a", 0, 50 * MINUTE_MS, 1),
        ("incomplete", 3, 0, 1),
        ("unfinished", 4, MINUTE_MS, 1),
    ]
    return History(
        efforts=pl.DataFrame(efforts, EFFORT_SCHEMA),
        feedback=pl.DataFrame([(*row, None, None) for row in feedback], FEEDBACK_SCHEMA, orient="row"),
        forecasts=FORECAST_SCHEMA.to_frame(),
        horizons_s=(600, 3600),
        clock=100 * MINUTE_MS,
        counts=pl.DataFrame(
            [("a", 1, 2, 4), ("b", 0, 0, 0), ("incomplete", 1, 1, 1), ("unfinished", 0, 1, 1)],
            ["effort_id", "at_0", "at_600", "at_3600"],
            orient="row",
        ),
    )
