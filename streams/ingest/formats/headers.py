"""Recognition of the header row among the title rows of a delimited file or a worksheet."""

from collections.abc import Sequence
from pathlib import Path

from ....core.errors import InvalidInputError
from ...schema.limits import MAX_COLUMNS
from .columns import normalize_column_name

MAX_HEADER_LINE = 50


def score_header(cells: Sequence[str], known_columns: Sequence[str]) -> tuple[int, bool]:
    """Return the number of `known_columns` among `cells`, and whether `cells` are several words and no number."""
    names = cells[:MAX_COLUMNS]
    is_textual = sum(map(bool, names)) > 1 and not any(name[:1].isdigit() for name in names)
    known_names = set(map(normalize_column_name, known_columns)) - {""}
    return len(known_names.intersection(map(normalize_column_name, names))), is_textual


def validate_column_count(path: Path, columns: Sequence[str]) -> None:
    """Raise `InvalidInputError` if the file at `path` has more than `MAX_COLUMNS` `columns`."""
    if len(columns) > MAX_COLUMNS:
        raise InvalidInputError(f"{path} has more than {MAX_COLUMNS:,} columns")
