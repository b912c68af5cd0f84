"""The interface between a stream's logic and its two runtimes, `replay` and the worker."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from ...state.storage.store import StateStore
from ..schema.rows import MESSAGE_SCHEMA, REJECT_SCHEMA

ALERT_SCHEMA = pl.Schema([*MESSAGE_SCHEMA.items(), ("time_ms", pl.Int64())])
"""A message, with its `as_of` in Unix milliseconds."""


class TimeContext(NamedTuple):
    """The times of one batch, in Unix milliseconds."""

    watermark_ms: int
    """Every event up to and including this event time is assumed to have arrived. It never decreases."""
    ingestion_time_ms: int | None = None
    """The wall-clock time that the journal records for the block, or None in a replay."""
    emits_updates: bool = True
    """Whether a batch with an ingestion time also gets live updates."""
    hold_ms: int = 0
    """How far the watermark is held behind the ingestion time because the feed is regularly late, or 0."""


@dataclass(frozen=True)
class ProcessorOutput:
    """The messages and rejected events of one batch."""

    forecasts: pl.DataFrame = field(default_factory=MESSAGE_SCHEMA.to_frame)
    rejects: pl.DataFrame = field(default_factory=REJECT_SCHEMA.to_frame)
    alerts: pl.DataFrame = field(default_factory=ALERT_SCHEMA.to_frame)
    """Those of `forecasts` in which an effort first breaks out."""


class Processor[SettingsT](ABC):
    """Applies one shard's events to its state store.

    What a processor writes and returns depends only on its store and its arguments. The caller commits after every
    call and may crash after any of them, so memory may only cache the store.
    """

    def __init__(self, store: StateStore, settings: SettingsT) -> None:
        self.store = store
        self.settings = settings

    @abstractmethod
    def process_batch(self, rows: pl.DataFrame, time: TimeContext) -> ProcessorOutput:
        """Process `rows`, which may be empty or unordered, and hold no duplicates and no erased users."""

    @abstractmethod
    def apply_retention(self, watermark_ms: int) -> None:
        """Delete the state that has expired at event time `watermark_ms`. A replay never calls this."""

    @abstractmethod
    def erase_user(self, user: int) -> None:
        """Delete all data of the stored id `user`."""

    def get_event_scopes(self, rows: pl.DataFrame) -> pl.Series | None:
        """Return the scope within which the `event_id` of each of `rows` is unique, or None if it is the stream."""
        return None

    def request_retraining(self) -> None:
        """Schedule a retraining of the model from the stored history."""
        raise NotImplementedError(f"{type(self).__name__} has no model to retrain")

    def finish_retraining(self, *, only_rebuild: bool = False) -> None:
        """Complete every retraining that is due, or only one that the tables need. It commits the store."""
        return None

    def apply_model_update(self, model: bytes) -> None:
        """Store the serialized `model` that a periodic job has computed for this shard."""
        raise NotImplementedError(f"{type(self).__name__} has no model")
