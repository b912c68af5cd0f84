"""`ripplecast recover`."""

import asyncio
from pathlib import Path

import click

from ...streams.config.kafka import TopicSettings
from ...streams.config.settings import Settings
from ..options import get_setting_names, json_option, pass_settings
from ..output import print_json, print_line, print_table


@click.command("recover")
@click.argument("state_directories", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--allow-empty", is_flag=True, help="Rebuild a shard that has no copy from what its input topic retains.")
@json_option
@pass_settings("broker", *get_setting_names(TopicSettings), "snapshot_dir")
def recover_command(state_directories: tuple[Path, ...], allow_empty: bool, as_json: bool, settings: Settings) -> None:
    """Let a deployment run again after Kafka has lost a journal, or its latest blocks.

    Stop every worker first, and run this with their settings. A shard that Kafka can no longer rebuild is taken from
    STATE_DIRECTORIES, by default the `state` setting.

    \b
    Examples:
      ripplecast recover
      ripplecast recover /var/lib/worker-1 /var/lib/worker-2 --broker kafka-1:9092
    """
    from ...streams.worker.repair import recover_deployment

    directories = state_directories or [path for path in [Path(settings.state)] if path.exists()]
    summary = asyncio.run(recover_deployment(settings, directories, allow_empty=allow_empty))
    if as_json:
        return print_json(summary)
    print_table("Shards", ["shard", "continues from"], summary.sources.items())
    if summary.data_loss:
        print_line(f"Some {summary.data_loss}.")
    print_line("The workers can be started.")
