"""Adds the forecasts of the series to messages: `kinds`, and the total of a polled effort."""

import numpy as np

from ....core.arrays import IdArray, IntArray, StructuredArray
from ....core.time import SECOND_MS, format_timestamp
from ....models.feedback.kinds.forecaster import SeriesData, forecast_series
from ....models.feedback.kinds.series import TOTAL_SERIES
from ...schema.forecasts import Forecast, KindForecast
from ..messages import build_horizons, fill_forecast_records
from ..records import ForecastRecords
from .repository import KindRepository


def forecast_series_records(
    repository: KindRepository, data: SeriesData, ids: IdArray, ages_ms: IntArray
) -> StructuredArray:
    """Forecast the efforts `ids` of `data` at `ages_ms`, as they are published, by effort and series.

    The record of a series that a message does not show has an `effort` of 0.
    """
    is_shown = data.mask_shown_series(ages_ms, repository.timeline)
    records = np.zeros(is_shown.shape, repository.schema.published.dtype)
    if models := {series: repository.get_model(series) for series in np.flatnonzero(is_shown.any(axis=0)).tolist()}:
        for series, forecasts in forecast_series(data, ages_ms, models, repository.timeline).items():
            fill_forecast_records(ForecastRecords(records[:, series]), forecasts, ids * is_shown[:, series], ages_ms)
    return records


def attach_checkpoints(repository: KindRepository, forecasts: list[Forecast], totals: ForecastRecords) -> None:
    """Add the stored forecasts of the series to the checkpoints `forecasts`, which were built from `totals`."""
    if repository.is_tracking:
        attach_series(repository, forecasts, repository.load_checkpoints(totals))


def attach_series(
    repository: KindRepository, forecasts: list[Forecast], records: StructuredArray, launches_ms: IntArray | None = None
) -> None:
    """Add `records`, by message and series, to `forecasts`. An age past the last horizon needs `launches_ms`."""
    names, timeline = repository.names.names, repository.timeline
    for series in sorted(range(records.shape[1]), key=lambda series: names[series - 1] if series else ""):
        rows = np.flatnonzero(records["effort"][:, series])
        shown = ForecastRecords(records[rows, series])
        kinds = map(
            KindForecast,
            shown.observed.tolist(),
            shown.times_usual.tolist(),
            build_horizons(shown, timeline),
            strict=True,
        )
        if series != TOTAL_SERIES:
            for row, kind in zip(rows.tolist(), kinds, strict=True):
                if not isinstance(attached := forecasts[row].kinds, dict):
                    attached = forecasts[row].kinds = {}
                attached[names[series - 1]] = kind
            continue
        columns = (rows, shown.cold, shown.breakout, shown.age_ms)
        for total, (row, cold, breakout, age_ms) in zip(
            kinds, zip(*map(np.ndarray.tolist, columns), strict=True), strict=True
        ):
            forecast = forecasts[row]
            forecast.observed, forecast.times_usual, forecast.horizons = (
                total.observed,
                total.times_usual,
                total.horizons,
            )
            forecast.cold, forecast.breakout = cold, breakout
            if age_ms > timeline.lifetime_ms and launches_ms is not None:
                forecast.age_s, forecast.as_of = age_ms // SECOND_MS, format_timestamp(int(launches_ms[row]) + age_ms)
