"""`ripplecast publish` and `ripplecast resend`: produce events to the input topics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import click

from ...streams.config.ingest import IngestSettings
from ...streams.config.settings import Settings
from ..options import KAFKA_SETTING_NAMES, get_setting_names, json_option, pass_log_paths, pass_settings
from ..output import print_json, print_line, print_table, show_progress


@click.command("publish")
@click.option("--speed", type=click.FloatRange(0, min_open=True), metavar="N", help="Send at N times real time.")
@json_option
@pass_log_paths
@pass_settings(*KAFKA_SETTING_NAMES, *get_setting_names(IngestSettings))
def publish_command(
    paths: Sequence[Path],
    paths_by_kind: Mapping[str, Sequence[Path]],
    speed: float | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Send log files to the input topics, merged by event time.

    An interrupted run resumes. The workers count each event once, however often its files are published.

    \b
    Examples:
      ripplecast publish logs/
      ripplecast publish logs/ --speed 3600 --broker kafka-1:9092
    """
    from ...streams.client.publishing import publish_logs
    from ...streams.ingest.discovery import collect_directory_notes, find_log_files

    files = find_log_files(paths, paths_by_kind, settings)
    with show_progress() as start_task:
        summary = publish_logs(files, settings, speed, start_task)
    summary.notes += collect_directory_notes(paths, files, settings)
    if as_json:
        return print_json(summary)
    print_table("Published", ["stream", "events"], summary.events.items())
    for note in summary.notes:
        print_line(f"Note: {note}")
    if summary.rejected:
        print_line(f"{summary.rejected:,} rows were rejected: see `ripplecast tail dead-letters --from-start`.")


@click.command("resend")
@click.argument("file", type=click.File("rb"))
@pass_settings(*KAFKA_SETTING_NAMES)
def resend_command(file: BinaryIO, settings: Settings) -> None:
    """Send corrected dead letters back to their input topics.

    \b
    Example:
      ripplecast tail dead-letters --from-start --to-end --json > dead-letters.jsonl
      (keep the lines to resend, and correct the "original" field of each)
      ripplecast resend dead-letters.jsonl
    """
    from ...streams.client.publishing import resend_dead_letters

    print_line(f"Sent {resend_dead_letters(file, settings):,} events.")
