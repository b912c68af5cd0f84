"""Terminal views of a brand's responders and of a user's affinities."""

from typing import TYPE_CHECKING

from ...core.time import format_approximate_duration, format_duration
from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...streams.analysis.audience import ResponderReport
    from ...streams.feedback.queries.affinity import Affinity


def print_responder_report(report: ResponderReport) -> None:
    """Print the probabilities and the response time in `report`."""
    time = "not expected"
    if report.time_mean_s is not None and report.time_std_s is not None:
        time = " ± ".join(
            format_approximate_duration(round(value)) for value in (report.time_mean_s, report.time_std_s)
        )
    print_table(
        f"The {report.audience:,} recent responders of {report.brand_id}, within {format_duration(report.within_s)}",
        ("figure", "value"),
        [
            ("expected responders", f"{report.expected:,.1f}"),
            (f"chance of at least {report.count:,} (Equation 3.3)", f"{report.at_least:.1%}"),
            (f"chance of at most {report.count:,} (Equation 3.4)", f"{report.at_most:.1%}"),
            (f"time of response number {report.count:,} (Equation 3.6)", time),
        ],
    )
    print_line("This is a post of exactly average appeal. `ripplecast forecast` allows for how much posts differ.")


def print_affinities(user_id: str, affinities: list[Affinity]) -> None:
    """Print the `affinities` of `user_id`."""
    if not affinities:
        return print_line(f"{user_id} has responded to none of any brand's latest finished posts.")
    print_table(
        f"The affinities of {user_id}",
        ("brand", "latest posts", "responded to", "affinity"),
        ((row.brand_id, row.efforts, row.responded, row.affinity) for row in affinities),
    )
