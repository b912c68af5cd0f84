"""Forecasts and training for all the series of a set of efforts. It performs no I/O."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IdArray, IntArray
from ..forecaster import ForecastBatch, compare_to_prior
from ..timeline import Timeline
from .features import SeriesSnapshots, build_features, compute_baseline, take_snapshots
from .launch import SeriesLaunches
from .regression import SeriesInputs, SeriesModel, assign_age_groups
from .series import TOTAL_SERIES, CountSeries


class SeriesData(NamedTuple):
    """Everything from which the series of efforts are forecast. Each array is by effort, then by series."""

    series: CountSeries
    launches: SeriesLaunches
    active_ages_ms: IntArray
    """The effort's age when the series was first seen in the shard. It is not forecast at an earlier age."""
    input_series: list[int]
    """The kinds' series, in the order in which the shard first saw them."""

    def take(self, indices: IntArray) -> SeriesData:
        """Return the data of the efforts at `indices`."""
        return SeriesData(
            self.series.take(indices), self.launches[indices], self.active_ages_ms[indices], self.input_series
        )

    def mask_shown_series(self, ages_ms: IntArray, timeline: Timeline) -> BoolArray:
        """Return whether each effort's series are forecast at its entry of `ages_ms`: a total only if it is polled."""
        bins = timeline.bin_edges_ms.searchsorted(np.minimum(ages_ms, timeline.lifetime_ms))
        is_shown = self.active_ages_ms <= ages_ms[:, None]
        is_shown[:, TOTAL_SERIES] &= self.series.is_polled[np.arange(len(bins)), TOTAL_SERIES, bins]
        return is_shown

    def take_snapshots(self, ages_ms: IntArray, timeline: Timeline) -> SeriesSnapshots:
        """Describe each effort as of its entry of `ages_ms`."""
        return take_snapshots(self.series, self.launches, self.active_ages_ms <= ages_ms[:, None], ages_ms, timeline)


def forecast_series(
    data: SeriesData, ages_ms: IntArray, models: dict[int, SeriesModel], timeline: Timeline
) -> dict[int, ForecastBatch]:
    """Forecast each effort of `data` at its entry of `ages_ms`, for each series index in `models`."""
    snapshots, observed = data.take_snapshots(ages_ms, timeline), data.series.compute_observed(ages_ms, timeline)
    passed_counts, is_known = data.series.compute_passed_counts(ages_ms, timeline)
    forecasts = {}
    for series, model in models.items():
        inputs, launches = (
            build_inputs(snapshots, series, data.input_series, timeline),
            data.launches.select_series(series),
        )
        is_open = ~is_known[:, series] & (snapshots.known_ages_ms[:, series, None] <= timeline.stage_ages_ms[1:])
        distribution = model.predict_distribution(inputs, passed_counts[:, series], is_open)
        prior = launches.prior_mean, launches.prior_std, launches.history_count
        forecasts[series] = compare_to_prior(distribution, observed[:, series], *prior, model.sample_sizes[0, -1])
    return forecasts


def build_inputs(snapshots: SeriesSnapshots, series: int, input_series: list[int], timeline: Timeline) -> SeriesInputs:
    """Return the inputs of the correction for the index `series`. `input_series` is that of `SeriesData`."""
    return SeriesInputs(
        build_features(snapshots, series, input_series, timeline),
        assign_age_groups(snapshots.known_ages_ms[:, series], timeline),
        compute_baseline(snapshots, series),
        snapshots.observed[:, series].astype(np.int64),
    )


class TrainingSamples(NamedTuple):
    """Past ages of efforts, at which their forecasts are trained."""

    snapshots: SeriesSnapshots
    y_true: FloatArray
    """log(1 + count), by sample, series and horizon, as is `is_labelled`."""
    is_labelled: BoolArray


def sample_training_ages(data: SeriesData, is_new: BoolArray, ids: IdArray, timeline: Timeline) -> TrainingSamples:
    """Sample each effort at every checkpoint, and at one bin edge between each two, which its entry of `ids` picks.

    `is_new` marks the outcomes to train on, by effort, series and horizon. A sample that no poll separates from the
    previous one is left out.
    """
    stage_bins = timeline.stage_bins
    bins = np.tile(np.repeat(stage_bins, 2)[:-1], (len(ids), 1))
    bins[:, 1::2] += 1 + (ids[:, None] % np.uint64(720_720)).astype(np.int64) % np.maximum(np.diff(stage_bins) - 1, 1)
    known_ages_ms = np.take_along_axis(data.series.known_ages_ms, bins[:, None], 2)
    ages_ms = timeline.bin_edges_ms[bins]
    is_active = data.active_ages_ms[..., None] <= ages_ms[:, None]
    is_distinct = ((np.diff(known_ages_ms, axis=2, prepend=-1) != 0) & is_active).any(axis=1)
    is_labelled = is_new[:, None] & (ages_ms[:, :, None, None] < data.series.outcome_ages_ms[:, None])
    is_labelled &= (ages_ms[:, :, None] <= timeline.stage_ages_ms[1:])[:, :, None]
    efforts, samples = np.nonzero(is_distinct & is_labelled.any(axis=(2, 3)))
    return TrainingSamples(
        data.take(efforts).take_snapshots(ages_ms[efforts, samples], timeline),
        np.log1p(data.series.outcomes[efforts]),
        is_labelled[efforts, samples],
    )
