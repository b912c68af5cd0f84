"""Reads a shard's series and their models, and forecasts from them. The processor and the queries share it."""

from functools import cache

import numpy as np

from ....core.arrays import BoolArray, IdArray, IntArray, StructuredArray
from ....models.feedback.features import FeatureLogs
from ....models.feedback.hashing import HashedWeights
from ....models.feedback.kinds.forecaster import SeriesData
from ....models.feedback.kinds.launch import SeriesLaunches
from ....models.feedback.kinds.polls import PollBins
from ....models.feedback.kinds.regression import SeriesModel, SeriesStatistics
from ....models.feedback.kinds.series import NEVER_MS, TOTAL_SERIES, build_count_series
from ....models.feedback.kinds.text_effects import create_effect_weights, predict_effects
from ....models.feedback.prior import compute_launch_prior
from ....models.feedback.trends import TrendRecords
from ....state.storage.store import StoreReader
from ....state.tables.kinds import (
    BRAND_SOURCES,
    KIND_NAMES_KEY,
    KIND_STATE_KEY,
    SERIES_HEADERS,
    SERIES_REGRESSION_KEY,
    SERIES_STATISTICS_KEY,
    SERIES_WEIGHTS_KEY,
    KindNames,
    KindSchema,
    KindState,
)
from ..layout import FeedbackLayout, TypedTable
from ..records import EffortRecords, ForecastRecords
from .registry import compute_activation_times, find_kind_index, is_tracking, list_input_series

_SERIES_ID_STEP = 0x9E3779B97F4A7C15


