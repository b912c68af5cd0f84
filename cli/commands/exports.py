"""`ripplecast audience` and `ripplecast edges`: bulk exports for other programs."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core.errors import InsufficientDataError, InvalidInputError
from ..options import EXISTING_FILE, add_window_options, json_option, pass_query_service
from ..output import print_json, print_line, print_table
from ..output_paths import OUTPUT_FILE
from ..views.audiences import list_reach_rows, print_backtest

if TYPE_CHECKING:
    import polars as pl

    from ...streams.service.query_service import QueryService


@click.command("audience")
@click.argument("category", required=False)
@click.option("--all", "all_categories", is_flag=True, help="Rank users for every category.")
@click.option("--top", type=click.IntRange(1), default=100, show_default=True, help="The number of users per category.")
@click.option(
    "--exclude",
    "exclusion_paths",
    type=EXISTING_FILE,
    multiple=True,
    help="Users to exclude: one id per line, or a CSV with a user_id column.",
)
@click.option("--prospects", is_flag=True, help="Rank only users with no earlier click in the category.")
@click.option("--evaluate", is_flag=True, help="Show the backtest on the last period, beside the baselines.")
@click.option("--list-bots", is_flag=True, help="List the users who are left out as bots.")
@click.option("--out", "output_path", type=OUTPUT_FILE, help="Write CSV to this file, or to - for standard output.")
@json_option
@pass_query_service("detect_bots", "bots", "not_bots")
def audience_command(
    service: QueryService,
    category: str | None,
    all_categories: bool,
    top: int,
    exclusion_paths: tuple[Path, ...],
    prospects: bool,
    evaluate: bool,
    list_bots: bool,
    output_path: str | None,
    as_json: bool,
) -> None:
    """Rank the users most likely to click in a category next, from the latest fit and the newest data.

    The score is a user's expected number of clicks in the category in the next period. The lift is the ratio of that
    score to the average user's.

    \b
    Examples:
      ripplecast audience Sports/Golf --top 20 --state out/state
      ripplecast audience --all --top 1000 --exclude opted-out.txt --out audiences.csv --state out/state
      ripplecast audience --evaluate --state out/state
    """
    if evaluate:
        return _show_backtest(service, category, prospects, output_path, as_json)
    if list_bots:
        return _show_frame("Bots", service.list_bots(top), output_path, as_json)
    if all_categories == (category is not None):
        raise click.UsageError("give either a category or --all")
    excluded_ids = {user_id for path in exclusion_paths for user_id in _read_exclusion_list(path)}
    if exclusion_paths:
        print_line(f"Known users on the exclusion list: {service.count_known_users(excluded_ids):,}", stderr=True)
    audience = service.rank_audience(category, top, excluded_ids, prospects)
    _show_frame(f"As of {audience['as_of'][0]}" if len(audience) else "Nobody is left", audience, output_path, as_json)


@click.command("edges")
@click.argument("network")
@click.option("--min-weight", type=float, default=0, help="Exclude edges with a lower weight.")
@click.option("--out", "output_path", type=OUTPUT_FILE, default="-", help="Write to this file, not standard output.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines instead of CSV.")
@add_window_options
@pass_query_service("page_cap")
def edges_command(
    service: QueryService,
    network: str,
    min_weight: float,
    output_path: str,
    as_json: bool,
    since: str | None,
    until: str | None,
) -> None:
    """Stream a network's edge list, each edge once. There can be 100 times as many edges as visits.

    \b
    Example:
      ripplecast edges wikipedia.org --min-weight 2 --state out/state | gzip > edges.csv.gz
    """
    _write_frames(service.stream_edges(network, min_weight, since, until), output_path, as_json)


def _show_backtest(
    service: QueryService, category: str | None, prospects: bool, output_path: str | None, as_json: bool
) -> None:
    import polars as pl

    if not (backtest := service.get_backtest()):
        raise InsufficientDataError("there is no backtest: it needs a fit whose clicks span more than two periods")
    if category is not None:
        print_line(f"The backtest covers every category, not only {category}.", stderr=True)
    if output_path:
        _write_frames([pl.DataFrame(list_reach_rows(backtest))], output_path, as_json)
    elif as_json:
        print_json(backtest)
    else:
        print_backtest(backtest, ["prospects"] if prospects else list(backtest.populations))


def _show_frame(title: str, frame: pl.DataFrame, output_path: str | None, as_json: bool) -> None:
    if output_path:
        _write_frames([frame], output_path, as_json)
    elif as_json:
        print_json(frame)
    else:
        table = frame.drop("as_of", strict=False)
        print_table(title, table.columns, table.rows())


def _write_frames(frames: Iterable[pl.DataFrame], output_path: str, as_json: bool) -> None:
    from ...streams.service.csv_export import encode_safe_csv

    with click.open_file(output_path, "wb") as file:
        file.writelines((frame.write_ndjson().encode() for frame in frames) if as_json else encode_safe_csv(frames))
    if output_path != "-":
        print_line(f"Wrote {output_path}", stderr=True)


def _read_exclusion_list(path: Path) -> set[str]:
    """Return every string in `path` that could be a user id, since excluding too many is safer than too few.

    Without a `user_id` header, each line and each cell counts. An id also counts without its quotes, and without the
    apostrophe that CSV export prepends.
    """
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        rows = list(csv.reader(lines))
    except UnicodeError, csv.Error:
        raise InvalidInputError(f"{path} is not a UTF-8 list of user ids") from None
    if rows and "user_id" in rows[0]:
        column_index = rows[0].index("user_id")
        candidates = [row[column_index] for row in rows[1:] if column_index < len(row)]
    else:
        candidates = [*lines, *(part for row in rows for cell in row for part in re.split("[;\t]", cell))]
    return {variant for text in candidates for variant in (text, text.strip(' "'), text.removeprefix("'"))}
