"""Reshards the feedback by brand. Each new shard processes the stored history of its brands, as a retraining does."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from ....core.arrays import IdArray
from ....core.errors import StateConflictError
from ....core.ids import hash_name
from ....state.storage.store import StateStore
from ....state.tables.alerts import copy_alerts
from ....state.tables.efforts import load_metadata, save_metadata, scan_effort_ids
from ....state.tables.feedback import (
    FeedbackCounters,
    FeedbackShardState,
    load_effort_headers,
    load_feedback_state,
    save_feedback_state,
    scan_buffered_feedback,
)
from ....state.tables.kinds import KIND_NAMES_KEY, KindNames
from ....state.tables.orphans import OrphanGroup, add_orphans, scan_orphans
from ....state.tables.polls import POLL_LOG_DTYPE
from ....state.tables.tombstones import add_tombstones, scan_tombstones
from ...feedback.corrections import mark_pending_corrections
from ...feedback.kinds.registry import find_kind_index, merge_kind_names
from ...feedback.layout import load_feedback_settings
from ...feedback.processor import FeedbackProcessor
from ...feedback.records import EffortRecords
from ...feedback.responses import concatenate_feedback
from ...feedback.stored_history import load_stored_history
from ...processing.processor import TimeContext

_EFFORT_BATCH_SIZE, _RESPONSE_BATCH_SIZE = 5000, 500_000
_NONZERO_COUNTERS = ("retractions", "wrong_brand")  # a shard skips the checks for these while it has counted none


def reshard_feedback(sources: Sequence[StateStore], targets: Sequence[StateStore], watermark_ms: int) -> None:
    """Fill `targets`, which hold their settings, from `sources`. `watermark_ms` is the highest of the sources'."""
    efforts = pl.concat(_list_efforts(source, index) for index, source in enumerate(sources)).sort(
        "launch_ms", "effort"
    )
    source_states = [load_feedback_state(source) for source in sources]
    source_names = [source.get_object(KIND_NAMES_KEY, KindNames) or KindNames() for source in sources]
    names = merge_kind_names(source_names)
    orphans = _collect_orphans(sources, source_names, names, set(efforts["effort"]))
    pending_ids = np.frombuffer(b"".join(state.pending_correction_ids for state in source_states), np.uint64)
    states = []
    for index, target in enumerate(targets):
        own_efforts = efforts.filter(pl.col("brand") % len(targets) == index)
        _validate_unique_ids(own_efforts, sources)
        ids = own_efforts["effort"].to_numpy()
        target.put_object(KIND_NAMES_KEY, names)
        save_feedback_state(
            target, FeedbackShardState(has_unknown_kinds=any(state.has_unknown_kinds for state in source_states))
        )
        for source in sources:
            copy_alerts(source, target, ids)
        processor = FeedbackProcessor(target, load_feedback_settings(sources[0]))
        _process_history(processor, sources, own_efforts, watermark_ms)
        _restore_identities(processor, sources, own_efforts)
        mark_pending_corrections(processor.state, np.intersect1d(pending_ids, ids))
        for source in sources:
            add_tombstones(target, scan_tombstones(source))
        for effort, group in orphans:
            add_orphans(target, np.array([effort], np.uint64), [group])
            processor.state.counters.waiting_for_effort += len(group.decode_origins())
        states.append(processor.state)
    _carry_over_counters([state.counters for state in source_states], [state.counters for state in states])
    for target, state in zip(targets, states, strict=True):
        save_feedback_state(target, state)
        target.commit()


def _list_efforts(source: StateStore, source_index: int) -> pl.DataFrame:
    ids = np.fromiter(scan_effort_ids(source), np.uint64)
    headers = load_effort_headers(source, ids)
    columns = {name: headers[name].copy() for name in headers.dtype.names or ()}
    return pl.DataFrame({"effort": ids, "source": np.full(len(ids), source_index), **columns})


def _validate_unique_ids(efforts: pl.DataFrame, sources: Sequence[StateStore]) -> None:
    for effort, source_index in efforts.filter(pl.col("effort").is_duplicated())["effort", "source"].iter_rows():
        for metadata in filter(None, load_metadata(sources[source_index], np.array([effort], np.uint64))):
            raise StateConflictError(
                f"feedback_shards cannot take this value: two brands that would share a shard have an effort"
                f" {metadata.effort_id!r}"
            )


