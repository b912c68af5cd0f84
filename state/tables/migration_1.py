"""The migration of a store from format 1 to format 2.

It converts the history, and requests a rebuild of the tables that are derived from it. So a change to the effort
records after their header, the feature logs, the trends or the model needs no code here.
"""

from itertools import batched

import numpy as np

from ..storage.store import StateStore
from .deduplication import mark_unscoped_event_ids
from .efforts import load_metadata, save_metadata, scan_effort_ids
from .feedback import FEEDBACK_BUFFER, FEEDBACK_DTYPE, load_feedback_state, save_feedback_state
from .orphans import replace_orphans, scan_orphans
from .responses import RESPONSE_DTYPE, RESPONSE_PREFIX, UNKNOWN_KIND
from .retraining import request_rebuild

_OLD_RESPONSE_PREFIX = b"response/"
_OLD_RESPONSE_DTYPE = np.dtype([("user", "<u8"), ("delay_ms", "<i8"), ("sentiment", "i1")])
_OLD_FEEDBACK_DTYPE = np.dtype(
    [("due_ms", "<i8"), ("effort", "<u8"), ("user", "<u8"), ("event_time_ms", "<i8"), ("sentiment", "i1")]
)
_BATCH_SIZE = 20_000


def migrate_from_format_1(store: StateStore) -> None:
    """Convert `store`. Only keys that format 1 ignores are committed early, so an interrupted run can be repeated."""
    state = load_feedback_state(store)
    if not (state.counters.efforts or state.counters.waiting_for_effort):
        return
    _copy_responses(store)
    for efforts in batched(scan_effort_ids(store), _BATCH_SIZE, strict=False):
        for effort, metadata in zip(efforts, load_metadata(store, np.array(efforts, np.uint64)), strict=True):
            assert metadata, f"effort {effort} was scanned but has no metadata"
            save_metadata(store, effort, metadata)  # adds it to the launch index
        store.commit()

    store.delete_prefix(_OLD_RESPONSE_PREFIX)
    buffer_prefix = FEEDBACK_BUFFER.encode() + b"/"
    for key, value in store.scan(buffer_prefix):
        store.put(buffer_prefix + key, _widen_records(value, _OLD_FEEDBACK_DTYPE, FEEDBACK_DTYPE))
    for key, group in scan_orphans(store):
        group.rows = _widen_records(group.rows, _OLD_FEEDBACK_DTYPE, FEEDBACK_DTYPE)
        replace_orphans(store, key, group)
    mark_unscoped_event_ids(store)
    state.has_unknown_kinds = True
    save_feedback_state(store, state)
    request_rebuild(store, "format")


def _copy_responses(store: StateStore) -> None:
    store.delete_prefix(RESPONSE_PREFIX)
    for pages in batched(store.scan(_OLD_RESPONSE_PREFIX), _BATCH_SIZE, strict=False):
        for key, value in pages:
            store.put(RESPONSE_PREFIX + key, _widen_records(value, _OLD_RESPONSE_DTYPE, RESPONSE_DTYPE))
        store.commit()


def _widen_records(content: bytes, old_dtype: np.dtype[np.void], dtype: np.dtype[np.void]) -> bytes:
    old_records = np.frombuffer(content, old_dtype)
    records = np.zeros(len(old_records), dtype)
    records[list(old_dtype.names or ())] = old_records
    records["kind"] = UNKNOWN_KIND
    return records.tobytes()
