"""Synthetic efforts and feedback, with known reaction-time distributions and known feature effects.

The order of the random draws determines the log that a seed produces, so it must not change.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ...core.arrays import FloatArray, IntArray
from ...core.time import DAY_MS, HOUR_MS
from .writer import DURATION_MS, START_MS, LogFormat, write_log

# A lift is a multiplier on an effort's expected feedback.
_BEST_HOUR, _BEST_WEEKDAY = 18, 4  # UTC; Monday is 1
_HOUR_LIFTS = 1 + 1.2 * np.exp(-(((np.arange(24) - _BEST_HOUR + 12) % 24 - 12) ** 2) / 2.5)
_WEEKDAY_LIFTS = np.where(np.arange(1, 8) == _BEST_WEEKDAY, 1.35, 1.0)
_KIND_LIFTS = {"video": 1.5, "photo": 1.2, "status": 1.0, "link": 0.7}
_PHRASE_LIFTS = {"behind the scenes": 1.8, "sneak peek": 1.6, "限定": 1.7, "terms apply": 0.55}
# A sentence and its lift, by the feature name that `advise` reports.
_CALLS_TO_ACTION = {
    "asks_like": ("Like this if you agree!", 1.0),
    "asks_comment": ("Tell us in the comments.", 1.5),
    "asks_share": ("Please share it.", 1.25),
    "question": ("Which one is yours?", 1.3),
}
_CALL_PROBABILITY, _PHRASE_PROBABILITY = 0.12, 0.07

# Text that has no effect on feedback.
_OPENERS = ("Meet", "Here is", "Introducing", "A look at", "Say hello to", "Notes on", "Back again:", "Out now:")
_MODIFIERS = ("our spring", "the classic", "a brand-new", "this week's", "our city", "the weekend", "a handmade")
_NOUNS = ("collection", "menu", "route", "workshop", "edition", "line-up", "recipe", "playlist", "range", "tour")
_COMMENTS_BY_SENTIMENT = (  # positive, neutral, negative
    ("Love this!", "So good 😍", "Great work, thank you", "Not bad at all", "👍", "This is really beautiful"),
    ("When is it out?", "Where can I find it", "Seen it yesterday", "Is there one in my town?", "Same here", "Hm"),
    ("Not good", "I hate the new one", "Terrible service", "👎", "Nice idea, but so disappointing", "What a waste"),
)

_CATEGORIES = ("food", "electronics", "cars")
_BRAND_NAMES = ("alder", "birch", "cedar", "dogwood", "elm", "fir", "ginkgo", "hazel")
_BASE_RESPONSE_COUNT = 16
_VIRAL_PROBABILITY = 0.15  # that a responder is sampled uniformly from all users instead of from the brand's fans
_REPEAT_PROBABILITY = 0.05
_COMMENT_PROBABILITY = 0.7
_SAMPLING_ROUNDS = 4  # a user sampled twice for one effort is resampled in the next round
_EFFORT_BATCH_SIZE = 10_000
_MAX_GROUND_TRUTH_USERS = 100


@dataclass(frozen=True)
class _Population:
    """The first three fields have one entry per user, and the others one per brand."""

    shape: FloatArray
    scale_s: FloatArray
    activity_cdf: FloatArray
    fan_interval_start: FloatArray
    """A brand's fans are an interval of `activity_cdf`."""
    fan_interval_width: FloatArray
    base_rate: FloatArray
    brands: pl.DataFrame


