"""Parquet decoding. Struct fields are flattened to columns with dotted names."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import msgspec
import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ....core.errors import InvalidInputError
from ....core.progress import ProgressCallback
from .columns import format_value, repeat_value
from .json_decoder import JsonBatchDecoder
from .json_files import collect_leaf_values, infer_key_paths
from .table import SAMPLE_ROWS, ColumnRequest, DecodedBatch, TableReader, build_file_positions

READ_BATCH_SIZE = 1 << 20
_LIST_READ_BATCH_SIZE = 1 << 15


class ParquetReader(TableReader):
    """Reads a Parquet file, `READ_BATCH_SIZE` rows at a time. `has_timezone` says that naive times are not in UTC."""

    def __init__(self, path: Path, *, has_timezone: bool) -> None:
        super().__init__(path)
        with self._translate_errors():
            self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            schema = self._scan.collect_schema()
            self._row_count: int = self._scan.select(pl.len()).collect().item()
            leaves = [
                leaf
                for index, (name, dtype) in enumerate(schema.items())
                for leaf in _flatten_column(name, pl.nth(index), dtype)
            ]
            self._leaf_expressions = {name: expression for name, expression, _ in leaves}
            self._list_names = [name for name, _, dtype in leaves if dtype.is_nested()]
            list_paths = infer_key_paths(self._read_first_records(self._list_names)) if self._list_names else []
        if has_timezone:
            for name in self._find_int96_columns([name for name, _, dtype in leaves if dtype == pl.Datetime]):
                self._leaf_expressions[name] = self._leaf_expressions[name].dt.convert_time_zone("UTC")
        self.columns = list(dict.fromkeys([*self._leaf_expressions, *list_paths]))

    @override
    def iter_batches(self, request: ColumnRequest, on_progress: ProgressCallback) -> Iterator[DecodedBatch]:
        resolved_names = {name: self.resolve_column(name) or name for name in request.names}
        expressions = {
            name: self._leaf_expressions[column]
            for name, column in resolved_names.items()
            if column in self._leaf_expressions
        }
        list_names = [
            name for name in self._list_names if any(path.startswith(name + ".") for path in resolved_names.values())
        ]
        # Paths into lists are resolved by the JSON decoder, so that they mean the same in every format.
        decoder = JsonBatchDecoder(request, resolved_names, is_file=True) if list_names else None
        batch_size = SAMPLE_ROWS if request.is_sample else _LIST_READ_BATCH_SIZE if decoder else READ_BATCH_SIZE
        file_bytes, reported_bytes = self.path.stat().st_size, 0
        for start in range(0, self._row_count, batch_size):
            row_count = min(batch_size, self._row_count - start)
            if decoder:
                names = [*list_names, *(resolved_names[name] for name in expressions)]
                source_positions = build_file_positions(self.path, np.arange(row_count) + start + 1)
                yield decoder.decode(self._read_json_records(start, row_count, names), source_positions)
            else:
                yield self._read_batch(start, row_count, request.names, expressions)
            read_bytes = file_bytes * (start + row_count) // self._row_count
            on_progress(read_bytes - reported_bytes)
            reported_bytes = read_bytes

    @override
    def describe_format(self) -> str:
        return f"Parquet, {self._row_count:,} rows"

    @override
    def read_sample(self) -> dict[str, pl.Series]:
        with self._translate_errors():
            return collect_leaf_values(self._read_first_records(list(self._leaf_expressions)))

    def _read_first_records(self, names: Sequence[str]) -> list[dict[str, Any]]:
        expressions = {name: self._leaf_expressions[name] for name in names}
        return self._scan.head(SAMPLE_ROWS).select(**expressions).collect().to_dicts()

    def _read_json_records(self, start: int, row_count: int, names: Sequence[str]) -> list[bytes]:
        """Return the leaves `names` of each row as a JSON object, nested as in the file."""
        leaves = {name: self._leaf_expressions[name] for name in names}
        records = self._scan.slice(start, row_count).select(_nest_leaves(leaves).alias("record"))
        with self._translate_errors():
            if _has_binary(records.collect_schema()["record"]):  # Polars writes no binary value as JSON
                return [json.dumps(row, default=format_value).encode() for row in records.collect().to_series()]
            return records.select(pl.first().struct.json_encode().cast(pl.Binary)).collect().to_series().to_list()

    def _find_int96_columns(self, datetime_names: Sequence[str]) -> list[str]:
        """Return those of `datetime_names` stored as INT96: Spark's instants in UTC, which Polars reads as naive."""
        if not datetime_names:
            return []
        import pyarrow.parquet

        with self.path.open("rb") as file:
            schema = pyarrow.parquet.read_metadata(file).schema
        return [column.path for column in schema if column.physical_type == "INT96" and column.path in datetime_names]

    def _read_batch(
        self, start: int, row_count: int, column_names: Sequence[str], expressions: Mapping[str, pl.Expr]
    ) -> DecodedBatch:
        scan = self._scan.slice(start, row_count)
        with self._translate_errors():
            present = scan.select(**expressions).collect().rechunk().to_dict()
        nulls = repeat_value(None, pl.String(), row_count)
        columns = pl.DataFrame({name: present.get(name, nulls) for name in column_names})

        def get_originals(indices: IndexArray) -> pl.Series:
            with self._translate_errors():
                return _encode_rows_as_json(scan.collect()[indices])

        record_indices = np.arange(row_count)
        source_positions = build_file_positions(self.path, record_indices + start + 1)
        return DecodedBatch(columns, record_indices, {}, source_positions, get_originals)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OverflowError) as error:
            raise InvalidInputError(f"{self.path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _flatten_column(name: str, expression: pl.Expr, dtype: pl.DataType) -> Iterator[tuple[str, pl.Expr, pl.DataType]]:
    if not isinstance(dtype, pl.Struct):
        yield name, expression, dtype
        return
    for index, (field_name, field_dtype) in enumerate(pl.Schema(dtype.to_schema()).items()):
        yield from _flatten_column(f"{name}.{field_name}", expression.struct[index], field_dtype)


def _has_binary(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_binary(field.dtype) for field in dtype.fields)
    return _has_binary(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else bool(dtype == pl.Binary)


def _nest_leaves(leaves: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return a struct of `leaves`, with a level for each dot in their names."""
    members: dict[str, dict[str, pl.Expr]] = {}
    for name, expression in leaves.items():
        key, _, rest = name.partition(".")
        members.setdefault(key, {})[rest] = expression
    return pl.struct(
        (children[""] if "" in children else _nest_leaves(children)).alias(key) for key, children in members.items()
    )


def _encode_rows_as_json(rows: pl.DataFrame) -> pl.Series:
    # Timestamps are encoded as Unix milliseconds, since a rejected one may be outside the range of `datetime`.
    rows = rows.with_columns(pl.col(pl.Datetime, pl.Date).dt.epoch("ms"))
    return pl.Series([msgspec.json.encode(row) for row in rows.iter_rows(named=True)], dtype=pl.Binary)
