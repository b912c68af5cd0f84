"""Click counts of one period, and the click-rate model.

The mixture predicts shares of a user's clicks. The stored model's `pace` turns a share into a count: a user's
expected clicks are max(base rate, slope · exponentially decayed count of recent clicks).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import AnyFloatArray, FloatArray, IdArray, IndexArray, Int32Array
from .sparse import count_pairs, scale_rows

_HALF_LIVES_PER_PERIOD = 4
_FIXED_POINT_SCALE = 2**20  # multiples of 2⁻²⁰ add up exactly, so a sum does not depend on the order of the clicks


@dataclass(frozen=True)
class ClickActivity:
    """The clicks of one period, by user and ad set."""

    users: IdArray
    """The users who clicked, sorted."""
    counts: csr_array
    """User × fitted ad set."""
    totals: IndexArray
    """Each user's click count in all ad sets, fitted or not; at least 1."""

    @cached_property
    def shares(self) -> csr_array:
        """User × fitted ad set: the fraction of each user's clicks."""
        return scale_rows(self.counts, 1 / self.totals)

    def compute_mean_shares(self, user_indices: IndexArray) -> FloatArray:
        """Return each ad set's mean share over the users at `user_indices`."""
        weights = np.zeros(len(self.users))
        weights[user_indices] = 1 / self.totals[user_indices] / max(len(user_indices), 1)
        means: FloatArray = weights @ self.counts
        return means


def count_clicks(
    users: IdArray, user_indices: IndexArray, ad_set_indices: IndexArray, ad_set_count: int
) -> ClickActivity:
    """Aggregate clicks, given one entry of `user_indices` and of `ad_set_indices` for each.

    `user_indices` index the sorted `users`. An ad set that is not among the `ad_set_count` fitted ones has index −1.
    """
    totals = np.bincount(user_indices, minlength=len(users))
    has_clicks, is_fitted = totals > 0, ad_set_indices >= 0
    rows = np.cumsum(has_clicks)[user_indices[is_fitted]] - 1
    counts = count_pairs(rows, ad_set_indices[is_fitted], (int(has_clicks.sum()), ad_set_count))
    return ClickActivity(users[has_clicks], counts, totals[has_clicks])


def count_decayed_clicks(
    user_indices: IndexArray, hours: Int32Array, user_count: int, period_hours: int
) -> AnyFloatArray:
    """Return the decayed click count of each of `user_count` users, given each click's `user_indices` and `hours`.

    A click's weight is 2^(−4 · age / `period_hours`), where its age is measured from the newest click.
    """
    ages = (hours.max() if len(hours) else 0) - hours
    weights = np.exp2(-_HALF_LIVES_PER_PERIOD * ages / period_hours)
    return np.bincount(user_indices, np.rint(weights * _FIXED_POINT_SCALE) / _FIXED_POINT_SCALE, user_count)


def fit_click_rate(decayed_counts: AnyFloatArray, next_counts: IndexArray) -> list[float]:
    """Return [base rate, slope], fitted to each user's `decayed_counts` and their `next_counts` in the next period.

    The base rate is the smoothed mean count of the users who had no recent click.
    """
    is_inactive = decayed_counts == 0
    slope = max(int(next_counts[~is_inactive].sum()), 1) / max(float(decayed_counts.sum()), 1)
    base_rate = (next_counts[is_inactive].sum() + 0.1) / (is_inactive.sum() + 1)
    return [float(base_rate), slope]
