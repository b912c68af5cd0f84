"""The baseline and the features of a series, as of the true age of its latest count.

Let y(t) be log(1 + count at age t), G(t) its mean over all brands, and b(t) the brand's offset from that. From a count
at age a, the baseline is y(t) = y(a) + (G(t) − G(a)) · (1 + w · (b(t) − y(a) + G(a)) / G(t)), where w = exp(−G(a)).
It moves from the brand's prior at launch to the growth of Szabo and Huberman (CACM 2010) as feedback arrives.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ....core.arrays import BoolArray, Float32Array, FloatArray, IntArray
from ..aggregates import FeatureColumn
from ..timeline import Timeline
from .launch import SeriesLaunches
from .series import CountSeries

FEATURE_COUNT = 148
_FEATURE_UNIT = 512  # with fixed-point features and weights, a prediction cannot depend on the rest of its batch
_AGE_FRACTIONS = (0.25, 0.5, 0.75, 0.9)
_INPUT_KIND_COUNT = 4  # the kinds that have their own columns; all kinds are in the columns of the sum
# A Weyl sequence stands in for random numbers, whose stream a NumPy release may change under the stored weights.
_UNIFORM_DRAWS = np.outer(np.arange(1, 25), np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31])) % 1
_FREQUENCIES, _PHASES = np.rint(ndtri(_UNIFORM_DRAWS[:, 1:]) * 0.45 * 64) / 64, 2 * np.pi * _UNIFORM_DRAWS[:, :1]


class SeriesSnapshots(NamedTuple):
    """Efforts as of one age each. The first two axes of each array are the snapshot and the series."""

    observed: FloatArray
    known_ages_ms: IntArray
    lag_share: FloatArray
    """The share of the effort's age that has elapsed since `known_ages_ms`."""
    past_counts: FloatArray
    """By each of `_AGE_FRACTIONS` of `known_ages_ms`."""
    idle_share: FloatArray
    """The share of `known_ages_ms` that has elapsed since the count first reached `observed`."""
    decline: FloatArray
    """How far the count is below its peak, which takes a negative count as it is."""
    first_age_share: FloatArray
    """The age of the earliest known count after the launch, as a share of `known_ages_ms`."""
    current_prior: FloatArray
    """The prior mean of log(1 + count) at `known_ages_ms`."""
    current_pooled_mean: FloatArray
    launches: SeriesLaunches
    is_active: BoolArray
    """Whether the series had been seen in the shard."""


def take_snapshots(
    series: CountSeries, launches: SeriesLaunches, is_active: BoolArray, ages_ms: IntArray, timeline: Timeline
) -> SeriesSnapshots:
    """Describe each effort of `series` and `launches` from the counts that are dated up to its entry of `ages_ms`."""
    ages_ms = np.minimum(ages_ms, timeline.lifetime_ms)[:, None, None]
    bins = timeline.bin_edges_ms.searchsorted(ages_ms)
    visible_bins = np.minimum(np.arange(len(timeline.bin_edges_ms)), bins)
    signed_counts = np.take_along_axis(series.counts, visible_bins, 2).astype(float)
    counts = np.maximum(signed_counts, 0)
    count_ages_ms = np.minimum(np.take_along_axis(series.known_ages_ms, visible_bins, 2), ages_ms)
    observed, known_ages_ms = counts[..., -1], count_ages_ms[..., -1]
    past_counts = [_interpolate(fraction * known_ages_ms, count_ages_ms, counts) for fraction in _AGE_FRACTIONS]
    rise_bins = (counts >= observed[..., None]).argmax(axis=2, keepdims=True)
    first_ages_ms = np.where(count_ages_ms > 0, count_ages_ms, known_ages_ms[..., None]).min(axis=2)

    def interpolate_mean(means: Float32Array) -> FloatArray:
        """Between horizons, a count grows with the square root of the age."""
        mean_counts = np.concatenate([np.zeros((*observed.shape, 1)), np.expm1(means.astype(float))], axis=2)
        stage_roots = np.broadcast_to(np.sqrt(timeline.stage_ages_ms), mean_counts.shape)
        return np.log1p(_interpolate(np.sqrt(known_ages_ms), stage_roots, mean_counts))

    return SeriesSnapshots(
        observed,
        known_ages_ms,
        lag_share=(ages_ms[..., 0] - known_ages_ms) / np.maximum(ages_ms[..., 0], 1),
        past_counts=np.stack(past_counts, axis=2),
        idle_share=(1 - np.take_along_axis(count_ages_ms, rise_bins, 2)[..., 0] / np.maximum(known_ages_ms, 1)).clip(0),
        decline=counts.max(axis=2) - signed_counts[..., -1],
        first_age_share=first_ages_ms / np.maximum(known_ages_ms, 1),
        current_prior=interpolate_mean(launches.prior_mean),
        current_pooled_mean=interpolate_mean(launches.pooled_mean),
        launches=launches,
        is_active=is_active,
    )


