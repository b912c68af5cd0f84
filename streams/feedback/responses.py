"""Processes feedback events in two phases.

A response is counted on arrival, so that a live update can include it immediately. It is stored when the watermark
reaches it, and only then compared with its user's history, which must not contain any later event.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...core.arrays import BoolArray, IdArray, IntArray, find_run_starts
from ...core.ids import NULL_ID, hash_name, hash_names
from ...core.records import concatenate_records
from ...models.feedback.aggregates import compute_responder_features
from ...models.feedback.gamma import GammaStatistics, compute_gamma_statistics, compute_response_curves
from ...models.text.sentiment import classify_valence, compute_valence
from ...state.tables.feedback import FEEDBACK_DTYPE, FeedbackRecords
from ...state.tables.reactions import UserReactions
from ...state.tables.responses import (
    HAS_NEGATIVE_WORD,
    HAS_POSITIVE_WORD,
    HAS_WORD_FLAGS,
    NO_TEXT,
    RESPONSE_DTYPE,
    UNKNOWN_KIND,
    ResponseRecords,
    add_responses,
    delete_responses,
    load_responses,
    mask_stored_responses,
)
from ..config.feedback import FeedbackSettings
from .batch import EffortBatch
from .efforts import get_word_lists

_RESPONSE_FIELDS = ("user", "sentiment", "kind", "event_key", "word_flags")
_NO_DELAY = np.iinfo(np.int64).max  # the previous delay of a user who has not responded to the effort before


class _FirstResponses(NamedTuple):
    """The earliest response of each identified user to each effort."""

    pair_ids: IdArray
    effort_indices: IntArray
    users: IdArray
    delays_ms: IntArray


def encode_kinds(kinds: pl.Series) -> IdArray:
    """Return the stored id of each of `kinds`, ignoring case, and `NULL_ID` for a null."""
    if not kinds.count():
        return np.full(len(kinds), NULL_ID, np.uint64)
    names = kinds.to_list()  # a Polars expression would take longer to plan than a live block takes to map
    ids = {name: hash_name(name.lower()) if name else NULL_ID for name in set(names)}
    return np.fromiter(map(ids.__getitem__, names), np.uint64, len(names))


def mask_included_kinds(kinds: IdArray, settings: FeedbackSettings) -> BoolArray:
    """Return whether each of the stored ids `kinds` is in `settings.feedback_kinds`. If that is empty, all are."""
    if not settings.feedback_kinds:
        return np.ones(len(kinds), bool)
    return np.isin(kinds, np.append(encode_kinds(pl.Series(settings.feedback_kinds)), np.uint64(UNKNOWN_KIND)))


def filter_feedback_kinds(events: pl.DataFrame, settings: FeedbackSettings) -> pl.DataFrame:
    """Return the `events` whose kind is in `settings.feedback_kinds`, or all if that is empty."""
    if not settings.feedback_kinds:
        return events
    return events.filter(mask_included_kinds(encode_kinds(events["kind"]), settings))


def encode_feedback(events: pl.DataFrame, settings: FeedbackSettings) -> FeedbackRecords:
    """Convert feedback `events` to records, with features in place of text. `count_feedback` sets `due_ms`."""
    feedback = FeedbackRecords(np.zeros(events.height, FEEDBACK_DTYPE))
    if events.height:
        feedback.effort, feedback.user = hash_names(events["effort_id"]), hash_names(events["user_id"])
        feedback.event_time_ms, feedback.kind = events["ts"].to_numpy(), encode_kinds(events["kind"])
        if events["event_id"].count():
            feedback.event_key = hash_names(events["event_id"])
        valence, has_text = (
            compute_valence(events["text"], get_word_lists(settings)),
            events["text"].is_not_null().to_numpy(),
        )
        feedback.sentiment = np.where(has_text, classify_valence(valence), NO_TEXT)
        word_flags = (valence.positive > 0) * HAS_POSITIVE_WORD | (valence.negative > 0) * HAS_NEGATIVE_WORD
        feedback.word_flags = has_text * HAS_WORD_FLAGS | word_flags
    return feedback


def concatenate_feedback(*parts: FeedbackRecords) -> FeedbackRecords:
    """Return a copy of all `parts`, in order."""
    return FeedbackRecords(concatenate_records(*(part.array for part in parts)))


def convert_to_feedback(responses: ResponseRecords, efforts: IdArray, launches_ms: IntArray) -> FeedbackRecords:
    """Return stored `responses` as feedback on their entry of `efforts`, which was launched at `launches_ms`."""
    feedback = FeedbackRecords(np.zeros(len(responses), FEEDBACK_DTYPE))
    feedback.effort, feedback.event_time_ms = efforts, launches_ms + responses.delay_ms
    feedback.due_ms = np.maximum(feedback.event_time_ms, launches_ms)
    for name in _RESPONSE_FIELDS:
        feedback.array[name] = responses.array[name]
    return feedback


def drop_stored_feedback(batch: EffortBatch, feedback: FeedbackRecords) -> FeedbackRecords:
    """Return the `feedback` that the response table does not hold yet. Only feedback behind the watermark can be."""
    rows = np.flatnonzero((feedback.event_time_ms <= batch.state.watermark_ms) & (feedback.event_key != NULL_ID))
    if not len(rows):
        return feedback
    indices, is_new = batch.find_indices(feedback.effort[rows]), np.ones(len(feedback), bool)
    responses = _convert_to_responses(feedback.take(rows), batch.records.launch_ms[indices])
    is_new[rows] = ~mask_stored_responses(batch.store, batch.ids, batch.records.stored_count, indices, responses)
    batch.state.counters.sent_again += int((~is_new).sum())
    return feedback.compress(is_new)


def count_feedback(batch: EffortBatch, feedback: FeedbackRecords, settings: FeedbackSettings) -> FeedbackRecords:
    """Add `feedback` on registered efforts to their aggregates, and return the records that were counted."""
    counters, indices = batch.state.counters, batch.find_indices(feedback.effort)
    launches_ms = batch.records.launch_ms[indices]
    is_included = settings.own_replies | (feedback.user != batch.records.brand[indices])
    is_included &= mask_included_kinds(feedback.kind, settings)
    is_counted = is_included & (feedback.event_time_ms - launches_ms <= batch.timeline.lifetime_ms)
    counters.left_out_by_settings += int((~is_included).sum())
    counters.after_last_horizon += int((is_included & ~is_counted).sum())
    counted, indices, launches_ms = feedback.compress(is_counted), indices[is_counted], launches_ms[is_counted]
    counters.counted += len(counted)
    counters.before_launch += int((counted.event_time_ms < launches_ms).sum())
    counted.due_ms = np.maximum(counted.event_time_ms, launches_ms)
    add_to_counts(batch, indices, counted)
    return counted


def add_to_counts(batch: EffortBatch, indices: IntArray, feedback: FeedbackRecords) -> None:
    """Add each record of `feedback`, whose `due_ms` is set, to the counts of the effort at its entry of `indices`."""
    ages_ms = feedback.due_ms - batch.records.launch_ms[indices]
    batch.records.add_responses(indices, ages_ms, feedback.sentiment, feedback.user == NULL_ID, batch.timeline)


def subtract_from_counters(batch: EffortBatch, feedback: FeedbackRecords) -> None:
    """Undo what `count_feedback` added to the shard's counters for `feedback`."""
    launches_ms = batch.records.launch_ms[batch.find_indices(feedback.effort)]
    batch.state.counters.counted -= len(feedback)
    batch.state.counters.before_launch -= int((feedback.event_time_ms < launches_ms).sum())


