"""Detects users whose click or visit rates are implausible for a person in the same log.

Human activity has a heavy tail, so a fixed limit would either miss bots or flag enthusiasts. For each statistic, a
Pareto tail is extrapolated from two quantiles, which gives the number of people expected above any value. The top k
users are flagged if far fewer than k are expected there, by a Poisson test: one user must be extreme, a group less so.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from ...core.arrays import BoolArray, IndexArray, IntArray
from .ranking.activity_log import ActivityLog, UserEvents

FLOORS = {
    "clicks": 100,
    "peak_daily_clicks": 50,
    "peak_hourly_clicks": 30,
    "peak_ad_set_clicks": 100,
    "visits": 1000,
    "peak_daily_visits": 500,
    "peak_hourly_visits": 200,
}
"""Each statistic, and the value below which it flags nobody. A visit counts once for each page and hour."""
_SIGNIFICANCE_LEVEL = 0.002
_MAX_EXPECTED_FRACTION = 0.25  # of a flagged group
_QUANTILE_PAIRS = ((0.5, 0.75), (0.75, 0.95))  # the first still works when up to a quarter of the users are bots
_MAX_TAIL_INDEX = 3.0
_EXTREME_RATIO = 100  # to the 95th percentile: beyond it a user is flagged however large the log is
_SAMPLE_SIZE = 50_000
_USER_BATCH_SIZE = 20_000


class BotFlags(NamedTuple):
    """The flagged users' sorted indices, and for each of them the first statistic that flagged them."""

    user_indices: IndexArray
    reasons: list[str]


def find_bots(log: ActivityLog) -> BotFlags:
    """Return the users of `log` with an implausible value of any statistic in `FLOORS`."""
    reasons: dict[int, str] = {}
    for noun, events in (("clicks", log.clicks), ("visits", log.visits)):
        totals = np.diff(events.indptr)
        names = [name for name in FLOORS if name.endswith(noun)]
        candidates = np.flatnonzero(totals >= min(FLOORS[name] for name in names))
        if len(candidates):
            active_users = np.flatnonzero(totals)
            sample, values = (
                compute_statistics(log, noun, users) for users in (active_users[:_SAMPLE_SIZE], candidates)
            )
            for name in names:
                is_flagged = _flag_outliers(values[name], sample[name], len(active_users), FLOORS[name])
                reasons = dict.fromkeys(candidates[is_flagged].tolist(), name) | reasons
    return BotFlags(np.array(sorted(reasons), np.intp), [reasons[user] for user in sorted(reasons)])


def compute_statistics(log: ActivityLog, noun: str, user_indices: IndexArray) -> dict[str, IntArray]:
    """Return, for `user_indices`, each statistic in `FLOORS` whose name ends with `noun`: "clicks" or "visits"."""
    events: UserEvents = getattr(log, noun)
    statistics = {name: np.zeros(len(user_indices), np.int64) for name in FLOORS if name.endswith(noun)}
    statistics[noun][:] = events.indptr[user_indices + 1] - events.indptr[user_indices]
    for start in range(0, len(user_indices), _USER_BATCH_SIZE):
        rows, items, hours = events.select(user_indices[start : start + _USER_BATCH_SIZE])
        groupings = {f"peak_daily_{noun}": hours // 24, f"peak_hourly_{noun}": hours, f"peak_ad_set_{noun}": items + 1}
        for name in groupings.keys() & statistics.keys():
            keys, counts = np.unique(rows << 32 | groupings[name], return_counts=True)
            np.maximum.at(statistics[name], start + (keys >> 32), counts)
    return statistics


def _flag_outliers(values: IntArray, sample: IntArray, user_count: int, floor: int) -> BoolArray:
    """Test `values` against the tail of `sample`, which is drawn from all `user_count` users."""
    p_values = np.ones(len(values))
    for lower_level, upper_level in _QUANTILE_PAIRS:
        lower, upper = np.quantile(sample, [lower_level, upper_level])
        log_odds = np.log((1 - lower_level) / (1 - upper_level))
        tail_index = log_odds / max(np.log(upper / lower), log_odds / _MAX_TAIL_INDEX)
        p_values = np.minimum(p_values, (1 - upper_level) * (values / upper) ** -tail_index)
    expected_counts, threshold = np.sort(user_count * p_values[values >= floor]), -1.0
    while len(expected_counts):
        sizes = np.arange(1, len(expected_counts) + 1)
        is_excess = expected_counts <= _MAX_EXPECTED_FRACTION * sizes
        tail_probabilities = np.where(is_excess, gammainc(sizes, expected_counts), 1)  # P(Poisson ≥ size)
        # The most significant group ends at the gap below it, so it takes no heavy human user along.
        last = len(sizes) - 1 - int(tail_probabilities[::-1].argmin())
        if tail_probabilities[last] > _SIGNIFICANCE_LEVEL:
            break
        threshold, expected_counts = expected_counts[last], expected_counts[last + 1 :]
    is_outlier = (user_count * p_values <= threshold) | (values > _EXTREME_RATIO * np.quantile(sample, 0.95))
    is_flagged: BoolArray = is_outlier & (values >= floor)
    return is_flagged
