"""On-demand forecasts for a draft or an effort, with the probability of a target count and the time to reach it."""

from bisect import bisect_left
from collections.abc import Callable
from time import time

import msgspec
import numpy as np

from ....core.arrays import FloatArray
from ....core.errors import InvalidInputError
from ....core.ids import hash_name
from ....core.time import MIN_TIMESTAMP_MS, SECOND_MS, format_duration
from ....models.feedback.calibration import ALL_LEVELS, PUBLISHED_LEVELS
from ....models.feedback.correction import CorrectionModel
from ....models.feedback.distribution import compute_exceedance_probability, interpolate_quantiles, round_quantiles
from ....models.feedback.forecaster import ForecastBatch, forecast_between_checkpoints
from ....models.feedback.timeline import Timeline
from ....state.storage.store import StoreReader
from ....state.tables.efforts import EffortMetadata, EffortVersion
from ....state.tables.feedback import compute_category_id, load_feedback_state, scan_buffered_feedback
from ....state.tables.responses import load_responses
from ...processing.queries import ShardReader, shard_query
from ...schema.forecasts import Forecast, Quantiles
from ..efforts import create_feature_logs
from ..kinds.registry import mask_kind
from ..kinds.repository import KindRepository
from ..kinds.view import SeriesView
from ..layout import load_feedback_settings, load_layout
from ..messages import build_forecast_records, build_forecasts
from ..repository import ModelRepository
from ..updates import preview_launch
from .brands import load_latest_version
from .efforts import EffortView, build_unknown_effort_error

_MAX_LAUNCH_MS = 253_370_764_800_000  # 9999-01-01, exclusive.
_MAX_COUNT = 2**53  # A float64 represents every integer up to this one.


class Draft(msgspec.Struct):
    """An effort that has not been launched. `category` and `fans` default to those of the brand's latest effort."""

    brand_id: str
    text: str | None = None
    kind: str | None = None
    category: str | None = None
    fans: int | None = None
    ts: int | None = None
    """The planned launch time, in Unix milliseconds. The default is the shard's watermark."""


class Goal(msgspec.Struct):
    """A target of `at_least` responses within `within_s` seconds of the launch (by default, the last horizon)."""

    at_least: int | None = None
    within_s: int | None = None
    feedback_kind: str | None = None
    """The kind of the responses; by default all count."""


class Answer(msgspec.Struct):
    """A forecast, evaluated against a `Goal`."""

    forecast: Forecast
    within_s: int
    quantiles: Quantiles
    """The quantiles of the response count at age `within_s`."""
    at_least: int | None = None
    chance: float | None = None
    """The probability of at least `at_least` responses by age `within_s`."""
    time_to_reach_s: dict[str, int | None] | None = None
    """By probability level, the first age at which `chance` reaches it, or None if that is after the last horizon."""
    feedback_kind: str | None = None
    """The kind that `quantiles`, `chance` and `time_to_reach_s` count, or None for the total."""


