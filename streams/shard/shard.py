"""One shard of one stream: the path that every event takes to the state store, from a file or from Kafka."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from ...core.errors import RipplecastError, StateConflictError
from ...core.time import DAY_MS
from ...state.storage.store import StateStore
from ...state.tables.deduplication import expire_event_ids, mark_first_occurrences
from ...state.tables.erasures import add_erased_user, drop_erased_rows, load_erased_users
from ...state.tables.formats import migrate_store
from ...state.tables.shard import ShardRecord, load_settings, load_shard_record, save_settings, save_shard_record
from ..config.settings import Settings
from ..feedback.retraining import RetrainingProcessor
from ..networks.processors import ClicksProcessor, VisitsProcessor
from ..processing.processor import Processor, ProcessorOutput, TimeContext
from ..schema.rows import Stream
from .file_duplicates import drop_file_duplicates

_PROCESSOR_CLASSES: dict[Stream, Callable[[StateStore, Settings], Processor[Any]]] = {
    "visits": VisitsProcessor,
    "clicks": ClicksProcessor,
    "feedback": RetrainingProcessor,
}


class Shard:
    """The store in `directory` and the processor of `stream`. All changes are buffered until an atomic `commit`.

    `shard_count` and `journal_id`, which is None in a replay, must match the values that the store was created with.
    """

    def __init__(
        self, directory: Path, stream: Stream, settings: Settings, shard_count: int = 1, journal_id: str | None = None
    ) -> None:
        self.stream, self._settings = stream, settings
        self.store = StateStore(directory)
        try:
            self.record = load_shard_record(self.store) or ShardRecord(shard_count, journal_id)
            _validate_identity(self.record, shard_count, journal_id, directory)
            settings.validate_unchanged(load_settings(self.store), directory)
            migrate_store(self.store)
        except RipplecastError:
            self.store.close()
            raise
        save_settings(self.store, settings.get_model_settings())
        self.erased_users = load_erased_users(self.store)
        self.processor = _PROCESSOR_CLASSES[stream](self.store, settings)
        self.commit()
        self.processor.finish_retraining(only_rebuild=True)

    def process_batch(self, rows: pl.DataFrame, time: TimeContext) -> ProcessorOutput:
        """Drop the `rows` of erased users and the duplicates, and pass the rest to the processor."""
        return self.process_new_rows(self.select_new_rows(rows), time)

    def select_new_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` without those of erased users and the duplicates, and record them as seen."""
        allowed_rows = drop_erased_rows(rows, self.erased_users)
        new_rows = drop_file_duplicates(self.store, allowed_rows)
        if new_rows["event_id"].count():
            scopes = self.processor.get_event_scopes(new_rows)
            new_rows = new_rows.filter(mark_first_occurrences(self.store, new_rows["event_id"], scopes))
        self.record.suppressed_count += rows.height - allowed_rows.height
        self.record.duplicate_count += allowed_rows.height - new_rows.height
        self.record.event_count += new_rows.height
        return new_rows

    def process_new_rows(self, new_rows: pl.DataFrame, time: TimeContext) -> ProcessorOutput:
        """Pass the result of `select_new_rows` to the processor."""
        self.record.watermark.time_ms = time.watermark_ms
        return self.processor.process_batch(new_rows, time)

    def erase_user(self, user: int) -> None:
        """Delete all data of the stored id `user`, and drop their later events. This is idempotent."""
        if user not in self.erased_users:
            self.erased_users.add(user)
            add_erased_user(self.store, user)
            self.processor.erase_user(user)

    def apply_retention(self, watermark_ms: int) -> None:
        """Delete old deduplication keys, and the state that has expired at event time `watermark_ms`."""
        expire_event_ids(self.store, self.record.watermark.time_ms, round(self._settings.dedupe_days * DAY_MS))
        self.processor.apply_retention(watermark_ms)

    def commit(self) -> None:
        """Write the tables and the offsets in one atomic batch."""
        save_shard_record(self.store, self.record)
        self.store.commit()

    def close(self) -> None:
        """Close the store, discarding uncommitted changes."""
        self.store.close()


def _validate_identity(record: ShardRecord, shard_count: int, journal_id: str | None, directory: Path) -> None:
    if record.journal_id != journal_id:
        owner = "a replay" if record.journal_id is None else "a worker, and to another journal topic"
        raise StateConflictError(f"{directory} belongs to {owner}: choose another state directory")
    if record.shard_count != shard_count:
        raise StateConflictError(f"{directory} is one of {record.shard_count} shards, not of {shard_count}")
