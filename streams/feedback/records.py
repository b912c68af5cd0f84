"""Typed views of the effort and forecast records, whose dtypes `state.tables.feedback` declares."""

import numpy as np

from ...core.arrays import BoolArray, IdArray, IntArray
from ...core.records import Column, RecordArray
from ...models.feedback.aggregates import EffortAggregates
from ...state.tables.feedback import GLOBAL_TREND_ID

_COUNT_FIELDS = ("bin_counts", "max_ages_ms", "sentiment_counts", "anonymous_counts")


class EffortRecords(EffortAggregates):
    """The status and the aggregates of efforts. The record of an unknown effort is all zeros."""

    is_registered = Column[np.bool_]()
    is_trainable = Column[np.bool_]()
    """False if the effort's feedback is incomplete, or its first checkpoints were made late."""
    next_stage = Column[np.int16]()
    """The stage of the next checkpoint, which is also the number of checkpoints made."""
    launch_ms = Column[np.int64]()
    brand = Column[np.uint64]()
    category = Column[np.uint64]()
    stored_count = Column[np.int64]()
    """The number of responses in the response table."""
    next_sequence = Column[np.int64]()
    """The sequence number of the next message."""
    updated_at_ms = Column[np.int64]()
    """The ingestion time of the latest live update."""
    delivery_times_ms = Column[np.int64]()
    """The ingestion times of the latest two deliveries of feedback, the latest first."""
    trend_positions = Column[np.int32]()
    """The number of earlier efforts in the moving averages of the global, category and brand trends."""

    def register_launches(
        self, indices: IntArray, launches_ms: IntArray, is_complete: BoolArray, is_on_time: BoolArray
    ) -> None:
        """Set the launch times at `indices`.

        An effort is trainable if it `is_complete`, it was registered before its first horizon (`is_on_time`), and its
        launch time has not changed since its first checkpoint.
        """
        is_unchanged = self.is_trainable[indices] & (self.launch_ms[indices] == launches_ms)
        self.is_trainable[indices] = is_complete & np.where(self.next_stage[indices] == 0, is_on_time, is_unchanged)
        self.is_registered[indices], self.launch_ms[indices] = True, launches_ms

    def set_trend_ids(self, indices: IntArray, brands: list[int], categories: list[int]) -> None:
        """Assign the efforts at `indices` to the stored ids `brands` and `categories`."""
        self.brand[indices], self.category[indices] = brands, categories

    def record_stored_responses(self, indices: IntArray) -> None:
        """Count one stored response for each entry of `indices`."""
        self.stored_count += np.bincount(indices, minlength=len(self))

    def record_checkpoints(self, checkpoint_counts: IntArray) -> None:
        """Advance each effort's stage and sequence number by its entry of `checkpoint_counts`."""
        self.next_stage += checkpoint_counts
        self.next_sequence += checkpoint_counts

    def record_updates(self, indices: IntArray, ingestion_time_ms: int) -> None:
        """Count one live update, sent at `ingestion_time_ms`, for the efforts at `indices`."""
        self.next_sequence[indices] += 1
        self.updated_at_ms[indices] = ingestion_time_ms

    def clear_feedback(self, indices: IntArray) -> None:
        """Reset the aggregates and `stored_count` of the efforts at `indices`."""
        super().clear_feedback(indices)
        self.stored_count[indices] = 0

    def clear_counts(self, indices: IntArray) -> None:
        """Reset what `add_responses` accumulated at `indices`, and keep what `add_responders` did."""
        for name in _COUNT_FIELDS:
            self.array[name][indices] = 0

    def copy_live_fields(self, live: EffortRecords) -> None:
        """Copy the counts and the delivery times of `live`, which do not depend on the order of events."""
        for name in (*_COUNT_FIELDS, "stored_count", "delivery_times_ms"):
            self.array[name] = live.array[name]

    def get_trend_ids(self, indices: IntArray | slice = slice(None)) -> list[IdArray]:
        """Return the global, category and brand trend ids of the efforts at `indices`."""
        brands = self.brand[indices]
        return [np.full(len(brands), GLOBAL_TREND_ID, np.uint64), self.category[indices], brands]

    def compute_current_ages(self, watermark_ms: int) -> IntArray:
        """Return each effort's age in milliseconds at `watermark_ms`, or at its latest response if that is later."""
        ages_ms: IntArray = np.maximum(self.max_ages_ms.max(axis=1), watermark_ms - self.launch_ms)
        return ages_ms


class ForecastRecords(RecordArray):
    """Forecasts, rounded as they are published. The last four columns are by horizon."""

    effort = Column[np.uint64]()
    age_ms = Column[np.int64]()
    sequence = Column[np.int64]()
    observed = Column[np.int64]()
    cold = Column[np.bool_]()
    breakout = Column[np.bool_]()
    times_usual = Column[np.float64]()
    positive_share = Column[np.float64]()
    """NaN where no feedback has text."""
    estimate = Column[np.float64]()
    mean = Column[np.float64]()
    volume_percentile = Column[np.float64]()
    quantiles = Column[np.uint32]()
