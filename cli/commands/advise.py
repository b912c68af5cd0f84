"""`ripplecast advise`."""

from typing import TYPE_CHECKING

import click

from ..options import feedback_kind_option, json_option, pass_query_service
from ..output import print_json
from ..views.advice import print_advice

if TYPE_CHECKING:
    from ...streams.service.query_service import QueryService


@click.command("advise")
@click.option("--brand", "brand_id", help="Use only this brand's posts.")
@click.option("--category", help="Use only the posts of this category's brands.")
@click.option("--top", type=click.IntRange(1), default=15, show_default=True, help="The maximum number of phrases.")
@click.option("--all", "show_all", is_flag=True, help="List every hour, weekday and so on, significant or not.")
@feedback_kind_option
@json_option
@pass_query_service()
def advise_command(
    service: QueryService,
    brand_id: str | None,
    category: str | None,
    top: int,
    show_all: bool,
    feedback_kind: str | None,
    as_json: bool,
) -> None:
    """Find the times, kinds and phrases associated with more feedback.

    \b
    Examples:
      ripplecast advise --state out/state --brand acme
      ripplecast advise --category food --all
    """
    advice = service.get_advice(brand_id, category, top, use_cache=False, feedback_kind=feedback_kind)
    if as_json:
        return print_json(advice)
    print_advice(advice, show_all=show_all)
