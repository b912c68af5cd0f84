"""What a feedback shard knows about the feedback that has not arrived yet.

feedback/nowcast   a `NowcastState`
"""

import msgspec

from ..storage.store import StateStore, StoreReader

_STATE_KEY = b"feedback/nowcast"


class NowcastState(msgspec.Struct):
    """The times of the latest batch, and statistics of the recent feedback. Times are Unix milliseconds."""

    ingestion_time_ms: int | None = None
    hold_ms: int = 0
    lag_histogram: list[float] = []
    """For how long the deliveries of its effort's feedback missed each response, or 0 if none did."""
    observed_at_ms: int = 0
    """When the statistics last changed."""
    responder_sums: list[float] = []
    """The decayed sums of the responder features of stored responses, then their number, if they have a user."""


def load_nowcast_state(reader: StoreReader) -> NowcastState:
    """Return the stored state, or that of an empty shard."""
    return reader.get_object(_STATE_KEY, NowcastState) or NowcastState()


def save_nowcast_state(store: StateStore, state: NowcastState) -> None:
    """Store `state`."""
    store.put_object(_STATE_KEY, state)
