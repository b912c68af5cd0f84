"""The columns that a Hive-partitioned table keeps in its directory names, such as `brand_id=acme`."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import override
from urllib.parse import unquote

import polars as pl

from ....core.progress import ProgressCallback
from .columns import match_columns, repeat_value
from .table import ColumnRequest, DecodedBatch, TableReader

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parse_partition_values(path: Path) -> dict[str, str | None]:
    """Return the values that the `KEY=VALUE` directories directly above the file at `path` give."""
    names = takewhile(lambda name: "=" in name[1:], (parent.name for parent in path.absolute().parents))
    pairs = (name.split("=", 1) for name in names)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


class PartitionReader(TableReader):
    """Reads `table` with a constant column for each of the `partition_values` that it lacks."""

    def __init__(self, table: TableReader, partition_values: dict[str, str | None]) -> None:
        super().__init__(table.path)
        self._table, self.has_header = table, table.has_header
        self._values = {key: value for key, value in partition_values.items() if not match_columns(key, table.columns)}
        self.columns = [*table.columns, *self._values] if table.columns else []

    @override
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        keys = {name: key for name in request.names if (key := self.resolve_column(name)) in self._values}
        for batch in self._table.iter_batches(request, on_progress):
            constants = [
                repeat_value(self._values[str(key)], pl.String(), len(batch.columns)).alias(name)
                for name, key in keys.items()
            ]
            yield batch._replace(columns=batch.columns.with_columns(constants))

    @override
    def describe_format(self) -> str:
        return f"{self._table.describe_format()}, partitioned by {', '.join(self._values)}"

    @override
    def list_notes(self) -> list[str]:
        return self._table.list_notes()

    @override
    def read_sample(self) -> dict[str, pl.Series]:
        constants = {key: pl.Series(key, [value], pl.String).drop_nulls() for key, value in self._values.items()}
        return self._table.read_sample() | constants
