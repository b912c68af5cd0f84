"""Copies what a retraining's shadow processor has derived into the live tables.

The live counts, users' statistics and sequence numbers do not depend on the order of events, so they stay. A rebuild,
whose `reason` is not None, takes the counts too, because it cannot read the old ones.
"""

import numpy as np

from ...core.arrays import BoolArray, IdArray, IntArray, StructuredArray, get_sorted_unique
from ...state.storage.namespace import replace_prefix
from ...state.tables.efforts import delete_published_forecasts, load_published_forecasts, save_published_forecasts
from ...state.tables.feedback import load_effort_headers
from ...state.tables.forecaster import ACTIVE_POOLED_MODEL_KEY, PENDING_POOLED_MODEL_KEY, TRAINING_STATE_KEY
from ...state.tables.kinds import KIND_MODEL_PREFIX
from ...state.tables.responses import add_responses, delete_responses, load_responses
from ...state.tables.retraining import RebuildReason
from .corrections import mark_pending_corrections
from .kinds.maintenance import adopt_series
from .processor import FeedbackProcessor
from .records import EffortRecords
from .repository import ModelRepository

MODEL_PREFIXES = (b"trend/", b"forecaster/", KIND_MODEL_PREFIX)
"""The tables that every retraining replaces when it completes."""
REBUILT_PREFIXES: dict[RebuildReason, tuple[bytes, ...]] = {
    "format": (b"effort/due/", b"effort/notes/"),
    "settings": (b"effort/due/", b"effort/notes/", b"kinds/due/", b"user/"),
}
"""The further tables that a rebuild replaces."""

_FEATURE_LOG_PREFIX = b"effort/notes/"


def adopt_finished_efforts(
    live: FeedbackProcessor, shadow: FeedbackProcessor, ids: IdArray, reason: RebuildReason | None
) -> None:
    """Adopt the finished efforts among `ids`. They are no input of the model any more, so they need not wait for it."""
    next_stages = load_effort_headers(shadow.store, ids)["next_stage"]
    _adopt_efforts(live, shadow, ids[next_stages > shadow.layout.timeline.horizon_count], reason)


def adopt_model(
    live: FeedbackProcessor, shadow: FeedbackProcessor, reason: RebuildReason | None, sends_updates: bool
) -> None:
    """Adopt the model, the trends and the unfinished efforts of `shadow`, which has reached the live watermark."""
    ids = np.frombuffer(b"".join(sorted(shadow.store.read_prefix(_FEATURE_LOG_PREFIX))), ">u8").astype(np.uint64)
    ids = _adopt_efforts(live, shadow, ids, reason)
    live.layout.feature_logs.save(live.store, ids, shadow.layout.feature_logs.load(shadow.store, ids))
    if reason is None:
        _copy_pooled_models(live, shadow)
    for prefix in (*MODEL_PREFIXES, *(REBUILT_PREFIXES[reason] if reason else ())):
        replace_prefix(shadow.store, live.store, prefix)
    state, shadow_state = live.state, shadow.state
    state.drift = shadow_state.drift
    if sends_updates:
        state.pending_update_ids = get_sorted_unique(np.frombuffer(state.pending_update_ids, np.uint64), ids).tobytes()
    if reason == "settings":
        state.population_statistics = shadow_state.population_statistics
        state.counters.left_out_by_settings += shadow_state.counters.left_out_by_settings
        state.counters.after_last_horizon += shadow_state.counters.after_last_horizon
    live.reload_model()
    if reason:
        live.reload_tables()


def _adopt_efforts(
    live: FeedbackProcessor, shadow: FeedbackProcessor, ids: IdArray, reason: RebuildReason | None
) -> IdArray:
    """Return the `ids` that were adopted: the others were deleted or backdated meanwhile."""
    headers, records = load_effort_headers(live.store, ids), EffortRecords(shadow.caches.efforts.load(ids))
    is_current: BoolArray = headers["is_registered"] & (headers["launch_ms"] == records.launch_ms)
    if reason is None:
        is_current &= headers["next_stage"] == records.next_stage
    ids, headers, records = ids[is_current], headers[is_current], records.compress(is_current)
    # The checkpoints of an effort that arrived late were made with a later model, or before its feedback.
    is_replaced = (records.is_trainable & ~headers["is_trainable"]) | (reason == "settings")
    old_stage_counts, stage_counts = headers["next_stage"][is_replaced], records.next_stage[is_replaced]
    _replace_checkpoints(live, shadow, ids[is_replaced], _list_stages(old_stage_counts), _list_stages(stage_counts))
    adopt_series(live.store, shadow.kinds.repository, ids, ids[is_replaced], is_rebuild=reason is not None)
    if reason is None:
        records.copy_live_fields(EffortRecords(live.caches.efforts.load(ids)))
    elif reason == "settings":
        _replace_responses(live, shadow, ids, headers, records)
    records.next_sequence, records.updated_at_ms = headers["next_sequence"], headers["updated_at_ms"]
    live.caches.efforts.save(ids, records.array)
    return ids


def _list_stages(stage_counts: np.ndarray) -> tuple[IntArray, ...]:
    return np.nonzero(np.arange(stage_counts.max(initial=0)) < stage_counts[:, None])


def _replace_checkpoints(
    live: FeedbackProcessor,
    shadow: FeedbackProcessor,
    ids: IdArray,
    old_cells: tuple[IntArray, ...],
    cells: tuple[IntArray, ...],
) -> None:
    delete_published_forecasts(live.store, ids[old_cells[0]], old_cells[1])
    efforts, stages = ids[cells[0]], cells[1]
    checkpoints = np.frombuffer(load_published_forecasts(shadow.store, efforts, stages), shadow.layout.forecast_dtype)
    save_published_forecasts(live.store, efforts, stages, checkpoints)


def _replace_responses(
    live: FeedbackProcessor, shadow: FeedbackProcessor, ids: IdArray, headers: StructuredArray, records: EffortRecords
) -> None:
    """Drop the responses that the new settings leave out, and correct the efforts whose last message is outdated."""
    is_changed = headers["stored_count"] != records.stored_count
    efforts, old_counts = ids[is_changed], headers["stored_count"][is_changed]
    _, old_responses = load_responses(live.store, efforts, old_counts)
    indices, responses = load_responses(shadow.store, efforts, records.stored_count[is_changed])
    delete_responses(live.store, efforts, old_counts)
    add_responses(live.store, efforts, np.zeros_like(old_counts), indices, responses)
    live.state.counters.counted -= len(old_responses) - len(responses)
    live.state.counters.before_launch -= int((old_responses.delay_ms < 0).sum() - (responses.delay_ms < 0).sum())
    mark_pending_corrections(live.state, ids[is_changed | (headers["next_stage"] != records.next_stage)])


def _copy_pooled_models(live: FeedbackProcessor, shadow: FeedbackProcessor) -> None:
    """The other shards' statistics are not derived from this shard's history, so they outlive its model."""
    training_state = ModelRepository(shadow.store, shadow.layout).state
    training_state.pending_pooled_times_ms = ModelRepository(live.store, live.layout).state.pending_pooled_times_ms
    shadow.store.put_object(TRAINING_STATE_KEY, training_state)
    pending_keys = [PENDING_POOLED_MODEL_KEY % time_ms for time_ms in training_state.pending_pooled_times_ms]
    for key in (ACTIVE_POOLED_MODEL_KEY, *pending_keys):
        if model := live.store.get(key):
            shadow.store.put(key, model)
