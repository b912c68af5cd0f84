"""The messages of the `feedback-forecasts` topic and of `forecasts.jsonl`. Their docstrings are in the JSON Schema."""

from typing import Literal

import msgspec

MODEL_VERSION = "gamma-ridge-2"
Trigger = Literal["checkpoint", "update", "correction"]


# The encoded name of each field is its quantile level. A docstring here would change the published JSON Schema.
class Quantiles(msgspec.Struct, gc=False):
    p5: int = msgspec.field(name="0.05")
    p10: int = msgspec.field(name="0.1")
    p25: int = msgspec.field(name="0.25")
    p50: int = msgspec.field(name="0.5")
    p75: int = msgspec.field(name="0.75")
    p90: int = msgspec.field(name="0.9")
    p95: int = msgspec.field(name="0.95")


class Horizon(msgspec.Struct, gc=False):
    """The count of feedback by one age. Once that age has passed, every figure is the actual count."""

    horizon_s: int
    estimate: float
    mean: float
    quantiles: Quantiles
    share_of_lifetime: float
    volume_percentile: float


class KindForecast(msgspec.Struct, gc=False):
    """The forecast of one kind of feedback."""

    observed: int
    times_usual: float
    horizons: list[Horizon]


class Forecast(msgspec.Struct, gc=False):
    """How much feedback an effort will have by each horizon, as known at `as_of`."""

    effort_id: str
    brand_id: str
    as_of: str
    age_s: int
    trigger: Trigger
    sequence: int
    final: bool
    cold: bool
    breakout: bool
    observed: int
    times_usual: float
    positive_share: float | None
    horizons: list[Horizon]
    model_version: str = MODEL_VERSION
    schema_version: int = 1
    kinds: dict[str, KindForecast] | msgspec.UnsetType = msgspec.UNSET
    deleted: bool | msgspec.UnsetType = msgspec.UNSET
