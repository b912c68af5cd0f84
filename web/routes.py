"""The route table of the dashboard and its JSON API."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import msgspec
import polars as pl
from aiohttp import web

from ..streams.config.settings import Settings
from ..streams.processing.queries import ShardReader
from ..streams.processing.status import get_erased_users
from ..streams.service.query_service import QueryService, import_query_modules
from ..streams.service.rejections import build_rejected_frames
from .handlers import RESPONSE_HEADERS, ApiHandler, ApiRoute, Forwarder
from .page import get_plotly_path, render_dashboard_page
from .parameters import (
    ActivityParameters,
    AdviceParameters,
    AffinityParameters,
    AlertParameters,
    AudienceParameters,
    BotsParameters,
    BrandParameters,
    DraftHoursParameters,
    DraftParameters,
    EdgeParameters,
    EdgesParameters,
    EffortListParameters,
    EffortParameters,
    ForecastParameters,
    LiveParameters,
    NeighboursParameters,
    RejectedParameters,
    RespondersParameters,
    ScoreParameters,
    ScoresParameters,
    TotalsParameters,
    UserParameters,
)

type HealthProvider = Callable[[], dict[str, object]]
type DeadLetterReader = Callable[[], Iterable[bytes]]

_HISTORY_TTL_S = 60
_MAX_RESPONSE_COUNT = 250_000  # bounds the memory that a score takes from the server


class DashboardService(QueryService):
    """The query service of a server, which also reports the server's health and expires its cached history."""

    def __init__(
        self,
        shards: ShardReader,
        settings: Settings,
        health_provider: HealthProvider,
        read_dead_letters: DeadLetterReader,
    ) -> None:
        super().__init__(shards, settings, history_ttl_s=_HISTORY_TTL_S, max_response_count=_MAX_RESPONSE_COUNT)
        self._health_provider, self._read_dead_letters = health_provider, read_dead_letters

    def get_health(self) -> dict[str, object]:
        """Return the status of each stream and the latest dead letters."""
        return self._health_provider()

    def encode_scores(self, user_ids: Sequence[str], categories: Sequence[str]) -> dict[str, object]:
        """Return `score_users`, with the users already encoded: Python floats would take longer than the scoring."""
        scores = self.score_users(user_ids, categories)
        return msgspec.structs.asdict(scores) | {"users": msgspec.Raw(scores.users.write_json())}

    def stream_rejected(self, source: str | None, reason: str | None) -> Iterator[pl.DataFrame]:
        """Return the dead letters of `source` and of the class `reason` (any, if None), without erased users."""
        return build_rejected_frames(self._read_dead_letters(), get_erased_users(self.shards), source, reason)


API_ROUTES = {
    "health": ApiRoute(DashboardService.get_health, is_lookup=True),
    "rejected": ApiRoute(DashboardService.stream_rejected, RejectedParameters, is_streamed=True),
    "horizons": ApiRoute(QueryService.get_horizons, is_lookup=True),
    "overview": ApiRoute(QueryService.get_overview, is_lookup=True),
    "live": ApiRoute(QueryService.list_live_efforts, LiveParameters, is_lookup=True),
    "effort": ApiRoute(QueryService.get_effort, EffortParameters, is_lookup=True),
    "brand": ApiRoute(QueryService.get_brand, BrandParameters, is_lookup=True),
    "responders": ApiRoute(QueryService.get_responders, RespondersParameters),
    "affinity": ApiRoute(QueryService.list_affinities, AffinityParameters),
    "forecast": ApiRoute(QueryService.forecast_effort, ForecastParameters, is_lookup=True),
    "draft": ApiRoute(QueryService.forecast_draft, DraftParameters, is_lookup=True),
    "draft-hours": ApiRoute(QueryService.forecast_draft_hours, DraftHoursParameters, is_lookup=True),
    "efforts": ApiRoute(
        QueryService.list_efforts,
        EffortListParameters,
        is_lookup=lambda query: query.live or query.effort_ids is not None,
    ),
    "activity": ApiRoute(QueryService.get_activity, ActivityParameters),
    "timeline": ApiRoute(QueryService.get_timeline, EffortParameters, is_lookup=True),
    "kinds": ApiRoute(QueryService.list_kinds, is_lookup=True),
    "alerts": ApiRoute(QueryService.list_alerts, AlertParameters, is_lookup=True),
    "totals": ApiRoute(QueryService.get_totals, TotalsParameters),
    "advice": ApiRoute(QueryService.get_advice, AdviceParameters),
    "score": ApiRoute(QueryService.get_score, ScoreParameters),
    "labels": ApiRoute(QueryService.get_labels),
    "utility": ApiRoute(QueryService.get_utility, is_lookup=True),
    "weights": ApiRoute(QueryService.get_weights, is_lookup=True),
    "edge": ApiRoute(QueryService.get_edge, EdgeParameters, is_lookup=True),
    "neighbours": ApiRoute(QueryService.get_neighbours, NeighboursParameters, is_lookup=True),
    "user": ApiRoute(QueryService.get_user, UserParameters, is_lookup=lambda query: not query.predict),
    "audience": ApiRoute(QueryService.rank_audience, AudienceParameters),
    "scores": ApiRoute(DashboardService.encode_scores, ScoresParameters),
    "backtest": ApiRoute(QueryService.get_backtest, is_lookup=True),
    "bots": ApiRoute(QueryService.list_bots, BotsParameters),
    "edges": ApiRoute(QueryService.stream_edges, EdgesParameters, is_streamed=True),
}
"""Each route is served as `/api/<name>`, for GET and POST."""


def build_routes(
    shards: ShardReader,
    settings: Settings,
    get_health: HealthProvider,
    *,
    read_dead_letters: DeadLetterReader = tuple,
    forward_request: Forwarder | None = None,
) -> list[web.RouteDef]:
    """Return the routes of the dashboard page and of `API_ROUTES` over `shards`. `get_health` may block.

    `read_dead_letters` yields each dead letter as JSON. `forward_request`, if given, serves the analytical requests.
    """
    import_query_modules()
    api_handler = ApiHandler(DashboardService(shards, settings, get_health, read_dead_letters), forward_request)
    routes = [web.get("/", _serve_dashboard), web.get("/plotly.min.js", _serve_plotly)]
    for name, route in API_ROUTES.items():
        handler = partial(api_handler.handle_request, name, route)
        routes += [web.get(f"/api/{name}", handler), web.post(f"/api/{name}", handler)]
    return routes


async def _serve_dashboard(_: web.Request) -> web.Response:
    return web.Response(text=render_dashboard_page(), content_type="text/html", headers=RESPONSE_HEADERS)


async def _serve_plotly(_: web.Request) -> web.FileResponse:
    return web.FileResponse(get_plotly_path(), headers={"Content-Type": "text/javascript; charset=utf-8"})
