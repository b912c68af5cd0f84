"""Changes the fixed settings of stored shards. The feedback shards then rebuild their model from their history."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ...core.errors import ChangedSettingError
from ...core.time import MIN_TIMESTAMP_MS
from ...state.storage.store import StateStore
from ...state.tables.efforts import load_metadata, save_metadata, scan_effort_ids
from ...state.tables.feedback import FeedbackShardState, load_feedback_state
from ...state.tables.retraining import request_rebuild
from ...state.tables.shard import load_settings, save_settings
from ..config.feedback import FeedbackSettings
from ..config.settings import FIXED_SETTING_NAMES, Settings, create_settings
from ..feedback.layout import load_feedback_settings
from ..feedback.retraining import finish_rebuild
from ..schema.rows import Stream

_NEVER_MS = 2**62


class _Limitation(msgspec.Struct):
    """Why the history cannot support a change of `setting`. Efforts launched before `cutoff_ms` lack feedback."""

    setting: str
    reason: str
    cutoff_ms: int = MIN_TIMESTAMP_MS


def merge_stored_settings(stored_values: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Return the settings of `overrides`, in which an unnamed fixed setting keeps its entry of `stored_values`."""
    fixed_values = {name: stored_values[name] for name in FIXED_SETTING_NAMES if name in stored_values}
    return create_settings(**{**fixed_values, **overrides})


def describe_changes(stored_values: Mapping[str, Any], settings: Settings) -> list[str]:
    """Return a line for each fixed setting whose value in `settings` differs from `stored_values`."""
    values = settings.get_model_settings()
    return [
        f"{name}: {stored_values[name]} -> {values[name]}"
        for name in FIXED_SETTING_NAMES
        if stored_values.get(name, values[name]) != values[name]
    ]


def change_fixed_settings(stores: Mapping[Stream, Sequence[StateStore]], settings: Settings, *, force: bool) -> None:
    """Give all `stores` the fixed settings of `settings`. After an interruption, the same call completes the change.

    Raise `ChangedSettingError`, before any write, if the history lacks what a new value needs. With `force`, such a
    value applies to later events only, and the efforts that lack feedback under it are marked incomplete.
    """
    limitations = [
        limitation
        for store in stores["feedback"]
        for limitation in _find_limitations(load_feedback_state(store), load_feedback_settings(store), settings)
    ]
    if not force and (reasons := {item.setting: item.reason for item in limitations}):
        causes = "; ".join(f"{setting} cannot change, because {reason}" for setting, reason in reasons.items())
        raise ChangedSettingError(f"{causes}. With --force, the change applies to later events only")
    for store in stores["feedback"]:
        if describe_changes(load_settings(store), settings):
            _mark_incomplete(store, max((item.cutoff_ms for item in limitations), default=MIN_TIMESTAMP_MS))
            request_rebuild(store, "settings")
            save_settings(store, settings.get_model_settings())
            store.commit()
        finish_rebuild(store)
    fixed_values = {name: settings.get_model_settings()[name] for name in FIXED_SETTING_NAMES}
    for store in (*stores["visits"], *stores["clicks"]):
        save_settings(store, load_settings(store) | fixed_values)
        store.commit()


def _find_limitations(state: FeedbackShardState, old: FeedbackSettings, new: FeedbackSettings) -> Iterator[_Limitation]:
    counters = state.counters
    if new.horizons_s[-1] > old.horizons_s[-1] and counters.after_last_horizon:
        reason = f"feedback later than {old.horizons[-1]} after its effort was not stored"
        yield _Limitation("horizons", reason, state.watermark_ms - old.horizons_s[-1] * 1000)
    old_kinds, new_kinds = ({kind.lower() for kind in settings.feedback_kinds} for settings in (old, new))
    if counters.left_out_by_settings:
        if old_kinds and not (new_kinds and new_kinds <= old_kinds):
            yield _Limitation("feedback_kinds", "the feedback of other kinds was not stored", _NEVER_MS)
        if new.own_replies and not old.own_replies:
            yield _Limitation("own_replies", "the brands' own replies were not stored", _NEVER_MS)
    if state.has_unknown_kinds and new_kinds and not (old_kinds and old_kinds <= new_kinds):
        yield _Limitation("feedback_kinds", "release 0.1.0 stored feedback without its kind", _NEVER_MS)
    for name in ("positive_words", "negative_words"):
        if set(getattr(old, name)) != set(getattr(new, name)) and (counters.counted or counters.waiting_for_effort):
            yield _Limitation(name, "only the sentiment of feedback is stored, and not its text")


def _mark_incomplete(store: StateStore, cutoff_ms: int) -> None:
    """Exclude the efforts launched before `cutoff_ms` from learning and scoring."""
    efforts = np.fromiter(scan_effort_ids(store), np.uint64)
    for effort, metadata in zip(efforts.tolist(), load_metadata(store, efforts), strict=True):
        if metadata and metadata.first.ts < cutoff_ms:
            first = msgspec.structs.replace(metadata.first, incomplete=True)
            save_metadata(store, effort, msgspec.structs.replace(metadata, first=first))
