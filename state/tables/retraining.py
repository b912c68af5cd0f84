"""The progress of a feedback shard's retraining, and the tables that it is building.

retraining/state   a `RetrainingState`
shadow/…           the feedback tables of the running retraining, under their usual keys
"""

from typing import Literal

import msgspec

from ..storage.namespace import NamespacedStore
from ..storage.store import StateStore, StoreReader

RebuildReason = Literal["format", "settings"]
"""What has made the derived tables unreadable: a new store format, or a changed fixed setting."""

_STATE_KEY, _SHADOW_PREFIX = b"retraining/state", b"shadow/"


class RetrainingState(msgspec.Struct):
    """Times are ingestion times in Unix milliseconds, and 0 in a replay."""

    is_requested: bool = False
    is_running: bool = False
    rebuild_reason: RebuildReason | None = None
    """If set, the shard can neither process events nor answer queries until the retraining is complete."""
    cursor: bytes = b""
    """The key of the launch index at which the next step begins."""
    loaded_effort_count: int = 0
    started_at_ms: int = 0
    stepped_at_ms: int = 0
    completed_count: int = 0
    history_as_of_ms: int = 0
    """When the latest complete retraining started. It covers every event that was ingested by then."""


def load_retraining_state(reader: StoreReader) -> RetrainingState:
    """Return the stored state, or that of a shard that was never retrained."""
    return reader.get_object(_STATE_KEY, RetrainingState) or RetrainingState()


def save_retraining_state(store: StateStore, state: RetrainingState) -> None:
    """Store `state`."""
    store.put_object(_STATE_KEY, state)


def open_shadow_store(store: StateStore) -> StateStore:
    """Return the part of `store` in which a retraining builds its tables."""
    return NamespacedStore(store, _SHADOW_PREFIX)


def request_rebuild(store: StateStore, reason: RebuildReason) -> None:
    """Make the shard rebuild its derived tables when it next opens. A running retraining is discarded.

    Commit this together with the change that is its `reason`.
    """
    previous = load_retraining_state(store)
    reason = "settings" if previous.rebuild_reason == "settings" else reason
    open_shadow_store(store).delete_prefix(b"")
    save_retraining_state(
        store, RetrainingState(is_requested=True, rebuild_reason=reason, completed_count=previous.completed_count)
    )
