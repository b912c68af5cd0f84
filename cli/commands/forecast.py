"""`ripplecast forecast`."""

from typing import TYPE_CHECKING, Any

import click

from ..options import feedback_kind_option, json_option, parse_duration_option, pass_query_service
from ..output import print_json
from ..views.efforts import print_forecast_result

if TYPE_CHECKING:
    from ...streams.service.query_service import QueryService

_COUNT = click.IntRange(0, 2**53)


@click.command("forecast")
@click.option("--brand", "brand_id", help="Forecast a draft by this brand.")
@click.option("--text", help="The draft's text.")
@click.option("--kind", help="The draft's kind, such as photo.")
@click.option("--at", metavar="TIME", help="The draft's launch time. By default, the stream's watermark.")
@click.option("--category", help="By default, that of the brand's latest post.")
@click.option("--fans", type=_COUNT, metavar="N", help="By default, as of the brand's latest post.")
@click.option(
    "--effort", "effort_id", metavar="ID", help="Forecast this post, from its feedback so far, instead of a draft."
)
@click.option("--at-least", type=_COUNT, metavar="Y", help="Add the probability and time of reaching Y responses.")
@click.option(
    "--within",
    "within_s",
    callback=parse_duration_option,
    metavar="T",
    help="An age such as 3h. By default, the last horizon.",
)
@feedback_kind_option
@json_option
@pass_query_service()
def forecast_command(
    service: QueryService,
    brand_id: str | None,
    effort_id: str | None,
    at_least: int | None,
    within_s: int | None,
    feedback_kind: str | None,
    as_json: bool,
    **draft_fields: Any,
) -> None:
    """Forecast a draft or a live post, with the probability of at least Y responses within T.

    \b
    Examples:
      ripplecast forecast --state out/state --brand acme --kind photo --text "Win a ticket!"
      ripplecast forecast --brand acme --at 2024-06-01T18:00Z --at-least 100 --within 3h
      ripplecast forecast --effort e17 --feedback-kind share --at-least 500 --json
    """
    if effort_id and all(value is None for value in (brand_id, *draft_fields.values())):
        result = service.forecast_effort(effort_id, at_least, within_s, feedback_kind)
    elif brand_id and not effort_id:
        result = service.forecast_draft(
            brand_id, **draft_fields, at_least=at_least, within_s=within_s, feedback_kind=feedback_kind
        )
    else:
        raise click.UsageError("give either --brand and the rest of a draft, or --effort")
    if as_json:
        return print_json(result)
    print_forecast_result(result)
