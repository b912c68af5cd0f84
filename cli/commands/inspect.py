"""`ripplecast inspect`."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click
import msgspec

from ...core.errors import InvalidInputError
from ...streams.config.ingest import IngestSettings
from ...streams.config.settings import Settings
from ...streams.schema.events import EventKind
from ..options import (
    format_setting_options,
    get_log_argument,
    get_setting_names,
    json_option,
    pass_log_paths,
    pass_settings,
)
from ..output import print_json, print_line, print_table

if TYPE_CHECKING:
    from ...streams.ingest.inspection import Inspection

_MAX_VALUE_LENGTH = 60


@click.command("inspect")
@click.option("--top", type=click.IntRange(1, 1000), default=5, show_default=True, help="How many events to show.")
@json_option
@pass_log_paths
@pass_settings(*get_setting_names(IngestSettings))
def inspect_command(
    paths: Sequence[Path], paths_by_kind: Mapping[str, Sequence[Path]], top: int, as_json: bool, settings: Settings
) -> None:
    """Show how a file would be read, and the command that reads it.

    It prints the format, the columns, and the first events with the suggested --preset or --map applied. Of a
    directory or a glob, the first file is shown.

    \b
    Examples:
      ripplecast inspect export.xlsx
      ripplecast inspect --efforts posts.csv --map ts=Date+Time --timezone Europe/Warsaw
    """
    from ...streams.ingest.discovery import find_first_file
    from ...streams.ingest.inspection import inspect_file

    inputs = [(None, path) for path in paths] + [
        (kind, path) for kind, items in paths_by_kind.items() for path in items
    ]
    if len(inputs) > 1:
        raise click.UsageError("inspect takes one file at a time")
    kind, path = inputs[0]
    inspection = inspect_file(find_first_file(path, cast(EventKind | None, kind)), settings, top)
    command = _format_replay_command(inspection, get_log_argument(path), settings)
    if as_json:
        print_json(msgspec.structs.asdict(inspection) | {"command": command})
    else:
        _print_inspection(inspection, command)
    if inspection.error:
        raise InvalidInputError(inspection.error)


def _format_replay_command(inspection: Inspection, path: str, settings: Settings) -> str:
    arguments = ["ripplecast", "replay", *([f"--{inspection.kind}"] if inspection.kind else []), path]
    settings = settings.select_topic(None)
    preset = (inspection.preset,) if inspection.preset else settings.preset
    settings = replace(settings, map=(*settings.map, *inspection.map), preset=preset)
    arguments += format_setting_options(settings, fields(IngestSettings))
    return shlex.join([*arguments, "--out", "out"])


def _print_inspection(inspection: Inspection, command: str) -> None:
    print_line(f"{inspection.file}: {inspection.format}")
    print_line()
    print_table(
        "Columns", ["column", "first value"], [(name, _truncate(value)) for name, value in inspection.columns.items()]
    )
    for kind, events in inspection.events.items():
        names = list({name: None for event in events for name in event})
        print_table(f"First {kind}", names, [[_truncate(event.get(name)) for name in names] for event in events])
    if inspection.rejected:
        print_table("Rejected", ["line", "reason"], [(reject.line, reject.reason) for reject in inspection.rejected])
    for note in inspection.notes:
        print_line(f"Note: {note}")
    print_line(f"To read it: {command}")


def _truncate(value: object) -> object:
    return value[:_MAX_VALUE_LENGTH] + "…" if isinstance(value, str) and len(value) > _MAX_VALUE_LENGTH else value
