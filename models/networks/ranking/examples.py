"""Training examples from past periods: features as of a period's start, labelled with the clicks during it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from ....core.arrays import Float32Array, FloatArray, IndexArray
from ..sparse import count_pairs
from .activity_log import NO_AD_SET, ActivityLog
from .features import FeatureExtractor

_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 3, 6
_LONG_WINDOW_PERIODS = (6, 16, 32)
_MAX_POSITIVE_COUNT, _MAX_NEGATIVE_COUNT = 20_000, 60_000
_MAX_DENSE_PAIR_COUNT = 1_000_000  # features are computed for every ad set of a sampled user
_MIN_SAMPLED_USERS = 2000
_WINDOW_DECAY = 0.4


class Window(NamedTuple):
    """One past period, and the clicks during it of the users who were known at its start."""

    start_hour: int
    end_hour: int
    users: IndexArray
    """The indices of the known users."""
    clickers: IndexArray
    counts: csr_array
    """Clicker × ad set."""

    @property
    def click_rates(self) -> Float32Array:
        """For each ad set, the smoothed fraction of the known users who clicked in it."""
        clicker_counts = np.bincount(self.counts.indices, minlength=self.counts.shape[1])
        return ((clicker_counts + 1) / (len(self.users) + 1)).astype(np.float32)

    def get_counts(self, user_indices: IndexArray) -> Float32Array:
        """Return the clicks of the sorted `user_indices`, user × ad set."""
        counts = np.zeros((len(user_indices), self.counts.shape[1]), np.float32)
        _, rows, clicker_rows = np.intersect1d(user_indices, self.clickers, assume_unique=True, return_indices=True)
        counts[rows] = self.counts[clicker_rows].toarray()
        return counts


class Examples(NamedTuple):
    """A case-control sample of (user, ad set) pairs."""

    inputs: Float32Array
    """Pair × feature. The last feature is the level: the logarithm of the ad set's click rate during the window."""
    counts: Float32Array
    weights: Float32Array
    """The inverse of each pair's sampling rate; 0 if its count is not that of one period."""


def list_windows(log: ActivityLog, end_hour: int, period_hours: int) -> list[Window]:
    """Return consecutive periods before the epoch `end_hour`, newest first: three, or more if clicks are few.

    Each starts just after a click, as scoring does, so a gap in the log does not distort the ages in the features.
    """
    hours, windows = log.clicks.hours, list[Window]()
    while len(windows) < _MAX_WINDOW_COUNT and len(earlier_hours := hours[hours < end_hour - period_hours]):
        start_hour = int(earlier_hours.max()) + 1
        if windows and start_hour - earlier_hours.min() < period_hours / 2:
            break
        windows.append(build_window(log, start_hour, end_hour, np.flatnonzero(log.first_hours < start_hour)))
        if len(windows) >= _MIN_WINDOW_COUNT and sum(window.counts.nnz for window in windows) >= _MAX_POSITIVE_COUNT:
            break
        end_hour = start_hour
    return windows


def list_long_windows(log: ActivityLog, end_hour: int, period_hours: int, windows: Sequence[Window]) -> list[Window]:
    """Return windows of many periods that end at `end_hour`, while `windows` and they have too few clicks.

    Each is preceded by at least its own length of clicks. They show which users stay active, and add rare pairs.
    """
    first_hour, long_windows = int(log.clicks.hours.min()), list[Window]()
    for period_count in _LONG_WINDOW_PERIODS:
        start_hour = end_hour - period_count * period_hours
        positive_count = sum(window.counts.nnz for window in (*windows, *long_windows))
        if positive_count < _MAX_POSITIVE_COUNT and start_hour - first_hour > end_hour - start_hour:
            long_windows.append(build_window(log, start_hour, end_hour, np.flatnonzero(log.first_hours < start_hour)))
    return long_windows


def build_window(log: ActivityLog, start_hour: int, end_hour: int, users: IndexArray) -> Window:
    """Count the clicks of the sorted `users` from the epoch `start_hour` up to `end_hour`."""
    is_label = (log.clicks.hours >= start_hour) & (log.clicks.hours < end_hour) & (log.clicks.items != NO_AD_SET)
    clickers = np.intersect1d(log.clicks.find_users(is_label), users, assume_unique=True)
    clicks = log.clicks.filter(is_label).select(clickers)
    counts = count_pairs(clicks.rows, clicks.items, (len(clickers), log.ad_set_count))
    return Window(start_hour, end_hour, users, clickers, counts)


def compute_sampling_rates(windows: Sequence[Window]) -> tuple[float, float]:
    """Return the rates at which to sample the pairs of `windows` with a click, and those without."""
    positive_count = sum(window.counts.nnz for window in windows)
    pair_count = sum(len(window.users) * window.counts.shape[1] for window in windows)
    return min(_MAX_POSITIVE_COUNT / max(positive_count, 1), 1), min(_MAX_NEGATIVE_COUNT / pair_count, 1)


def sample_examples(extractor: FeatureExtractor, window: Window, sampling_rates: tuple[float, float]) -> Examples:
    """Sample the pairs of `window`. `extractor` must end at its start."""
    (positive_rate, negative_rate), ad_set_count = sampling_rates, window.counts.shape[1]
    generator = np.random.default_rng(window.start_hour % 2**32)
    is_sampled_clicker = generator.random(len(window.clickers)) < positive_rate
    negative_count = negative_rate * len(window.users) * ad_set_count
    user_count = max(min(_MAX_DENSE_PAIR_COUNT / ad_set_count, negative_count), _MIN_SAMPLED_USERS)
    user_rate = min(user_count / len(window.users), 1)
    negative_users = window.users[generator.random(len(window.users)) < user_rate]
    users, levels = np.union1d(window.clickers[is_sampled_clicker], negative_users), np.log(window.click_rates)
    gives_positives, gives_negatives = (
        np.isin(users, window.clickers[is_sampled_clicker]),
        np.isin(users, negative_users),
    )
    inputs, counts = [], []
    for batch, features in extractor.iter_features(users):
        batch_counts = window.get_counts(users[batch])
        is_negative = gives_negatives[batch, None] & (generator.random(batch_counts.shape) < negative_rate / user_rate)
        rows, columns = np.nonzero(np.where(batch_counts > 0, gives_positives[batch, None], is_negative))
        inputs.append(np.column_stack([features.take_pairs(rows, columns), levels[columns]]))
        counts.append(batch_counts[rows, columns])
    all_counts = np.concatenate(counts)
    weights = np.where(all_counts > 0, 1 / positive_rate, 1 / negative_rate).astype(np.float32)
    return Examples(np.concatenate(inputs), all_counts, weights)


def forecast_levels(windows: Sequence[Window]) -> Float32Array:
    """Return each ad set's expected level in the period after `windows`, which are newest first."""
    return np.log(average_recent_values([window.click_rates for window in windows]), dtype=np.float32)


def average_recent_values(values: ArrayLike) -> FloatArray:
    """Return the exponentially weighted mean of `values`, which has one row for each window, newest first."""
    rows = np.asarray(values, np.float64)
    mean: FloatArray = np.average(rows, axis=0, weights=_WINDOW_DECAY ** np.arange(len(rows)))
    return mean
