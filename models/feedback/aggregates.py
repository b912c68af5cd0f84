"""The fixed-width aggregates from which an effort is forecast.

Feedback is binned by its age in event time. A checkpoint therefore reads only the feedback dated before it, whatever
else has arrived, and the cost of a forecast does not depend on the number of responses.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.records import Column, RecordArray
from .gamma import LOG_UNIT, GammaStatistics
from .prior import Prior
from .timeline import Timeline
from .trends import TrendRecords

RESPONDER_LOG_UNIT = 8
"""The logarithms in `ResponderFeatures` are integer multiples of 1 / `RESPONDER_LOG_UNIT`."""
_CURVE_UNIT = 2**16

FeatureColumn = NDArray[np.floating | np.integer | np.bool_]


class ResponderFeatures(NamedTuple):
    """One value for each first response. The fields are in the order of `EffortAggregates.responder_totals`."""

    weight: FloatArray
    is_new_to_brand: BoolArray
    has_history: BoolArray
    log_reaction_count: FloatArray
    log_delay_offset: FloatArray
    """The user's mean log reaction time minus the population's, shrunk toward zero."""


class LaunchFeatures(NamedTuple):
    """The feature columns that are fixed at launch."""

    hour: list[FeatureColumn]
    hashed_effects: list[FeatureColumn]
    text: list[FeatureColumn]
    reach: list[FeatureColumn]
    history: list[FeatureColumn]


class ContextFeatures(NamedTuple):
    """The feature columns that describe other efforts at the time of a checkpoint."""

    brand_residuals: list[FeatureColumn]
    brand_activity: list[FeatureColumn]
    category: list[FeatureColumn]


class EffortAggregates(RecordArray):
    """All the forecaster's inputs for each effort. A column by stage covers the interval since the previous stage."""

    bin_counts = Column[np.int32]()
    """Responses by age bin."""
    max_ages_ms = Column[np.int64]()
    """The age of the latest response, by stage."""
    sentiment_counts = Column[np.int32]()
    """Negative, neutral and positive texts, by stage."""
    anonymous_counts = Column[np.int32]()
    """Responses without a user, by stage."""
    responder_totals = Column[np.int32]()
    """The sums of `ResponderFeatures`, by stage."""
    curve_sums = Column[np.int64]()
    """The sum of the responders' curves, by horizon, in fixed point."""

    prior_mean = Column[np.float32]()
    prior_std = Column[np.float32]()
    prior_curve = Column[np.float32]()
    brand_finished_count = Column[np.float32]()
    """The number of the brand's efforts that had finished at launch."""
    brand_launch_count = Column[np.float64]()
    """The number of efforts that the brand had launched before this one."""
    prior_effort_counts = Column[np.float32]()
    """The number of efforts, of any brand, that had reached each horizon at launch."""

    hour_features = Column[np.float32]()
    hashed_effects = Column[np.float32]()
    text_features = Column[np.float32]()
    reach_features = Column[np.float32]()
    history_features = Column[np.float32]()
    brand_residuals = Column[np.float32]()
    brand_activity_features = Column[np.float32]()
    category_features = Column[np.float32]()

    def put(self, indices: IntArray, records: Self) -> None:
        """Overwrite the records at `indices`. Where an index repeats, the last of its `records` is kept."""
        self.array.put(indices, records.array)

    def set_prior(self, prior: Prior, hierarchy: list[TrendRecords]) -> None:
        """Store the launch `prior` and the effort counts of its `hierarchy`, which ends with the category and brand."""
        *global_trends, _, brand_trends = hierarchy
        self.prior_effort_counts = sum(trends.effort_counts for trends in global_trends)
        self.prior_mean, self.prior_std, self.prior_curve = prior
        self.brand_finished_count = brand_trends.effort_counts[:, -1]
        self.brand_launch_count = brand_trends.launch_count

    def set_launch_features(self, features: LaunchFeatures) -> None:
        """Store `features`, whose columns have one value for each record."""
        self.hour_features = np.transpose(features.hour)
        self.hashed_effects = np.transpose(features.hashed_effects)
        self.text_features = np.transpose(features.text)
        self.reach_features = np.transpose(features.reach)
        self.history_features = np.transpose(features.history)

    def set_context_features(self, features: ContextFeatures) -> None:
        """Store `features`, whose columns have one value for each record."""
        self.brand_residuals = np.transpose(features.brand_residuals)
        self.brand_activity_features = np.transpose(features.brand_activity)
        self.category_features = np.transpose(features.category)

    def add_responses(
        self,
        indices: IntArray,
        ages_ms: IntArray,
        sentiments: NDArray[np.int8],
        is_anonymous: BoolArray,
        timeline: Timeline,
    ) -> None:
        """Count each response in the record at its entry of `indices`. A sentiment below -1 means no text."""
        stages, stage_count = timeline.stage_ages_ms.searchsorted(ages_ms), timeline.horizon_count + 1
        has_text = sentiments >= -1
        _scatter_add(self.bin_counts, (indices, timeline.bin_edges_ms.searchsorted(ages_ms)))
        _scatter_add(self.sentiment_counts, (indices[has_text], stages[has_text], sentiments[has_text] + 1))
        _scatter_add(self.anonymous_counts, (indices[is_anonymous], stages[is_anonymous]))
        max_ages_ms = self.max_ages_ms.flatten()
        np.maximum.at(max_ages_ms, indices * stage_count + stages, ages_ms)
        self.max_ages_ms = max_ages_ms.reshape(-1, stage_count)

    def add_responders(
        self, indices: IntArray, ages_ms: IntArray, features: ResponderFeatures, curves: FloatArray, timeline: Timeline
    ) -> None:
        """Add each user's first response to the record at its entry of `indices`. `curves` is by user and horizon."""
        stages = timeline.stage_ages_ms.searchsorted(ages_ms)
        columns: list[FeatureColumn] = [*features]
        for column, values in enumerate(columns):
            _scatter_add(self.responder_totals[..., column], (indices, stages), values)
        for horizon, probabilities in enumerate(np.rint(curves.T * _CURVE_UNIT)):
            _scatter_add(self.curve_sums[:, horizon], (indices,), probabilities)

    def clear_feedback(self, indices: IntArray) -> None:
        """Reset everything that `add_responses` and `add_responders` accumulated in the records at `indices`."""
        self.bin_counts[indices] = self.max_ages_ms[indices] = self.sentiment_counts[indices] = 0
        self.anonymous_counts[indices] = self.responder_totals[indices] = self.curve_sums[indices] = 0

    def compute_stage_counts(self, timeline: Timeline) -> IntArray:
        """Return the cumulative response count, by effort and stage."""
        counts: IntArray = self.bin_counts.cumsum(axis=1)[:, timeline.stage_bins]
        return counts

    def count_responders(self) -> IntArray:
        """Return two columns: each effort's distinct responders, and those of them who were new to the brand."""
        counts: IntArray = self.responder_totals.sum(axis=1)[:, :2]
        return counts


