"""The processors of the visits and clicks streams, and their retention."""

from typing import override

import numpy as np
import polars as pl

from ...core.arrays import Int32Array
from ...core.ids import hash_names
from ...core.records import build_records
from ...core.serialization import deserialize, serialize
from ...core.time import HOUR_MS
from ...state.structures.runs import ALL_HOURS, HourRange
from ...state.tables.ad_texts import AD_TEXTS, TEXT_CATEGORIES_KEY, TEXT_LABELS, add_ad_texts
from ...state.tables.aliases import add_aliases, add_pending_erasures, erase_aliases
from ...state.tables.clicks import (
    AD_SET_FIELDS,
    AD_SET_NAMES,
    CLICKER_NAMES,
    CLICKS,
    MODEL_KEY,
    OUTLIERS_KEY,
    UTILITY_KEY,
    erase_clicks,
)
from ...state.tables.ties import UNDATED_HOUR, add_ties, compact_ties, erase_ties
from ...state.tables.visits import (
    NETWORK_NAMES,
    VISITOR_NAMES,
    VISITS_BY_PAGE,
    VISITS_BY_USER,
    add_visits,
    erase_visits,
)
from ..config.networks import NetworkSettings
from ..processing.processor import Processor, ProcessorOutput, TimeContext
from ..schema.utility import Utility
from .hours import HOURS_PER_DAY

_EMPTY_OUTPUT = ProcessorOutput()
_NO_EXPIRY_HOUR = ALL_HOURS[1] - 1  # ties and aliases never expire, so their names must not either


class VisitsProcessor(Processor[NetworkSettings]):
    """Stores visits, declared ties (rows with a `peer_id`) and aliases (rows with a `previous_id`)."""

    @override
    def process_batch(self, rows: pl.DataFrame, time: TimeContext) -> ProcessorOutput:
        tie_count = rows["peer_id"].count()
        if tie_count:
            self._add_ties(rows.filter(rows["peer_id"].is_not_null()))
        if visit_count := rows["page"].count():
            self._add_visits(rows if visit_count == rows.height else rows.filter(rows["page"].is_not_null()))
        if rows["previous_id"].count():
            self._add_aliases(rows.drop_nulls("previous_id"))
        return _EMPTY_OUTPUT

    @override
    def apply_retention(self, watermark_ms: int) -> None:
        expired_ranges = get_expired_hours(watermark_ms, self.settings)
        for hours in expired_ranges:
            VISITS_BY_PAGE.delete_hours(self.store, hours)
            VISITS_BY_USER.delete_hours(self.store, hours)
        oldest_range = expired_ranges[0]
        VISITOR_NAMES.delete_hours(self.store, oldest_range)
        NETWORK_NAMES.delete_hours(self.store, oldest_range)
        compact_ties(self.store, oldest_range[1])

    @override
    def erase_user(self, user: int) -> None:
        erase_visits(self.store, user)
        erase_ties(self.store, user)
        erase_aliases(self.store, user)

    def _add_aliases(self, rows: pl.DataFrame) -> None:
        add_pending_erasures(self.store, hash_names(rows.filter(weight=0)["previous_id"]))  # see `drop_erased_rows`
        if (links := rows.filter(pl.col("user_id") != pl.col("previous_id"))).height:
            name_hours = np.full(links.height, _NO_EXPIRY_HOUR, np.int32)
            users = VISITOR_NAMES.encode_names(self.store, links["user_id"], name_hours)
            add_aliases(self.store, users, hash_names(links["previous_id"]))

    def _add_visits(self, rows: pl.DataFrame) -> None:
        hours = to_epoch_hours(rows["ts"])
        users = VISITOR_NAMES.encode_names(self.store, rows["user_id"], hours)
        networks = NETWORK_NAMES.encode_names(self.store, rows["network"], hours)
        add_visits(self.store, users, networks, hash_names(rows["page"]), hours)

    def _add_ties(self, rows: pl.DataFrame) -> None:
        name_hours = np.full(rows.height, _NO_EXPIRY_HOUR, np.int32)
        users = VISITOR_NAMES.encode_names(self.store, rows["user_id"], name_hours)
        peers = VISITOR_NAMES.encode_names(self.store, rows["peer_id"], name_hours)
        networks = NETWORK_NAMES.encode_names(self.store, rows["network"], name_hours)
        add_ties(self.store, users, peers, networks, rows["weight"].fill_null(1).to_numpy(), to_epoch_hours(rows["ts"]))


class ClicksProcessor(Processor[NetworkSettings]):
    """Stores each user's clicks, and the latest fit."""

    @override
    def process_batch(self, rows: pl.DataFrame, time: TimeContext) -> ProcessorOutput:
        if rows.is_empty():
            return _EMPTY_OUTPUT
        hours = to_epoch_hours(rows["ts"])
        users = CLICKER_NAMES.encode_names(self.store, rows["user_id"], hours)
        ad_set_ids = {
            ad_set: AD_SET_NAMES.encode_names(self.store, rows[field], hours) for ad_set, field in AD_SET_FIELDS.items()
        }
        if rows["ad_text"].count():
            ad_set_ids["category"] = add_ad_texts(self.store, rows["ad_text"], ad_set_ids["category"], hours)
        CLICKS.append(self.store, build_records(CLICKS.dtype, key=users, hour=hours, **ad_set_ids))
        return _EMPTY_OUTPUT

    @override
    def apply_retention(self, watermark_ms: int) -> None:
        expired_ranges = get_expired_hours(watermark_ms, self.settings)
        for hours in expired_ranges:
            CLICKS.delete_hours(self.store, hours)
        CLICKER_NAMES.delete_hours(self.store, expired_ranges[0])
        for table in (AD_SET_NAMES, AD_TEXTS, TEXT_LABELS):
            table.delete_hours(self.store, expired_ranges[0])

    @override
    def erase_user(self, user: int) -> None:
        erase_clicks(self.store, user)

    @override
    def apply_model_update(self, model: bytes) -> None:
        utility = deserialize(model, Utility)
        if texts := utility.text_categories:
            self.store.put_object(TEXT_CATEGORIES_KEY, texts.assignments)
            texts.assignments = None
        else:
            self.store.delete(TEXT_CATEGORIES_KEY)
        self.store.put(UTILITY_KEY, serialize(utility) if texts else model)
        self.store.put_object(MODEL_KEY, utility.model)
        self.store.put_object(OUTLIERS_KEY, utility.time_outliers)


def to_epoch_hours(timestamps_ms: pl.Series) -> Int32Array:
    """Convert `timestamps_ms` to epoch hours. A null becomes `UNDATED_HOUR`."""
    if timestamps_ms.has_nulls():
        timestamps_ms = timestamps_ms.fill_null(UNDATED_HOUR * HOUR_MS)
    return np.asarray(timestamps_ms.to_numpy() // HOUR_MS, np.int32)


def get_expired_hours(watermark_ms: int, settings: NetworkSettings) -> list[HourRange]:
    """Return the hour ranges that no fit needs at `watermark_ms`.

    The first range holds the oldest hours. With fixed periods, a second one runs from their end to the cutoff.
    """
    retention_hours = sum(settings.period_hours) + HOURS_PER_DAY * settings.spare_days
    cutoff = max(watermark_ms // HOUR_MS - retention_hours, ALL_HOURS[0])
    if not (boundaries := settings.period_boundaries):
        return [(ALL_HOURS[0], cutoff)]
    expired_ranges = [(ALL_HOURS[0], min(boundaries[0], cutoff))]
    if boundaries[-1] < cutoff:
        expired_ranges.append((boundaries[-1], cutoff))
    return expired_ranges
