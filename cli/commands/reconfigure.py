"""`ripplecast reconfigure` and `ripplecast seed`: carry stored state over to other settings or to a deployment."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...streams.config.settings import FIXED_SETTING_NAMES
from ..options import DIRECTORY, KAFKA_SETTING_NAMES, pass_overrides
from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...streams.worker.seeding.commands import SeedingSummary

_force_option = click.option(
    "--force", is_flag=True, help="Apply a change that the stored history cannot support to later events only."
)
_pass_overrides = pass_overrides(*KAFKA_SETTING_NAMES, "generation", "shards", "feedback_shards", *FIXED_SETTING_NAMES)


@click.command("reconfigure")
@click.option("--state", "state_directory", type=DIRECTORY, help="Change this replay's state directory, in place.")
@_force_option
@_pass_overrides
def reconfigure_command(state_directory: Path | None, force: bool, overrides: dict[str, Any]) -> None:
    """Change fixed settings or shard counts, keeping the history, the erasures and the sequence numbers.

    A setting that is not given keeps its value. For a deployment, stop the workers first: its state is copied to the
    next generation, which has its own journals, control topic and groups.

    \b
    Examples:
      ripplecast reconfigure --state out/state --horizons 30min,6h,2d
      ripplecast reconfigure --generation 2 --shards 8 --brand-timezones '*=Europe/Warsaw'
    """
    if state_directory:
        from ...streams.replay.reconfiguration import reconfigure_state

        changes = reconfigure_state(state_directory, overrides, force=force)
        _print_changes(changes)
        return print_line("Give later replays the same settings." if changes else "No fixed setting has changed.")
    from ...streams.worker.seeding.commands import start_next_generation

    _print_summary(asyncio.run(start_next_generation(overrides, force=force)))


@click.command("seed")
@click.argument("state_directory", metavar="STATE", type=DIRECTORY)
@_force_option
@_pass_overrides
def seed_command(state_directory: Path, force: bool, overrides: dict[str, Any]) -> None:
    """Give a new deployment the tables, model and erasures of a replay's state directory, before its first start.

    \b
    Example:
      ripplecast replay history/ --out out && ripplecast seed out/state && ripplecast worker
    """
    from ...streams.worker.seeding.commands import seed_from_replay

    _print_summary(asyncio.run(seed_from_replay(state_directory, overrides, force=force)))


def _print_changes(changes: list[str]) -> None:
    for change in changes:
        print_line(f"Changed {change}")


def _print_summary(summary: SeedingSummary) -> None:
    print_table("Copied", ["stream", "events"], summary.events.items())
    _print_changes(summary.changes)
    for note in summary.notes:
        print_line(f"Note: {note}")
    print_line(f"Erased users: {summary.erased_users:,}.")
    print_line(f"Start the workers with generation {summary.generation} and the same fixed settings and shard counts.")
