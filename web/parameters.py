"""The request parameters of the JSON API. Field names, types and defaults are public: see docs/dashboard.md."""

from typing import Annotated, Literal

import msgspec

MAX_BODY_BYTES = 8 * 2**20
MAX_VALUE_LENGTH = 1024
_MAX_TOP = 10_000

ResultLimit = Annotated[int, msgspec.Meta(ge=1, le=_MAX_TOP)]
UserLimit = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
DraftText = Annotated[str, msgspec.Meta(max_length=100_000)]


class OutputParameters(msgspec.Struct):
    """The parameters that every route accepts in addition to its own."""

    format: Literal["json", "csv"] = "json"
    table: str | None = None


class Parameters(msgspec.Struct, forbid_unknown_fields=True):
    """The base class of a route's own parameters. Used directly by routes that have none."""

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, str) and name != "text" and len(value) > MAX_VALUE_LENGTH:
                raise ValueError(f"{name} is longer than {MAX_VALUE_LENGTH:,} characters")


class LiveParameters(Parameters):
    """For `/api/live`."""

    top: ResultLimit = 200


class EffortParameters(Parameters):
    """For `/api/effort` and `/api/timeline`."""

    effort_id: str


class BrandParameters(Parameters):
    """For `/api/brand`."""

    brand_id: str


class RespondersParameters(Parameters):
    """For `/api/responders`."""

    brand_id: str
    count: int | None = None
    within_s: int | None = None


class AffinityParameters(Parameters):
    """For `/api/affinity`."""

    user_id: str


class ForecastParameters(Parameters):
    """For `/api/forecast`."""

    effort_id: str
    at_least: int | None = None
    within_s: int | None = None
    feedback_kind: str | None = None


class DraftParameters(Parameters):
    """For `/api/draft`."""

    brand_id: str
    text: DraftText | None = None
    kind: str | None = None
    category: str | None = None
    fans: int | None = None
    at: str | None = None
    at_least: int | None = None
    within_s: int | None = None
    timezone: str = "UTC"
    feedback_kind: str | None = None


class DraftHoursParameters(Parameters):
    """For `/api/draft-hours`."""

    brand_id: str
    text: DraftText | None = None
    kind: str | None = None
    at: str | None = None
    timezone: str = "UTC"


class EffortListParameters(Parameters):
    """For `/api/efforts`."""

    live: bool = False
    brand_id: str | None = None
    since: str | None = None
    until: str | None = None
    top: Annotated[int, msgspec.Meta(ge=1)] | None = None
    effort_ids: Annotated[list[str], msgspec.Meta(max_length=1000)] | None = None


class ActivityParameters(Parameters):
    """For `/api/activity`."""

    brand_id: str | None = None
    category: str | None = None
    since: str | None = None
    until: str | None = None


class AlertParameters(Parameters):
    """For `/api/alerts`."""

    top: ResultLimit = 50
    brand_id: str | None = None


class TotalsParameters(Parameters):
    """For `/api/totals`."""

    brand_id: str | None = None
    feedback_kind: str | None = None
    since: str | None = None
    until: str | None = None


class AdviceParameters(Parameters):
    """For `/api/advice`."""

    brand_id: str | None = None
    category: str | None = None
    top: ResultLimit = 15
    feedback_kind: str | None = None


class ScoreParameters(Parameters):
    """For `/api/score`."""

    brand_id: str | None = None
    category: str | None = None
    since: str | None = None
    feedback_kind: str | None = None


class RejectedParameters(Parameters):
    """For `/api/rejected`."""

    source: str | None = None
    reason: str | None = None


class EdgeParameters(Parameters):
    """For `/api/edge`."""

    user_id: str
    peer_id: str
    since: str | None = None
    until: str | None = None


class NeighboursParameters(Parameters):
    """For `/api/neighbours`."""

    user_id: str
    top: UserLimit = 100
    since: str | None = None
    until: str | None = None


class UserParameters(Parameters):
    """For `/api/user`."""

    user_id: str
    predict: bool = False
    since: str | None = None
    until: str | None = None


class AudienceParameters(Parameters):
    """For `/api/audience`."""

    category: str | None = None
    top: UserLimit = 100
    exclude: tuple[str, ...] = ()
    prospects: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.category is None and self.top > _MAX_TOP:
            raise ValueError(f"without a category, top must be at most {_MAX_TOP:,}")


class ScoresParameters(Parameters):
    """For `/api/scores`."""

    user_ids: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=_MAX_TOP)]
    categories: Annotated[tuple[str, ...], msgspec.Meta(max_length=_MAX_TOP)] = ()


class BotsParameters(Parameters):
    """For `/api/bots`."""

    top: ResultLimit = 1000


class EdgesParameters(Parameters):
    """For `/api/edges`."""

    network: str
    min_weight: float = 0
    since: str | None = None
    until: str | None = None
