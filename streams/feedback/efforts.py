"""Processes effort events: stores their metadata, registers them, and extracts their features."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from ...core.arrays import IdArray
from ...core.ids import hash_name, hash_names
from ...models.feedback.features import FeatureLogs
from ...models.feedback.hashing import FeatureHashes, hash_features
from ...models.text.features import TEXT_FLAGS, extract_text_features
from ...models.text.tokens import tokenize
from ...models.text.word_lists import WordLists
from ...state.storage.store import StateStore
from ...state.tables.efforts import EffortMetadata, EffortVersion, delete_metadata, load_metadata, save_metadata
from ...state.tables.feedback import FeedbackCounters, compute_category_id
from ..config.feedback import FeedbackSettings
from .batch import EffortBatch
from .layout import FeedbackLayout

_MAX_HASHED_CHARACTERS = 600
_STEM_LENGTH, _MAX_PREFIX_LENGTH = 4, 30


class EffortChanges(NamedTuple):
    """The efforts whose launch version is new or has been replaced."""

    ids: IdArray
    versions: list[EffortVersion]
    backdated_ids: IdArray
    """Those of `ids` whose launch time has moved earlier."""

    @property
    def complete_ids(self) -> IdArray:
        """Those of `ids` that are not `incomplete`."""
        return self.ids.compress([not version.incomplete for version in self.versions])


def get_word_lists(settings: FeedbackSettings) -> WordLists:
    """Return the custom word lists of `settings`."""
    return WordLists(settings.positive_words, settings.negative_words, settings.characteristic_words)


def upsert_efforts(store: StateStore, events: pl.DataFrame, counters: FeedbackCounters) -> EffortChanges:
    """Merge the effort `events`, in order of arrival, into the stored metadata, and count them in `counters`."""
    if not events.height:
        return EffortChanges(np.empty(0, np.uint64), [], np.empty(0, np.uint64))
    ids = hash_names(events["effort_id"])
    stored = dict(zip(ids.tolist(), load_metadata(store, ids), strict=True))
    merged: dict[int, EffortMetadata] = {}
    rows = events["effort_id", *EffortVersion.__struct_fields__].rows()
    for effort, (effort_id, *fields) in zip(ids.tolist(), rows, strict=True):
        previous, version = merged.get(effort) or stored[effort], EffortVersion(*fields)
        merged[effort] = _add_version(previous, version) if previous else EffortMetadata(effort_id, version)
    new_count = list(stored.values()).count(None)
    counters.efforts += new_count
    counters.efforts_sent_again += events.height - new_count
    launch_versions, backdated_ids = {}, []
    for effort, metadata in merged.items():
        if previous := stored[effort]:
            delete_metadata(store, effort, previous)
            if metadata.first.ts < previous.first.ts:
                backdated_ids.append(effort)
        save_metadata(store, effort, metadata)
        if not previous or metadata.first != previous.first:
            launch_versions[effort] = metadata.first
    return EffortChanges(
        np.array(list(launch_versions), np.uint64), list(launch_versions.values()), np.array(backdated_ids, np.uint64)
    )


def register_efforts(batch: EffortBatch, changes: EffortChanges, settings: FeedbackSettings) -> None:
    """Initialise the records of `changes`. After an effort's first checkpoint, only its launch time can change."""
    records, indices = batch.records, batch.find_indices(changes.ids)
    launches_ms = np.array([version.ts for version in changes.versions])
    is_complete = np.array([not version.incomplete for version in changes.versions])
    is_on_time = launches_ms + batch.timeline.stage_ages_ms[1] > batch.state.watermark_ms
    records.register_launches(indices, launches_ms, is_complete, is_on_time)
    is_unlaunched = records.next_stage[indices] == 0
    if versions := [version for version, selected in zip(changes.versions, is_unlaunched, strict=True) if selected]:
        indices = indices[is_unlaunched]
        brands = [hash_name(version.brand_id) for version in versions]
        records.set_trend_ids(indices, brands, [compute_category_id(version.category) for version in versions])
        feature_logs = create_feature_logs(versions, batch.layout, settings)
        batch.layout.feature_logs.save(batch.store, batch.ids[indices], feature_logs)


