"""What is known of each series when its effort is launched: its prior, and the recent level of similar efforts."""

from typing import Self

import numpy as np

from ....core.arrays import FloatArray, IntArray
from ....core.records import Column, RecordArray
from ....core.time import HOUR_MS
from ..features import FeatureLogs
from ..prior import compute_launch_prior
from ..timeline import Timeline
from ..trends import TrendRecords, compute_launch_rates, compute_mean_residuals

_MIN_REACHED_SHARE = 0.25
_TOPIC_PRIOR_WEIGHT = 6.0  # in efforts


class SeriesLaunches(RecordArray):
    """One record for each effort and series. It is all zeros if the series was first seen after the launch."""

    is_set = Column[np.bool_]()
    history_count = Column[np.float32]()
    """The number of the brand's efforts with a known count at the last horizon that polling usually reaches."""
    prior_mean = Column[np.float32]()
    """Of log(1 + count), by horizon, as is `prior_std`."""
    prior_std = Column[np.float32]()
    pooled_mean = Column[np.float32]()
    """`prior_mean` over all brands."""
    hashed_effects = Column[np.float32]()
    topic_offsets = Column[np.float32]()
    """How far the brand's efforts in this category are from `prior_mean`, at a late and at an early horizon."""
    features = Column[np.float32]()

    def select_series(self, series: int) -> Self:
        """Return a view of the records of the index `series`."""
        return type(self)(self.array[:, series])

    def initialize(
        self,
        descriptions: FeatureLogs,
        times_ms: IntArray,
        hierarchy: list[TrendRecords],
        hashed_effects: FloatArray,
        timeline: Timeline,
    ) -> None:
        """Set these records, of one series, for the efforts of `descriptions`, which are launched at `times_ms`.

        `hierarchy` is the series' global, category and brand trends, and that of the brand in the category.
        """
        *hierarchy, topic_trends = hierarchy
        global_trends, category_trends, brand_trends = hierarchy
        prior, rows = compute_launch_prior(hierarchy, timeline), np.arange(len(times_ms))
        is_reached = (
            global_trends.effort_counts >= _MIN_REACHED_SHARE * global_trends.effort_counts.max(axis=1)[:, None]
        )
        reached = rows, timeline.horizon_count - 1 - is_reached[:, ::-1].argmax(axis=1)
        history_count = brand_trends.effort_counts[reached]
        self.is_set, self.prior_mean, self.prior_std, self.hashed_effects = True, prior.mean, prior.std, hashed_effects
        self.history_count, self.pooled_mean = history_count, compute_launch_prior(hierarchy[:1], timeline).mean
        topic_weights = topic_trends.effort_counts / (topic_trends.effort_counts + _TOPIC_PRIOR_WEIGHT)
        topic_offsets = topic_weights * (topic_trends.slow_means - prior.mean)
        self.topic_offsets = np.column_stack([topic_offsets[reached], topic_offsets[rows, reached[1] // 2]])

        angle = descriptions.local_hour.astype(float) * (2 * np.pi / 24)
        hours_since_launch = np.minimum(np.maximum(times_ms - brand_trends.last_launch_ms, 0) / HOUR_MS, 1000)
        prior_mean = prior.mean[reached]
        self.features = np.column_stack(
            [
                *(function(harmonic * angle) for harmonic in (1, 2) for function in (np.sin, np.cos)),
                descriptions.weekday >= 5,
                descriptions.weekday == 4,
                np.log1p(descriptions.fan_count) / 3,
                descriptions.text_features,
                np.log1p(history_count) / 2,
                1 / (1 + history_count),
                prior.std[reached],
                np.log(hours_since_launch + 0.05) / 2,
                *np.log1p(compute_launch_rates(global_trends, times_ms)),
                *(
                    np.where(trends.effort_counts[reached] > 0, trends.slow_means[reached] - prior_mean, 0)
                    for trends in (global_trends, category_trends)
                ),
                *((trends.fast_means - trends.slow_means)[reached] for trends in hierarchy),
                *(residuals for trends in hierarchy for residuals in compute_mean_residuals(trends, times_ms)),
            ]
        )
