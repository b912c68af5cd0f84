"""The terminal view of a finished replay: event counts, results and output paths."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..output import print_line, print_table
from .utility import print_utility

if TYPE_CHECKING:
    from ...streams.replay.outputs import ReplaySummary
    from ...streams.schema.utility import Utility

_MAX_DEAD_LETTERS = 3


def print_replay_summary(
    summary: ReplaySummary, utility: Utility | None, output_directory: Path, state_directory: Path
) -> None:
    """Print `summary` and the fit `utility`, then the paths of the output files and of the state."""
    event_counts = [
        (name, stream["events"], stream["repeats"]) for name, stream in summary.streams.items() if stream["events"]
    ]
    print_table("Events", ["stream", "counted", "repeats dropped"], event_counts)
    if utility:
        print_utility(utility)
    if any(summary.feedback.values()):
        counters = [(name.replace("_", " "), count) for name, count in summary.feedback.items() if count]
        print_table("Posts", ["", "count"], counters)
    for note in summary.notes:
        if not utility or note not in utility.notes:
            print_line(f"Note: {note}")
    if summary.rejected:
        rejected_path = output_directory / "rejected.jsonl"
        print_line(f"{summary.rejected:,} events were rejected; {rejected_path} has them all. The first:")
        for dead_letter in summary.dead_letters[:_MAX_DEAD_LETTERS]:
            print_line(f"  {dead_letter['source']}, line {dead_letter['position']}: {dead_letter['reason']}")
    print_line()
    report_path = output_directory / "report.html"
    print_line(
        f"Open {report_path} to see it all. Beside it are forecasts.jsonl, alerts.jsonl and network-utility.jsonl."
    )
    print_line(f"To ask more: ripplecast query --help, with --state {state_directory}")