class KindRepository:
    """Read access to the tables of `state.tables.kinds`. `names` defaults to the stored ones."""

    def __init__(self, reader: StoreReader, layout: FeedbackLayout, names: KindNames | None = None) -> None:
        self.reader, self.layout, self.timeline = reader, layout, layout.timeline
        self.schema = _get_schema(layout)
        self.trends = TypedTable(self.schema.trends, TrendRecords)
        self.names = names or reader.get_object(KIND_NAMES_KEY, KindNames) or KindNames()
        self.state = reader.get_object(KIND_STATE_KEY, KindState) or KindState()
        self.models: dict[int, SeriesModel] = {}
        """A cache, by series, as is `hashed_weights`."""
        self.hashed_weights: dict[int, HashedWeights] = {}

    @property
    def is_tracking(self) -> bool:
        """Whether the shard has counted polls or more than one kind."""
        return is_tracking(self.state)

    @property
    def series_count(self) -> int:
        """The number of kinds, plus one for the total."""
        return len(self.names.names) + 1

    def get_activation_times(self) -> IntArray:
        """Return the event time from which each series is forecast, or `NEVER_MS`."""
        return compute_activation_times(self.names, self.state)

    def list_active_series(self) -> list[int]:
        """Return the indices of the series that are forecast."""
        active_series: list[int] = np.flatnonzero(self.get_activation_times() < NEVER_MS).tolist()
        return active_series

    def find_series(self, kind: str | None) -> int | None:
        """Return the index of the series of `kind`, or of polled totals for None, if this shard forecasts it."""
        series = TOTAL_SERIES if kind is None else find_kind_index(self.names, kind) + 1
        is_known = kind is None or series != TOTAL_SERIES
        return series if is_known and series in self.list_active_series() else None

    def get_model(self, series: int) -> SeriesModel:
        """Return the regressions of the index `series`, which before its first refit are fitted to no examples."""
        if series not in self.models:
            arrays = self.reader.get_object(SERIES_REGRESSION_KEY % series, list[np.ndarray])
            self.models[series] = SeriesModel(*arrays) if arrays else _get_initial_model(self.layout)
        return self.models[series]

    def get_hashed_weights(self, series: int) -> HashedWeights:
        """Return the weights of the hashed features of the index `series`."""
        if series not in self.hashed_weights:
            weights = self.hashed_weights[series] = create_effect_weights()
            if stored := self.reader.get_object(SERIES_WEIGHTS_KEY % series, list[np.ndarray]):
                weights[stored[0]] = stored[1]
        return self.hashed_weights[series]

    def load_statistics(self, series: int) -> SeriesStatistics:
        """Return a writable copy of the sufficient statistics of the index `series`."""
        arrays = self.reader.get_object(SERIES_STATISTICS_KEY % series, list[np.ndarray])
        return SeriesStatistics(*map(np.copy, arrays)) if arrays else SeriesStatistics.create_empty(self.timeline)

    def load_checkpoints(self, totals: ForecastRecords) -> StructuredArray:
        """Return what was published with each of the checkpoints `totals`, by checkpoint and series."""
        keys = totals.effort, self.timeline.stage_ages_ms.searchsorted(totals.age_ms)
        return self.schema.published.load(self.reader, keys, self.series_count)

    def load_event_counts(self, ids: IdArray) -> StructuredArray:
        """Return the records of the individual events of `ids`, by effort and kind."""
        return self.schema.events.load(self.reader, (ids,), self.series_count - 1)

    def load_polls(self, ids: IdArray) -> PollBins:
        """Return the poll summaries of `ids`, by effort and kind."""
        shape = len(ids), self.series_count - 1
        if not self.state.first_poll_ms:
            return PollBins(np.zeros(shape, self.schema.polls.dtype))
        return PollBins(self.schema.polls.load(self.reader, (ids,), shape[1]))

    def add_untracked_events(self, events: StructuredArray, records: EffortRecords) -> None:
        """Give the base kind, in place, the feedback of `records` that the result of `load_event_counts` lacks."""
        events["counts"][:, self.state.base_kind] += records.bin_counts - events["counts"].sum(axis=1)

    def load_data(self, ids: IdArray, records: EffortRecords | None = None) -> SeriesData:
        """Load the series of the efforts `ids`. Their `records` are needed unless the processor has saved them all."""
        events, polls = self.load_event_counts(ids), self.load_polls(ids)
        if records is None:
            headers = SERIES_HEADERS.load(self.reader, ids)
            launches_ms, brands = headers["launch_ms"], headers["brand"]
        else:
            launches_ms, brands = records.launch_ms, records.brand
            self.add_untracked_events(events, records)
        expects_polls = self._mask_expected_polls(launches_ms, brands)
        launches = SeriesLaunches(self.schema.launches.load(self.reader, (ids,), self.series_count))
        is_unset, (default_mean, default_std) = ~launches.is_set, _get_default_launch(self.layout)
        launches.prior_mean[is_unset] = launches.pooled_mean[is_unset] = default_mean
        launches.prior_std[is_unset] = default_std
        active_ages_ms = self.get_activation_times() - launches_ms[:, None]
        has_unknown_kinds = (launches_ms <= self.names.unknown_until_ms) & events["counts"].any(axis=(1, 2))
        active_ages_ms[has_unknown_kinds & ~polls.has_poll.any(axis=(1, 2))] = NEVER_MS
        series = build_count_series(events["counts"], polls, expects_polls, self.timeline)
        return SeriesData(series, launches, active_ages_ms, list_input_series(self.names, self.state))

    def preview_launches(
        self, data: SeriesData, indices: IntArray, records: EffortRecords, descriptions: FeatureLogs
    ) -> None:
        """Set the launches of `data` at `indices`, which have had no checkpoint, without updating any trend.

        `records` and `descriptions` have one entry for each of `indices`.
        """
        for series in self.list_active_series():
            hierarchy = [
                self.trends.load(self.reader, offset_trend_ids(ids, series)) for ids in list_trend_ids(records)
            ]
            data.launches.array[indices, series] = self.build_launches(
                series, descriptions, records.launch_ms, hierarchy
            )

    def build_launches(
        self, series: int, descriptions: FeatureLogs, times_ms: IntArray, hierarchy: list[TrendRecords]
    ) -> StructuredArray:
        """Return the launch records of the index `series`. The other parameters are those of `SeriesLaunches`."""
        launches = SeriesLaunches(np.zeros(len(times_ms), self.schema.launches.dtype))
        hashed_effects = predict_effects(self.get_hashed_weights(series), descriptions.feature_hashes)
        launches.initialize(descriptions, times_ms, hierarchy, hashed_effects, self.timeline)
        return launches.array

    def _mask_expected_polls(self, launches_ms: IntArray, brands: IdArray) -> BoolArray:
        """A brand is expected to poll the kinds that it has polled, and a new brand those that any brand has."""
        state, kind_count = self.state, self.series_count - 1
        times_ms = (launches_ms[:, None] + self.timeline.bin_edges_ms)[:, None]
        if not state.first_poll_ms:
            return np.zeros(times_ms.shape, bool)
        shard_polls_ms = np.full(kind_count, NEVER_MS)
        for kind, time_ms in state.first_poll_ms.items():
            shard_polls_ms[kind] = time_ms if time_ms > state.first_seen_ms[kind] else -NEVER_MS
        sources = BRAND_SOURCES.load(self.reader, brands)
        polls_ms, events_ms = (
            np.where(sources[name] > 0, sources[name], NEVER_MS) for name in ("first_poll_ms", "first_event_ms")
        )
        new_until_ms = np.minimum(events_ms, polls_ms.min(axis=1) + self.timeline.lifetime_ms)[:, None, None]
        is_polled_by_brand = polls_ms[:, :kind_count, None] <= times_ms
        expects_polls: BoolArray = is_polled_by_brand | (
            (shard_polls_ms[:, None] <= times_ms) & (times_ms < new_until_ms)
        )
        return expects_polls


def list_trend_ids(records: EffortRecords) -> IdArray:
    """Return the ids of the totals' trends, by level and effort: global, category, brand, and brand in category."""
    global_ids, categories, brands = records.get_trend_ids()
    return np.array([global_ids, categories, brands, brands + np.uint64(3) * categories])


def offset_trend_ids(ids: IdArray, series: int) -> IdArray:
    """Return the ids of the trends of the index `series`, given those of the total."""
    return ids + np.uint64(series * _SERIES_ID_STEP % 2**64)


@cache
def _get_schema(layout: FeedbackLayout) -> KindSchema:
    return KindSchema(layout.timeline.horizon_count, len(layout.timeline.bin_edges_ms))


@cache
def _get_initial_model(layout: FeedbackLayout) -> SeriesModel:
    return SeriesModel.fit(SeriesStatistics.create_empty(layout.timeline), layout.timeline)


@cache
def _get_default_launch(layout: FeedbackLayout) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior mean and standard deviation of an effort that was launched before its series was seen."""
    prior = compute_launch_prior([layout.trends.create(1)], layout.timeline)
    return prior.mean[0], prior.std[0]
