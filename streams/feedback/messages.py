"""Converts model output to forecast records, and those to JSON messages."""

from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl

from ...core.arrays import IdArray, IntArray
from ...models.feedback.calibration import PUBLISHED_LEVELS
from ...models.feedback.distribution import round_quantiles
from ...models.feedback.forecaster import ForecastBatch
from ...models.feedback.timeline import Timeline
from ...state.tables.efforts import EffortMetadata
from ..schema.forecasts import Forecast, Horizon, Quantiles, Trigger
from ..schema.rows import MESSAGE_SCHEMA
from .layout import FeedbackLayout
from .records import ForecastRecords

_encoder = msgspec.json.Encoder()


def build_forecast_records(
    forecasts: ForecastBatch, layout: FeedbackLayout, efforts: IdArray, ages_ms: IntArray
) -> ForecastRecords:
    """Round the `forecasts` of `efforts` at `ages_ms` as they are published. The caller sets `sequence`."""
    return fill_forecast_records(
        ForecastRecords(np.zeros(len(efforts), layout.forecast_dtype)), forecasts, efforts, ages_ms
    )


def fill_forecast_records(
    records: ForecastRecords, forecasts: ForecastBatch, efforts: IdArray, ages_ms: IntArray
) -> ForecastRecords:
    """Do the same as `build_forecast_records` in the existing `records`, and return them."""
    distribution = forecasts.distribution
    records.effort, records.age_ms = efforts, ages_ms
    records.observed, records.cold, records.breakout = forecasts.observed, forecasts.cold, forecasts.breakout
    records.times_usual = forecasts.times_usual.round(3)
    records.positive_share = forecasts.positive_share.round(3)
    records.volume_percentile = forecasts.volume_percentile.round(3)
    records.estimate, records.mean = distribution.estimate.round(2), distribution.mean.round(2)
    records.quantiles = np.minimum(round_quantiles(distribution.quantiles), np.iinfo(records.quantiles.dtype).max)
    return records


def build_forecasts(
    records: ForecastRecords, metadata: list[EffortMetadata], trigger: Trigger, timeline: Timeline
) -> list[Forecast]:
    """Build one message from each of `records` and its entry of `metadata`. Mapping by column keeps this fast."""
    launches_ms = np.array([effort.first.ts for effort in metadata], np.int64)
    timestamps = np.datetime_as_string((records.age_ms + launches_ms).astype("datetime64[ms]"))
    forecasts = map(
        Forecast,
        [effort.effort_id for effort in metadata],
        [effort.first.brand_id for effort in metadata],
        [timestamp.removesuffix(".000") + "Z" for timestamp in timestamps.tolist()],
        (records.age_ms // 1000).tolist(),
        [trigger] * len(records),
        records.sequence.tolist(),
        (records.age_ms >= timeline.lifetime_ms).tolist(),
        *(column.tolist() for column in (records.cold, records.breakout, records.observed, records.times_usual)),
        [share if share >= 0 else None for share in records.positive_share.tolist()],
        build_horizons(records, timeline),
        strict=True,
    )
    return list(forecasts)


def build_horizons(records: ForecastRecords, timeline: Timeline) -> Iterator[list[Horizon]]:
    """Return the `horizons` field of each of `records`."""
    estimates, lifetime_estimates = records.estimate, records.estimate[:, -1:]
    shares = np.divide(estimates, lifetime_estimates, out=np.ones(estimates.shape), where=lifetime_estimates > 0)
    horizons = map(
        Horizon,
        timeline.horizons_s * len(records),
        estimates.ravel().tolist(),
        records.mean.ravel().tolist(),
        map(Quantiles, *records.quantiles.reshape(-1, len(PUBLISHED_LEVELS)).T.tolist(), strict=True),
        shares.round(3).ravel().tolist(),
        records.volume_percentile.ravel().tolist(),
        strict=True,
    )
    return map(list, zip(*[horizons] * timeline.horizon_count, strict=True))


def encode_messages(forecasts: list[Forecast]) -> pl.DataFrame:
    """Encode `forecasts` as a frame of `MESSAGE_SCHEMA`, keyed by effort id."""
    keys = pl.Series([forecast.effort_id for forecast in forecasts], dtype=pl.String)
    values = pl.Series(list(map(_encoder.encode, forecasts)), dtype=pl.Binary).cast(pl.String)
    return pl.DataFrame([keys, values], MESSAGE_SCHEMA)