def compute_responder_features(
    previous: GammaStatistics, population: GammaStatistics, is_new_to_brand: BoolArray
) -> ResponderFeatures:
    """Describe each responder from their `previous` statistics and the `population`'s, both of shape (users, 3)."""
    reaction_counts = previous[:, 0]
    mean_log_delay = population[:, 2] / np.maximum(population[:, 0], 1)
    delay_offsets = (previous[:, 2] - reaction_counts * mean_log_delay) / LOG_UNIT / (reaction_counts + 1)
    log_counts, log_offsets = np.rint(np.array([np.log1p(reaction_counts), delay_offsets]) * RESPONDER_LOG_UNIT)
    return ResponderFeatures(np.ones(len(previous)), is_new_to_brand, reaction_counts > 0, log_counts, log_offsets)


def sum_through_stage(values: NDArray[np.integer], stages: IntArray) -> IntArray:
    """Sum `values`, which are by effort and stage, over the stages up to and including each effort's of `stages`."""
    totals: IntArray = values.cumsum(axis=1)[np.arange(len(stages)), stages]
    return totals


def _scatter_add(
    totals: NDArray[np.integer], indices: tuple[NDArray[np.integer], ...], weights: FeatureColumn | None = None
) -> None:
    if len(indices[0]):
        sums = np.bincount(np.ravel_multi_index(indices, totals.shape), weights, totals.size)
        totals += sums.reshape(totals.shape).astype(totals.dtype)
