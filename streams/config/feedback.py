"""Settings of the forecasts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from ...core.time import parse_duration
from .fields import declare_setting

_MAX_HORIZON_COUNT = 12
_MAX_HORIZON_S = 366 * 86_400


@dataclass(frozen=True, kw_only=True)
class FeedbackSettings:
    """The horizons, inputs and retention of the forecasts."""

    horizons: tuple[str, ...] = declare_setting(
        ("10min", "1h", "8h", "24h", "48h", "7d"),
        "The ages that are forecast, each with a checkpoint. The last one ends an effort's life.",
        stored=True,
    )
    feedback_kinds: tuple[str, ...] = declare_setting(
        (), "The kinds of feedback that count, such as comment,share. By default all do.", stored=True
    )
    own_replies: bool = declare_setting(True, "Count feedback whose user_id is the effort's brand_id.", stored=True)
    brand_timezones: tuple[str, ...] = declare_setting(
        (), "BRAND=ZONE, such as acme=Europe/Warsaw, or *=ZONE for all others. By default hours are UTC.", stored=True
    )
    positive_words: tuple[str, ...] = declare_setting((), "Words to read as positive, beside VADER's.", stored=True)
    negative_words: tuple[str, ...] = declare_setting((), "Words to read as negative, beside VADER's.", stored=True)
    characteristic_words: tuple[str, ...] = declare_setting(
        (), "Words or phrases that mark a kind of effort, beside the built-in sale, win and so on.", stored=True
    )
    update_interval_ms: Annotated[int, msgspec.Meta(ge=0)] = declare_setting(
        25, "The minimum time between two live updates of one effort."
    )
    effort_retention_days: Annotated[int, msgspec.Meta(ge=1)] = declare_setting(
        365, "How long a worker keeps a finished effort, and the statistics of an inactive user or brand."
    )

    @property
    def horizons_s(self) -> tuple[int, ...]:
        """`horizons`, in seconds."""
        return tuple(map(parse_duration, self.horizons))

    @property
    def timezones_by_brand(self) -> dict[str, str]:
        """Time zones by brand; the key `*` serves all other brands."""
        items = (item.rpartition("=") for item in self.brand_timezones)
        return {"*": "UTC"} | {brand: zone for brand, _, zone in items}

    def validate_feedback_settings(self) -> None:
        """Raise `ValueError` for invalid `horizons` or `brand_timezones`."""
        try:
            horizons_s = self.horizons_s
        except ValueError as error:
            raise ValueError(f"horizons: {error}") from None
        if not 1 <= len(horizons_s) <= _MAX_HORIZON_COUNT or any(a >= b for a, b in pairwise((0, *horizons_s))):
            raise ValueError(
                f"horizons must be 1 to {_MAX_HORIZON_COUNT} rising durations, such as 1h,24h,7d, "
                f"not {','.join(self.horizons)!r}"
            )
        if horizons_s[-1] > _MAX_HORIZON_S:
            raise ValueError(f"horizons may reach 366d at most, not {self.horizons[-1]}")
        for item in self.brand_timezones:
            brand, _, zone = item.rpartition("=")
            try:
                ZoneInfo(zone if brand else "")
            except ZoneInfoNotFoundError, ValueError, OSError:
                raise ValueError(f"brand_timezones: {item!r} is not BRAND=ZONE, such as acme=Europe/Warsaw") from None
