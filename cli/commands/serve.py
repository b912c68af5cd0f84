"""`ripplecast serve`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...streams.config.settings import Settings
from ..options import pass_shards
from ..output import print_line

if TYPE_CHECKING:
    from ...streams.processing.queries import ShardReader


@click.command("serve")
@pass_shards("host", "port")
def serve_command(shards: ShardReader, state_directory: Path | None, settings: Settings) -> None:
    """Serve the dashboard and the JSON API from a state directory. A later replay into it is picked up.

    \b
    Examples:
      ripplecast serve --state out/state
      ripplecast serve --state out/state --host 0.0.0.0 --token-file token.txt
    """
    import asyncio

    from ...streams.processing.status import resolve_settings
    from ...streams.service.directory_reader import DirectoryShardReader
    from ...web.state_server import serve_state_directory

    if state_directory is None:
        raise click.UsageError("give --state DIR; a running worker serves the dashboard itself")

    def print_url(url: str) -> None:
        print_line(f"Serving {state_directory} on {url}/ (Ctrl-C stops)")

    assert isinstance(shards, DirectoryShardReader)
    with shards:  # the server opens its own stores, so that it can close them when they are replaced
        stored_settings = resolve_settings(shards, {})
    overrides = {name: value for name, value in asdict(settings).items() if value != getattr(stored_settings, name)}
    asyncio.run(serve_state_directory(state_directory, settings, overrides, print_url))
