"""Settings of the network fit."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import msgspec

from ...core.errors import InvalidInputError
from ...core.time import HOUR_MS, parse_timestamp_argument
from ..schema.network_options import AdSet, Method
from .fields import declare_setting

_MAX_HOUR = 70_380_768  # the start of the year 9999
_MAX_STEPS = 100
_MAX_NETWORKS = 128
_MAX_PAIRS = 32_000  # of an ad set and a network: the fit must fit in one journal block


def parse_hour(text: str) -> int:
    """Parse `text` into hours since 1970. Tables have hourly buckets, so a time inside an hour is rejected."""
    hour, remainder_ms = divmod(parse_timestamp_argument(text), HOUR_MS)
    if not 0 <= hour < _MAX_HOUR:
        raise InvalidInputError(f"{text} does not lie between the years 1970 and 9999")
    if remainder_ms:
        raise InvalidInputError(f"{text} lies inside an hour, and visits and clicks are kept by the whole UTC hour")
    return hour


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The periods, method and size limits of the network fit."""

    periods: tuple[str, ...] = declare_setting(
        (), "Five instants T0,T1,T2,T3,T4 that cut the graph, history, train and test periods. By default they roll."
    )
    period_days: tuple[Annotated[int, msgspec.Meta(ge=1, le=36_500)], ...] = declare_setting(
        (60, 30, 30, 30), "The lengths of the four rolling periods, which end with the newest click."
    )
    method: Method = declare_setting("default", "default, or paper for the published method exactly.")
    page_cap: Annotated[int, msgspec.Meta(ge=2)] = declare_setting(
        600, "A page with more visitors than this creates no edges."
    )
    steps: int | Literal["auto", "stationary"] = declare_setting(
        "auto", "Steps of the walk: a number, or stationary. auto is 1, or 2 for the paper's method."
    )
    restart_probability: Annotated[float, msgspec.Meta(ge=0.01, le=0.99)] = declare_setting(
        0.15, "The probability that the walk restarts at each step: the paper's β."
    )
    epsilon: Annotated[float, msgspec.Meta(ge=0.001, le=0.5)] = declare_setting(
        0.01, "The step between the weights that a fit tries: the paper's ε. It must divide 1."
    )
    degree_cap: Annotated[int, msgspec.Meta(ge=2)] = declare_setting(
        200, "The paper's method removes users with this many neighbours or more."
    )
    ad_set: AdSet = declare_setting("category", "Group ads by category, domain, campaign or ad.")
    networks: tuple[str, ...] = declare_setting((), "The networks to fit. By default the largest ones are.")
    max_networks: Annotated[int, msgspec.Meta(ge=1, le=_MAX_NETWORKS)] = declare_setting(
        32, "The maximum number of networks that a fit compares."
    )
    max_ad_sets: Annotated[int, msgspec.Meta(ge=1)] = declare_setting(
        1000, "The maximum number of ad sets that are fitted. Those with the most clicks come first."
    )
    train_ranker: bool = declare_setting(
        True, "Train and backtest the audience ranker. Without it, fixed weights rank."
    )
    detect_bots: bool = declare_setting(True, "Leave users with implausible rates out of fits and audiences.")
    bots: tuple[str, ...] = declare_setting((), "User ids to treat as bots, whatever their rates.")
    not_bots: tuple[str, ...] = declare_setting((), "User ids never to treat as bots.")
    spare_days: Annotated[int, msgspec.Meta(ge=1, le=36_500)] = declare_setting(
        30, "How long a worker keeps visits and clicks beyond the length of the four periods."
    )

    @property
    def period_boundaries(self) -> tuple[int, ...]:
        """`periods`, in hours since 1970."""
        return tuple(map(parse_hour, self.periods))

    @property
    def period_hours(self) -> tuple[int, ...]:
        """The lengths of the four periods, in hours."""
        fixed_hours = tuple(end - start for start, end in pairwise(self.period_boundaries))
        return fixed_hours or tuple(24 * days for days in self.period_days)

    @property
    def walk_steps(self) -> int | None:
        """The number of walk steps, or None for the stationary walk."""
        if isinstance(self.steps, int):
            return self.steps
        return None if self.steps == "stationary" else 2 if self.method == "paper" else 1

    def validate_network_settings(self) -> None:
        """Raise `ValueError` for invalid periods, or a fit that exceeds a size limit."""
        try:
            boundaries = self.period_boundaries
        except InvalidInputError as error:
            raise ValueError(f"periods: {error}") from None
        if boundaries and (len(boundaries) != 5 or any(start >= end for start, end in pairwise(boundaries))):
            raise ValueError("periods must be five rising instants: the starts of graph, history, train, test; the end")
        if len(self.period_days) != 4:
            raise ValueError(f"period_days must be four lengths, such as 60,30,30,30, not {len(self.period_days)}")
        if isinstance(self.steps, int) and not 1 <= self.steps <= _MAX_STEPS:
            raise ValueError(f"steps must be 1 to {_MAX_STEPS}, or stationary, not {self.steps}")
        if not math.isclose(1 / self.epsilon, round(1 / self.epsilon)):
            raise ValueError(f"epsilon must divide 1, as 0.01 and 0.05 do, not {self.epsilon}")
        if len(self.networks) > _MAX_NETWORKS:
            raise ValueError(f"networks may name {_MAX_NETWORKS} at most, not {len(self.networks)}")
        if (pair_count := max(self.max_networks, len(self.networks)) * self.max_ad_sets) > _MAX_PAIRS:
            raise ValueError(
                f"the number of networks times max_ad_sets may be {_MAX_PAIRS:,} at most, not {pair_count:,}"
            )
