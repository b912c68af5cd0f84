"""Checks the published fields other than `estimate` and `quantiles` against the outcomes of finished efforts."""

import msgspec
import polars as pl

from ...core.time import SECOND_MS
from ...models.feedback.forecaster import MIN_BREAKOUT_COUNT, MIN_BREAKOUT_PERCENTILE, MIN_BREAKOUT_RATIO
from ..feedback.queries.history import History, format_count_column

_MIN_RANKED_EFFORTS = 20  # of a brand, for its percentiles to be checked


class FieldCheck(msgspec.Struct, kw_only=True):
    """The checks of the messages at `age_s`, at the last horizon. A figure is None if no message gives it."""

    age_s: int
    efforts: int
    total_ratio: float | None
    """The sum of `mean` over the actual total; ideally 1."""
    observed_ratio: float | None
    """The sum of `observed` over the count at `age_s` as it is known now; below 1 if feedback was reported late."""
    times_usual_slope: float | None
    """The slope of the final log `times_usual` on the published one; below 1 if that exaggerates."""
    usual_ratio: float | None
    """The geometric mean of the final `times_usual`; 1 if the usual count is unbiased."""
    percentile_error: float | None
    """The mean absolute difference of `volume_percentile` from the effort's percentile among its brand's."""
    share_error: float | None
    """The mean absolute error of `share_of_lifetime`, over the earlier horizons that were still to come."""
    positive_share_error: float | None
    """The mean absolute difference of `positive_share` from that of the stored feedback up to `age_s`."""
    breakouts: int
    breakout_precision: float | None
    """The share of `breakouts` that finished at twice the usual or more."""
    breakout_recall: float | None
    """The flagged share of the efforts that finished with 5 responses, twice the usual and in the top decile."""
    cold_efforts: int
    cold_error: float | None
    """The mean squared error of log(1 + count) where `cold` was true, and where it was false."""
    warm_error: float | None


def check_fields(
    history: History, efforts: pl.DataFrame, effort_filter: pl.Expr, feedback: pl.DataFrame
) -> list[FieldCheck]:
    """Check the forecasts in `history` of the finished `efforts` that match `effort_filter`, for each age.

    `efforts` is the result of `compute_outcomes`. `feedback` has the responses of some or all of them.
    """
    final, lifetime_s, ages_s = pl.col("final"), history.horizons_s[-1], (0, *history.horizons_s[:-1])
    percentile = pl.when(pl.len() >= _MIN_RANKED_EFFORTS).then((final.rank() - 0.5) / pl.len()).over("brand_id")
    outcomes = efforts.drop_nulls("final").with_columns(percentile=percentile).filter(effort_filter)
    forecasts = history.forecasts.join(
        outcomes.select("effort_id", "final", "percentile", *map(format_count_column, ages_s)), on="effort_id"
    )

    def select_count(age_column: str) -> pl.Expr:
        return pl.coalesce(pl.when(pl.col(age_column) == age_s).then(format_count_column(age_s)) for age_s in ages_s)

    last, keys = forecasts.filter(horizon_s=lifetime_s), ["effort_id", "age_s"]
    share_difference = (pl.col("estimate") / pl.col("final_estimate")).fill_nan(1) - select_count("horizon_s") / final
    share_errors = (
        forecasts.filter(pl.col("horizon_s") < lifetime_s, final > 0)
        .join(last.select(*keys, final_estimate="estimate"), on=keys)
        .group_by("age_s")
        .agg(share_error=share_difference.abs().mean())
    )
    texts = feedback.drop_nulls("sentiment")
    positive_shares = pl.concat(
        texts.filter(pl.col("delay_ms") <= age_s * SECOND_MS)
        .group_by("effort_id")
        .agg(age_s=pl.lit(age_s, pl.Int64), stored_share=(pl.col("sentiment") > 0).mean())
        for age_s in ages_s
    )
    residual, log_ratio = final.log1p() - pl.col("estimate").log1p(), pl.col("times_usual").clip(1e-3).log()
    rows = last.join(positive_shares, on=keys, how="left").with_columns(
        actual=select_count("age_s"), squared_error=residual**2, log_ratio=log_ratio, final_ratio=log_ratio + residual
    )
    table = rows.group_by("age_s").agg(**_build_aggregations()).join(share_errors, on="age_s", how="left")
    floats = pl.col(pl.Float64)
    table = table.with_columns(pl.when(floats.is_finite()).then(floats.round(6)).name.keep()).sort("age_s")
    return msgspec.convert(table.to_dicts(), list[FieldCheck])


def _build_aggregations() -> dict[str, pl.Expr]:
    is_flagged, is_cold, squared_error = pl.col("breakout"), pl.col("cold"), pl.col("squared_error")
    is_above_usual = pl.col("final_ratio").exp() >= MIN_BREAKOUT_RATIO
    is_top = (pl.col("percentile") >= MIN_BREAKOUT_PERCENTILE) & (pl.col("final") >= MIN_BREAKOUT_COUNT)
    return {
        "efforts": pl.len(),
        "total_ratio": pl.sum("mean") / pl.sum("final"),
        "observed_ratio": pl.col("observed").filter(pl.col("actual").is_not_null()).sum() / pl.sum("actual"),
        "times_usual_slope": pl.cov("log_ratio", "final_ratio") / pl.var("log_ratio"),
        "usual_ratio": pl.mean("final_ratio").exp(),
        "percentile_error": (pl.col("volume_percentile") - pl.col("percentile")).abs().mean(),
        "positive_share_error": (pl.col("positive_share") - pl.col("stored_share")).abs().mean(),
        "breakouts": is_flagged.sum(),
        "breakout_precision": is_above_usual.filter(is_flagged).mean(),
        "breakout_recall": is_flagged.filter(is_above_usual & is_top).mean(),
        "cold_efforts": is_cold.sum(),
        "cold_error": squared_error.filter(is_cold).mean(),
        "warm_error": squared_error.filter(~is_cold).mean(),
    }
