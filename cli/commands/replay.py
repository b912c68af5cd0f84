"""`ripplecast replay`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import msgspec

from ...core.errors import InvalidInputError
from ...streams.config.feedback import FeedbackSettings
from ...streams.config.ingest import IngestSettings
from ...streams.config.networks import NetworkSettings
from ...streams.config.settings import Settings
from ..options import DIRECTORY, get_setting_names, json_option, pass_log_paths, pass_settings
from ..output import print_json, show_progress
from ..output_paths import OUTPUT_DIRECTORY
from ..views.replay import print_replay_summary

_DELIVERY_SETTING_NAMES = ("lateness_s", "max_lateness_s", "idle_s", "linger_ms")


@click.command("replay")
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=OUTPUT_DIRECTORY,
    help="The directory for the forecasts, weights and report.",
)
@click.option("--state", "state_directory", type=DIRECTORY, help="The state directory. [default: OUT/state]")
@click.option("--rebuild", is_flag=True, help="Discard the existing state first.")
@click.option("--updates", is_flag=True, help="Also write the live updates that a worker would have sent.")
@click.option("--full-report", is_flag=True, help="Reuse no part of the previous report.html.")
@json_option
@pass_log_paths
@pass_settings(
    *get_setting_names(IngestSettings, NetworkSettings, FeedbackSettings), "block_rows", *_DELIVERY_SETTING_NAMES
)
def replay_command(
    paths: Sequence[Path],
    paths_by_kind: Mapping[str, Sequence[Path]],
    output_directory: Path,
    state_directory: Path | None,
    rebuild: bool,
    updates: bool,
    full_report: bool,
    as_json: bool,
    settings: Settings,
) -> None:
    """Run the whole pipeline on log files, without a broker.

    PATH is a file or a directory. A file's name gives its event kind: it starts with visits, ties, clicks, efforts or
    feedback. Running the same command again resumes the replay; further files, even late
    or overlapping ones, extend it.

    \b
    Examples:
      ripplecast replay logs/ --out out
      ripplecast replay --efforts posts.csv --feedback comments.csv --map effort_id=post_id --out out
      ripplecast replay logs/ --out out --periods 2024-01-01,2024-03-01,2024-04-01,2024-05-01,2024-06-01
    """
    replay_and_report(
        paths,
        output_directory,
        settings,
        paths_by_kind=paths_by_kind,
        state_directory=state_directory,
        rebuild=rebuild,
        updates=updates,
        full_report=full_report,
        as_json=as_json,
    )


def replay_and_report(
    paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    *,
    paths_by_kind: Mapping[str, Sequence[Path]] | None = None,
    state_directory: Path | None = None,
    rebuild: bool = False,
    updates: bool = False,
    full_report: bool = False,
    as_json: bool = False,
) -> None:
    """Call `run_replay`, write `report.html` to `output_directory`, and print the summary, as JSON if `as_json`.

    An error recorded in the summary is raised last, after all outputs are written.
    """
    from ...streams.replay.runner import run_replay
    from ...streams.service.directory_reader import DirectoryShardReader
    from ...streams.service.query_service import QueryService
    from ...web.report import write_report

    state_directory = state_directory or output_directory / "state"
    if state_directory.resolve() == output_directory.resolve():
        raise click.UsageError("--state must differ from --out; without --state, the state is in OUT/state")
    with show_progress() as start_task:
        summary = run_replay(
            paths,
            output_directory,
            settings,
            paths_by_kind=paths_by_kind,
            state_directory=state_directory,
            rebuild=rebuild,
            updates=updates,
            progress=start_task,
        )
    with DirectoryShardReader(state_directory) as shards:
        with show_progress() as start_task:
            start_task("Writing the report", 1)
            path, health = output_directory / "report.html", msgspec.to_builtins(summary)
            summary.notes += write_report(shards, settings, path, health, reuse=not (rebuild or full_report))
        if as_json:
            print_json(summary)
        else:
            utility = QueryService(shards, settings).get_utility()
            print_replay_summary(summary, utility, output_directory, state_directory)
    if summary.error:
        raise InvalidInputError(summary.error)
