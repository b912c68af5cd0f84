"""Scores the published forecasts against the outcomes and against baselines."""

from itertools import combinations

import msgspec
import numpy as np
import polars as pl

from ...core.arrays import FloatArray
from ...core.time import SECOND_MS
from ...models.analysis.baselines import (
    predict_static,
    predict_szabo_huberman,
)
from ...models.feedback.calibration import PUBLISHED_LEVELS
from ..feedback.queries.history import History, format_count_column
from .labels import encode_categories

MIN_MATURED_EFFORTS = 20  # efforts that must have reached a horizon before forecasts for it are scored
_TIE_TOLERANCE = 1e-9


class CalibrationPoint(msgspec.Struct):
    """The fractions of outcomes `below` and `at_or_below` the forecast quantile at `level`.

    Counts are discrete, so the quantile is calibrated if `level` is between the two.
    """

    level: float
    below: float
    at_or_below: float


class ForecastAccuracy(msgspec.Struct, kw_only=True):
    """The accuracy of the forecasts made at `age_s` for `horizon_s`, and of two baselines, on log(1 + count)."""

    age_s: int
    horizon_s: int
    efforts: int
    error: float
    """The mean squared error."""
    static_error: float
    szabo_huberman_error: float
    r2: float | None
    static_r2: float | None
    szabo_huberman_r2: float | None
    pinball: float
    """The mean pinball loss over all published quantiles."""
    coverage_50: float
    coverage_80: float
    coverage_90: float
    calibration: list[CalibrationPoint]
    total_ratio: float | None
    """The sum of `mean` over the actual total; None if that is 0."""


def evaluate_forecasts(history: History, efforts: pl.DataFrame, effort_filter: pl.Expr) -> list[ForecastAccuracy]:
    """Score the forecasts in `history` of the `efforts` that match `effort_filter`, for each age and later horizon.

    `efforts` is the result of `compute_outcomes`. The baselines are trained on all of them, as the forecaster was.
    """
    return evaluate_forecast_groups(history, efforts, [effort_filter], history.horizons_s)[0]


def evaluate_forecast_groups(
    history: History, efforts: pl.DataFrame, effort_filters: list[pl.Expr], horizons_s: tuple[int, ...]
) -> list[list[ForecastAccuracy]]:
    """Apply `evaluate_forecasts` to each of `effort_filters`, for `horizons_s` only. The baselines are trained once."""
    forecasts_by_age_and_horizon = history.forecasts.partition_by("age_s", "horizon_s", as_dict=True)
    efforts = efforts.with_columns(brand=encode_categories(efforts["brand_id"]))
    results: list[list[ForecastAccuracy]] = [[] for _ in effort_filters]
    for age_s, horizon_s in combinations((0, *history.horizons_s), 2):
        if horizon_s in horizons_s and (forecasts := forecasts_by_age_and_horizon.get((age_s, horizon_s))) is not None:
            predictions = _add_baselines(efforts, age_s, horizon_s).join(forecasts, on="effort_id")
            predictions = predictions.sort("ts", "effort_id")
            for group_results, effort_filter in zip(results, effort_filters, strict=True):
                if len(selected := predictions.filter(effort_filter)):
                    group_results.append(_compute_accuracy(selected, age_s, horizon_s))
    return results


def _compute_mse(y_true: FloatArray, y_pred: FloatArray) -> float:
    return float(np.mean((y_true - y_pred) ** 2))


def compute_r2(y_true: FloatArray, y_pred: FloatArray) -> float | None:
    """Return the share of the variance of `y_true` that `y_pred` explains, or None if `y_true` is constant."""
    return float(1 - _compute_mse(y_true, y_pred) / y_true.var()) if np.ptp(y_true) else None


def _add_baselines(efforts: pl.DataFrame, age_s: int, horizon_s: int) -> pl.DataFrame:
    matured = efforts.drop_nulls(format_count_column(horizon_s))
    observed, final, launch_times_ms, brands = (
        matured[name].to_numpy() for name in (format_count_column(age_s), format_count_column(horizon_s), "ts", "brand")
    )
    matured_counts = launch_times_ms.searchsorted(launch_times_ms + (age_s - horizon_s) * SECOND_MS, "right")
    return matured.with_columns(
        y_true=final,
        static=predict_static(observed, final, matured_counts, brands),
        szabo_huberman=predict_szabo_huberman(observed, final, matured_counts),
    ).filter(matured_counts >= MIN_MATURED_EFFORTS)


def _compute_accuracy(predictions: pl.DataFrame, age_s: int, horizon_s: int) -> ForecastAccuracy:
    counts = predictions.select("y_true", "estimate", "static", "szabo_huberman").to_numpy()
    y_true, y_model, y_static, y_szabo_huberman = np.log1p(counts).T
    residuals_by_level = {level: y_true - np.log1p(predictions[f"q{level}"].to_numpy()) for level in PUBLISHED_LEVELS}
    pinball_losses = [
        np.maximum(level * residuals, (level - 1) * residuals) for level, residuals in residuals_by_level.items()
    ]

    def compute_coverage(low_level: float, high_level: float) -> float:
        is_above_low = residuals_by_level[low_level] >= -_TIE_TOLERANCE
        return float(np.mean(is_above_low & (residuals_by_level[high_level] <= _TIE_TOLERANCE)))

    return ForecastAccuracy(
        age_s=age_s,
        horizon_s=horizon_s,
        efforts=len(predictions),
        error=_compute_mse(y_true, y_model),
        static_error=_compute_mse(y_true, y_static),
        szabo_huberman_error=_compute_mse(y_true, y_szabo_huberman),
        r2=compute_r2(y_true, y_model),
        static_r2=compute_r2(y_true, y_static),
        szabo_huberman_r2=compute_r2(y_true, y_szabo_huberman),
        pinball=float(np.mean(pinball_losses)),
        coverage_50=compute_coverage(0.25, 0.75),
        coverage_80=compute_coverage(0.1, 0.9),
        coverage_90=compute_coverage(0.05, 0.95),
        total_ratio=float(predictions["mean"].sum()) / total if (total := float(counts[:, 0].sum())) else None,
        calibration=[
            CalibrationPoint(
                level, float(np.mean(residuals < -_TIE_TOLERANCE)), float(np.mean(residuals <= _TIE_TOLERANCE))
            )
            for level, residuals in residuals_by_level.items()
        ],
    )