def store_responses(batch: EffortBatch, feedback: FeedbackRecords) -> None:
    """Store counted `feedback`, and add each user's first response to an effort to that user's statistics."""
    if not len(feedback):
        return
    records, indices = batch.records, batch.find_indices(feedback.effort)
    responses = _convert_to_responses(feedback, records.launch_ms[indices])
    old_indices, old_responses = add_responses(batch.store, batch.ids, records.stored_count, indices, responses)
    records.record_stored_responses(indices)

    pair_ids, indices, users, delays_ms = _find_first_responses(batch, indices, responses)
    if not len(pair_ids):
        return
    old_pair_ids = _compute_pair_ids(batch.ids[old_indices], old_responses.user)
    previous_delays_ms = _find_previous_delays(pair_ids, old_pair_ids, old_responses.delay_ms)
    earlier = np.flatnonzero(delays_ms < previous_delays_ms)
    times_ms = records.launch_ms[indices[earlier]] + np.maximum(delays_ms[earlier], 0)
    earlier = earlier[times_ms.argsort(kind="stable")]
    if len(earlier):
        _record_reactions(batch, indices[earlier], users[earlier], delays_ms[earlier], previous_delays_ms[earlier])


def retract_feedback(batch: EffortBatch, indices: IntArray, buffered: FeedbackRecords) -> FeedbackRecords:
    """Undo the stored and the `buffered` feedback of the efforts at `indices`, and return it for reprocessing."""
    records, efforts = batch.records, batch.ids[indices]
    positions, responses = load_responses(batch.store, efforts, records.stored_count[indices])
    delete_responses(batch.store, efforts, records.stored_count[indices])
    update_reactions(batch, indices[positions], responses, -1)
    stored = convert_to_feedback(responses, efforts[positions], records.launch_ms[indices[positions]])
    feedback = concatenate_feedback(stored, buffered)
    subtract_from_counters(batch, feedback)
    records.clear_feedback(indices)
    return feedback


def update_reactions(batch: EffortBatch, indices: IntArray, responses: ResponseRecords, sign: int) -> None:
    """Add `sign` times each user's first of `responses`, to the efforts at `indices`, to that user's statistics."""
    _, indices, users, delays_ms = _find_first_responses(batch, indices, responses)
    _update_users(batch, indices, users, delays_ms, sign * compute_gamma_statistics(delays_ms))
    stages = batch.timeline.stage_ages_ms.searchsorted(np.maximum(delays_ms, 0))
    np.add.at(batch.records.responder_totals[..., 0], (indices, stages), sign)


