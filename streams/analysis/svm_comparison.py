"""Compares the forecasts at launch with an SVM, on the twelve labels of Xie et al. (SDM 2013, section 4.2)."""

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from ...core.arrays import FloatArray
from ...core.time import SECOND_MS
from ...models.analysis.baselines import QuintileDiscretizer, predict_svm_classes
from ...models.analysis.effects import encode_one_hot
from ..feedback.queries.history import History, format_count_column
from .accuracy import MIN_MATURED_EFFORTS, compute_r2
from .labels import FEATURES, encode_categories

_FOLD_COUNT = 3
_MAX_BRANDS = 100  # the largest brands get their own indicator column; the others share one
_MAX_TRAINING_EFFORTS = 5000  # the most recent are used


class SvmComparison(msgspec.Struct):
    """Table 5 of Xie et al., on a volume label: the count at `horizon_s`, discretised to five classes.

    R² is of the counts, as in the paper, and of their logarithms, which is robust to a single viral effort.
    """

    horizon_s: int
    efforts: int
    r2: float | None
    svm_r2: float | None
    log_r2: float | None
    svm_log_r2: float | None
    mean_count: float
    """Figure 5: the average of the actual counts, of the published `mean`, and of the SVM's counts."""
    mean_forecast: float
    mean_svm: float


class DynamicsComparison(msgspec.Struct):
    """The same on a dynamical label: the share of the final count by `horizon_s`, of the efforts with feedback."""

    horizon_s: int
    efforts: int
    r2: float | None
    """None at the last horizon, where every share is 1."""
    svm_r2: float | None
    error: float
    """The mean absolute error of the share."""
    svm_error: float


def compare_with_svm(
    history: History, efforts: pl.DataFrame, effort_filter: pl.Expr
) -> tuple[list[SvmComparison], list[DynamicsComparison]]:
    """Score the later half of `efforts` that match `effort_filter`, refitting the SVM before each time-ordered fold.

    `efforts` is the result of `add_features`.
    """
    brands = encode_categories(efforts["brand_id"])
    brand_size_ranks = np.argsort(np.argsort(-np.bincount(brands), kind="stable"))
    feature_codes = [
        np.minimum(brand_size_ranks[brands], _MAX_BRANDS),
        *(encode_categories(efforts[name]) for name in FEATURES),
    ]
    design = sparse.hstack([encode_one_hot(codes, codes.max(initial=0) + 1) for codes in feature_codes], format="csr")
    efforts = efforts.with_columns(brand=brands, is_selected=effort_filter).with_row_index("row")
    lifetime_s, launches = history.horizons_s[-1], history.forecasts.filter(age_s=0)
    final_estimates = launches.filter(horizon_s=lifetime_s).select("effort_id", final_estimate="estimate")
    efforts = efforts.join(final_estimates, on="effort_id", how="left", maintain_order="left")
    volumes, dynamics = [], []
    for horizon_s in history.horizons_s:
        forecasts = launches.filter(horizon_s=horizon_s).select("effort_id", "estimate", "mean")
        count = pl.col(format_count_column(horizon_s))
        matured = efforts.filter(count.is_not_null()).join(forecasts, on="effort_id", how="left", maintain_order="left")
        counts = matured.with_columns(label=count, prediction=pl.col("estimate").round())
        if len(rows := _predict_folds(counts, design, horizon_s)):
            y_true, y_model, y_svm, means = rows.T
            log_true, log_model, log_svm = np.log1p(rows[:, :3]).T
            r2_values = compute_r2(y_true, y_model), compute_r2(y_true, y_svm)
            log_r2_values = compute_r2(log_true, log_model), compute_r2(log_true, log_svm)
            averages = float(y_true.mean()), float(means.mean()), float(y_svm.mean())
            volumes.append(SvmComparison(horizon_s, len(rows), *r2_values, *log_r2_values, *averages))
        shares = matured.filter(pl.col("final") > 0).with_columns(
            label=count / pl.col("final"), prediction=(pl.col("estimate") / pl.col("final_estimate")).fill_nan(1)
        )
        if len(rows := _predict_folds(shares, design, lifetime_s)):
            y_true, y_model, y_svm, _ = rows.T
            r2_values = compute_r2(y_true, y_model), compute_r2(y_true, y_svm)
            errors = float(np.abs(y_true - y_model).mean()), float(np.abs(y_true - y_svm).mean())
            dynamics.append(DynamicsComparison(horizon_s, len(rows), *r2_values, *errors))
    return volumes, dynamics


def _predict_folds(efforts: pl.DataFrame, design: sparse.csr_array, label_age_s: int) -> FloatArray:
    """Return a row for each scored effort: its `label`, the medians of the two predicted classes, and its `mean`.

    A label is known `label_age_s` after the launch. The column `row` indexes `design`.
    """
    columns = ("ts", "brand", "row", "label", "prediction", "mean", "is_selected")
    launch_times_ms, brands, rows, labels, predictions, means, is_selected = (
        efforts[name].to_numpy() for name in columns
    )
    results = [np.empty((0, 4))]
    for fold in np.array_split(np.arange(len(efforts) // 2, len(efforts)), _FOLD_COUNT):
        if not len(test := fold[is_selected[fold] & ~np.isnan(predictions[fold])]):
            continue
        matured_count = launch_times_ms.searchsorted(launch_times_ms[test[0]] - label_age_s * SECOND_MS, "right")
        if matured_count < MIN_MATURED_EFFORTS:
            continue
        train = np.arange(matured_count)[-_MAX_TRAINING_EFFORTS:]
        discretizer = QuintileDiscretizer(labels[train], brands[train])
        train_classes = discretizer.transform(labels[train], brands[train])
        classes = (
            discretizer.transform(predictions[test], brands[test]),
            predict_svm_classes(design[rows[train]], train_classes, design[rows[test]]),
        )
        medians = [discretizer.inverse_transform(predicted, brands[test]) for predicted in classes]
        results.append(np.column_stack([labels[test], *medians, means[test]]))
    return np.vstack(results)
