"""Suggestion of the column that holds a field, from the columns' names and a sample of their values."""

import re
import shlex
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from ...core.time import get_wall_time_ms
from ..config.ingest import IngestSettings
from ..schema.events import EventKind
from .formats.columns import NON_SCALAR_PREFIX
from .validation.timestamps import TimestampValidator

_MIN_SCORE = 1.0
_MIN_LEAD = 1.0
_MAX_CANDIDATES = 4
_MAX_EXAMPLE_LENGTH = 30
_MAX_SAMPLED_VALUES = 100
_MIN_MATCHING_FRACTION = 0.8

_POST = "post|status|tweet|video|media|submission|article|conversation|thread|story"
_PERSON = "user|author|visitor|owner|from|member|customer|client|profile|actor|commenter"
_ID = "(?:id|ids|uid|uuid|key|str)$"
_NOT_AN_ID = "count|total|number|num|likes|followers|text|message|body|title|type|agent|image|picture|avatar|url"
# For each field, the score of a column whose name, as lower-case words, matches each pattern.
_NAME_SCORES: dict[str, dict[str, float]] = {
    "ts": {
        "time|timestamp|date|datetime|created|published|posted|at|ts|utc|when": 1,
        "updated|modified|edited|retrieved|scraped|fetched|collected|expires|deleted|last|first|received|loaded": -2,
        "page|account|user|author|owner|profile|channel|joined|signup|birth": -2,
    },
    "user_id": {
        f"{_PERSON}|username|uid|userid|visitorid|cookie|login": 1.5,
        _ID: 1,
        f"{_NOT_AN_ID}|reply|{_POST}": -2,
    },
    "brand_id": {
        "brand|page|account|channel|subreddit|publisher|outlet": 2,
        f"{_PERSON}|username": 1,
        _ID: 1,
        f"{_NOT_AN_ID}|category|country|description|{_POST}": -3,
    },
    "effort_id": {
        f"(?:{_POST}|link)(?: id|id|$)|reply to status": 2,
        _ID: 1,
        f"{_PERSON}|page|channel|{_NOT_AN_ID}": -3,
    },
    "page": {"url|page|path|location|uri|link": 1, "referr?er|refr|previous|title|image|host": -3},
    "peer_id": {"peer|friend|target|to|followee|dst": 2},
    "previous_id": {"previous|anonymous|old|cookie": 2},
    "count": {"count|total|value": 1, "likes?|shares?|views?|comments?|score": 1},
    "text": {"text|message|body|content|caption|comment|title": 1, "id|count|url|type|date|time|author|user|at|by": -2},
    "category": {"category|topic": 1, "page": -1},
}
_ALTERNATIVES = {
    "brand_id": "--set brand_id=NAME",
    "network": "--set network=NAME",
    "count": "--map counts.KIND=COLUMN for each kind",
}
_KIND_TIME_PATTERNS: dict[EventKind, str] = {
    "efforts": _POST,
    "feedback": "comment|reply|reaction",
    "counts": "polled|retrieved|scraped|fetched|collected|observed|snapshot",
}


class Suggestion(NamedTuple):
    """The plausible `candidates` for a field, best first. `column` is the first, unless another is nearly as good."""

    column: str | None
    candidates: list[str]


