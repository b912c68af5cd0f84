"""The report of `ripplecast score`: forecast accuracy, goodness of fit, and descriptive statistics by category."""

import math
from collections.abc import Callable

import msgspec
import polars as pl

from ...core.ids import NULL_ID
from ...core.time import MINUTE_MS
from ..config.feedback import FeedbackSettings
from ..feedback.queries.history import History
from .accuracy import MIN_MATURED_EFFORTS, ForecastAccuracy, evaluate_forecasts
from .field_checks import FieldCheck, check_fields
from .fit_checks import FitChecks, run_fit_checks
from .labels import add_features, build_effort_filter, compute_outcomes
from .svm_comparison import DynamicsComparison, SvmComparison, compare_with_svm


class CategoryStatistics(msgspec.Struct):
    """Descriptive statistics of one category's finished efforts (Table 4 of Xie et al., SDM 2013)."""

    category: str
    brands: int
    efforts: int
    feedback: int
    fans: int | None
    """The sum of the brands' latest `fans`; None unless every brand has reported one."""
    active_fans: int
    """The number of distinct users who responded."""
    active_share: float | None
    feedback_per_active_fan: float | None
    feedback_per_fan: float | None
    wait_min: float | None
    """The mean delay of feedback, in minutes."""
    positive_share: float | None
    """The positive fraction of an effort's feedback that has text, averaged over efforts."""
    half_life_min: float | None
    """The median delay of an effort's feedback, in minutes, averaged over efforts."""


class Score(msgspec.Struct):
    """The evaluation of a history. `fit` is None if no finished effort has feedback."""

    accuracy: list[ForecastAccuracy]
    against_svm: list[SvmComparison]
    fit: FitChecks | None
    statistics: list[CategoryStatistics]
    notes: list[str]
    fields: list[FieldCheck] = []
    dynamics_against_svm: list[DynamicsComparison] = []


def compute_score(
    history: History,
    settings: FeedbackSettings,
    *,
    brand_id: str | None = None,
    category: str | None = None,
    since_ms: int | None = None,
    load_feedback: Callable[[pl.Series], pl.DataFrame] | None = None,
    max_response_count: float = math.inf,
) -> Score:
    """Evaluate the efforts of `history` that match `brand_id` and `category` and launched at or after `since_ms`.

    `since_ms` is in Unix milliseconds. A filter that is None matches every effort. The statistics of single responses
    use the newest efforts with up to `max_response_count` of them, which `load_feedback` reads by effort id if
    `history` was loaded without feedback.
    """
    effort_filter = build_effort_filter(history, brand_id, category)
    if since_ms is not None:
        effort_filter &= pl.col("ts") >= since_ms
    efforts = compute_outcomes(history)
    finished = efforts.filter(effort_filter).drop_nulls("final")
    newer_response_count = pl.col("final").cum_sum(reverse=True) - pl.col("final")
    sample = finished.filter(newer_response_count < max_response_count).with_row_index("effort")
    feedback = (load_feedback(sample["effort_id"]) if load_feedback else history.feedback).join(
        sample.select("effort_id", "effort", "category"), on="effort_id", maintain_order="left"
    )
    accuracy = evaluate_forecasts(history, efforts, effort_filter)
    notes = []
    if not accuracy:
        notes.append(f"Nothing to score yet: that begins once {MIN_MATURED_EFFORTS} posts have reached a horizon.")
    if incomplete_count := len(history.efforts) - len(efforts):
        notes.append(f"Posts left out, as the log holds only part of their feedback: {incomplete_count:,}.")
    if len(sample) < len(finished):
        notes.append(
            f"The checks and the statistics by category cover the newest {len(sample):,} of {len(finished):,} finished "
            "posts; `ripplecast score` covers all."
        )
    against_svm, dynamics_against_svm = compare_with_svm(history, add_features(efforts, settings), effort_filter)
    return Score(
        accuracy=accuracy,
        against_svm=against_svm,
        fit=run_fit_checks(sample, feedback, history.horizons_s) if len(feedback) else None,
        statistics=_compute_category_statistics(sample, feedback),
        notes=notes,
        fields=check_fields(history, efforts, effort_filter, feedback),
        dynamics_against_svm=dynamics_against_svm,
    )


def _compute_category_statistics(efforts: pl.DataFrame, feedback: pl.DataFrame) -> list[CategoryStatistics]:
    """Aggregate `efforts` and their `feedback`, which must both have a `category` column."""
    delay_minutes = pl.col("delay_ms").clip(0) / MINUTE_MS
    identified_user = pl.col("user").filter(pl.col("user") != NULL_ID)
    fans = pl.col("fans")
    brand_totals = (
        efforts.group_by("category", "brand_id")
        .agg(fans.drop_nulls().last(), pl.sum("final"), efforts=pl.len())
        .group_by("category")
        .agg(
            pl.sum("efforts"),
            pl.when(fans.null_count() == 0).then(fans.sum()),
            brands=pl.len(),
            feedback=pl.sum("final"),
        )
    )
    user_totals = feedback.group_by("category").agg(
        active_fans=identified_user.n_unique(),
        identified_count=identified_user.len(),
        wait_min=delay_minutes.mean().round(6),
    )
    effort_means = (
        feedback.group_by("category", "effort_id")
        .agg(positive_share=(pl.col("sentiment") > 0).mean(), half_life_min=delay_minutes.quantile(0.5, "lower"))
        .group_by("category")
        .agg(pl.mean("positive_share", "half_life_min").round(6))
    )
    nonzero_fans = pl.when(fans > 0).then(fans)
    table = (
        brand_totals.join(user_totals, on="category", how="left")
        .join(effort_means, on="category", how="left")
        .with_columns(
            pl.col("active_fans").fill_null(0),
            active_share=pl.col("active_fans").fill_null(0) / nonzero_fans,
            feedback_per_active_fan=(pl.col("identified_count") / pl.col("active_fans")).fill_nan(None),
            feedback_per_fan=pl.col("feedback") / nonzero_fans,
        )
        .sort("feedback", "category", descending=[True, False])
    )
    return msgspec.convert(table.to_dicts(), list[CategoryStatistics])
