"""`ripplecast score`."""

from typing import TYPE_CHECKING

import click

from ..options import feedback_kind_option, json_option, pass_query_service
from ..output import print_json
from ..views.score import print_score

if TYPE_CHECKING:
    from ...streams.service.query_service import QueryService


@click.command("score")
@click.option("--brand", "brand_id", help="Score this brand's posts only.")
@click.option("--category", help="Score this category's posts only.")
@click.option("--since", metavar="TIME", help="Score only the posts launched at or after this time.")
@feedback_kind_option
@json_option
@pass_query_service()
def score_command(
    service: QueryService,
    brand_id: str | None,
    category: str | None,
    since: str | None,
    feedback_kind: str | None,
    as_json: bool,
) -> None:
    """Compare the forecasts and the baselines with the observed counts.

    \b
    Examples:
      ripplecast score --state out/state
      ripplecast score --brand acme --since 2024-03-01 --json
    """
    score = service.get_score(brand_id, category, since, feedback_kind)
    if as_json:
        return print_json(score)
    print_score(score)