def _split_by_source(efforts: pl.DataFrame, sources: Sequence[StateStore]) -> Iterator[tuple[StateStore, IdArray]]:
    return ((source, efforts.filter(source=index)["effort"].to_numpy()) for index, source in enumerate(sources))


def _process_history(
    processor: FeedbackProcessor, sources: Sequence[StateStore], efforts: pl.DataFrame, watermark_ms: int
) -> None:
    """Process `efforts`, which are in launch order, with their feedback, up to `watermark_ms`. Nothing is published."""
    buffers = [scan_buffered_feedback(source) for source in sources]
    batch_number = (
        pl.int_range(pl.len()) // _EFFORT_BATCH_SIZE + pl.col("stored_count").cum_sum() // _RESPONSE_BATCH_SIZE
    )
    batches = efforts.with_columns(batch=batch_number).partition_by("batch") or [efforts]
    limits_ms = [*(min(batch["launch_ms"][0] - 1, watermark_ms) for batch in batches[1:]), watermark_ms]
    for batch, limit_ms in zip(batches, limits_ms, strict=True):
        groups = list(_split_by_source(batch, sources))
        histories = [load_stored_history(source, ids) for source, ids in groups]
        buffered = [
            buffer.compress(np.isin(buffer.effort, ids)) for buffer, (_, ids) in zip(buffers, groups, strict=True)
        ]
        feedback = concatenate_feedback(*(history.feedback for history in histories), *buffered)
        processor.apply_events(pl.concat(history.rows for history in histories), TimeContext(limit_ms), feedback)
        processor.store.commit()


def _restore_identities(processor: FeedbackProcessor, sources: Sequence[StateStore], efforts: pl.DataFrame) -> None:
    """Give `efforts` their sequence numbers and later versions, and correct those with an unpublished checkpoint."""
    for batch in efforts.iter_slices(_EFFORT_BATCH_SIZE):
        ids = batch["effort"].to_numpy()
        records = EffortRecords(processor.caches.efforts.load(ids))
        records.next_sequence, records.updated_at_ms = (
            batch["next_sequence"].to_numpy(),
            batch["updated_at_ms"].to_numpy(),
        )
        processor.caches.efforts.save(ids, records.array)
        mark_pending_corrections(processor.state, ids[records.next_stage != batch["next_stage"].to_numpy()])
        for source, source_ids in _split_by_source(batch, sources):
            for effort, metadata in zip(
                source_ids.tolist(), filter(None, load_metadata(source, source_ids)), strict=True
            ):
                save_metadata(processor.store, effort, metadata)
        processor.store.commit()


def _collect_orphans(
    sources: Sequence[StateStore], source_names: list[KindNames], names: KindNames, known_efforts: set[int]
) -> list[tuple[int, OrphanGroup]]:
    """An orphan's brand is not stored, so every shard gets it. This drops the spare copies of an earlier resharding."""
    orphans: dict[tuple[str, bytes], tuple[int, OrphanGroup]] = {}
    for source, old_names in zip(sources, source_names, strict=True):
        kind_indices = np.array([find_kind_index(names, name) for name in old_names.names], np.uint8)
        for key, group in scan_orphans(source):
            if hash_name(group.effort_id) not in known_efforts:
                polls = np.frombuffer(group.polls, POLL_LOG_DTYPE).copy()
                polls["kind"] = kind_indices[polls["kind"]]
                group.polls = polls.tobytes()
                orphans.setdefault((group.effort_id, bytes(group.origins)), (int.from_bytes(key[:8]), group))
    return list(orphans.values())


def _carry_over_counters(sources: list[FeedbackCounters], targets: list[FeedbackCounters]) -> None:
    """Make each counter's sum over `targets` that over `sources`, by adding the difference to the first target."""
    for name in set(FeedbackCounters.__struct_fields__) - {"waiting_for_effort"}:
        total = sum(getattr(counters, name) for counters in sources)
        values = [max(getattr(counters, name), min(total, name in _NONZERO_COUNTERS)) for counters in targets]
        values[0] += max(total - sum(values), 0)
        for counters, value in zip(targets, values, strict=True):
            setattr(counters, name, value)