def create_feature_logs(
    versions: list[EffortVersion], layout: FeedbackLayout, settings: FeedbackSettings
) -> FeatureLogs:
    """Return a feature log for each of `versions`, with its description and no checkpoints."""
    feature_logs, timezones = layout.feature_logs.create(len(versions)), settings.timezones_by_brand
    local_times = [
        datetime.fromtimestamp(version.ts // 1000, ZoneInfo(timezones.get(version.brand_id, timezones["*"])))
        for version in versions
    ]
    feature_logs.local_hour = [time.hour + time.minute / 60 for time in local_times]
    feature_logs.weekday = [time.weekday() for time in local_times]
    feature_logs.fan_count = [max(version.fans or 0, 0) for version in versions]
    texts = pl.Series([version.text for version in versions], dtype=pl.String)
    feature_logs.feature_hashes = _hash_efforts(versions, local_times, texts)
    if texts.count():
        features = extract_text_features(texts, get_word_lists(settings))
        flags = [features[flag].to_numpy() for flag in TEXT_FLAGS]
        scores = np.log1p(features["positive", "negative", "characteristic"].to_numpy()) / 2
        lengths = np.log1p([len(version.text or "") for version in versions]) / 2
        feature_logs.text_features = np.column_stack([*flags, scores, lengths])
    return feature_logs


def _add_version(metadata: EffortMetadata, version: EffortVersion) -> EffortMetadata:
    """Each field keeps the value of the latest version that sets it. Of equal times, the last to arrive is later."""
    first, latest = metadata.first, metadata.latest
    if version.ts == first.ts:
        return msgspec.structs.replace(metadata, first=first.merge_description(version))
    if version.ts < first.ts:
        first, version = version, first
    if latest:
        older, newer = (version, latest) if version.ts < latest.ts else (latest, version)
        version = msgspec.structs.replace(older.merge_description(newer), ts=newer.ts)
    return msgspec.structs.replace(metadata, first=first, latest=version)


def _hash_efforts(versions: list[EffortVersion], local_times: list[datetime], texts: pl.Series) -> FeatureHashes:
    feature_names = map(_format_categorical_features, versions, local_times, strict=True)
    categorical_ids = hash_names(pl.Series([name for names in feature_names for name in names], dtype=pl.String))
    brands = np.array([hash_name(version.brand_id) for version in versions], np.uint64)
    tokens = tokenize(texts.str.slice(0, _MAX_HASHED_CHARACTERS))
    word_ids, stem_ids = hash_names(tokens["token"]), hash_names(tokens["token"].str.slice(0, _STEM_LENGTH))
    word_rows = tokens["row"].to_numpy().astype(np.int64)
    return hash_features(categorical_ids.reshape(len(versions), -1), brands, word_rows, word_ids, stem_ids)


def _format_categorical_features(version: EffortVersion, local_time: datetime) -> list[str | None]:
    """The hashes of these strings index the stored weights, so changing any character discards what was learned.

    `add_experience_features` pairs the first three with the brand's number of efforts. None is an absent feature.
    """
    brand, category, kind, text = version.brand_id, version.category, version.kind, version.text or ""
    period, weekday = local_time.hour // 3, local_time.weekday()
    prefix = text[:_MAX_PREFIX_LENGTH].split(maxsplit=1)
    first_word = prefix[0].lower() if prefix else ""
    text_features = [
        f"length {len(text).bit_length()} of {kind}",
        f"case {text[:1].isupper()} {first_word[-1:].isalnum()}",
        f"length {(len(text) ** 2).bit_length()}",
        f"first word {first_word}",
        f"first word {first_word} of {kind}",
    ]
    return [
        f"kind {kind}",
        *(name if text else None for name in text_features),
        f"brand {brand}",
        f"kind {kind} of {brand}",
        f"kind {kind} in {category}",
        f"size {(version.fans or 0).bit_length() // 2} in {category}",
        f"hour {local_time.hour}",
        f"weekday {weekday}",
        f"period {period // 2} on {weekday}",
        f"period {period} of {brand}",
        f"weekday {weekday} of {brand}",
        f"period {period} on {weekday} of {brand}",
    ]