class _CountDistribution:
    """The distribution of one effort's response count at any age: `get_past_count` before `age_ms`, then predicted."""

    def __init__(
        self,
        forecasts: ForecastBatch,
        age_ms: int,
        get_past_count: Callable[[int], int],
        correction: CorrectionModel,
        timeline: Timeline,
    ) -> None:
        self._quantiles = forecasts.distribution.quantiles[0]
        self._observed_count = max(int(forecasts.observed[0]), 0)
        self._age_ms = age_ms
        self._get_past_count = get_past_count
        self._correction = correction
        self._timeline = timeline

    def evaluate_goal(self, forecast: Forecast, goal: Goal) -> Answer:
        """Return `forecast` with the quantiles, probability and times for `goal`."""
        lifetime_s = self._timeline.horizons_s[-1]
        within_s = lifetime_s if goal.within_s is None else goal.within_s
        if not 0 <= within_s <= lifetime_s:
            raise InvalidInputError(
                f"within must be between 0 and the last horizon, {format_duration(lifetime_s)}, but is {within_s}s"
            )
        quantiles, _ = self._compute_quantiles(within_s)
        answer = Answer(
            forecast,
            within_s,
            Quantiles(*round_quantiles(quantiles).tolist()),
            goal.at_least,
            feedback_kind=goal.feedback_kind,
        )
        if (target_count := goal.at_least) is not None:
            _validate_count("at_least", target_count)
            answer.chance = self._compute_probability(target_count, within_s)
            answer.time_to_reach_s = {
                str(level): self._find_time_to_reach(target_count, level) for level in PUBLISHED_LEVELS
            }
        return answer

    def _compute_quantiles(self, age_s: int) -> tuple[FloatArray, int]:
        """Return the quantiles at `ALL_LEVELS` of the count at `age_s`, and the count's lower bound."""
        age_ms = age_s * SECOND_MS
        if age_ms < self._age_ms:
            actual_count = self._get_past_count(age_ms)
            return np.full(len(ALL_LEVELS), float(actual_count)), actual_count
        current_position, target_position = np.interp(
            [self._age_ms, age_ms], self._timeline.bin_edges_ms, self._correction.stage_positions
        ).tolist()
        quantiles = interpolate_quantiles(self._quantiles, self._observed_count, current_position, target_position)
        return quantiles, self._observed_count

    def _compute_probability(self, target_count: int, age_s: int) -> float:
        quantiles, min_count = self._compute_quantiles(age_s)
        return compute_exceedance_probability(quantiles, target_count, min_count)

    def _find_time_to_reach(self, target_count: int, probability: float) -> int | None:
        """Return the first age, in seconds, at which `target_count` is reached with `probability`, if there is one."""
        ages_s = range(self._timeline.horizons_s[-1] + 1)
        index = bisect_left(ages_s, probability, key=lambda age_s: self._compute_probability(target_count, age_s))
        return index if index in ages_s else None


def forecast_effort(shard_reader: ShardReader, effort_id: str, goal: Goal | None = None) -> Answer:
    """Forecast `effort_id` from its feedback so far and evaluate `goal`. Raise `NotFoundError` if it is unknown."""
    answers = shard_reader.query_all_shards(forecast_shard_effort, effort_id, goal or Goal())
    if answer := next(filter(None, answers), None):
        return answer
    raise build_unknown_effort_error(effort_id)


def forecast_draft(shard_reader: ShardReader, draft: Draft, goal: Goal | None = None) -> Answer:
    """Return the forecast that `draft` would get at its launch checkpoint, and evaluate `goal`.

    The shard that stores the brand answers. An unknown brand gets a cold forecast from the shard with the most
    training examples.
    """
    priorities = list(shard_reader.query_all_shards(get_draft_priority, draft.brand_id))
    return shard_reader.query_shard(priorities.index(max(priorities)), forecast_shard_draft, draft, goal or Goal())


@shard_query("feedback.effort_answer")
def forecast_shard_effort(reader: StoreReader, effort_id: str, goal: Goal) -> Answer | None:
    """Forecast `effort_id` and evaluate `goal`, or return None if the effort is not in this shard."""
    view = EffortView(reader, np.array([hash_name(effort_id)], np.uint64))
    if not len(view.ids):
        return None
    indices = np.zeros(1, np.int64)
    forecasts = view.compute_forecasts(indices)
    (report,) = view.build_reports(indices, forecasts)
    age_ms, series_view = int(view.ages_ms[0]), view.open_series(indices) if view.kinds.is_tracking else None
    series = _find_shown_series(view.kinds, series_view, goal.feedback_kind)
    get_past_count = _load_count_function(reader, view, goal.feedback_kind)
    if series_view and series is not None:
        forecasts = series_view.compute_forecasts(series)
        if series_view.is_polled(series):
            known_ages_ms, known_counts = series_view.get_known_counts(series)
            age_ms, get_past_count = (
                int(known_ages_ms[-1]),
                lambda at_ms: round(np.interp(at_ms, known_ages_ms, known_counts)),
            )
    distribution = _CountDistribution(forecasts, age_ms, get_past_count, view.model.correction, view.layout.timeline)
    return distribution.evaluate_goal(report.forecast, goal)


@shard_query("feedback.acquaintance")
def get_draft_priority(reader: StoreReader, brand_id: str) -> tuple[bool, int]:
    """Return whether this shard stores `brand_id`, and how many examples its model was trained on."""
    model = ModelRepository(reader, load_layout(reader))
    return load_latest_version(reader, brand_id) is not None, model.state.trained_example_count


