"""Terminal views of efforts, brands and forecasts."""

from typing import TYPE_CHECKING

from ...core.time import format_approximate_duration, format_duration, format_timestamp
from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...streams.feedback.queries.brands import BrandReport
    from ...streams.feedback.queries.efforts import EffortReport
    from ...streams.feedback.queries.forecasts import Answer
    from ...streams.schema.forecasts import Forecast

_MAX_EXCERPT_LENGTH = 70
_MAX_RECENT_EFFORTS = 10


def print_effort_report(report: EffortReport) -> None:
    """Print the summary, current forecast and checkpoints in `report`."""
    launch_time = format_timestamp(report.ts)
    print_line(f"{report.effort_id} by {report.brand_id}, launched {launch_time}: {_format_excerpt(report.text)}")
    if report.viral_share is not None:
        print_line(f"{report.responders:,} people responded, {report.viral_share:.0%} of them new to the brand.")
    if report.incomplete:
        print_line("The log holds only part of its feedback.")
    _print_forecast(report.forecast)
    if report.checkpoints:
        print_table(
            f"What each checkpoint expected by {format_duration(report.forecast.horizons[-1].horizon_s)}",
            ("age", "observed", "estimate", "10%", "90%", "times usual"),
            (
                (
                    format_duration(checkpoint.age_s),
                    checkpoint.observed,
                    horizon.estimate,
                    horizon.quantiles.p10,
                    horizon.quantiles.p90,
                    checkpoint.times_usual,
                )
                for checkpoint in report.checkpoints
                for horizon in checkpoint.horizons[-1:]
            ),
        )


def print_brand_report(report: BrandReport) -> None:
    """Print the statistics, expected feedback and recent efforts in `report`."""
    print_table(
        f"{report.brand_id}: {report.efforts:,} posts, {report.finished:,} of them finished",
        ("figure", "value"),
        [
            ("fans", report.fans),
            ("responses to expect from its fans alone", report.reach),
            (f"responders to its last {len(report.recent)} posts", report.active_audience),
            ("share of responders new to the brand", report.viral_share),
            ("share of feedback that is positive", report.positive_share),
            ("rivals' posts a day", report.rival_efforts_per_day),
        ],
    )
    print_table(
        "A usual post",
        ("by", "responses", "share by the Gamma mixture", *report.usual_by_kind),
        (
            (format_duration(prior.horizon_s), prior.count, prior.mixture_share, *kind_counts)
            for prior, *kind_counts in zip(report.usual, *report.usual_by_kind.values(), strict=True)
        ),
    )
    print_table(
        "Latest posts",
        ("effort", "launched", "kind", "responses", "text"),
        (
            (effort.effort_id, format_timestamp(effort.ts), effort.kind, effort.observed, _format_excerpt(effort.text))
            for effort in report.recent[:_MAX_RECENT_EFFORTS]
        ),
    )


def print_alerts(alerts: list[Forecast]) -> None:
    """Print a row for each of `alerts`."""
    if not alerts:
        return print_line("No post has broken out.")
    print_table(
        "Breakouts",
        ("at", "brand", "effort", "age", "observed", "estimate", "times usual"),
        (
            (
                *(alert.as_of, alert.brand_id, alert.effort_id, format_approximate_duration(alert.age_s)),
                *(alert.observed, alert.horizons[-1].estimate, alert.times_usual),
            )
            for alert in alerts
        ),
    )


def print_forecast_result(result: Answer) -> None:
    """Print the forecast in `result`, and the probability and time of reaching its goal, if it has one."""
    _print_forecast(result.forecast)
    within, quantiles = format_duration(result.within_s), result.quantiles
    responses = f"responses of kind {result.feedback_kind}" if result.feedback_kind else "responses"
    print_line(
        f"Within {within}: about {quantiles.p50:,} {responses}; 8 times in 10, {quantiles.p10:,} to {quantiles.p90:,}."
    )
    if result.time_to_reach_s:
        print_line(f"The chance of at least {result.at_least:,} within {within} is {result.chance:.1%}.")
        not_reached = f"not within {format_duration(result.forecast.horizons[-1].horizon_s)}"
        print_table(
            f"Time from the launch to {result.at_least:,} {responses}",
            ("chance", "by"),
            (
                (f"{float(level):.0%}", not_reached if age_s is None else format_approximate_duration(age_s))
                for level, age_s in result.time_to_reach_s.items()
            ),
        )


def _print_forecast(forecast: Forecast) -> None:
    status = "At launch"
    if forecast.age_s:
        status = f"{forecast.observed:,} responses after {format_approximate_duration(forecast.age_s)}"
    print_table(
        f"{status}: {'finished at' if forecast.final else 'heading for'} {forecast.times_usual:.2f} times the usual",
        ("by", "estimate", "10%", "50%", "90%", "share of lifetime", "percentile in brand"),
        (
            (
                format_duration(horizon.horizon_s),
                horizon.estimate,
                horizon.quantiles.p10,
                horizon.quantiles.p50,
                horizon.quantiles.p90,
                horizon.share_of_lifetime,
                round(100 * horizon.volume_percentile),
            )
            for horizon in forecast.horizons
        ),
    )
    if forecast.kinds:
        print_table(
            f"Each kind by {format_duration(forecast.horizons[-1].horizon_s)}",
            ("kind", "observed", "estimate", "10%", "90%", "times usual"),
            (
                (name, kind.observed, horizon.estimate, horizon.quantiles.p10, horizon.quantiles.p90, kind.times_usual)
                for name, kind in forecast.kinds.items()
                for horizon in kind.horizons[-1:]
            ),
        )
    if forecast.breakout:
        print_line("This post is breaking out.")
    if forecast.cold:
        print_line("Cold: little is known yet of this brand, or the model has seen few posts.")


def _format_excerpt(text: str | None) -> str:
    if not text:
        return "(no text)"
    return text if len(text) <= _MAX_EXCERPT_LENGTH else text[: _MAX_EXCERPT_LENGTH - 1] + "…"
