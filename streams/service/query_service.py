"""The query facade behind the CLI, the HTTP API, the report and the Python API.

Each method imports its implementation when it is called, so that a CLI command loads only the models that it uses.
"""

import importlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ...core.time import parse_timestamp_argument, parse_timezone
from ..config.settings import Settings
from ..processing.queries import ShardReader
from .cache import ResultCache

if TYPE_CHECKING:
    import polars as pl

    from ...models.analysis.poisson_binomial import Audience
    from ...models.networks.ranking.results import Backtest
    from ..analysis.advice import Advice
    from ..analysis.audience import ResponderReport
    from ..analysis.score import Score
    from ..feedback.queries.affinity import Affinity
    from ..feedback.queries.brands import BrandReport
    from ..feedback.queries.efforts import EffortReport
    from ..feedback.queries.forecasts import Answer
    from ..feedback.queries.history import History
    from ..feedback.queries.users import Reactions
    from ..networks.audiences.cache import ScorerCache
    from ..networks.audiences.scorer import Scores
    from ..networks.queries import Edge, Neighbours
    from ..schema.forecasts import Forecast
    from ..schema.utility import CategoryFit, Utility
    from .history import HistoryAnalysis
    from .overview import Overview
    from .users import User


def import_query_modules() -> None:
    """Import the implementations now. A server calls this so that its request threads do not import concurrently."""
    for name in (
        ".history",
        ".launch_hours",
        ".overview",
        ".timelines",
        ".registry",
        ".users",
        "..analysis.audience",
        "..networks.fit.job",
        "..networks.audiences.cache",
    ):
        importlib.import_module(name, __package__)


