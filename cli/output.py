"""Terminal output. User-supplied text is never interpreted as markup or as control sequences."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import click
import msgspec

from ..core.json_encoding import encode_json
from ..core.progress import ProgressCallback, ProgressFactory, ignore_progress

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_REDIRECTED_OUTPUT_WIDTH = 160


def escape_control_characters(text: str) -> str:
    """Return `text` with tabs and line breaks replaced by spaces, and other control characters escaped."""
    return _CONTROL_CHARACTER.sub(lambda match: " " if match[0] in "\t\n\r" else repr(match[0])[1:-1], text)


def print_line(text: str = "", *, stderr: bool = False) -> None:
    """Print `text` as one escaped line, to standard error if `stderr` is set."""
    click.echo(escape_control_characters(text), err=stderr)


def print_json(value: object) -> None:
    """Print `value`, which may contain Structs, arrays and data frames, as one indented JSON document."""
    click.echo(msgspec.json.format(encode_json(value)))


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `title` and `headers`.

    Numbers are right-aligned, with thousands separators or three significant digits. None is printed as a dash.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column_index, header in enumerate(headers):
        is_numeric = any(isinstance(row[column_index], int | float) for row in rows)
        table.add_column(
            Text(escape_control_characters(header)), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_format_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else _REDIRECTED_OUTPUT_WIDTH)
    console.print(Text(escape_control_characters(title), "bold"))
    console.print(table)


@contextmanager
def show_progress() -> Iterator[ProgressFactory]:
    """Yield a factory that adds one progress bar per task. Nothing is drawn unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as display:

        def start_task(name: str, total: int) -> ProgressCallback:
            return partial(display.advance, display.add_task(name, total=total if total > 1 else None))

        yield start_task


def _format_cell(value: object) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return escape_control_characters(str(value))
