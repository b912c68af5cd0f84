"""Binds the stored feedback tables to the model's timeline and record classes."""

from collections.abc import Iterator
from functools import cache

import msgspec
import numpy as np

from ...core.arrays import IdArray
from ...core.records import RecordArray
from ...models.feedback.features import FeatureLogs
from ...models.feedback.timeline import Timeline
from ...models.feedback.trends import TrendRecords
from ...state.storage.store import StateStore, StoreReader
from ...state.structures.record_table import RecordTable
from ...state.tables.feedback import FeedbackSchema
from ...state.tables.shard import load_settings
from ..config.feedback import FeedbackSettings
from .records import EffortRecords


class TypedTable[R: RecordArray]:
    """A `RecordTable` whose records are read and written as `record_class`."""

    def __init__(self, table: RecordTable, record_class: type[R]) -> None:
        self.table = table
        self.dtype = table.dtype
        self._record_class = record_class

    def create(self, count: int) -> R:
        """Return `count` records of zeros, without storing them."""
        return self._record_class(np.zeros(count, self.dtype))

    def load(self, reader: StoreReader, ids: IdArray) -> R:
        """Return the record of each of `ids`, which is all zeros if it is absent."""
        return self._record_class(self.table.load(reader, ids))

    def save(self, store: StateStore, ids: IdArray, records: R) -> None:
        """Store each of `records` under its entry of `ids`."""
        self.table.save(store, ids, records.array)

    def delete(self, store: StateStore, ids: IdArray) -> None:
        """Delete the records of `ids`."""
        self.table.delete(store, ids)

    def scan(self, reader: StoreReader) -> Iterator[tuple[IdArray, R]]:
        """Yield all committed ids and records, in batches."""
        for ids, records in self.table.scan(reader):
            yield ids, self._record_class(records)


class FeedbackLayout:
    """The timeline and the tables of a shard whose horizons, in seconds, are `horizons_s`."""

    def __init__(self, horizons_s: tuple[int, ...]) -> None:
        self.timeline = Timeline(horizons_s)
        schema = FeedbackSchema(self.timeline.horizon_count, len(self.timeline.bin_edges_ms))
        self.efforts = TypedTable(schema.efforts, EffortRecords)
        self.feature_logs = TypedTable(schema.feature_logs, FeatureLogs)
        self.trends = TypedTable(schema.trends, TrendRecords)
        self.example_dtype, self.forecast_dtype = schema.example_dtype, schema.forecast_dtype


@cache
def get_layout(horizons_s: tuple[int, ...]) -> FeedbackLayout:
    """Return the shared layout for `horizons_s`."""
    return FeedbackLayout(horizons_s)


def load_feedback_settings(reader: StoreReader) -> FeedbackSettings:
    """Return the settings with which the shard of `reader` was built."""
    return msgspec.convert(load_settings(reader), FeedbackSettings)


def load_layout(reader: StoreReader) -> FeedbackLayout:
    """Return the layout of the shard of `reader`."""
    return get_layout(load_feedback_settings(reader).horizons_s)
