"""`ripplecast query` and its subcommands."""

from typing import TYPE_CHECKING

import click

from ..options import add_window_options, json_option, parse_duration_option, pass_query_service
from ..output import print_json
from ..views.efforts import print_alerts, print_brand_report, print_effort_report
from ..views.networks import print_edge, print_neighbours, print_user
from ..views.responders import print_affinities, print_responder_report

if TYPE_CHECKING:
    from ...streams.service.query_service import QueryService

_DEFAULT_NEIGHBOUR_LIMIT = 20


@click.group("query")
def query_group() -> None:
    """Read the tables, from `--state DIR` or a running worker."""


@query_group.command("effort")
@click.argument("effort_id")
@json_option
@pass_query_service()
def effort_command(service: QueryService, effort_id: str, as_json: bool) -> None:
    """Show a post's feedback so far, its current forecast, and its checkpoint forecasts.

    \b
    Example:
      ripplecast query effort e17 --state out/state
    """
    report = service.get_effort(effort_id)
    if as_json:
        return print_json(report)
    print_effort_report(report)


@query_group.command("brand")
@click.argument("brand_id")
@json_option
@pass_query_service()
def brand_command(service: QueryService, brand_id: str, as_json: bool) -> None:
    """Show a brand's expected feedback, its audience and its latest posts.

    \b
    Example:
      ripplecast query brand acme --state out/state
    """
    report = service.get_brand(brand_id)
    if as_json:
        return print_json(report)
    print_brand_report(report)


@query_group.command("alerts")
@click.option("--brand", "brand_id", help="Show only this brand's posts.")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="The maximum number of alerts.")
@json_option
@pass_query_service()
def alerts_command(service: QueryService, brand_id: str | None, top: int, as_json: bool) -> None:
    """Show the posts that broke out most recently.

    \b
    Example:
      ripplecast query alerts --state out/state --brand acme
    """
    alerts = service.list_alerts(top, brand_id)
    if as_json:
        return print_json(alerts)
    print_alerts(alerts)


@query_group.command("responders")
@click.argument("brand_id")
@click.option("--count", type=click.IntRange(0), metavar="Y", help="By default, the expected number of responders.")
@click.option("--within", "within_s", callback=parse_duration_option, metavar="T", help="By default, the last horizon.")
@json_option
@pass_query_service()
def responders_command(
    service: QueryService, brand_id: str, count: int | None, within_s: int | None, as_json: bool
) -> None:
    """Show the probability of at least and at most Y responders within T, and the time of response number Y.

    These are Equations 3.3, 3.4 and 3.6 of Xie et al. (SDM 2013), for a post of average appeal.

    \b
    Example:
      ripplecast query responders acme --state out/state --count 10 --within 1h
    """
    report = service.get_responders(brand_id, count, within_s)
    if as_json:
        return print_json(report)
    print_responder_report(report)


@query_group.command("affinity")
@click.argument("user_id")
@json_option
@pass_query_service()
def affinity_command(service: QueryService, user_id: str, as_json: bool) -> None:
    """Show a user's affinity for each brand: the share of its latest posts that the user responded to.

    \b
    Example:
      ripplecast query affinity u1 --state out/state
    """
    affinities = service.list_affinities(user_id)
    if as_json:
        return print_json(affinities)
    print_affinities(user_id, affinities)


@query_group.command("edge")
@click.argument("user_id")
@click.argument("peer_id")
@add_window_options
@json_option
@pass_query_service("page_cap")
def edge_command(
    service: QueryService, user_id: str, peer_id: str, since: str | None, until: str | None, as_json: bool
) -> None:
    """Show the weight of the edge between two users, in each network.

    By default the window is as long as the graph period, and ends with the day of the newest visit.

    \b
    Example:
      ripplecast query edge u1 u2 --state out/state --since 2024-01-01 --until 2024-03-01
    """
    edge = service.get_edge(user_id, peer_id, since, until)
    if as_json:
        return print_json(edge)
    print_edge(edge)


@query_group.command("neighbours")
@click.argument("user_id")
@click.option(
    "--top",
    type=click.IntRange(1),
    help=f"The maximum number listed per network. [default: {_DEFAULT_NEIGHBOUR_LIMIT}; all in JSON]",
)
@add_window_options
@json_option
@pass_query_service("page_cap")
def neighbours_command(
    service: QueryService, user_id: str, top: int | None, since: str | None, until: str | None, as_json: bool
) -> None:
    """Show a user's neighbours in each network, by descending edge weight.

    \b
    Example:
      ripplecast query neighbours u1 --state out/state --top 5
    """
    if as_json:
        return print_json(service.get_neighbours(user_id, top, since, until))
    print_neighbours(service.get_neighbours(user_id, top or _DEFAULT_NEIGHBOUR_LIMIT, since, until))


@query_group.command("user")
@click.argument("user_id")
@add_window_options
@json_option
@pass_query_service("ad_set")
def user_command(service: QueryService, user_id: str, since: str | None, until: str | None, as_json: bool) -> None:
    """Show a user's clicks, predicted click shares, and reaction times to posts.

    By default the window is as long as the test period, and ends with the day of the newest click.

    \b
    Example:
      ripplecast query user u1 --state out/state
    """
    user = service.get_user(user_id, predict=True, since=since, until=until)
    if as_json:
        return print_json(user)
    print_user(user, service.settings.ad_set)