class QueryService:
    """Runs queries on `shards`. The methods block, and are thread-safe.

    Queries over all efforts share one copy of the history for up to `history_ttl_s` seconds, by default indefinitely,
    and read at most about `max_response_count` single responses.
    A `feedback_kind` restricts a query to that kind of feedback.
    `at`, `since` and `until` are timestamps as users write them. In network queries, `since` and `until` bound a
    half-open window of whole hours, and an omitted bound follows from the other bound and the newest data.
    """

    def __init__(
        self,
        shards: ShardReader,
        settings: Settings,
        *,
        history_ttl_s: float = math.inf,
        max_response_count: float = math.inf,
    ) -> None:
        self.shards, self.settings = shards, settings
        self._max_response_count = max_response_count
        self._history_ttl_s = history_ttl_s
        self._analysis_caches: dict[str | None, ResultCache[HistoryAnalysis]] = {}
        min_ttl_s = 0 if math.isfinite(history_ttl_s) else math.inf  # the dashboard polls the results below
        self._overview_cache = ResultCache(self._load_overview, min_ttl_s, history_ttl_s)
        self._effort_caches = {
            live: ResultCache(partial(self._load_efforts, live), min_ttl_s, history_ttl_s) for live in (False, True)
        }

    # Efforts, brands and forecasts

    def get_horizons(self) -> tuple[int, ...]:
        """Return the forecast horizons, in seconds."""
        return self.settings.horizons_s

    def list_kinds(self) -> list[str]:
        """Return the kinds of feedback that have their own forecasts."""
        from ..feedback.queries.series import list_kinds

        return list_kinds(self.shards)

    def list_alerts(self, top: int, brand_id: str | None = None) -> list[Forecast]:
        """Return the messages in which at most `top` efforts, of `brand_id` if given, first broke out, newest first."""
        from ..feedback.queries.alerts import list_alerts

        return list_alerts(self.shards, top, brand_id or None)

    def get_totals(
        self,
        brand_id: str | None = None,
        feedback_kind: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> pl.DataFrame:
        """Return the feedback so far and its forecast, by brand and launch day; by default for the last 30 days."""
        from ..feedback.queries.totals import get_totals

        kind = self._validate_kind(feedback_kind)
        return get_totals(self.shards, brand_id or None, kind, *map(_parse_optional_timestamp, (since, until)))

    def list_live_efforts(self, top: int) -> list[EffortReport]:
        """Return the reports of at most `top` unfinished efforts."""
        from ..feedback.queries.efforts import list_live_efforts

        return list_live_efforts(self.shards, top)

    def get_effort(self, effort_id: str) -> EffortReport:
        """Return the feedback, current forecast and checkpoints of `effort_id`."""
        from ..feedback.queries.efforts import get_effort_report

        return get_effort_report(self.shards, effort_id)

    def get_timeline(self, effort_id: str) -> dict[str, Any]:
        """Return the feedback curve and checkpoint forecasts of `effort_id`, and its `latest` forecast if live.

        The result also has its row of `list_efforts` as `effort`, and the current forecast of each of its `kinds`.
        """
        from ..feedback.queries.history import load_history
        from .timelines import build_timelines

        latest = self.get_effort(effort_id).forecast
        timeline = build_timelines(load_history(self.shards, effort_id=effort_id)).row(0, named=True)
        effort = self.list_efforts(effort_ids=[effort_id]).row(0, named=True)
        return timeline | {"effort": effort, "latest": None if latest.final else latest, "kinds": latest.kinds or None}

    def get_brand(self, brand_id: str) -> BrandReport:
        """Return the expected feedback, audience and recent efforts of `brand_id`."""
        from ..feedback.queries.brands import get_brand_report

        return get_brand_report(self.shards, brand_id)

    def get_brand_audience(self, brand_id: str) -> Audience:
        """Return the responders of `brand_id` with their Gamma reaction-time distributions."""
        from ..analysis.audience import build_brand_audience

        return build_brand_audience(self.shards, brand_id)

    def get_responders(self, brand_id: str, count: int | None = None, within_s: int | None = None) -> ResponderReport:
        """Evaluate the Poisson-binomial model of `brand_id` at `count` responders and an age of `within_s` seconds."""
        from ..analysis.audience import build_responder_report

        return build_responder_report(self.shards, brand_id, count, within_s, self.settings.horizons_s[-1])

    def list_affinities(self, user_id: str) -> list[Affinity]:
        """Return the share of each brand's latest finished efforts that `user_id` responded to, where it is not 0."""
        from ..feedback.queries.affinity import list_affinities

        return list_affinities(self.shards, user_id)

    def get_user_reactions(self, user_id: str) -> Reactions | None:
        """Return the reaction-time statistics of `user_id`, or None if the user has given no feedback."""
        from ..feedback.queries.users import get_user_reactions

        return get_user_reactions(self.shards, user_id)

    def forecast_effort(
        self, effort_id: str, at_least: int | None = None, within_s: int | None = None, feedback_kind: str | None = None
    ) -> Answer:
        """Forecast `effort_id`, with the probability of `at_least` responses by the age of `within_s` seconds."""
        from ..feedback.queries.forecasts import Goal, forecast_effort

        return forecast_effort(self.shards, effort_id, Goal(at_least, within_s, self._validate_kind(feedback_kind)))

    def forecast_draft(
        self,
        brand_id: str,
        text: str | None = None,
        *,
        kind: str | None = None,
        category: str | None = None,
        fans: int | None = None,
        at: str | None = None,
        at_least: int | None = None,
        within_s: int | None = None,
        timezone: str = "UTC",
        feedback_kind: str | None = None,
    ) -> Answer:
        """Forecast an unpublished effort of `brand_id`, as `forecast_effort` does a published one.

        The launch time `at` defaults to the watermark; `category` and `fans` to those of the brand's latest effort.
        `timezone` is that of an `at` that names none.
        """
        from ..feedback.queries.forecasts import Draft, Goal, forecast_draft

        draft = Draft(brand_id, text, kind, category, fans, _parse_optional_timestamp(at, timezone))
        return forecast_draft(self.shards, draft, Goal(at_least, within_s, self._validate_kind(feedback_kind)))

    def forecast_draft_hours(
        self,
        brand_id: str,
        text: str | None = None,
        *,
        kind: str | None = None,
        at: str | None = None,
        timezone: str = "UTC",
    ) -> pl.DataFrame:
        """Forecast a draft, as `forecast_draft` does, for a launch at each hour of the day of `at` in `timezone`."""
        from ..feedback.queries.forecasts import Draft
        from .launch_hours import forecast_launch_hours

        draft = Draft(brand_id, text, kind, ts=_parse_optional_timestamp(at, timezone))
        return forecast_launch_hours(self.shards, draft, parse_timezone(timezone))

    def get_activity(
        self,
        brand_id: str | None = None,
        category: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> pl.DataFrame:
        """Count the launches and the feedback of `brand_id` and `category` by hour; by default for the last 14 days."""
        from ..feedback.queries.activity import get_activity

        return get_activity(self.shards, brand_id, category, *map(_parse_optional_timestamp, (since, until)))

    # The history of all efforts

    def get_history(self) -> History:
        """Return all efforts, their feedback and their checkpoint forecasts."""
        from ..feedback.queries.history import load_history

        return load_history(self.shards)

    def get_overview(self) -> Overview:
        """Return the effort counts, the brands, categories and kinds, and the scopes that have advice."""
        return self._overview_cache.get_result()

    def list_efforts(
        self,
        live: bool = False,
        brand_id: str | None = None,
        since: str | None = None,
        until: str | None = None,
        top: int | None = None,
        effort_ids: list[str] | None = None,
    ) -> pl.DataFrame:
        """Return a row with the current figures of each effort, newest first, and at most `top` rows.

        `live` keeps the unfinished efforts, and `since` and `until` bound the launch time. Rows for `effort_ids` never
        come from the cache.
        """
        efforts = self._effort_caches[live].get_result() if effort_ids is None else self._load_efforts(live, effort_ids)
        if brand_id is not None:
            efforts = efforts.filter(brand_id=brand_id)
        if (since_ms := _parse_optional_timestamp(since)) is not None:
            efforts = efforts.filter(efforts["ts"] >= since_ms)
        if (until_ms := _parse_optional_timestamp(until)) is not None:
            efforts = efforts.filter(efforts["ts"] < until_ms)
        return efforts[:top]

    def list_timelines(self) -> pl.DataFrame:
        """Return the feedback curve and checkpoint forecasts of every effort, newest first."""
        from .timelines import build_timelines

        return build_timelines(self.get_history())

    def get_advice(
        self,
        brand_id: str | None = None,
        category: str | None = None,
        top: int = 15,
        *,
        use_cache: bool = True,
        feedback_kind: str | None = None,
    ) -> Advice:
        """Return the features and `top` phrases associated with more feedback for `brand_id`, `category` or all brands.

        `use_cache=False` is faster for a single query, because it does not load the checkpoint forecasts.
        """
        from ..analysis.advice import Adviser
        from ..feedback.queries.history import load_history

        if use_cache:
            return self._get_analysis(feedback_kind).adviser.advise(brand_id, category, top)
        history = load_history(self.shards, feedback=False, forecasts=False, kind=self._validate_kind(feedback_kind))
        return Adviser(history, self.settings).advise(brand_id, category, top)

    def get_score(
        self,
        brand_id: str | None = None,
        category: str | None = None,
        since: str | None = None,
        feedback_kind: str | None = None,
    ) -> Score:
        """Score the forecasts, optionally only those of `brand_id`, of `category`, or of launches from `since`."""
        if brand_id is category is since is None:
            return self._get_analysis(feedback_kind).score
        since_ms = _parse_optional_timestamp(since)
        return self._get_analysis(feedback_kind).compute_score(brand_id=brand_id, category=category, since_ms=since_ms)

    def list_last_horizon_scores(self, scopes: list[dict[str, str]]) -> list[Score]:
        """Score the forecasts for the last horizon in each of `scopes`, which are as in `get_overview`."""
        return self._get_analysis().score_last_horizon(scopes)

    def get_features(self) -> pl.DataFrame:
        """Return a row per effort with its features and its feedback count at each horizon."""
        from ..analysis.labels import add_features, compute_outcomes

        return add_features(compute_outcomes(self._get_analysis().history), self.settings)

    def get_labels(self) -> pl.DataFrame:
        """Return the class labels of the efforts."""
        from ..analysis.labels import compute_labels

        return compute_labels(self._get_analysis().history)

    # Networks and clicks

    def get_utility(self) -> Utility | None:
        """Return the latest fit of the network weights, or None if there is none."""
        from ..networks.fit.job import load_latest_utility

        return load_latest_utility(self.shards)

    def get_weights(self) -> list[CategoryFit]:
        """Return the latest fit of each ad set; empty if there is no fit."""
        return utility.categories if (utility := self.get_utility()) else []

    def get_edge(self, user_id: str, peer_id: str, since: str | None = None, until: str | None = None) -> Edge:
        """Return the weight of the edge between `user_id` and `peer_id` in each network."""
        from ..networks.queries import Window, get_edge

        return get_edge(self.shards, self.settings, user_id, peer_id, Window(since, until))

    def get_neighbours(
        self, user_id: str, top: int | None = None, since: str | None = None, until: str | None = None
    ) -> Neighbours:
        """Return the degrees of `user_id`, and the `top` neighbours by weight in each network (all, if None)."""
        from ..networks.queries import Window, get_neighbours

        return get_neighbours(self.shards, self.settings, user_id, Window(since, until), top)

    def stream_edges(
        self, network: str, min_weight: float = 0, since: str | None = None, until: str | None = None
    ) -> Iterator[pl.DataFrame]:
        """Return each edge of `network` with at least `min_weight` once, in frames of bounded size.

        The shards are read, and any error is raised, before this method returns.
        """
        from ..networks.queries import Window, list_edges

        return list_edges(self.shards, self.settings, network, Window(since, until), min_weight)

    def get_user(self, user_id: str, predict: bool = False, since: str | None = None, until: str | None = None) -> User:
        """Return the clicks and reaction times of `user_id`, and the predicted click shares if `predict` is set."""
        from ..networks.queries import Window
        from .users import get_user

        return get_user(self.shards, self.settings, user_id, Window(since, until), predict=predict)

    def rank_audience(
        self, category: str | None = None, top: int = 100, exclude: Iterable[str] = (), prospects: bool = False
    ) -> pl.DataFrame:
        """Return the `top` users by expected clicks in `category` (each ad set, if None), omitting ids in `exclude`.

        With `prospects`, rank only the users who have no earlier click in the ad set.
        """
        return self._scorers.get_current_scorer().rank_audience(category, top, exclude, prospects=prospects)

    def score_users(self, user_ids: Sequence[str], categories: Sequence[str] = ()) -> Scores:
        """Return the expected clicks and lift of each of `user_ids`, in `categories` or else in every ad set."""
        return self._scorers.get_recent_scorer().score_users(user_ids, categories)

    def list_bots(self, top: int = 1000) -> pl.DataFrame:
        """Return the `top` users by clicks of those who are left out as bots, with the reason."""
        return self._scorers.get_current_scorer().list_bots(top)

    def get_backtest(self) -> Backtest | None:
        """Return the latest fit's backtest of the audiences, or None if there is no fit or the log is too short."""
        return utility.backtest if (utility := self.get_utility()) else None

    def count_known_users(self, user_ids: Iterable[str]) -> int:
        """Return how many distinct people among `user_ids` occur in the visits or clicks streams."""
        from ..networks.scatter_gather import build_id_array, gather_alias_map, gather_user_names

        ids = build_id_array(user_ids)
        return len(gather_user_names(self.shards, gather_alias_map(self.shards, ids).map_ids(ids)))

    @cached_property
    def _scorers(self) -> ScorerCache:
        from ..networks.audiences.cache import ScorerCache

        return ScorerCache(self.shards, self.settings)

    def _validate_kind(self, feedback_kind: str | None) -> str | None:
        from ..feedback.queries.series import validate_kind

        return validate_kind(self.shards, feedback_kind)

    def _get_analysis(self, feedback_kind: str | None = None) -> HistoryAnalysis:
        kind, ttl_s = self._validate_kind(feedback_kind), self._history_ttl_s
        new_cache = ResultCache(partial(self._load_analysis, kind), ttl_s, ttl_s)
        return self._analysis_caches.setdefault(kind, new_cache).get_result()

    def _load_analysis(self, kind: str | None) -> HistoryAnalysis:
        from .history import HistoryAnalysis

        return HistoryAnalysis(self.shards, self.settings, self._max_response_count, kind)

    def _load_overview(self) -> Overview:
        from .overview import build_overview

        return build_overview(self.shards, self.settings)

    def _load_efforts(self, live_only: bool, effort_ids: list[str] | None = None) -> pl.DataFrame:
        from ..feedback.queries.listing import list_efforts

        return list_efforts(self.shards, live_only=live_only, effort_ids=effort_ids)


def _parse_optional_timestamp(text: str | None, timezone: str = "UTC") -> int | None:
    """Return `text` as Unix milliseconds. Empty text, as sent by a blank form field, counts as omitted."""
    return parse_timestamp_argument(text, parse_timezone(timezone)) if text else None
