"""`ripplecast refit`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core.errors import InsufficientDataError
from ...streams.config.networks import NetworkSettings
from ...streams.config.settings import Settings
from ..options import KAFKA_SETTING_NAMES, get_setting_names, json_option, pass_shards
from ..output import show_progress
from ..views.utility import print_utility

if TYPE_CHECKING:
    from ...streams.processing.queries import ShardReader


@click.command("refit")
@click.option("--wait/--no-wait", default=True, help="First wait for the workers to process all published events.")
@json_option
@pass_shards(
    *KAFKA_SETTING_NAMES, *get_setting_names(NetworkSettings), "categories_file", "audiences_topic", "audience_size"
)
def refit_command(
    shards: ShardReader, state_directory: Path | None, wait: bool, as_json: bool, settings: Settings
) -> None:
    """Fit the network weights now.

    With running workers, the weights are published. With --state, they are stored in that directory.

    \b
    Examples:
      ripplecast refit
      ripplecast refit --state out/state --method paper --json
    """
    from ...streams.client.refit import refit_and_publish
    from ...streams.replay.maintenance import refit_state

    with show_progress() as start_task:
        start_task("Fitting", 1)
        if state_directory:
            utility = refit_state(state_directory, settings)
        else:
            utility = refit_and_publish(shards, settings, wait=wait)
    if not utility:
        raise InsufficientDataError("there is nothing to fit: the tables hold no clicks")
    if as_json:
        return click.echo("".join(f"{message}\n" for message in utility.messages()["json"]), nl=False)
    print_utility(utility)
