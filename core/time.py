"""Timestamps, as Unix milliseconds, and durations: constants, parsing and formatting."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from time import time_ns
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from .errors import InvalidInputError

DateOrder = Literal["dmy", "mdy"]

SECOND_MS = 1000
MINUTE_MS = 60_000
HOUR_MS = 3_600_000
DAY_MS = 86_400_000
MIN_TIMESTAMP_MS = -(2**62)
"""Earlier than any event: the value of a watermark that is not set yet."""
MAX_UNIX_SECONDS = 1e11  # as seconds this is the year 5138, as milliseconds 1973
MAX_UNIX_MILLISECONDS, MAX_UNIX_MICROSECONDS = 1e14, 1e17
AMBIGUOUS_DATE_MESSAGE = "could be day first or month first: give --date-order dmy or mdy"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_INVALID_TIME_MESSAGE = "is not a time in ISO 8601, or in Unix seconds or milliseconds"
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_BY_NAME = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, len(name))
}
# Scientific notation is a time only if it has not been rounded, as a spreadsheet rounds it.
_NUMBER_PATTERN = re.compile(r"[+-]?\d{1,20}([.,]\d+)?|\d\.\d{12,20}[eE]\+\d\d", re.ASCII)
_DATETIME_PATTERN = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<separator>\.\ ?|[-/\ ])
    (?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[.,]\ ?|[-/\ ])
    (?P<third>\d{4}|\d{1,2})
    (?:(?:[t:]|,?\ (?:at\ )?)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?
       \ ?(?P<meridiem>[ap]m)?\ ?(?P<utc>z|utc|gmt)?\ ?(?P<offset>[+-]\d\d(?::?\d\d)?)?
       (?:\ ?(?P<zone_name>[a-z]{2,5}|\([\w\ ]+\)|\[[\w/+-]+\]))?)?""",
    re.VERBOSE | re.ASCII,
)
_COMPACT_DATETIME_PATTERN = re.compile(r"((?:19|20)\d{6})(\d{4}|\d{6})?", re.ASCII)
_YEAR_LAST_PATTERN = re.compile(r"^([a-z]{3} [a-z]{3} \d\d?) (\d\d:.*) (\d{4})$", re.ASCII)  # ctime and Twitter
_SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1, "": 1}


def get_wall_time_ms() -> int:
    """Return the current wall-clock time in Unix milliseconds."""
    return time_ns() // 1_000_000


def format_timestamp(timestamp_ms: int) -> str:
    """Format Unix milliseconds as ISO 8601 in UTC, with a fraction only where it is not zero."""
    value = _EPOCH + timestamp_ms * _MILLISECOND
    return value.isoformat(timespec="milliseconds" if timestamp_ms % 1000 else "seconds").replace("+00:00", "Z")


