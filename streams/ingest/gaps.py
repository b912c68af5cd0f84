"""Detection of efforts whose feedback is only partly in the files, so that missing data is not counted as zero.

An export records neither its date nor the posts that it covers, and some posts really get no feedback. An effort is
therefore marked incomplete only against its declared `feedback_total`, or on statistically significant evidence.
"""

import math

import numpy as np
import polars as pl

from ...core.arrays import FloatArray, IntArray
from ...core.time import DAY_MS

# Declared totals include hidden and private comments, which no export has, so a shortfall is tolerated.
_MIN_EXPORTED_FRACTION = 0.8
_MAX_TOLERATED_SHORTFALL = 2
_GAP_SIGNIFICANCE_LEVEL = 0.001
_TRUNCATION_SIGNIFICANCE_LEVEL = 0.01
_MAX_CHANGED_START_FRACTION = 0.2  # of efforts whose first comment may be deleted between two exports
_MIN_ZERO_FEEDBACK_RATE = 0.1
_MIN_COMPACTION_ROWS = 1 << 20

SPAN_SCHEMA = pl.Schema(
    {
        "source": pl.String,
        "effort_id": pl.String,
        "count": pl.Int64,
        "first_ms": pl.Int64,
        "last_ms": pl.Int64,
        "is_polled": pl.Boolean,
    }
)
"""The feedback rows of one effort in one file. `is_polled` means that some of them are count events."""


