"""False discovery control, and tests of the two assumptions of Xie et al. (SDM 2013).

The assumptions are that reaction times are Gamma distributed, and that they are independent of the time of day.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from ...core.arrays import FloatArray, IndexArray
from ..feedback.gamma import fit_gamma

FALSE_DISCOVERY_RATE = 0.05
_BOOTSTRAP_SAMPLE_COUNT = 19  # under the null hypothesis, the observed statistic is the largest of 20 in 5% of cases

type GammaEstimator = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""Maps samples of shape (rows, n) to each row's Gamma shape and scale."""


class PeriodicityResult(NamedTuple):
    """The fractions of feedback in each bin; `p_value` is None if there are fewer than three efforts per bin."""

    observed: FloatArray
    expected: FloatArray
    p_value: float | None


def compute_fdr_threshold(z_scores: FloatArray) -> float:
    """Return the smallest |z| among two-sided `z_scores` that is significant under Benjamini–Hochberg, or infinity."""
    # scipy.stats.false_discovery_control gives the same decisions, but importing scipy.stats adds 0.3 s to `advise`.
    descending = np.sort(np.abs(z_scores))[::-1]
    critical_values = FALSE_DISCOVERY_RATE * np.arange(1, len(z_scores) + 1) / max(len(z_scores), 1)
    is_significant = 2 * special.ndtr(-descending) <= critical_values
    return float(descending[is_significant].min(initial=np.inf))


def estimate_gamma(samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the maximum-likelihood Gamma shape and scale of each row of `samples`."""
    return fit_gamma(np.full(len(samples), samples.shape[1]), samples.sum(axis=1), np.log(samples).sum(axis=1))


def estimate_exponential(samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the maximum-likelihood exponential fit of each row of `samples`, as a Gamma shape of 1 and a scale."""
    return np.ones(len(samples)), samples.mean(axis=1)


def is_fit_rejected(sample: FloatArray, estimator: GammaEstimator, rng: np.random.Generator) -> bool:
    """Return whether a Kolmogorov–Smirnov test at the 5% level rejects the fit of `estimator` to `sample`.

    The tabulated critical values are invalid for estimated parameters, so they come from a parametric bootstrap that
    draws from `rng` and refits each resample.
    """
    # scipy.stats.goodness_of_fit runs the same test in 4.5 ms instead of 1.6 ms (n = 200), and `score` runs up to 600.
    size = len(sample)
    shape, scale = estimator(sample[None])
    samples = np.sort(np.vstack([sample, rng.gamma(shape, scale, (_BOOTSTRAP_SAMPLE_COUNT, size)).clip(1e-300)]))
    shape, scale = estimator(samples)
    cdf_differences = special.gammainc(shape[:, None], samples / scale[:, None]) - np.arange(size) / size
    statistics = np.maximum(cdf_differences, 1 / size - cdf_differences).max(axis=1)
    return bool(statistics[0] > statistics[1:].max())


def check_periodicity(
    launch_times_ms: IndexArray, effort_indices: IndexArray, delays_ms: IndexArray, period_ms: int, bin_count: int
) -> PeriodicityResult:
    """Compare feedback by phase with what the launch times imply if delays are independent of the phase.

    `launch_times_ms` has one entry per effort; `effort_indices` and `delays_ms` have one per response. `period_ms` is
    divided into `bin_count` bins. An effort's responses are correlated, so the test is Hotelling's, with each effort
    as one observation.
    """
    bin_width_ms = period_ms // bin_count
    phases = np.sort(delays_ms % period_ms)
    cycles, bin_edges = np.divmod(np.arange(bin_count + 1) * bin_width_ms - launch_times_ms[:, None], period_ms)
    response_counts = np.bincount(effort_indices, minlength=len(launch_times_ms))
    expected = np.diff(cycles + phases.searchsorted(bin_edges) / len(phases)) * response_counts[:, None]
    cells = effort_indices * bin_count + (launch_times_ms[effort_indices] + delays_ms) % period_ms // bin_width_ms
    observed = np.bincount(cells, minlength=expected.size).reshape(expected.shape)
    residuals = observed - expected
    totals = residuals.sum(axis=0)
    statistic = totals @ np.linalg.pinv(residuals.T @ residuals, rtol=1e-9, hermitian=True) @ totals
    p_value = float(special.chdtrc(bin_count - 1, statistic)) if len(launch_times_ms) >= 3 * bin_count else None
    return PeriodicityResult(observed.sum(axis=0) / len(delays_ms), expected.sum(axis=0) / len(delays_ms), p_value)
