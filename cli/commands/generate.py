"""`ripplecast generate` and `ripplecast demo`: synthetic logs."""

from pathlib import Path
from typing import Any

import click

from ...streams.config.settings import Settings
from ..options import CommandDecorator
from ..output import print_line, show_progress
from ..output_paths import OUTPUT_DIRECTORY
from .replay import replay_and_report

_DEMO_SIZES = {"users": 8000, "categories": 12, "networks": 3, "useful_networks": 2, "brands": 6, "efforts": 1500}


def _create_size_option(name: str, minimum: int, description: str) -> CommandDecorator:
    flag = "--" + name.replace("_", "-")
    return click.option(flag, type=click.IntRange(minimum), default=_DEMO_SIZES[name], help=description, metavar="N")


@click.command("generate", context_settings={"show_default": True})
@click.option(
    "--out", "output_directory", required=True, type=OUTPUT_DIRECTORY, help="The directory for the log files."
)
@_create_size_option("users", 100, "Users who visit, click and respond.")
@_create_size_option("categories", 2, "Ad categories.")
@_create_size_option("networks", 0, "Networks; 0 for no visits or clicks.")
@_create_size_option("useful_networks", 0, "The number of networks that predict clicks.")
@_create_size_option("brands", 1, "Brands.")
@_create_size_option("efforts", 0, "Posts; 0 for no feedback.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same log.", metavar="N")
@click.option("--format", type=click.Choice(["jsonl", "csv", "parquet"]), default="parquet", help="The file format.")
def generate_command(output_directory: Path, **options: Any) -> None:
    """Write a synthetic log and its ground truth.

    \b
    Example:
      ripplecast generate --out logs --users 1000000 --categories 189
    """
    from ...streams.ingest.ground_truth import GROUND_TRUTH_FILE_NAME
    from ...streams.synthetic.log import generate_log

    with show_progress() as start_task:
        start_task("Generating", 1)
        generate_log(output_directory, **options)
    ground_truth_path = output_directory / GROUND_TRUTH_FILE_NAME
    print_line(f"Wrote a synthetic log to {output_directory}; its ground truth is in {ground_truth_path}.")


@click.command("demo")
@click.option(
    "--out",
    "output_directory",
    type=OUTPUT_DIRECTORY,
    default="out/demo",
    show_default=True,
    help="The directory for the log and the results.",
)
def demo_command(output_directory: Path) -> None:
    """Generate a small synthetic log, replay it, and print the results.

    \b
    Example:
      ripplecast demo --out demo
    """
    from ...streams.synthetic.log import generate_log

    log_directory = output_directory / "log"
    generate_log(log_directory, **_DEMO_SIZES, seed=0, format="parquet")
    print_line("Replaying a synthetic log, generated from known network weights and post effects.")
    print_line()
    replay_and_report([log_directory], output_directory, Settings())
