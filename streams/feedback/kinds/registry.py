"""The kinds of a shard: their names and indices, and the event times from which each is forecast."""

import numpy as np
import polars as pl

from ....core.arrays import BoolArray, IdArray, IndexArray, IntArray
from ....core.errors import InvalidInputError
from ....models.feedback.kinds.series import NEVER_MS
from ....state.tables.kinds import MAX_KIND_COUNT, KindNames, KindState
from ..responses import encode_kinds

DEFAULT_KIND = "feedback"
"""The name of the kind of events and polls that have none."""
OVERFLOW_KIND = "other"
NO_KIND = -1


def register_kind_names(names: KindNames, rows: pl.DataFrame) -> None:
    """Add the new kinds of the feedback and count `rows` to `names`, in order of event time, while there is room."""
    kinds = rows.group_by("kind").agg(pl.min("ts"), has_events=pl.col("count").has_nulls()).sort("ts", "kind")
    for kind_id, kind, has_events in zip(
        encode_kinds(kinds["kind"]).tolist(), kinds["kind"].fill_null(DEFAULT_KIND), kinds["has_events"], strict=True
    ):
        if find_kind_index(names, kind) == NO_KIND and len(names.names) < MAX_KIND_COUNT:
            names.names.append(kind)
        if (index := find_kind_index(names, kind)) != NO_KIND:
            names.indices[kind_id] = index
        elif has_events and find_kind_index(names, OVERFLOW_KIND) == NO_KIND:
            names.names.append(OVERFLOW_KIND)


def merge_kind_names(sources: list[KindNames]) -> KindNames:
    """Return the kinds of all `sources`, or raise `InvalidInputError` if one shard cannot hold them."""
    merged = KindNames(unknown_until_ms=max(source.unknown_until_ms for source in sources))
    for source in sources:
        merged.names += [name for name in source.names if find_kind_index(merged, name) == NO_KIND]
        merged.indices |= {key: find_kind_index(merged, source.names[index]) for key, index in source.indices.items()}
    if len(merged.names) > max(MAX_KIND_COUNT, *(len(source.names) for source in sources)):
        raise InvalidInputError(
            f"feedback_shards cannot change, because the shards together have more than {MAX_KIND_COUNT} kinds"
        )
    return merged


def find_kind_index(names: KindNames, kind: str) -> int:
    """Return the index of the name `kind`, ignoring case, or `NO_KIND`."""
    return next((index for index, name in enumerate(names.names) if name.lower() == kind.lower()), NO_KIND)


def find_kind_indices(names: KindNames, kind_ids: IdArray, default: int = NO_KIND) -> IndexArray:
    """Return the index of each of the stored `kind_ids`, or `default` for a kind beyond the limit."""
    indices = np.full(len(kind_ids), default, np.intp)
    for kind_id, index in names.indices.items():
        indices[kind_ids == np.uint64(kind_id)] = index
    return indices


def mask_kind(names: KindNames, kind_ids: IdArray, kind: str) -> BoolArray:
    """Return whether each of the stored `kind_ids` of individual events counts toward the name `kind`."""
    indices = find_kind_indices(names, kind_ids, find_kind_index(names, OVERFLOW_KIND))
    is_match: BoolArray = (indices == find_kind_index(names, kind)) & (indices != NO_KIND)
    return is_match


def record_first_seen(
    state: KindState, kinds: IndexArray, times_ms: IntArray, is_poll: bool, watermark_ms: int
) -> None:
    """Record that `kinds` were seen at `times_ms`. A time that `watermark_ms` has reached is in effect, and stays."""
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        for first_times_ms in (state.first_seen_ms, state.first_poll_ms)[: 1 + is_poll]:
            if (stored_ms := first_times_ms.get(kind, NEVER_MS)) > watermark_ms:
                first_times_ms[kind] = min(stored_ms, int(times_ms[kinds == kind].min()))
        if state.rank_ms.get(kind, NEVER_MS) > watermark_ms:
            state.rank_ms[kind] = max(state.first_seen_ms[kind], watermark_ms + 1)


def is_tracking(state: KindState) -> bool:
    """Return whether the shard has counted polls or more than one kind."""
    return len(state.first_seen_ms) > 1 or bool(state.first_poll_ms)


def compute_activation_times(names: KindNames, state: KindState) -> IntArray:
    """Return the event time from which each series is forecast, or `NEVER_MS`. The total's is the first poll's."""
    first_poll_ms = min(state.first_poll_ms.values(), default=NEVER_MS)
    second_kind_ms = sorted([*state.first_seen_ms.values(), NEVER_MS, NEVER_MS])[1]
    first_seen_ms = [state.first_seen_ms.get(kind, NEVER_MS) for kind in range(len(names.names))]
    return np.maximum([first_poll_ms, *first_seen_ms], min(first_poll_ms, second_kind_ms))


def list_input_series(names: KindNames, state: KindState) -> list[int]:
    """Return the series of the kinds that have been counted, in the order in which they were first seen."""
    return [kind + 1 for kind in sorted(state.rank_ms, key=lambda kind: (state.rank_ms[kind], names.names[kind]))]
