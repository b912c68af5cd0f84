"""`ripplecast tail`."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import click
import msgspec

from ...streams.config.settings import Settings
from ..options import KAFKA_SETTING_NAMES, json_option, pass_settings
from ..output import print_line


def _format_forecast(message: dict[str, Any]) -> str:
    horizon = message["horizons"][-1]
    quantiles = horizon["quantiles"]
    prediction = f"{horizon['estimate']:,.0f} ({quantiles['0.1']:,.0f} to {quantiles['0.9']:,.0f})"
    flags = "".join(f"  {flag}" for flag in ("cold", "breakout", "final") if message[flag])
    return (
        f"{message['as_of']}  {message['brand_id']}  {message['effort_id']}  {message['trigger']}:"
        f" {message['observed']:,} so far, {prediction} expected{flags}"
    )


def _format_utility(message: dict[str, Any]) -> str:
    weights = message["weights"]
    weights_by_name = {"own": weights["own"], "population": weights["population"]} | weights["networks"]
    nonzero_weights = (f"{name} {weight:.2f}" for name, weight in weights_by_name.items() if weight)
    return f"{message['category']}: {', '.join(nonzero_weights)}"


def _format_audience(message: dict[str, Any]) -> str:
    return f"{message['as_of']}  {message['category']}: {len(message['users']):,} users"


def _format_dead_letter(message: dict[str, Any]) -> str:
    position = [f"{key} {message[key]}" for key in ("topic", "partition", "offset", "file", "line") if key in message]
    return f"{', '.join(position)}: {message['reason']}"


_FORMATTERS_BY_TOPIC: dict[str, Callable[[dict[str, Any]], str]] = {
    "forecasts": _format_forecast,
    "alerts": _format_forecast,
    "utility": _format_utility,
    "audiences": _format_audience,
    "dead-letters": _format_dead_letter,
}


@click.command("tail")
@click.argument("topic", type=click.Choice(list(_FORMATTERS_BY_TOPIC)))
@click.option("--from-start", is_flag=True, help="Start at the oldest message instead of the next new one.")
@click.option("--to-end", is_flag=True, help="Stop at the topic's current end offsets.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after N messages.")
@json_option
@pass_settings(*KAFKA_SETTING_NAMES)
def tail_command(
    topic: str, from_start: bool, to_end: bool, limit: int | None, as_json: bool, settings: Settings
) -> None:
    """Print the messages of an output topic as they arrive.

    \b
    Examples:
      ripplecast tail forecasts
      ripplecast tail utility --from-start --to-end --json
    """
    from ...streams.client.tailing import tail_topic
    from ...streams.kafka.topics import TopicNames

    names = TopicNames(settings)
    if not (topic_name := getattr(names, topic.replace("-", "_"))):
        raise click.UsageError("audiences_topic is not set")
    for message in islice(tail_topic(topic_name, settings, from_start=from_start or to_end, to_end=to_end), limit):
        if as_json:
            click.echo(message)
        else:
            print_line(_FORMATTERS_BY_TOPIC[topic](msgspec.json.decode(message)))