def generate_feedback(
    output_directory: Path,
    *,
    users: int,
    brands: int,
    efforts: int,
    seed: int,
    format: LogFormat = "jsonl",
    batch_size: int = _EFFORT_BATCH_SIZE,
) -> dict[str, Any]:
    """Write `efforts` and `feedback` files to `output_directory`, and return their ground-truth parameters.

    `users`, `brands` and `efforts` are counts. Efforts are generated `batch_size` at a time; the log depends on that
    as well as on `seed`.
    """
    population = _sample_population(users, brands, np.random.default_rng([seed, 0]))
    effort_batches = _generate_efforts(population, efforts, seed, batch_size)
    write_log(output_directory, "efforts", (batch.drop("brand", "rate") for batch in effort_batches), format)
    response_counts = np.zeros(users, np.int64)
    effort_batches = _generate_efforts(population, efforts, seed, batch_size)
    feedback_batches = _generate_responses(population, effort_batches, response_counts, seed)
    feedback_count = write_log(output_directory, "feedback", feedback_batches, format)
    most_active_users = np.argsort(-response_counts, kind="stable")[:_MAX_GROUND_TRUTH_USERS]
    return {
        "efforts": efforts,
        "feedback": feedback_count,
        "best_hour": _BEST_HOUR,
        "best_weekday": _BEST_WEEKDAY,
        "hour_lift": _HOUR_LIFTS.round(3).tolist(),
        "weekday_lift": _WEEKDAY_LIFTS.tolist(),
        "kind_lift": _KIND_LIFTS,
        "call_lift": {name: lift for name, (_, lift) in _CALLS_TO_ACTION.items()},
        "phrase_lift": _PHRASE_LIFTS,
        "viral_share": _VIRAL_PROBABILITY,
        "users": {
            f"u{user}": {"shape": float(population.shape[user]), "scale_s": float(population.scale_s[user])}
            for user in most_active_users
        },
    }


def _sample_population(user_count: int, brand_count: int, rng: np.random.Generator) -> _Population:
    cumulative_activity = np.cumsum(np.minimum(1 + rng.pareto(1.3, user_count), 200))
    brand_sizes = rng.lognormal(0, 0.6, brand_count)
    widths = np.clip(brand_sizes / brand_count, min(500 / user_count, 1), 1)
    return _Population(
        shape=rng.lognormal(np.log(0.7), 0.3, user_count),
        scale_s=rng.lognormal(np.log(3 * 3600), 0.8, user_count),
        activity_cdf=cumulative_activity / cumulative_activity[-1],
        fan_interval_start=rng.random(brand_count) * (1 - widths),
        fan_interval_width=widths,
        base_rate=_BASE_RESPONSE_COUNT * brand_sizes * rng.lognormal(0, 0.2, brand_count),
        brands=pl.DataFrame(
            {
                "brand_id": [_format_brand_name(index) for index in range(brand_count)],
                "category": np.resize(_CATEGORIES, brand_count),
                "fans": (20_000 * brand_sizes).astype(int),
            }
        ),
    )


def _format_brand_name(brand_index: int) -> str:
    suffix, name_index = divmod(brand_index, len(_BRAND_NAMES))
    return f"{_BRAND_NAMES[name_index]}{suffix or ''}"