@shard_query("feedback.draft_answer")
def forecast_shard_draft(reader: StoreReader, draft: Draft, goal: Goal) -> Answer:
    """Forecast `draft` with this shard's model and evaluate `goal`."""
    layout = load_layout(reader)
    version = _resolve_draft(reader, draft)
    model = ModelRepository(reader, layout)
    records = layout.efforts.create(1)
    records.launch_ms = version.ts
    records.brand = hash_name(version.brand_id)
    records.category = compute_category_id(version.category)
    feature_logs = create_feature_logs([version], layout, load_feedback_settings(reader))
    preview_launch(reader, layout, model, records, feature_logs)

    ages_ms = np.zeros(1, np.int64)
    forecasts = forecast_between_checkpoints(records, ages_ms, model.correction, layout.timeline)
    forecast_records = build_forecast_records(forecasts, layout, np.zeros(1, np.uint64), ages_ms)
    (forecast,) = build_forecasts(forecast_records, [EffortMetadata("draft", version)], "checkpoint", layout.timeline)
    kinds, series_view = KindRepository(reader, layout), None
    if kinds.is_tracking:
        series_view = SeriesView(kinds, np.ones(1, np.uint64), records, ages_ms, version.ts, feature_logs)
        series_view.attach_series([forecast])
    if (series := _find_shown_series(kinds, series_view, goal.feedback_kind)) is not None and series_view:
        forecasts = series_view.compute_forecasts(series)
    distribution = _CountDistribution(forecasts, 0, lambda _: 0, model.correction, layout.timeline)
    return distribution.evaluate_goal(forecast, goal)


def _find_shown_series(kinds: KindRepository, view: SeriesView | None, kind: str | None) -> int | None:
    """Return the series of `kind`, or of the total, of the one effort in `view`. A total of events has none."""
    series = kinds.find_series(kind)
    if view and series is not None and view.is_shown[0, series]:
        return series
    if kind is not None:
        raise InvalidInputError(f"this effort has no forecast for the feedback kind {kind!r}")
    return None


def _load_count_function(reader: StoreReader, view: EffortView, kind: str | None) -> Callable[[int], int]:
    """Return the number of individual responses by age in milliseconds, for `kind` of the one effort in `view`."""
    _, responses = load_responses(reader, view.ids, view.records.stored_count)
    delays_ms, kind_ids = responses.delay_ms, responses.kind
    if len(responses) != view.records.bin_counts[0].sum():
        buffered = scan_buffered_feedback(reader)
        buffered = buffered.compress(buffered.effort == view.ids[0])
        delays_ms = np.concatenate([delays_ms, buffered.event_time_ms - view.records.launch_ms[0]])
        kind_ids = np.concatenate([kind_ids, buffered.kind])
    if kind is not None:
        delays_ms = delays_ms[mask_kind(view.kinds.names, kind_ids, kind)]
    sorted_delays_ms = np.sort(delays_ms)
    return lambda age_ms: int(sorted_delays_ms.searchsorted(age_ms, "right"))


def _resolve_draft(reader: StoreReader, draft: Draft) -> EffortVersion:
    """Validate `draft` and fill in its defaults."""
    launch_ms = _get_default_launch_time(reader) if draft.ts is None else draft.ts
    if not 0 <= launch_ms < _MAX_LAUNCH_MS:
        raise InvalidInputError(
            f"a draft's launch time must be between the years 1970 and 9998, but is {launch_ms} in Unix milliseconds"
        )
    _validate_count("fans", draft.fans or 0)
    latest = load_latest_version(reader, draft.brand_id) or EffortVersion(launch_ms, draft.brand_id)
    fans = latest.fans if draft.fans is None else draft.fans
    return EffortVersion(launch_ms, draft.brand_id, draft.category or latest.category, draft.kind, draft.text, fans)


def _get_default_launch_time(reader: StoreReader) -> int:
    """Return the watermark or, while that is unset, the wall time rounded to a second, in Unix milliseconds."""
    watermark_ms = load_feedback_state(reader).watermark_ms
    return watermark_ms if watermark_ms > MIN_TIMESTAMP_MS else round(time()) * SECOND_MS


def _validate_count(name: str, count: int) -> None:
    if not 0 <= count <= _MAX_COUNT:
        raise InvalidInputError(f"{name} must be between 0 and {_MAX_COUNT}, but is {count}")


SHARD_QUERIES = (forecast_shard_effort, get_draft_priority, forecast_shard_draft)
