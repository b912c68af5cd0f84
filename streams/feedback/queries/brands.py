"""Reports on a brand: its prior response counts, its audience, its reach and the activity in its category."""

import msgspec
import numpy as np

from ....core.errors import NotFoundError
from ....core.ids import NULL_ID, hash_name
from ....models.feedback.kinds.series import TOTAL_SERIES
from ....models.feedback.prior import compute_launch_prior
from ....models.feedback.trends import compute_launch_rates
from ....state.storage.store import StoreReader
from ....state.tables.efforts import EffortVersion, list_brand_efforts, load_metadata
from ....state.tables.feedback import GLOBAL_TREND_ID, compute_category_id, load_feedback_state
from ....state.tables.kinds import BRAND_SOURCES
from ....state.tables.responses import NO_TEXT, load_responses
from ...processing.queries import ShardReader, shard_query
from ..kinds.repository import KindRepository, offset_trend_ids
from ..layout import load_layout
from ..repository import ModelRepository
from .series import open_series_view

MAX_RECENT_EFFORTS = 100


class HorizonPrior(msgspec.Struct):
    """The prior for a new effort of a brand, at one horizon."""

    horizon_s: int
    count: float
    """The typical response count of the brand's recent efforts, shrunk toward that of its category."""
    mixture_share: float
    """The share of lifetime feedback before this horizon, under the mixture of the responders' Gamma distributions."""


class RecentEffort(msgspec.Struct):
    """An effort's launch time `ts`, in Unix milliseconds, its description and its response count so far."""

    effort_id: str
    ts: int
    kind: str | None
    text: str | None
    observed: int


class BrandReport(msgspec.Struct):
    """A brand's statistics. `active_audience`, `viral_share` and `positive_share` cover the efforts in `recent`."""

    brand_id: str
    category: str | None
    fans: int | None
    efforts: int
    finished: int
    usual: list[HorizonPrior]
    active_audience: int
    """The number of distinct responders, a proxy for `reach` where `fans` is unknown."""
    viral_share: float | None
    """The share of an effort's responders with no earlier response to the brand."""
    positive_share: float | None
    rival_efforts_per_day: float
    """The recent launch rate of the other brands in the category."""
    recent: list[RecentEffort]
    responses_per_fan: float | None = None
    """The constant c of Xie et al. (SDM 2013), estimated over all brands with a known fan count."""
    reach: float | None = None
    """c · `fans`: an effort's expected response count given only the brand's size."""
    usual_by_kind: dict[str, list[float]] = {}
    """The `count` of `usual` at each horizon, for each kind that has its own forecast."""


def get_brand_report(shard_reader: ShardReader, brand_id: str) -> BrandReport:
    """Return the report of `brand_id`. Raise `NotFoundError` if no shard stores an effort of that brand."""
    report = next(filter(None, shard_reader.query_all_shards(get_shard_brand_report, brand_id)), None)
    if report is None:
        raise NotFoundError(f"there is no brand {brand_id!r} in the tables")
    response_total, fan_total = map(sum, zip(*shard_reader.query_all_shards(load_reach_totals), strict=True))
    if fan_total:
        report.responses_per_fan = response_total / fan_total
        report.reach = response_total / fan_total * report.fans if report.fans else None
    return report


def load_latest_version(reader: StoreReader, brand_id: str) -> EffortVersion | None:
    """Load the current version of the most recent effort of `brand_id`, or return None if this shard has none."""
    metadata = load_metadata(reader, list_brand_efforts(reader, hash_name(brand_id), 1))
    return metadata[0].current if metadata and metadata[0] else None


@shard_query("feedback.one_brand")
def get_shard_brand_report(reader: StoreReader, brand_id: str) -> BrandReport | None:
    """Return the report of `brand_id` without its reach, or None if the brand is not in this shard."""
    if not (latest := load_latest_version(reader, brand_id)):
        return None
    layout, brand = load_layout(reader), hash_name(brand_id)

    trend_ids = np.array([GLOBAL_TREND_ID, compute_category_id(latest.category), brand], np.uint64)
    trends = layout.trends.load(reader, trend_ids)
    global_trend, category_trend, brand_trend = trends[0:1], trends[1:2], trends[2:3]
    hierarchy = [*ModelRepository(reader, layout).remote_trends, global_trend, category_trend, brand_trend]
    prior = compute_launch_prior(hierarchy, layout.timeline)
    prior_mean, finished_count, usual_by_kind = prior.mean[0], brand_trend.effort_counts[0, -1], {}
    kinds = KindRepository(reader, layout)
    for series in kinds.list_active_series():
        series_trends = kinds.trends.load(reader, offset_trend_ids(trend_ids, series))
        series_mean = compute_launch_prior(
            [series_trends[level : level + 1] for level in range(3)], layout.timeline
        ).mean[0]
        if series != TOTAL_SERIES:
            usual_by_kind[kinds.names.names[series - 1]] = np.expm1(series_mean).round(2).tolist()
        elif BRAND_SOURCES.load(reader, trend_ids[2:])["first_poll_ms"].any():
            prior_mean, finished_count = series_mean, series_trends.effort_counts[2, -1]
    prior_counts, mixture_shares = np.expm1(prior_mean).round(2).tolist(), prior.curve[0].round(3).tolist()
    times_ms = np.full(len(trends), load_feedback_state(reader).watermark_ms)
    _, (_, category_launch_rate, brand_launch_rate) = compute_launch_rates(trends, times_ms)

    ids = list_brand_efforts(reader, brand, MAX_RECENT_EFFORTS)
    records = layout.efforts.load(reader, ids)
    responder_count, new_responder_count = records.count_responders().sum(axis=0).tolist()
    observed = records.bin_counts.sum(axis=1)
    if kinds.find_series(None) is not None:
        view = open_series_view(kinds, ids, records)
        observed = np.where(view.is_shown[:, TOTAL_SERIES], view.compute_forecasts(TOTAL_SERIES).observed, observed)
    _, responses = load_responses(reader, ids, records.stored_count)
    sentiments = responses.sentiment[responses.sentiment != NO_TEXT]
    return BrandReport(
        brand_id=brand_id,
        category=latest.category,
        fans=latest.fans,
        # The trend counts an effort only from its launch checkpoint.
        efforts=int(brand_trend.launch_count[0] + np.count_nonzero(records.next_stage == 0)),
        finished=int(finished_count),
        usual=list(map(HorizonPrior, layout.timeline.horizons_s, prior_counts, mixture_shares, strict=True)),
        active_audience=len(np.setdiff1d(responses.user, np.array([NULL_ID], np.uint64))),
        viral_share=new_responder_count / responder_count if responder_count else None,
        positive_share=float(np.mean(sentiments > 0)) if len(sentiments) else None,
        rival_efforts_per_day=round(max(float(category_launch_rate - brand_launch_rate), 0), 2),
        recent=[
            RecentEffort(effort.effort_id, effort.first.ts, effort.current.kind, effort.current.text, observed_count)
            for effort, observed_count in zip(load_metadata(reader, ids), observed.tolist(), strict=True)
            if effort
        ],
        usual_by_kind=dict(sorted(usual_by_kind.items())),
    )


@shard_query("feedback.reach_sums")
def load_reach_totals(reader: StoreReader) -> tuple[float, float]:
    """Load this shard's response total and fan total, over the efforts with a known fan count."""
    global_trend = load_layout(reader).trends.load(reader, np.array([GLOBAL_TREND_ID], np.uint64))
    return float(global_trend.fan_response_total[0]), float(global_trend.fan_total[0])


SHARD_QUERIES = (get_shard_brand_report, load_reach_totals)
