"""The current state of efforts' series, for live updates, corrections and queries."""

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IdArray, IntArray
from ....models.feedback.features import FeatureLogs
from ....models.feedback.forecaster import ForecastBatch
from ....models.feedback.kinds.forecaster import forecast_series
from ....models.feedback.kinds.series import TOTAL_SERIES
from ...schema.forecasts import Forecast
from ..records import EffortRecords
from .messages import attach_series, forecast_series_records
from .repository import KindRepository


class SeriesView:
    """The series of the efforts `ids` of `records`, as of `ages_ms`, in a shard that tracks kinds.

    The age of a finished effort extends to the poll that completed its last horizon, if `watermark_ms` has reached it.
    Drafts pass their `descriptions`.
    """

    def __init__(
        self,
        repository: KindRepository,
        ids: IdArray,
        records: EffortRecords,
        ages_ms: IntArray,
        watermark_ms: int,
        descriptions: FeatureLogs | None = None,
    ) -> None:
        self._repository, self._timeline, self._ids, self._records = repository, repository.timeline, ids, records
        self._data = data = repository.load_data(ids, records)
        if len(unlaunched := np.flatnonzero(records.next_stage == 0)):
            descriptions = descriptions or repository.layout.feature_logs.load(repository.reader, ids[unlaunched])
            repository.preview_launches(data, unlaunched, records.take(unlaunched), descriptions)
        closing_ages_ms = data.series.outcome_ages_ms[..., -1]
        is_closed = closing_ages_ms <= (watermark_ms - records.launch_ms)[:, None]
        is_closed &= data.series.is_polled[:, [TOTAL_SERIES], -1] & (ages_ms >= self._timeline.lifetime_ms)[:, None]
        self._ages_ms: IntArray = np.maximum(ages_ms, (closing_ages_ms * is_closed).max(axis=1))
        self.is_shown = data.mask_shown_series(self._ages_ms, self._timeline)
        """Whether a message shows the series, by effort and series. It shows a total only if that is polled."""

    def attach_series(self, forecasts: list[Forecast]) -> None:
        """Add `kinds`, and the total where it is polled, to the message of each effort in `forecasts`."""
        records = forecast_series_records(self._repository, self._data, self._ids, self._ages_ms)
        attach_series(self._repository, forecasts, records, self._records.launch_ms)

    def compute_forecasts(self, series: int) -> ForecastBatch:
        """Forecast the index `series` of every effort."""
        models = {series: self._repository.get_model(series)}
        return forecast_series(self._data, self._ages_ms, models, self._timeline)[series]

    def replace_polled_totals(self, forecasts: ForecastBatch) -> ForecastBatch:
        """Write the totals of the polled efforts into `forecasts`, which are of their individual events."""
        if (is_polled := self.is_shown[:, TOTAL_SERIES]).any():
            totals = self.compute_forecasts(TOTAL_SERIES)._replace(positive_share=forecasts.positive_share)
            return _select_rows(is_polled, totals, forecasts)
        return forecasts

    def compute_stage_counts(self, series: int) -> FloatArray:
        """Return the count so far of the index `series`, by effort and stage. It is NaN where it is censored."""
        counts, is_known = self._data.series.compute_passed_counts(self._ages_ms, self._timeline)
        is_censored = ~is_known[:, series] & (self._timeline.stage_ages_ms[1:] <= self._ages_ms[:, None])
        launch_counts = np.maximum(self._data.series.counts[:, series, 0], 0)
        return np.column_stack([launch_counts, np.where(is_censored, np.nan, counts[:, series])])

    def compute_bin_counts(self) -> IntArray:
        """Return the increase of the total in each age bin, by effort."""
        return np.diff(self._data.series.counts[:, TOTAL_SERIES], axis=1, prepend=0)

    def get_known_counts(self, series: int) -> tuple[IntArray, IntArray]:
        """Return the ascending ages at which the first effort's index `series` is known, and its counts then."""
        known, age_ms = self._data.series, min(int(self._ages_ms[0]), self._timeline.lifetime_ms)
        is_passed = known.outcome_ages_ms[0, series] <= self._ages_ms[0]
        ages_ms = np.append(
            self._timeline.stage_ages_ms[1:][is_passed], known.known_ages_ms[0, series].clip(max=age_ms)
        )
        counts = np.append(np.rint(known.outcomes[0, series, is_passed]), known.counts[0, series].clip(0))
        ages_ms, first_indices = np.unique(ages_ms, return_index=True)
        return ages_ms, counts[first_indices].astype(np.int64)

    def is_polled(self, series: int) -> bool:
        """Return whether the first effort's index `series` comes from polls."""
        return bool(self._data.series.is_polled[0, series, -1])


def _select_rows[T: tuple[object, ...]](is_first: BoolArray, first: T, second: T) -> T:
    """`np.where` on the first axis of two named tuples of arrays, which may be nested."""
    columns = (
        _select_rows(is_first, a, b)
        if isinstance(a, tuple) and isinstance(b, tuple)
        else np.where(is_first, np.asarray(a).T, np.asarray(b).T).T
        for a, b in zip(first, second, strict=True)
    )
    return type(first)(*columns)
