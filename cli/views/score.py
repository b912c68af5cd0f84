"""The terminal view of forecast scores."""

from typing import TYPE_CHECKING

from ...core.time import format_duration
from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...streams.analysis.fit_checks import FitChecks
    from ...streams.analysis.score import Score

_FIELD_CHECK_TITLES = {
    "total_ratio": "mean: sum over the actual total",
    "observed_ratio": "observed: sum over the count known now",
    "times_usual_slope": "times usual: slope of the outcome on it",
    "usual_ratio": "times usual: typical final value",
    "percentile_error": "volume percentile: absolute error",
    "share_error": "share of lifetime: absolute error",
    "positive_share_error": "positive share: absolute error",
    "breakouts": "breakout: posts",
    "breakout_precision": "breakout: precision",
    "breakout_recall": "breakout: recall",
    "cold_efforts": "cold: posts",
    "cold_error": "cold: error",
    "warm_error": "not cold: error",
}


def print_score(score: Score) -> None:
    """Print the accuracy, goodness of fit, statistics and notes of `score`."""
    _print_accuracy(score)
    _print_field_checks(score)
    _print_svm_comparisons(score)
    if score.fit:
        _print_fit_checks(score.fit)
        _print_statistics(score)
    for note in score.notes:
        print_line(note)


def _print_accuracy(score: Score) -> None:
    if score.accuracy:
        print_table(
            "Mean squared error of log(1 + count), the share of outcomes inside each interval, and Σ mean / Σ actual",
            (
                "horizon",
                "age",
                "posts",
                "error",
                "static",
                "Szabo–Huberman",
                "R²",
                "pinball",
                "50%",
                "80%",
                "90%",
                "total",
            ),
            (
                (
                    *map(format_duration, (row.horizon_s, row.age_s)),
                    *(row.efforts, row.error, row.static_error, row.szabo_huberman_error, row.r2, row.pinball),
                    *map(_format_percentage, (row.coverage_50, row.coverage_80, row.coverage_90)),
                    row.total_ratio,
                )
                for row in sorted(score.accuracy, key=lambda row: (row.horizon_s, row.age_s))
            ),
        )


def _print_field_checks(score: Score) -> None:
    if score.fields:
        print_table(
            "The other fields at the last horizon, by the age of the forecast",
            ("check", *(format_duration(row.age_s) for row in score.fields)),
            ((title, *(getattr(row, name) for row in score.fields)) for name, title in _FIELD_CHECK_TITLES.items()),
        )


def _print_svm_comparisons(score: Score) -> None:
    if score.against_svm:
        print_table(
            "At launch and cut to five classes, against the paper's SVM",
            ("horizon", "posts", "R²", "SVM's", "R² of logs", "SVM's"),
            (
                (format_duration(row.horizon_s), row.efforts, row.r2, row.svm_r2, row.log_r2, row.svm_log_r2)
                for row in score.against_svm
            ),
        )
    if score.dynamics_against_svm:
        print_table(
            "The same for the share of the final count",
            ("horizon", "posts", "R²", "SVM's", "absolute error", "SVM's"),
            (
                (format_duration(row.horizon_s), row.efforts, row.r2, row.svm_r2, row.error, row.svm_error)
                for row in score.dynamics_against_svm
            ),
        )


def _print_fit_checks(checks: FitChecks) -> None:
    sample = f"of the {checks.users_tested:,} busiest users (5% if it holds)"
    print_table(
        "Goodness of fit",
        ("check", "result", "meaning"),
        [
            ("Gamma reaction times", _format_percentage(checks.gamma_rejected), f"rejected for this share {sample}"),
            (
                "exponential ones",
                _format_percentage(checks.exponential_rejected),
                "the same, for a plain Poisson model",
            ),
            ("variance over mean", checks.dispersion, "of a brand's counts (at most 1 if its posts had equal appeal)"),
            *(
                (
                    f"feedback by {periodicity.unit}",
                    periodicity.p_value,
                    f"p-value that launches explain it; {periodicity.gap:.1%} is off",
                )
                for periodicity in checks.rhythms
            ),
            *(
                (
                    f"share by {format_duration(point.horizon_s)}",
                    _format_percentage(point.observed),
                    f"Gamma mixture: {point.mixture:.0%}",
                )
                for point in checks.curve
            ),
        ],
    )


def _print_statistics(score: Score) -> None:
    headers = ("category", "brands", "posts", "feedback", "fans", "active", "per active", "per fan")
    print_table(
        "Finished posts",
        (*headers, "wait (min)", "half-life (min)", "positive"),
        (
            (
                *(row.category, row.brands, row.efforts, row.feedback, row.fans, row.active_fans),
                *(row.feedback_per_active_fan, row.feedback_per_fan, row.wait_min, row.half_life_min),
                _format_percentage(row.positive_share),
            )
            for row in score.statistics
        ),
    )


def _format_percentage(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"