def compute_baseline(snapshots: SeriesSnapshots, series: int) -> FloatArray:
    """Return the baseline forecast of log(1 + count) for the index `series`, by snapshot and horizon."""
    launches, log_count = snapshots.launches.select_series(series), np.log1p(snapshots.observed[:, series, None])
    pooled_mean, current_mean = launches.pooled_mean.astype(float), snapshots.current_pooled_mean[:, series, None]
    shortfall = launches.prior_mean - pooled_mean - (log_count - current_mean)
    growth = np.maximum(pooled_mean - current_mean, 0)
    baseline: FloatArray = log_count + np.maximum(
        growth * (1 + np.exp(-current_mean) * shortfall / np.maximum(pooled_mean, 0.01)), 0
    )
    return baseline


def build_features(snapshots: SeriesSnapshots, series: int, input_series: list[int], timeline: Timeline) -> FloatArray:
    """Return the design matrix of the index `series`, of shape (snapshots, `FEATURE_COUNT`), with an intercept.

    `input_series` are the kinds' series, in the order in which the shard first saw them.
    """
    launches, observed = snapshots.launches.select_series(series), snapshots.observed[:, series]
    known_ages_ms, past_counts = snapshots.known_ages_ms[:, series], snapshots.past_counts[:, series].T
    log_count, current_prior = np.log1p(observed), snapshots.current_prior[:, series]
    size, prior_weight = np.tanh(log_count / 4) * 2 - 1, np.exp(-log_count / 2)
    late_shares = np.log1p(np.maximum(observed - past_counts, 0)) - log_count
    decay, idleness = np.maximum(late_shares[1], -4), np.sqrt(snapshots.idle_share[:, series])
    final_prior, excess = launches.prior_mean[:, -1].astype(float), log_count - current_prior
    next_ages_ms = timeline.stage_ages_ms[timeline.stage_ages_ms.searchsorted(known_ages_ms)]
    gap = np.minimum(np.log((next_ages_ms + 1) / (known_ages_ms + 1)), 4)  # from the poll to the next horizon
    is_zero, recent, prior_growth = observed < 0.5, late_shares + log_count, final_prior - current_prior
    levels, pooled_mean = _compute_levels(snapshots.launches), snapshots.current_pooled_mean[:, series]
    level, middle_prior = levels[:, series], launches.prior_mean[:, (timeline.horizon_count - 1) // 2]
    effects = np.vstack([launches.hashed_effects.T, launches.topic_offsets.T])
    others = [other for other in input_series if other != series]
    other_count = (snapshots.observed[:, others] * snapshots.is_active[:, others]).sum(axis=1)
    count_columns: list[FeatureColumn] = [
        *(log_count, is_zero, prior_weight, *(np.maximum(log_count - knot, 0) for knot in (1.5, 3, 4.5))),
        *(*np.maximum(late_shares, -6), *(np.log1p(past_counts[:2]) - log_count)),
        *(idleness, idleness * size, decay * size, recent[1] * prior_weight, recent[2] * prior_weight),
        *(gap, gap**2 / 2, gap * size, gap * prior_weight, gap * decay, gap * excess, snapshots.lag_share[:, series]),
        *(np.log1p(snapshots.decline[:, series]) * 2 * prior_weight, snapshots.first_age_share[:, series] * 2),
        *(final_prior, final_prior * prior_weight, current_prior, np.maximum(excess, 0)),
        *(np.maximum(level - 1, 0), np.maximum(level - 2.5, 0), level * is_zero, level * size),
        *(launches.pooled_mean[:, -1], pooled_mean, current_prior * is_zero),
    ]
    context_columns: list[FeatureColumn] = [
        *(*effects, *(effects * prior_weight), *(launches.features.T / 2), *(launches.features.T[:2] * size / 2)),
        *(prior_growth * is_zero, prior_growth * size, prior_growth**2 / 4, middle_prior, middle_prior * is_zero),
        launches.prior_std[:, -1] * is_zero,
    ]
    kernel_inputs: list[FeatureColumn] = [
        *(
            log_count - pooled_mean,
            recent[1] - pooled_mean / 2,
            np.minimum(recent[2], 4),
            np.minimum(np.log1p(other_count), 5),
            is_zero,
        ),
        *(final_prior - launches.pooled_mean[:, -1], 2 * (current_prior - pooled_mean), 2 * effects[0]),
        *(0.7 * launches.features.T[:2]),
    ]
    columns: list[FeatureColumn] = [
        np.ones(len(observed)),
        *(2 * column for column in count_columns),  # a larger scale is a weaker initial penalty
        *context_columns,
        *_build_fourier_columns(np.array(kernel_inputs)),
        *_build_kind_columns(snapshots, others, levels, prior_weight, gap),
    ]
    matrix = np.zeros((FEATURE_COUNT, len(observed)))
    matrix[: len(columns)] = columns
    return np.rint(matrix.T * _FEATURE_UNIT) / _FEATURE_UNIT


def _build_fourier_columns(inputs: FloatArray) -> FloatArray:
    """Random Fourier features (Rahimi and Recht, NIPS 2007), with which a linear model learns smooth interactions."""
    columns: FloatArray = np.cos(_FREQUENCIES @ (np.rint(inputs * _FEATURE_UNIT) / _FEATURE_UNIT) + _PHASES)
    return columns


def _compute_levels(launches: SeriesLaunches) -> FloatArray:
    """Average two estimates of the final log(1 + count): the brand's prior, and that of the hashed features."""
    effects = launches.hashed_effects.astype(float)
    levels: FloatArray = (
        launches.prior_mean[..., -1] + effects[..., 3] + launches.pooled_mean[..., -1] + effects[..., 0]
    ) / 2
    return levels


def _build_kind_columns(
    snapshots: SeriesSnapshots, others: list[int], all_levels: FloatArray, prior_weight: FloatArray, gap: FloatArray
) -> list[FeatureColumn]:
    """The other kinds' counts, their recent growth and their priors. A kind that has not been seen gives zeros."""
    is_input = snapshots.is_active[:, others]
    counts = snapshots.observed[:, others] * is_input
    recent_counts = np.rint(np.maximum(counts - snapshots.past_counts[:, others, 1], 0))
    levels = all_levels[:, others] * is_input
    log_total, log_recent = np.log1p(counts.sum(axis=1)), np.log1p(recent_counts.sum(axis=1))
    columns: list[FeatureColumn] = [
        log_total,
        log_total * prior_weight,
        log_total**2 / 4,
        log_recent,
        log_recent * prior_weight,
    ]
    for kind in range(min(counts.shape[1], _INPUT_KIND_COUNT)):
        log_count = np.log1p(counts[:, kind])
        columns += [log_count, log_count * prior_weight, log_count * gap, log_count > 0]
        columns += [np.log1p(recent_counts[:, kind]), levels[:, kind], levels[:, kind] * prior_weight]
    return columns


def _interpolate(points: FloatArray, knots: FloatArray | IntArray, values: FloatArray) -> FloatArray:
    """`np.interp` along the last axis of `knots` and `values`, with one point for each index of the other axes."""
    upper = np.minimum((knots < points[..., None]).sum(axis=-1, keepdims=True), knots.shape[-1] - 1)
    bounds = np.concatenate([np.maximum(upper - 1, 0), upper], axis=-1)
    (x0, x1), (y0, y1) = (np.moveaxis(np.take_along_axis(array, bounds, -1), -1, 0) for array in (knots, values))
    interpolated: FloatArray = y0 + (y1 - y0) * ((points - x0) / np.maximum(x1 - x0, 1e-9)).clip(0, 1)
    return interpolated
