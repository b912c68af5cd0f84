"""Converts count events to and from records, and buffers those whose effort has not arrived."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ....core.arrays import IdArray, find_run_starts
from ....core.ids import hash_names
from ....core.records import build_records
from ....state.storage.store import StoreReader
from ....state.tables.efforts import load_metadata
from ....state.tables.kinds import KIND_NAMES_KEY, MAX_KIND_COUNT, KindNames
from ....state.tables.orphans import OrphanGroup, add_orphans, encode_origins, pop_orphans
from ....state.tables.polls import POLL_LOG_DTYPE, PollLogEntries, load_entries
from ...schema.rows import REJECT_SCHEMA, SOURCE_COLUMNS
from ..batch import EffortBatch
from ..responses import encode_kinds
from .aggregation import EffortEntries
from .registry import DEFAULT_KIND, NO_KIND, find_kind_indices

_ORPHAN_ID_MASK = np.uint64(1)  # an effort's polls wait under a neighbouring id, apart from its feedback
_LIMIT_REASON = pl.format(
    f"kind: '{{}}' is beyond the limit of {MAX_KIND_COUNT} kinds; choose the kinds with the setting feedback_kinds",
    pl.col("kind").fill_null(DEFAULT_KIND),
)


class PollEvents(NamedTuple):
    """The count events of one batch."""

    efforts: IdArray
    entries: PollLogEntries
    rows: pl.DataFrame
    """The source row of each entry."""
    rejects: pl.DataFrame
    """The events of a kind beyond the limit."""


def encode_polls(names: KindNames, rows: pl.DataFrame) -> PollEvents:
    """Convert the count `rows`, whose kinds have been offered to `names`."""
    kinds, rejects = find_kind_indices(names, encode_kinds(rows["kind"])), REJECT_SCHEMA.to_frame()
    if (is_rejected := kinds == NO_KIND).any():
        rejects = rows.filter(is_rejected).with_columns(reason=_LIMIT_REASON).select(REJECT_SCHEMA.names())
        rows, kinds = rows.filter(~is_rejected), kinds[~is_rejected]
    columns = {"event_time_ms": rows["ts"].to_numpy(), "count": rows["count"].to_numpy(), "kind": kinds}
    entries = PollLogEntries(build_records(POLL_LOG_DTYPE, **columns, is_event=False))
    return PollEvents(hash_names(rows["effort_id"]), entries, rows, rejects)


def match_polls(
    batch: EffortBatch, polls: PollEvents, launched_ids: IdArray, ingestion_time_ms: int | None
) -> EffortEntries:
    """Buffer the `polls` of unregistered efforts. Return the others, and the buffered polls of `launched_ids`."""
    counters, indices = batch.state.counters, batch.find_indices(polls.efforts)
    parts = [EffortEntries(indices, polls.entries).compress(batch.records.is_registered[indices])]
    if counters.waiting_for_effort:
        for group in pop_orphans(batch.store, launched_ids ^ _ORPHAN_ID_MASK):
            entries = PollLogEntries(np.frombuffer(group.polls, POLL_LOG_DTYPE))
            parts.append(
                EffortEntries(
                    batch.find_indices(hash_names(pl.Series([group.effort_id]))).repeat(len(entries)), entries
                )
            )
            counters.waiting_for_effort -= len(entries)
    if len(orphans := np.flatnonzero(~batch.records.is_registered[indices])):
        _store_orphans(batch, polls, orphans[polls.efforts[orphans].argsort(kind="stable")], ingestion_time_ms)
        counters.waiting_for_effort += len(orphans)
    return EffortEntries.concatenate(parts)


def load_poll_rows(reader: StoreReader, efforts: IdArray) -> pl.DataFrame:
    """Return the stored polls of `efforts` as count rows."""
    names = reader.get_object(KIND_NAMES_KEY, KindNames) or KindNames()
    indices, entries = load_entries(reader, efforts)
    indices, entries = indices[~entries.is_event], entries.compress(~entries.is_event)
    polled_indices, codes = np.unique(indices, return_inverse=True)
    effort_ids = [
        metadata.effort_id if metadata else None for metadata in load_metadata(reader, efforts[polled_indices])
    ]
    return pl.DataFrame(
        {
            "effort_id": pl.Series(effort_ids, dtype=pl.String).gather(codes),
            "kind": pl.Series(names.names, dtype=pl.String).gather(entries.kind.astype(np.intp)),
            "ts": np.ascontiguousarray(entries.event_time_ms),
            "count": np.ascontiguousarray(entries.count),
            "is_effort": np.zeros(len(codes), bool),
        }
    )


def _store_orphans(batch: EffortBatch, polls: PollEvents, orphans: np.ndarray, ingestion_time_ms: int | None) -> None:
    """`orphans` are indices into `polls`, grouped by effort."""
    efforts, entries, rows = polls.efforts[orphans], polls.entries.take(orphans), polls.rows[orphans]
    starts, origins = find_run_starts(efforts), rows[[*SOURCE_COLUMNS, "original"]].rows()
    groups = [
        OrphanGroup(
            effort_id, ingestion_time_ms, b"", encode_origins(origins[start:stop]), entries.array[start:stop].tobytes()
        )
        for effort_id, start, stop in zip(rows["effort_id"][starts], starts, [*starts[1:], len(efforts)], strict=True)
    ]
    add_orphans(batch.store, efforts[starts] ^ _ORPHAN_ID_MASK, groups)
