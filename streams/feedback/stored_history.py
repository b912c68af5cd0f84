"""Reads a shard's stored history back as the input of a processor. It depends on neither settings nor model layouts."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import polars as pl

from ...core.arrays import IdArray
from ...state.storage.store import StoreReader
from ...state.tables.efforts import load_metadata
from ...state.tables.feedback import FeedbackRecords, load_effort_headers
from ...state.tables.responses import load_responses
from ..schema.rows import ROW_SCHEMAS
from .kinds.polls import load_poll_rows
from .responses import convert_to_feedback

RowSource = Callable[[StoreReader, IdArray], pl.DataFrame]
"""Returns the stored events of one type for the given efforts, with any of the columns of the feedback rows."""


class StoredHistory(NamedTuple):
    """Events as rows, and responses as records: their users' names and their texts are not stored."""

    rows: pl.DataFrame
    feedback: FeedbackRecords


def load_effort_rows(reader: StoreReader, efforts: IdArray) -> pl.DataFrame:
    """Return the launch version of each stored one of `efforts`, as feedback rows."""
    rows = [
        {"is_effort": True, "effort_id": metadata.effort_id, **msgspec.structs.asdict(metadata.first)}
        for metadata in filter(None, load_metadata(reader, efforts))
    ]
    return pl.DataFrame(rows, ROW_SCHEMAS["feedback"])


ROW_SOURCES: tuple[RowSource, ...] = (load_effort_rows, load_poll_rows)
"""Every type of history, other than responses, that a retraining replays."""


def load_stored_history(reader: StoreReader, efforts: IdArray) -> StoredHistory:
    """Return the history of `efforts`, without the responses that are still ahead of the watermark."""
    frames = [ROW_SCHEMAS["feedback"].to_frame(), *(load_rows(reader, efforts) for load_rows in ROW_SOURCES)]
    headers = load_effort_headers(reader, efforts)
    indices, responses = load_responses(reader, efforts, headers["stored_count"])
    feedback = convert_to_feedback(responses, efforts[indices], headers["launch_ms"][indices])
    return StoredHistory(pl.concat(frames, how="diagonal"), feedback)
