"""Nowcasting: forecasts from feedback of which the most recent part has not arrived yet.

Let Λ(u) be the share of an effort's feedback that is expected by age u, and F(d) the share of feedback that has arrived
d after its event time. At age A the arrived feedback is a thinned Poisson process, with the exposure

    E(u) = ∫₀ᵘ F(A − v) dΛ(v).

By the time-change theorem it equals the complete feedback of the same effort on the time axis u ↦ Λ⁻¹(E(u)). So the
forecast is that of a younger effort, with the wider intervals of that age (compare Höhle and an der Heiden, "Bayesian
nowcasting during the STEC O104:H4 outbreak in Germany, 2011", Biometrics 70, 2014).
"""

import numpy as np

from ...core.arrays import FloatArray, IntArray
from .aggregates import EffortAggregates
from .delays import compute_delay_cdf
from .distribution import PredictiveDistribution
from .timeline import Timeline

_GRID_FRACTIONS = np.linspace(0, 1, 25)


def compress_to_effective_ages(
    efforts: EffortAggregates,
    complete_ages_ms: IntArray,
    ages_ms: IntArray,
    lag_histogram: list[float],
    stage_positions: FloatArray,
    timeline: Timeline,
) -> IntArray:
    """Move the feedback of `efforts` onto their effective time axes, in place, and return their effective ages.

    The feedback is complete up to `complete_ages_ms`, and none is dated after `ages_ms`. `lag_histogram` is F, and
    `stage_positions` is that of `CorrectionModel`.
    """
    edges_ms, stage_numbers = timeline.bin_edges_ms, np.arange(timeline.horizon_count + 1.0)
    grid_ms = complete_ages_ms[:, None] + (ages_ms - complete_ages_ms)[:, None] * _GRID_FRACTIONS
    increments = np.maximum(np.diff(efforts.prior_curve.astype(float), prepend=0), 1e-4)
    curves = np.column_stack([np.zeros(len(efforts)), increments.cumsum(axis=1)])
    shares = _interpolate_rows(np.interp(grid_ms, edges_ms, stage_positions), stage_numbers, curves)
    lags_ms = np.subtract(ages_ms[:, None], (grid_ms[:, 1:] + grid_ms[:, :-1]) / 2, dtype=float)
    arrived_shares = compute_delay_cdf(lag_histogram, lags_ms)
    shares[:, 1:] = shares[:, :1] + (np.diff(shares) * arrived_shares).cumsum(axis=1)
    effective_grid_ms = np.interp(_interpolate_rows(shares, curves, stage_numbers), stage_positions, edges_ms)
    effective_ages_ms: IntArray = np.rint(effective_grid_ms[:, -1]).astype(np.int64).clip(complete_ages_ms, ages_ms)

    knots_ms = np.minimum(edges_ms, ages_ms[:, None])
    effective_knots_ms = np.minimum(knots_ms, _interpolate_rows(knots_ms, grid_ms, effective_grid_ms))
    counts = efforts.bin_counts.cumsum(axis=1)
    effective_counts = np.rint(_interpolate_rows(np.broadcast_to(edges_ms, counts.shape), effective_knots_ms, counts))
    efforts.bin_counts = np.diff(np.where(edges_ms <= complete_ages_ms[:, None], counts, effective_counts), prepend=0)
    fold_later_feedback(efforts, effective_ages_ms, timeline)
    return effective_ages_ms


def fold_later_feedback(efforts: EffortAggregates, ages_ms: IntArray, timeline: Timeline) -> None:
    """Count the feedback of `efforts` that is dated after `ages_ms` as if it were dated then, in place."""
    counts = efforts.bin_counts.cumsum(axis=1)
    efforts.bin_counts = np.diff(np.where(timeline.bin_edges_ms < ages_ms[:, None], counts, counts[:, -1:]), prepend=0)


def set_passed_horizons(
    distribution: PredictiveDistribution, horizon_counts: IntArray, ages_ms: IntArray, timeline: Timeline
) -> None:
    """Make `distribution` show `horizon_counts`, by effort and horizon, at each horizon up to `ages_ms`, in place."""
    is_passed = timeline.stage_ages_ms[1:] <= ages_ms[:, None]
    distribution.estimate[is_passed] = distribution.mean[is_passed] = horizon_counts[is_passed]
    distribution.quantiles[is_passed] = horizon_counts[is_passed][:, None]


def _interpolate_rows(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> FloatArray:
    """Apply `np.interp` to each row of `x`. `knots` and `values` have one row each, or one for each row of `x`."""
    knots, values = (np.broadcast_to(array, (len(x), array.shape[-1])) for array in (knots, values))
    upper = (knots[:, None, :] <= x[..., None]).sum(axis=-1).clip(1, knots.shape[1] - 1)
    rows = np.arange(len(x))[:, None]
    starts, widths = knots[rows, upper - 1], knots[rows, upper] - knots[rows, upper - 1]
    fractions = np.divide(x - starts, widths, out=(x >= starts).astype(float), where=widths > 0).clip(0, 1)
    result: FloatArray = values[rows, upper - 1] + fractions * (values[rows, upper] - values[rows, upper - 1])
    return result
