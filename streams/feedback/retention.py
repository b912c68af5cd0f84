"""Deletes from the feedback tables: expired state, and the data of an erased user."""

from collections.abc import Callable, Iterator

import numpy as np

from ...core.arrays import BoolArray, IdArray, IntArray
from ...core.records import RecordArray
from ...state.storage.store import StateStore
from ...state.tables.alerts import delete_alerts
from ...state.tables.efforts import delete_metadata, delete_published_forecasts, load_metadata
from ...state.tables.feedback import GLOBAL_TREND_ID, FeedbackShardState
from ...state.tables.reactions import USER_REACTIONS, UserReactions
from ...state.tables.responses import (
    ResponseRecords,
    add_responses,
    anonymize_records,
    delete_responses,
    find_efforts_by_responder,
    load_responses,
)
from ...state.tables.tombstones import delete_tombstones
from .kinds.maintenance import delete_inactive_trends, delete_series
from .layout import FeedbackLayout, TypedTable
from .orphans import anonymize_orphans
from .records import EffortRecords

_USERS = TypedTable(USER_REACTIONS, UserReactions)


def delete_expired_state(store: StateStore, layout: FeedbackLayout, cutoff_ms: int) -> None:
    """Delete the efforts that finished before `cutoff_ms`, and the users and brands inactive since their launch."""
    launch_cutoff_ms, deleted_count = cutoff_ms - layout.timeline.lifetime_ms, 0

    def mask_expired(efforts: EffortRecords) -> BoolArray:
        return (efforts.launch_ms < launch_cutoff_ms) & (efforts.next_stage > layout.timeline.horizon_count)

    for ids, efforts in _scan_matching(store, layout.efforts, mask_expired):
        delete_efforts(store, layout, ids, efforts.stored_count)
        delete_tombstones(store, ids)
        deleted_count += len(ids)
    if deleted_count:  # otherwise defer the long scan of the user table
        for ids, _ in _scan_matching(store, _USERS, lambda users: users.last_reaction_ms < launch_cutoff_ms):
            _USERS.delete(store, ids)
        for ids, _ in _scan_matching(store, layout.trends, lambda trends: trends.last_launch_ms < launch_cutoff_ms):
            layout.trends.delete(store, ids[ids != GLOBAL_TREND_ID])
        delete_inactive_trends(store, layout, launch_cutoff_ms)


def erase_user_data(store: StateStore, layout: FeedbackLayout, state: FeedbackShardState, user: int) -> None:
    """Delete the statistics of the stored id `user`. That user's feedback still counts, as anonymous feedback."""
    user_ids = np.array([user], np.uint64)
    user_statistics = _USERS.load(store, user_ids).statistics[0]
    state.population_statistics = tuple((state.population_statistics - user_statistics).tolist())
    _USERS.delete(store, user_ids)
    anonymize_orphans(store, user)
    for ids, records in layout.efforts.scan(store):
        if len(matches := find_efforts_by_responder(store, ids, records.stored_count, user)):
            efforts, response_counts = ids[matches], records.stored_count[matches]
            indices, responses = load_responses(store, efforts, response_counts)
            delete_responses(store, efforts, response_counts)
            anonymized = ResponseRecords(anonymize_records(responses.array, user))
            add_responses(store, efforts, np.zeros_like(response_counts), indices, anonymized)


def _scan_matching[R: RecordArray](
    store: StateStore, table: TypedTable[R], predicate: Callable[[R], BoolArray]
) -> Iterator[tuple[IdArray, R]]:
    """A scan sees only committed writes, so each match is read again and retested."""
    for scanned_ids, scanned_records in table.scan(store):
        ids = scanned_ids[predicate(scanned_records)]
        records = table.load(store, ids)
        mask = predicate(records)
        yield ids[mask], records.compress(mask)


def delete_efforts(store: StateStore, layout: FeedbackLayout, ids: IdArray, response_counts: IntArray) -> None:
    """Delete the metadata, checkpoints, responses, polls, alerts and records of the efforts `ids`."""
    for effort, metadata in zip(ids.tolist(), load_metadata(store, ids), strict=True):
        assert metadata, f"effort {effort} has a record but no metadata"
        delete_metadata(store, effort, metadata)
    stages = np.arange(layout.timeline.horizon_count + 1)
    delete_published_forecasts(store, ids.repeat(len(stages)), np.tile(stages, len(ids)))
    delete_responses(store, ids, response_counts)
    delete_series(store, layout, ids)
    delete_alerts(store, ids)
    layout.efforts.delete(store, ids)
