"""A decaying histogram of delays, in geometric bins. Plain lists hold it, so that it is stored as it is."""

import numpy as np

from ...core.arrays import FloatArray, IndexArray, IntArray
from ...core.time import HOUR_MS, SECOND_MS

DELAY_EDGES_MS: IntArray = np.append(0, np.rint(SECOND_MS / 10 * 1.2 ** np.arange(76))).astype(np.int64)
"""The inclusive upper edge of each bin. The last one is above a day."""

# A histogram forgets only as time passes and as events arrive, so neither a burst nor a quiet night empties it.
_MEMORY_MS, _MEMORY_EVENTS = HOUR_MS, 500


def bin_delays(delays_ms: IntArray) -> IndexArray:
    """Return the histogram bin of each of `delays_ms`. A negative delay is in the first."""
    return DELAY_EDGES_MS[:-1].searchsorted(delays_ms)


def compute_decay_factor(elapsed_ms: int, event_count: int) -> float:
    """Return the weight that old events keep after `elapsed_ms` in which `event_count` new ones arrived."""
    return float(np.exp(-min(max(elapsed_ms, 0) / _MEMORY_MS, event_count / _MEMORY_EVENTS)))


def add_delays(histogram: list[float], delays_ms: IntArray, elapsed_ms: int) -> list[float]:
    """Return `histogram`, which may be empty, decayed over `elapsed_ms` and with `delays_ms` added."""
    weights = np.bincount(bin_delays(delays_ms), minlength=len(histogram)).astype(float)
    weights[: len(histogram)] += np.multiply(histogram, compute_decay_factor(elapsed_ms, len(delays_ms)))
    updated: list[float] = weights.tolist()
    return updated


def compute_delay_quantile(histogram: list[float], level: float) -> int:
    """Return the upper edge, in milliseconds, of the bin of the non-empty `histogram` that holds quantile `level`."""
    cumulative_weights = np.cumsum(histogram)
    return int(DELAY_EDGES_MS[cumulative_weights.searchsorted(level * cumulative_weights[-1])])


def compute_delay_cdf(histogram: list[float], delays_ms: FloatArray) -> FloatArray:
    """Return the share of the non-empty `histogram` that is at most each of `delays_ms`."""
    cumulative_weights = np.cumsum(histogram)
    shares: FloatArray = np.interp(delays_ms, DELAY_EDGES_MS[: len(histogram)], cumulative_weights)
    return shares / float(cumulative_weights[-1])
