"""`ripplecast totals`."""

from typing import TYPE_CHECKING

import click

from ..options import feedback_kind_option, json_option, pass_query_service
from ..output import print_json, print_line, print_table

if TYPE_CHECKING:
    from ...streams.service.query_service import QueryService


@click.command("totals")
@click.option("--brand", "brand_id", help="Show only this brand.")
@feedback_kind_option
@click.option("--since", metavar="DATE", help="The first day. By default the last 30 days are shown.")
@click.option("--until", metavar="DATE", help="The day after the last.")
@json_option
@pass_query_service()
def totals_command(
    service: QueryService,
    brand_id: str | None,
    feedback_kind: str | None,
    since: str | None,
    until: str | None,
    as_json: bool,
) -> None:
    """Add up the feedback on each brand's posts by their launch day, with a forecast and an 80% interval.

    \b
    Examples:
      ripplecast totals --state out/state --brand acme
      ripplecast totals --feedback-kind share --since 2024-06-01 --json
    """
    totals = service.get_totals(brand_id, feedback_kind, since, until)
    if as_json:
        return print_json(totals)
    if totals.is_empty():
        return print_line("No post was launched on those days.")
    print_table(
        f"{feedback_kind or 'Feedback'} by launch day",
        ("brand", "day", "posts", "unfinished", "so far", "forecast", "10%", "90%"),
        totals.rows(),
    )