class ColumnSuggester:
    """Ranks the columns of `sample`, which maps each to its first non-null values, for the events of `kind`."""

    def __init__(self, sample: Mapping[str, pl.Series], kind: EventKind, settings: IngestSettings) -> None:
        self._sample = {name: values.head(_MAX_SAMPLED_VALUES) for name, values in sample.items()}
        self._kind = kind
        time_settings = IngestSettings(timezone=settings.timezone, date_order="dmy")
        self._timestamp_validator = TimestampValidator(time_settings, infer_order=False)
        self._time_columns = {name for name, values in self._sample.items() if self._holds_times(name, values)}
        self._add_joined_times()

    def suggest_column(self, field: str, excluded: Collection[str] = ()) -> Suggestion:
        """Return the columns, other than the `excluded` ones, that may hold `field`."""
        scores = {name: self._score_column(field, name) for name in self._sample if name not in excluded}
        ranked = sorted((name for name in scores if scores[name] >= _MIN_SCORE), key=lambda name: -scores[name])
        # Columns with equal values, such as `id` and `id_str`, are one candidate.
        distinct = {tuple(self._sample[name]) or name: name for name in reversed(ranked)}
        ranked = [name for name in ranked if name in distinct.values()]
        is_clear = len(ranked) == 1 or (len(ranked) > 1 and scores[ranked[0]] - scores[ranked[1]] >= _MIN_LEAD)
        return Suggestion(ranked[0] if is_clear else None, ranked[:_MAX_CANDIDATES])

    def describe_options(self, fields: Collection[str], excluded: Collection[str] = ()) -> str:
        """Return the `--map` options for `fields`, and the candidates of each field whose column is ambiguous."""
        options, doubts = [], []
        for field in fields:
            column, candidates = self.suggest_column(field, excluded)
            options.append("--map " + shlex.quote(f"{self._kind}.{field}={column or 'COLUMN'}"))
            if candidates and not column:
                doubts.append(" " + self.describe_candidates(field, candidates))
        alternatives = "".join(f" (or {_ALTERNATIVES[field]})" for field in fields if field in _ALTERNATIVES)
        return f"Try {' '.join(options)}{alternatives}" + ("." + "".join(doubts) if doubts else "")

    def describe_candidates(self, field: str, candidates: Collection[str]) -> str:
        """Return a sentence that lists the `candidates` for `field`, each with its first value."""
        return f"{field} could be {' or '.join(map(self._describe_column, candidates))}."

    def _describe_column(self, name: str) -> str:
        values = self._sample[name]
        return repr(name) + (f" (such as {values[0][:_MAX_EXAMPLE_LENGTH]!r})" if len(values) else "")

    def _score_column(self, field: str, name: str) -> float:
        values = self._sample[name]
        score = sum(weight for pattern, weight in _NAME_SCORES.get(field, {}).items() if _has_word(name, pattern))
        if field == "ts" and _has_word(name, _KIND_TIME_PATTERNS.get(self._kind, "event|click|visit")):
            score += 4 if self._kind == "counts" else 1
        if field == "ts" and self._kind == "feedback" and _has_word(name, _POST):
            score -= 2
        if _has_word(name, "^id(?: str)?$"):  # the row's own id
            score += 2 if field == "effort_id" and self._kind != "feedback" else -2
        if values.is_empty():
            return score if not any(map(len, self._sample.values())) else 0
        if values.str.starts_with(NON_SCALAR_PREFIX).any() or (name in self._time_columns) != (field == "ts"):
            return 0
        return score + self._score_values(field, values)

    def _score_values(self, field: str, values: pl.Series) -> float:
        distinct_fraction = (values.n_unique() - 1) / max(len(values) - 1, 1) if len(values) > 1 else 0.5
        if field == "ts":
            # A time that every row shares belongs to the page or the export, and a date alone is too coarse.
            return 2 * distinct_fraction + 1 - 2 * _mostly_matches(values, r"^\d{8}$|^[^:]*[-/.][^:]*[-/.][^:]*$")
        if field == "page":
            return 1 if _mostly_matches(values, r"^(?:https?:)?/|^www\.") else 0
        if field == "effort_id" and self._kind == "efforts":
            return 0 if distinct_fraction >= 0.5 else -2
        if field == "brand_id":
            return -distinct_fraction / 2
        if field == "count":
            return 0 if _mostly_matches(values, r"^-?\d+(?:\.0)?$") else -2
        return -1 if field == "user_id" and distinct_fraction == 0 else 0

    def _holds_times(self, name: str, values: pl.Series) -> bool:
        is_numeric = _mostly_matches(values, r"^[\d.]+$")
        if is_numeric and not _has_word(name, next(iter(_NAME_SCORES["ts"]))):
            return False  # many ids have the magnitude of a Unix time
        if not _mostly_matches(values, r"^.{0,60}\d.{0,60}$"):
            return False
        # Whatever the zone or the day order, a time is still a time.
        zoneless = values.str.replace(r" [A-Z]{3,5}$", "").str.replace(r"^(\d\d?)/\d\d?/", "01/01/")
        times = self._timestamp_validator.validate_column(zoneless, get_wall_time_ms()).values
        return times.count() >= _MIN_MATCHING_FRACTION * len(values)

    def _add_joined_times(self) -> None:
        """Replace a date that is followed by a time of day with the two joined."""
        names = list(self._sample)
        for date_name, time_name in pairwise(names):
            dates, times = self._sample[date_name], self._sample[time_name]
            is_time_of_day = _mostly_matches(times, r"(?i)^\d\d?:\d\d(?::[\d.]+)? ?(?:[ap]m)?$")
            if date_name in self._time_columns and is_time_of_day and _mostly_matches(dates, r"^[^:]*(?:00:00:00.*)?$"):
                joined_name, count = f"{date_name}+{time_name}", min(len(dates), len(times))
                self._sample[joined_name] = self._sample.pop(date_name).head(count) + " " + times.head(count)
                self._time_columns.add(joined_name)


def _has_word(name: str, pattern: str) -> bool:
    """Return whether `pattern` matches whole words of the column `name`, such as `post id` in `postId`."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    return bool(re.search(rf"\b(?:{pattern})\b", words))


def _mostly_matches(values: pl.Series, pattern: str) -> bool:
    return len(values) > 0 and values.str.contains(pattern).sum() >= _MIN_MATCHING_FRACTION * len(values)