def _convert_to_responses(feedback: FeedbackRecords, launches_ms: IntArray) -> ResponseRecords:
    responses = ResponseRecords(np.empty(len(feedback), RESPONSE_DTYPE))
    responses.delay_ms = feedback.event_time_ms - launches_ms
    for name in _RESPONSE_FIELDS:
        responses.array[name] = feedback.array[name]
    return responses


def _compute_pair_ids(efforts: IdArray, users: IdArray) -> IdArray:
    return efforts + 2 * users


def _find_first_responses(batch: EffortBatch, indices: IntArray, responses: ResponseRecords) -> _FirstResponses:
    """The result is sorted by `pair_ids`."""
    rows = np.flatnonzero(responses.user != NULL_ID)
    pair_ids = _compute_pair_ids(batch.ids[indices[rows]], responses.user[rows])
    order = pair_ids.argsort()
    pair_ids, rows = pair_ids[order], rows[order]
    starts = find_run_starts(pair_ids)
    delays_ms = np.minimum.reduceat(responses.delay_ms[rows], starts)
    return _FirstResponses(pair_ids[starts], indices[rows[starts]], responses.user[rows[starts]], delays_ms)


def _find_previous_delays(pair_ids: IdArray, old_pair_ids: IdArray, old_delays_ms: IntArray) -> IntArray:
    """Return the minimum stored delay of each of `pair_ids`. Few old pairs match, so a Bloom filter screens them."""
    bloom_filter = np.zeros(1 << (16 * len(pair_ids)).bit_length(), bool)
    mask = len(bloom_filter) - 1
    bloom_filter[pair_ids.view(np.int64) >> 1 & mask] = True
    candidates = np.flatnonzero(bloom_filter[old_pair_ids.view(np.int64) >> 1 & mask])
    positions = pair_ids.searchsorted(old_pair_ids[candidates]).clip(max=len(pair_ids) - 1)
    is_match = pair_ids[positions] == old_pair_ids[candidates]
    previous_delays_ms = np.full(len(pair_ids), _NO_DELAY)
    np.minimum.at(previous_delays_ms, positions[is_match], old_delays_ms[candidates[is_match]])
    return previous_delays_ms


def _record_reactions(
    batch: EffortBatch, indices: IntArray, users: IdArray, delays_ms: IntArray, previous_delays_ms: IntArray
) -> None:
    """Apply reactions, which are in time order. Each replaces the user's previous reaction to that effort, if any."""
    is_new = previous_delays_ms == _NO_DELAY
    deltas = compute_gamma_statistics(delays_ms) - compute_gamma_statistics(np.where(is_new, -1, previous_delays_ms))
    population = (batch.state.population_statistics + deltas.cumsum(axis=0))[is_new]
    previous, knows_brand = _update_users(batch, indices, users, delays_ms, deltas)
    features = compute_responder_features(previous[is_new], population, ~knows_brand[is_new])
    curves = compute_response_curves((previous + deltas)[is_new], population, batch.timeline.horizons_s)
    batch.records.add_responders(indices[is_new], np.maximum(delays_ms, 0)[is_new], features, curves, batch.timeline)


def _update_users(
    batch: EffortBatch, indices: IntArray, users: IdArray, delays_ms: IntArray, deltas: GammaStatistics
) -> tuple[GammaStatistics, BoolArray]:
    """Add `deltas` to the statistics of `users` and of the population.

    Return the user's statistics just before each delta, and whether the user had responded to that brand by then.
    """
    order = users.argsort(kind="stable")
    brand_bits = (np.uint64(1) << batch.records.brand[indices] % np.uint64(64))[order]
    times_ms = (batch.records.launch_ms[indices] + np.maximum(delays_ms, 0))[order]
    sorted_deltas, starts = deltas[order], find_run_starts(users[order])
    distinct_users = users[order[starts]]
    user_codes = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(users)))
    stored = UserReactions(batch.caches.users.load(distinct_users))
    prefix_sums = sorted_deltas.cumsum(axis=0) - sorted_deltas
    previous, knows_brand = np.empty_like(deltas), np.ones(len(users), bool)
    previous[order] = prefix_sums + (stored.statistics - prefix_sums[starts])[user_codes]
    first_rows = np.unique(user_codes * 64 + np.bitwise_count(brand_bits - np.uint64(1)), return_index=True)[1]
    knows_brand[order[first_rows]] = stored.brand_bits[user_codes[first_rows]] & brand_bits[first_rows] != 0

    stored.statistics += np.add.reduceat(sorted_deltas, starts)
    stored.brand_bits |= np.bitwise_or.reduceat(brand_bits, starts)
    stored.last_reaction_ms = np.maximum(stored.last_reaction_ms, np.maximum.reduceat(times_ms, starts))
    batch.caches.users.save(distinct_users, stored.array)
    batch.state.population_statistics = tuple((batch.state.population_statistics + deltas.sum(axis=0)).tolist())
    return previous, knows_brand
