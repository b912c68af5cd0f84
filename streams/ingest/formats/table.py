"""The interface of every file format: column names, and batches of decoded records."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....core.arrays import IndexArray
from ....core.errors import InvalidInputError
from ....core.progress import ProgressCallback
from .columns import cast_to_string, match_columns, repeat_value

SAMPLE_ROWS = 1000

RowErrors = dict[int, str]
"""The reason for each rejection, by row or record index."""

MessageSplitter = Callable[[bytes], list[bytes]]
"""Splits a JSON message that holds several events into one message per event."""


class DecodedBatch(NamedTuple):
    """Records that are decoded but not yet validated. A record is a message, a CSV record or a Parquet row."""

    columns: pl.DataFrame
    """One row per decodable record."""
    record_indices: IndexArray
    """The record index of each row of `columns`."""
    errors: RowErrors
    """The records that could not be decoded."""
    source_positions: pl.DataFrame
    """The `source`, `partition` and `position` of every record."""
    get_originals: Callable[[IndexArray], pl.Series]
    """Returns the original bytes of the records at the given indices."""


class ColumnRequest(NamedTuple):
    """The columns to decode. In `names`, dots index into nested objects and lists."""

    names: Sequence[str]
    splitting_names: Collection[str] = ()
    """The names whose path, where it crosses a list of objects, gives one record per object."""
    identifying_names: Collection[str] = ()
    """Those of `splitting_names` whose path, where it crosses an empty list, gives no record."""
    splitter: MessageSplitter | None = None
    """Is applied to each JSON message first."""
    is_sample: bool = False
    """Whether to decode small batches, because only the first is needed."""


class TableReader(ABC):
    """Reads the file at `path` as a table."""

    columns: list[str]
    has_header = True
    """Whether `columns` is complete, rather than inferred from the first records."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        """Yield batches that have all the columns of `request`, with nulls for those that the file lacks.

        `on_progress` receives each increment of bytes read.
        """

    @abstractmethod
    def describe_format(self) -> str:
        """Return the detected format, in words."""

    def list_notes(self) -> list[str]:
        """Return warnings about the part of the file that has been read."""
        return []

    def read_sample(self) -> dict[str, pl.Series]:
        """Return the non-null values of the first `SAMPLE_ROWS` records as strings, by column."""
        names = [name for name, count in Counter(self.columns).items() if name and count == 1]
        batches = self.iter_batches(ColumnRequest(names, is_sample=True), lambda _: None) if names else ()
        columns = next((batch.columns for batch in batches if len(batch.columns)), pl.DataFrame(schema=names))
        return {column.name: cast_to_string(column.alias("value")).drop_nulls() for column in columns.head(SAMPLE_ROWS)}

    def resolve_column(self, name: str) -> str | None:
        """Return the column that matches `name`, or None. Raise `InvalidInputError` if a header has several."""
        matches = match_columns(name, self.columns)
        if len(matches) > 1 and self.has_header:
            raise InvalidInputError(f"{self.path}: {len(matches)} columns could be {name}: rename all but one")
        return matches[0] if matches else None


def build_file_positions(path: Path, line_numbers: NDArray[np.integer]) -> pl.DataFrame:
    """Return the source positions of the records at the 1-based `line_numbers` of the file at `path`."""
    return pl.DataFrame(
        {
            "source": repeat_value(str(path), pl.String(), len(line_numbers)),
            "partition": repeat_value(None, pl.Int32(), len(line_numbers)),
            "position": line_numbers.astype(np.int64, copy=False),
        }
    )


def gather_messages(messages: Sequence[bytes], indices: IndexArray) -> pl.Series:
    """Return the `messages` at `indices` as a Binary column."""
    return pl.Series(list(map(messages.__getitem__, indices.tolist())), dtype=pl.Binary)
