"""Forecasts, advice and scores from data frames, for notebooks and scripts.

Table numbers refer to Xie et al., SDM 2013.
"""

from datetime import datetime
from functools import cached_property
from typing import Any, Self

import msgspec
import polars as pl

from ..core.time import parse_duration
from ..models.analysis.poisson_binomial import Audience
from ..streams.analysis.advice import Advice
from ..streams.analysis.audience import ResponderReport
from ..streams.analysis.score import Score
from ..streams.feedback.queries.affinity import Affinity
from ..streams.feedback.queries.brands import BrandReport
from ..streams.feedback.queries.efforts import EffortReport
from ..streams.feedback.queries.forecasts import Answer
from ..streams.feedback.queries.history import History
from ..streams.feedback.queries.users import Reactions
from ..streams.schema.forecasts import Forecast
from .base import BaseModel


class FeedbackModel(BaseModel):
    """A replayed log of efforts and their feedback. Close it, or use it in a `with` block."""

    @classmethod
    def from_frames(cls, efforts: Any, feedback: Any = None, *, counts: Any = None, **settings: Any) -> Self:
        """Replay `efforts`, their `feedback` and their polled `counts` with the given `settings`.

        Each is a Polars frame, or anything that Polars converts to one, with a column per event field.
        """
        return cls._replay_frames({"efforts": efforts, "feedback": feedback, "counts": counts}, settings)

    @cached_property
    def history(self) -> History:
        """Frames of the efforts, their feedback (Table 3) and the forecast at every checkpoint. Loaded once."""
        return self._service.get_history()

    def draft(
        self,
        brand_id: str,
        text: str | None = None,
        *,
        kind: str | None = None,
        category: str | None = None,
        fans: int | None = None,
        at: datetime | str | None = None,
        at_least: int | None = None,
        within: str | None = None,
        feedback_kind: str | None = None,
    ) -> Answer:
        """Forecast an unpublished effort, with the probability of `at_least` responses `within` an age such as "3h".

        The launch time `at` defaults to the watermark; `category` and `fans` to those of the brand's latest effort.
        With `feedback_kind`, only the responses of that kind count toward `at_least`.
        """
        return self._service.forecast_draft(
            brand_id,
            text,
            kind=kind,
            category=category,
            fans=fans,
            at=_format_time(at),
            at_least=at_least,
            within_s=_parse_optional_duration(within),
            feedback_kind=feedback_kind,
        )

    def forecast(
        self,
        effort_id: str,
        *,
        at_least: int | None = None,
        within: str | None = None,
        feedback_kind: str | None = None,
    ) -> Answer:
        """Forecast `effort_id` from its feedback so far. The other parameters are as in `draft`."""
        return self._service.forecast_effort(effort_id, at_least, _parse_optional_duration(within), feedback_kind)

    def kinds(self) -> list[str]:
        """Return the kinds of feedback that have their own forecasts, and that `feedback_kind` may name."""
        return self._service.list_kinds()

    def alerts(self, top: int = 100, *, brand_id: str | None = None) -> list[Forecast]:
        """Return the messages in which at most `top` efforts, of `brand_id` if given, first broke out, newest first."""
        return self._service.list_alerts(top, brand_id)

    def totals(
        self,
        brand_id: str | None = None,
        *,
        feedback_kind: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
    ) -> pl.DataFrame:
        """Return the feedback so far, its forecast `mean` and its 80% interval, by brand and launch day.

        The days run from `since` up to, but not including, `until`; by default they are the last 30.
        """
        return self._service.get_totals(brand_id, feedback_kind, _format_time(since), _format_time(until))

    def live(self, top: int = 100) -> list[EffortReport]:
        """Return the reports of at most `top` unfinished efforts."""
        return self._service.list_live_efforts(top)

    def effort(self, effort_id: str) -> EffortReport:
        """Return the feedback, current forecast and checkpoints of `effort_id`, or raise `NotFoundError`."""
        return self._service.get_effort(effort_id)

    def brand(self, brand_id: str) -> BrandReport:
        """Return the expected feedback, audience and recent efforts of `brand_id`, or raise `NotFoundError`."""
        return self._service.get_brand(brand_id)

    def user(self, user_id: str) -> Reactions | None:
        """Return the reaction-time statistics of `user_id`, or None if the user has given no feedback."""
        return self._service.get_user_reactions(user_id)

    def audience(self, brand_id: str) -> Audience:
        """Return the responders of `brand_id` with their Gamma fits, for the Poisson-binomial count distribution."""
        return self._service.get_brand_audience(brand_id)

    def responders(self, brand_id: str, *, count: int | None = None, within: str | None = None) -> ResponderReport:
        """Evaluate Equations 3.3, 3.4 and 3.6 on the `audience` of `brand_id`, for `count` users `within` an age."""
        return self._service.get_responders(brand_id, count, _parse_optional_duration(within))

    def affinities(self, user_id: str) -> list[Affinity]:
        """Return the affinity γ of `user_id` for each brand, where it is not 0."""
        return self._service.list_affinities(user_id)

    def advise(
        self,
        brand_id: str | None = None,
        *,
        category: str | None = None,
        top: int = 15,
        feedback_kind: str | None = None,
    ) -> Advice:
        """Return the features and `top` phrases associated with more feedback for `brand_id`, `category` or all."""
        return self._service.get_advice(brand_id, category, top, feedback_kind=feedback_kind)

    def score(
        self,
        brand_id: str | None = None,
        *,
        category: str | None = None,
        since: datetime | str | None = None,
        feedback_kind: str | None = None,
    ) -> Score:
        """Score the forecasts, optionally only those of `brand_id`, of `category`, or of launches from `since`."""
        return self._service.get_score(brand_id, category, _format_time(since), feedback_kind)

    def features(self) -> pl.DataFrame:
        """Return the features that `advise` and the SVM use (Table 1), with each effort's count at each horizon."""
        return self._service.get_features()

    def labels(self) -> pl.DataFrame:
        """Return the class labels of the efforts (Table 2)."""
        return self._service.get_labels()


def as_frame(results: list[Any]) -> pl.DataFrame:
    """Convert a list of `results`, such as `advice.phrases` or `score.accuracy`, to a frame with a row per item."""
    return pl.DataFrame(msgspec.to_builtins(results), infer_schema_length=None)


def _format_time(time: datetime | str | None) -> str | None:
    return time.isoformat() if isinstance(time, datetime) else time


def _parse_optional_duration(text: str | None) -> int | None:
    return None if text is None else parse_duration(text)