def _generate_efforts(population: _Population, effort_count: int, seed: int, batch_size: int) -> Iterator[pl.DataFrame]:
    """Yield identical batches on each call, in time order, with the `brand` index and mean response count `rate`."""
    rng = np.random.default_rng([seed, 1])
    for start in range(0, effort_count, batch_size):
        size = min(batch_size, effort_count - start)
        times_ms = START_MS + np.sort((start + size * rng.random(size)) / effort_count * DURATION_MS).astype(np.int64)
        brands = rng.integers(len(population.base_rate), size=size)
        kinds = rng.integers(len(_KIND_LIFTS), size=size)
        texts, text_lifts = _sample_effort_texts(size, rng)
        timing_lifts = _HOUR_LIFTS[times_ms // HOUR_MS % 24] * _WEEKDAY_LIFTS[(times_ms - START_MS) // DAY_MS % 7]
        kind_lifts = np.array([*_KIND_LIFTS.values()])[kinds]
        noise = rng.lognormal(0, 0.45, size) * np.minimum(1 + rng.pareto(3, size), 100) / 1.25
        yield population.brands[brands].select(
            pl.format("e{}", pl.int_range(start, start + size)).alias("effort_id"),
            pl.all(),
            ts=times_ms,
            kind=pl.Series(list(_KIND_LIFTS)).gather(kinds),
            text=texts,
            brand=brands,
            rate=population.base_rate[brands] * timing_lifts * kind_lifts * text_lifts * noise,
        )


def _generate_responses(
    population: _Population, effort_batches: Iterator[pl.DataFrame], response_counts: IntArray, seed: int
) -> Iterator[pl.DataFrame]:
    """Yield the feedback on each of `effort_batches`, adding each user's first responses to `response_counts`."""
    rng = np.random.default_rng([seed, 2])
    for efforts in effort_batches:
        effort_rows, users = _sample_responders(population, efforts, rng)
        np.add.at(response_counts, users, 1)
        yield _sample_feedback_events(population, efforts, effort_rows, users, rng)


def _sample_responders(
    population: _Population, efforts: pl.DataFrame, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return distinct (effort row, user) pairs, so that each first response is one draw from the user's Gamma."""
    user_count, pairs = len(population.activity_cdf), np.empty(0, np.int64)
    target_counts = rng.poisson(efforts["rate"].to_numpy())
    for _ in range(_SAMPLING_ROUNDS):
        missing_counts = target_counts - np.bincount(pairs // user_count, minlength=len(efforts))
        effort_rows = np.repeat(np.arange(len(efforts)), missing_counts)
        brands, size = efforts["brand"].to_numpy()[effort_rows], len(effort_rows)
        quantiles = population.fan_interval_start[brands] + population.fan_interval_width[brands] * rng.random(size)
        fans = population.activity_cdf.searchsorted(quantiles)
        users = np.where(rng.random(size) < _VIRAL_PROBABILITY, rng.integers(user_count, size=size), fans)
        pairs = np.append(pairs, effort_rows * user_count + users)
        pairs = pl.Series(pairs).sort().unique(maintain_order=True).to_numpy()
    return np.divmod(pairs, user_count)


def _sample_feedback_events(
    population: _Population, efforts: pl.DataFrame, effort_rows: IntArray, users: IntArray, rng: np.random.Generator
) -> pl.DataFrame:
    delays_s = rng.gamma(population.shape[users], population.scale_s[users])
    repeated = np.flatnonzero(rng.random(len(users)) < _REPEAT_PROBABILITY)
    effort_rows, users = np.append(effort_rows, effort_rows[repeated]), np.append(users, users[repeated])
    delays_s = np.append(delays_s, delays_s[repeated] + rng.exponential(3600, len(repeated)))
    is_comment = pl.Series(rng.random(len(users)) < _COMMENT_PROBABILITY)
    events = efforts.select("effort_id", "brand_id", "ts")[effort_rows].with_columns(
        ts=pl.col("ts") + (1000 * delays_s).astype(np.int64),
        user_id=pl.format("u{}", pl.Series(users)),
        kind=pl.when(is_comment).then(pl.lit("comment")).otherwise(pl.lit("share")),
        text=pl.when(is_comment).then(_sample_comment_texts(rng.beta(5, 4, len(efforts))[effort_rows], rng)),
    )
    return events.filter(pl.col("ts") < START_MS + DURATION_MS).sort("ts", maintain_order=True)


def _sample_effort_texts(size: int, rng: np.random.Generator) -> tuple[pl.Series, FloatArray]:
    """Return `size` texts and the lift of each."""
    openers, modifiers = (
        pl.Series(words).gather(rng.integers(len(words), size=size)) for words in (_OPENERS, _MODIFIERS)
    )
    sentences = [openers + " " + modifiers + " " + pl.Series(rng.choice(_NOUNS, size)) + "."]
    lifts = np.ones(size)
    phrases = [(f"{phrase.capitalize()}.", lift, _PHRASE_PROBABILITY) for phrase, lift in _PHRASE_LIFTS.items()]
    calls = [(sentence, lift, _CALL_PROBABILITY) for sentence, lift in _CALLS_TO_ACTION.values()]
    for sentence, lift, probability in phrases + calls:
        is_included = rng.random(size) < probability
        sentences.append(pl.Series([None, sentence]).gather(is_included.astype(int)))
        lifts[is_included] *= lift
    return pl.select(pl.concat_str(sentences, separator=" ", ignore_nulls=True)).to_series(), lifts


def _sample_comment_texts(positive_probabilities: FloatArray, rng: np.random.Generator) -> pl.Series:
    """Return a comment for each of `positive_probabilities`: positive with that probability, or neutral or negative."""
    size, comment_count = len(positive_probabilities), len(_COMMENTS_BY_SENTIMENT[0])
    sentiments = np.where(rng.random(size) < positive_probabilities, 0, rng.choice([1, 1, 2], size))
    indices = sentiments * comment_count + rng.integers(comment_count, size=size)
    return pl.Series(np.ravel(_COMMENTS_BY_SENTIMENT)).gather(indices)
