"""Each effort's outcomes, labels and categorical features (Tables 1 and 2 of Xie et al., SDM 2013)."""

import numpy as np
import polars as pl

from ...core.arrays import IndexArray
from ...core.errors import InvalidInputError
from ...core.ids import NULL_ID
from ...core.time import HOUR_MS, SECOND_MS
from ...models.text.features import TEXT_FLAGS, extract_text_features
from ...models.text.word_lists import WordLists
from ..config.feedback import FeedbackSettings
from ..feedback.efforts import get_word_lists
from ..feedback.queries.history import History, format_count_column

WORD_LIST_FEATURES = ("positive_words", "negative_words", "characteristic_words")
BINARY_FEATURES = (*TEXT_FLAGS, *WORD_LIST_FEATURES)
FEATURES = ("hour", "weekday", "kind", "since_last", *BINARY_FEATURES)

_MISSING_LEVEL = "(none)"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_INTERVAL_LEVELS = ("under 1h", "1h to 6h", "6h to 1d", "1d to 3d", "over 3d")
_INTERVAL_BOUNDARIES_HOURS = (1, 6, 24, 72)
_MAX_KINDS = 20


def compute_outcomes(history: History) -> pl.DataFrame:
    """Return the efforts of `history` whose feedback is complete, sorted by launch time, with their counts.

    There is a column `at_<age_s>` for age 0 and each horizon, null until the effort reaches that age. `final` equals
    the last of them.
    """
    columns_by_age = {age_s: format_count_column(age_s) for age_s in (0, *history.horizons_s)}
    matured_counts = [
        pl.when(pl.col("ts") + age_s * SECOND_MS <= history.clock).then(pl.col(column))
        for age_s, column in columns_by_age.items()
    ]
    return (
        history.efforts.filter(~pl.col("incomplete").fill_null(False))
        .join(history.counts, on="effort_id", how="left", maintain_order="left")
        .with_columns(*matured_counts, pl.col("category").fill_null(_MISSING_LEVEL))
        .with_columns(final=columns_by_age[history.horizons_s[-1]])
    )


def compute_labels(history: History) -> pl.DataFrame:
    """Return `count`, `share_of_lifetime` and `volume_percentile` for each effort and each horizon it has reached."""
    efforts, count = compute_outcomes(history), pl.col("count")
    counts = pl.concat(
        efforts.select(
            "effort_id",
            "brand_id",
            "final",
            horizon_s=pl.lit(horizon_s, pl.Int64),
            count=format_count_column(horizon_s),
        )
        for horizon_s in history.horizons_s
    ).drop_nulls("count")
    return counts.with_columns(
        share_of_lifetime=(count / pl.col("final")).fill_nan(None),
        volume_percentile=((count.rank() - 0.5) / pl.len()).over("brand_id", "horizon_s"),
    ).drop("final")


def select_first_responses(feedback: pl.DataFrame, effort_column: str = "effort_id") -> pl.DataFrame:
    """Return the smallest `delay_ms` in `feedback` for each identified user and each value of `effort_column`."""
    return feedback.filter(pl.col("user") != NULL_ID).group_by(effort_column, "user").agg(pl.min("delay_ms"))


def build_effort_filter(history: History, brand_id: str | None, category: str | None) -> pl.Expr:
    """Return a predicate on efforts that matches `brand_id` and `category`; None matches any value.

    Raises `InvalidInputError` if no effort in `history` has a given value.
    """
    predicate = pl.col("effort_id").is_not_null()
    for column, value in (("brand_id", brand_id), ("category", category)):
        if value is None:
            continue
        values = history.efforts[column].fill_null(_MISSING_LEVEL)
        if value not in values:
            suggestions = _find_most_frequent(values, 5)
            hint = f"; the most frequent are {', '.join(map(repr, suggestions))}" if len(suggestions) else ""
            raise InvalidInputError(f"no effort has the {column} {value!r}{hint}")
        predicate &= pl.col(column) == value
    return predicate


def encode_categories(column: pl.Series) -> IndexArray:
    """Return the zero-based rank of each value of `column` among its distinct values."""
    return column.rank("dense").to_numpy().astype(np.intp) - 1


def add_features(efforts: pl.DataFrame, settings: FeedbackSettings) -> pl.DataFrame:
    """Add an Enum column for each of `FEATURES` to `efforts`, which must be sorted by launch time.

    The existing `kind` column is replaced. `settings` supplies the word lists and the brands' time zones.
    """
    flags = extract_text_flags(efforts["text"], get_word_lists(settings))
    local_time = _convert_to_local_time(settings.timezones_by_brand)
    interval_hours = (pl.col("ts").diff().over("brand_id") / HOUR_MS).fill_null(float("inf"))
    interval_code = pl.sum_horizontal(interval_hours >= boundary for boundary in _INTERVAL_BOUNDARIES_HOURS)
    return efforts.with_columns(
        *flags.select(_decode_enum(pl.col(name), ("no", "yes")).alias(name) for name in BINARY_FEATURES),
        hour=_decode_enum(local_time.dt.hour(), tuple(f"{hour:02}:00" for hour in range(24))),
        weekday=_decode_enum(local_time.dt.weekday() - 1, _WEEKDAYS),
        kind=_merge_rare_kinds(efforts["kind"]),
        since_last=_decode_enum(interval_code, _INTERVAL_LEVELS),
    )


def extract_text_flags(texts: pl.Series, word_lists: WordLists) -> pl.DataFrame:
    """Return a Boolean column for each of `BINARY_FEATURES`, with a row for each of `texts`."""
    return extract_text_features(texts, word_lists).select(
        *TEXT_FLAGS, (pl.col("positive", "negative", "characteristic") > 0).name.suffix("_words")
    )


def get_levels(column: pl.Series) -> pl.Series:
    """Return the levels of a `column` that `add_features` added, in the order of their codes."""
    assert isinstance(column.dtype, pl.Enum)
    return column.dtype.categories


def _decode_enum(code: pl.Expr, levels: tuple[str, ...]) -> pl.Expr:
    return pl.lit(pl.Series(levels, dtype=pl.Enum(levels))).gather(code.cast(pl.UInt32))


def _convert_to_local_time(timezones_by_brand: dict[str, str]) -> pl.Expr:
    timezone = pl.col("brand_id").replace_strict(timezones_by_brand, default=timezones_by_brand["*"])
    utc_time = pl.col("ts").cast(pl.Datetime("ms", "UTC"))
    return pl.coalesce(
        pl.when(timezone == name).then(utc_time.dt.convert_time_zone(name).dt.replace_time_zone(None))
        for name in set(timezones_by_brand.values())
    )


def _merge_rare_kinds(kinds: pl.Series) -> pl.Series:
    kinds = kinds.fill_null(_MISSING_LEVEL)
    frequent = _find_most_frequent(kinds, _MAX_KINDS)
    merged = kinds.replace_strict(frequent, frequent, default="(other)", return_dtype=pl.String)
    return merged.cast(pl.Enum(merged.unique().sort()))


def _find_most_frequent(values: pl.Series, limit: int) -> pl.Series:
    return values.value_counts().sort("count", values.name, descending=[True, False])[values.name].head(limit)
