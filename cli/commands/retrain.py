"""`ripplecast retrain`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...streams.config.settings import Settings
from ..options import KAFKA_SETTING_NAMES, pass_shards
from ..output import print_line, show_progress

if TYPE_CHECKING:
    from ...streams.processing.queries import ShardReader


@click.command("retrain")
@click.option("--wait/--no-wait", default=True, help="Cover all published events, and wait for the workers to finish.")
@pass_shards(*KAFKA_SETTING_NAMES)
def retrain_command(shards: ShardReader, state_directory: Path | None, wait: bool, settings: Settings) -> None:
    """Rebuild the forecast model from the stored history, in event-time order.

    This also happens by itself after a backfill. Workers keep forecasting meanwhile.

    \b
    Examples:
      ripplecast retrain
      ripplecast retrain --state out/state
    """
    from ...streams.client.retraining import retrain_in_cluster
    from ...streams.replay.maintenance import retrain_state

    with show_progress() as start_task:
        start_task("Retraining", 1)
        if state_directory:
            retrain_state(state_directory, settings)
        else:
            retrain_in_cluster(shards, settings, wait=wait)
    print_line("The forecast model is retrained." if wait or state_directory else "A retraining is requested.")