def parse_timezone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`, or raise `InvalidInputError`."""
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InvalidInputError(f"timezone {name!r} is not a zone such as Europe/Warsaw") from None


def parse_timestamp_argument(text: str, zone: tzinfo = UTC) -> int:
    """Parse `text` from a flag, setting or query parameter into Unix milliseconds, or raise `InvalidInputError`."""
    try:
        return parse_timestamp(text, zone)
    except ValueError as error:
        raise InvalidInputError(f"{text!r} {error}") from None


def parse_timestamp(text: str, zone: tzinfo = UTC, order: DateOrder | None = None) -> int:
    """Parse `text` into Unix milliseconds.

    `zone` applies to a time without an offset, and `order` to an ambiguous date such as 01/02/2024. The message of
    the `ValueError` completes a sentence whose subject is `text`.
    """
    text = " ".join(text.split())
    if compact := _COMPACT_DATETIME_PATTERN.fullmatch(text):
        text = f"{compact[1]}T{compact[2] or '00'}"
    elif _NUMBER_PATTERN.fullmatch(text):
        return _convert_unix_time(float(text.replace(",", ".")))
    match = _DATETIME_PATTERN.fullmatch(_YEAR_LAST_PATTERN.sub(r"\1 \3 \2", text.lower()))
    if match and not order and _is_ambiguous(match):
        raise ValueError(AMBIGUOUS_DATE_MESSAGE)
    try:
        value = _build_datetime(match, order) if match else datetime.fromisoformat(text)
    except ValueError, KeyError:
        raise ValueError(_INVALID_TIME_MESSAGE) from None
    if value.tzinfo is None and match and match["zone_name"]:
        value = value.replace(tzinfo=_resolve_zone_abbreviation(match["zone_name"].upper(), value, zone))
    if value.tzinfo is None:
        value = value.replace(tzinfo=zone)
        if value.utcoffset() != value.replace(fold=1).utcoffset():
            raise ValueError(f"happens twice or never in {zone}, as the clocks change: write it with its offset")
    return (value - _EPOCH) // _MILLISECOND


def infer_date_order(text: str) -> DateOrder | None:
    """Return the only order in which a date such as 13/02/2024 is valid, or None."""
    match = _DATETIME_PATTERN.fullmatch(" ".join(text.lower().split()))
    if not match or not (pair := _get_day_month_pair(match)):
        return None
    return "dmy" if pair[1] <= 12 < pair[0] <= 31 else "mdy" if pair[0] <= 12 < pair[1] <= 31 else None


def parse_duration(text: str) -> int:
    """Parse `text` such as `90s`, `10min`, `1.5h` or `7d` into whole seconds, or raise `ValueError`."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _SECONDS_BY_UNIT:
        raise ValueError(f"{text!r} is not a duration such as 90s, 10min, 8h or 7d")
    return round(float(match[1]) * _SECONDS_BY_UNIT[match[2]])


def format_duration(seconds: int) -> str:
    """Format `seconds` exactly, in the largest unit that divides it. This is the inverse of `parse_duration`."""
    unit = next(unit for unit, length in _SECONDS_BY_UNIT.items() if seconds % length == 0) if seconds else "s"
    return f"{seconds // _SECONDS_BY_UNIT[unit]}{unit}"


def format_approximate_duration(seconds: int) -> str:
    """Format `seconds` to three significant digits, in the largest unit that it holds twice."""
    unit = next((unit for unit, length in _SECONDS_BY_UNIT.items() if seconds >= 2 * length), "s")
    return f"{seconds / _SECONDS_BY_UNIT[unit]:.3g}{unit}"


def _convert_unix_time(number: float) -> int:
    """Convert Unix seconds, milliseconds, microseconds or nanoseconds, distinguished by magnitude, to milliseconds."""
    if abs(number) < MAX_UNIX_SECONDS:
        return round(number * 1000)
    return round(
        number / (1 if abs(number) < MAX_UNIX_MILLISECONDS else 1e3 if abs(number) < MAX_UNIX_MICROSECONDS else 1e6)
    )


def _resolve_zone_abbreviation(abbreviation: str, local_time: datetime, zone: tzinfo) -> tzinfo:
    """Return the offset that `zone` calls `abbreviation` at `local_time`, or in that year's other season."""
    seasons = (local_time.replace(month=month, day=1) for month in (1, 7))
    for candidate in (local_time, *seasons):
        if zone.tzname(candidate) == abbreviation:
            return timezone(zone.utcoffset(candidate) or timedelta())
    raise ValueError(f"is not a time in {zone}: give the --timezone that {abbreviation!r} belongs to")


def _get_day_month_pair(match: re.Match[str]) -> tuple[int, int] | None:
    """Return the day and month, in either order, if the date starts with them as numbers."""
    first, second = match.group("first", "second")
    return (int(first), int(second)) if (first + second).isdigit() and len(first) <= 2 else None


def _is_ambiguous(match: re.Match[str]) -> bool:
    """Locales that separate with dots, as in 01.02.2024, put the day first."""
    pair = _get_day_month_pair(match)
    return pair is not None and 0 < min(pair) < max(pair) <= 12 and "." not in match["separator"]


def _build_datetime(match: re.Match[str], order: DateOrder | None) -> datetime:
    year, month, day = _parse_date(match, order)
    hour = int(match["hour"] or 0)
    if match["meridiem"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (match["meridiem"] == "pm")
    offset = match["offset"] or ("Z" if match["utc"] else "")
    time_of_day = f"{hour:02}:{match['minute'] or '00'}:{match['seconds'] or '00'}{offset}"
    return datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{time_of_day}")


def _parse_date(match: re.Match[str], order: DateOrder | None) -> tuple[int, int, int]:
    first, second, third = match.group("first", "second", "third")
    if first.isdigit() and len(first) > 2:
        return int(first), _MONTH_BY_NAME.get(second) or int(second), int(third)
    year = int(third) + (2000 if len(third) == 2 else 0)
    if not first.isdigit():
        return year, _MONTH_BY_NAME[first], int(second)
    if not second.isdigit():
        return year, _MONTH_BY_NAME[second], int(first)
    if len(third) < 4 and match["separator"] in "- ":  # 24-02-13 may start with the year
        raise ValueError
    if (order or infer_date_order(match[0])) == "mdy":
        return year, int(first), int(second)
    return year, int(second), int(first)