class GapDetector:
    """Aggregates the count and time span of feedback per effort and file. `lifetime_ms` is the longest horizon."""

    def __init__(self, lifetime_ms: int) -> None:
        self._lifetime_ms = lifetime_ms
        self._spans = SPAN_SCHEMA.to_frame()
        self._compaction_rows = _MIN_COMPACTION_ROWS

    def count_feedback(self, feedback: pl.DataFrame, weight: int = 1) -> None:
        """Count each row of `feedback` `weight` times. A `weight` of -1 retracts rows found to be duplicates."""
        if "deleted" in feedback:
            feedback = feedback.filter(pl.col("deleted").ne_missing(True))
        is_polled = pl.col("count").is_not_null() if "count" in feedback else pl.lit(False)
        rows = feedback.select(
            "source", "effort_id", count=pl.lit(weight, pl.Int64), first_ms="ts", last_ms="ts", is_polled=is_polled
        )
        self._spans = pl.concat([self._spans, _aggregate_spans(rows)])
        if len(self._spans) > self._compaction_rows:
            self._spans = _aggregate_spans(self._spans)
            self._compaction_rows = max(self._compaction_rows, 2 * len(self._spans))

    def get_spans(self) -> pl.DataFrame:
        """Return the counted feedback, in `SPAN_SCHEMA`."""
        return _aggregate_spans(self._spans)

    def find_incomplete_efforts(self, efforts: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
        """Return the `effort_id` and `cause` of each effort that `spans`, in `SPAN_SCHEMA`, show to be incomplete.

        `efforts` is non-empty, with each effort's `effort_id`, `brand_id`, `ts` and `feedback_total`.
        """
        spans = spans.with_columns(file_end_ms=pl.col("last_ms").max().over("source"))
        efforts = _join_feedback_spans(efforts, spans)
        log_end_ms = max(efforts["ts"].to_numpy().max(), spans["last_ms"].to_numpy().max(initial=0))
        cutoff_ms = log_end_ms - min(self._lifetime_ms, DAY_MS)  # later efforts may not have had feedback yet
        count, declared_total = pl.col("count"), pl.col("feedback_total")
        pooled_efforts = efforts.with_columns(brand_id=pl.lit(""))
        gap_ids = pl.concat(
            [_find_efforts_in_gaps(efforts, cutoff_ms), _find_efforts_in_gaps(pooled_efforts, cutoff_ms)]
        )
        is_in_gap = pl.col("effort_id").is_in(gap_ids.implode()) | spans.is_empty()
        is_missing = (count == 0) & pl.coalesce(declared_total > 0, is_in_gap)
        is_below_total = (
            ~pl.col("is_polled")
            & (count < _MIN_EXPORTED_FRACTION * declared_total)
            & (count < declared_total - _MAX_TOLERATED_SHORTFALL)
        )
        truncated_files = self._find_truncated_files(efforts, spans, cutoff_ms)
        is_truncated = pl.col("source").is_in(truncated_files.implode()) & (
            pl.col("file_end_ms") < pl.col("ts") + self._lifetime_ms
        )
        cause = (
            pl.when(is_missing)
            .then(pl.lit("is not in these files"))
            .when(is_below_total)
            .then(pl.lit("falls short of the declared total"))
            .when(is_truncated)
            .then(pl.lit("stops at the date of an export"))
        )
        return efforts.select("effort_id", cause=cause).drop_nulls()

    def _find_truncated_files(self, efforts: pl.DataFrame, spans: pl.DataFrame, cutoff_ms: int) -> pl.Series:
        """Return the files that end by `cutoff_ms` while their efforts were still receiving feedback."""
        continues_later = pl.col("last_ms").max().over("effort_id") > pl.col("file_end_ms")
        starts_differ = pl.when(pl.len().over("effort_id") > 1).then(
            pl.col("first_ms").n_unique().over("effort_id") > 1
        )
        candidates = (
            spans.with_columns(continues_later=continues_later, starts_differ=starts_differ)
            .join(efforts.select("effort_id", "ts"), on="effort_id")
            .filter(pl.col("file_end_ms") <= cutoff_ms)
        )
        if candidates.is_empty():
            return candidates["source"]
        ages_ms = (candidates["file_end_ms"] - candidates["ts"]).to_numpy()
        candidates = candidates.with_columns(log_probability=np.log(self._estimate_completion_cdf(efforts, ages_ms)))
        log_probability = pl.col("log_probability")
        ends_abruptly = (log_probability.sum() < math.log(_TRUNCATION_SIGNIFICANCE_LEVEL)) & (
            (log_probability < -0.1).sum() > 1
        )
        # An overlapping export repeats an effort's feedback from its start; the partitions of one log do not.
        is_export = pl.col("starts_differ").mean().fill_null(0) < _MAX_CHANGED_START_FRACTION
        is_truncated = is_export & (pl.col("continues_later").any() | ends_abruptly)
        return candidates.group_by("source").agg(is_truncated=is_truncated).filter("is_truncated")["source"]

    def _estimate_completion_cdf(self, efforts: pl.DataFrame, ages_ms: IntArray) -> FloatArray:
        """Return the smoothed fraction of `efforts` whose last feedback arrived by each of `ages_ms`.

        Only efforts that have feedback and were observed for at least half of the lifetime count.
        """
        observed = efforts.filter(pl.col("count") > 0, pl.col("file_end_ms") - pl.col("ts") >= self._lifetime_ms // 2)
        durations_ms = np.sort((observed["last_ms"] - observed["ts"]).clip(0, self._lifetime_ms).to_numpy())
        return (np.searchsorted(durations_ms, ages_ms, side="right") + 1) / (len(durations_ms) + 1)


def describe_incomplete_efforts(incomplete_efforts: pl.DataFrame) -> list[str]:
    """Return one note per `cause` in `incomplete_efforts`, the result of `GapDetector.find_incomplete_efforts`."""
    causes = incomplete_efforts.group_by("cause").agg(pl.len(), pl.col("effort_id").min()).sort("cause")
    return [
        f"The feedback on {count:,} effort{'s' * (count > 1)}, such as {example_id!r}, {cause}. "
        "Such efforts are left out of learning and scoring."
        for cause, count, example_id in causes.iter_rows()
    ]


def _aggregate_spans(spans: pl.DataFrame) -> pl.DataFrame:
    return spans.group_by("source", "effort_id").agg(
        pl.sum("count"), pl.min("first_ms"), pl.max("last_ms"), pl.any("is_polled")
    )


def _join_feedback_spans(efforts: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Add each effort's feedback count and newest file. One without feedback gets the file of its brand's previous."""
    newest_file = pl.col("source", "file_end_ms").last()
    totals = (
        spans.sort("file_end_ms", "source")
        .group_by("effort_id")
        .agg(pl.sum("count"), pl.max("last_ms"), pl.any("is_polled"), newest_file)
    )
    return (
        efforts.select("effort_id", "brand_id", "ts", "feedback_total")
        .join(totals, on="effort_id", how="left")
        .sort("ts", "effort_id")
        .with_columns(
            pl.col("count").fill_null(0),
            pl.col("is_polled").fill_null(False),
            pl.col("source", "file_end_ms").forward_fill().over("brand_id"),
        )
    )


def _find_efforts_in_gaps(efforts: pl.DataFrame, cutoff_ms: int) -> pl.Series:
    """Return the ids in runs of efforts without feedback that no file covers and that are improbably long.

    A run of n efforts up to `cutoff_ms` has probability pⁿ, where p is the brand's rate of efforts without feedback.
    The significance level has a Bonferroni correction for the number of brands.
    """
    has_no_feedback, time_ms = pl.col("count") == 0, pl.col("ts")
    covered_until_ms = pl.when(~has_no_feedback).then(time_ms).max().over("brand_id", "source")
    efforts = efforts.sort("brand_id", maintain_order=True).with_columns(
        is_covered=(time_ms <= covered_until_ms.cum_max().over("brand_id")).fill_null(False),
        run_id=(~has_no_feedback).cum_sum(),
    )
    is_covered = pl.col("is_covered")
    brand_counts = efforts.filter(~has_no_feedback).group_by("source").agg(pl.col("brand_id").n_unique())["brand_id"]
    zero_rate = (((has_no_feedback & is_covered).sum() + 1) / (is_covered.sum() + 2)).clip(_MIN_ZERO_FEEDBACK_RATE)
    # A brand without any feedback may just be unpopular, unless every other brand has its own file.
    brand_zero_rate = (
        pl.when(is_covered.any().over("brand_id"))
        .then(zero_rate.over("brand_id"))
        .otherwise(zero_rate if (brand_counts == 1).all() else 1.0)
    )
    run_length = (has_no_feedback & (time_ms <= cutoff_ms)).sum().over("brand_id", "run_id")
    significance_level = _GAP_SIGNIFICANCE_LEVEL / efforts["brand_id"].n_unique()
    return efforts.filter(~is_covered & (brand_zero_rate**run_length < significance_level))["effort_id"]
