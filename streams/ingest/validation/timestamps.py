"""Conversion of a timestamp column, in any format that `core.time` parses, to Unix milliseconds."""

from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ....core.time import (
    MAX_UNIX_MICROSECONDS,
    MAX_UNIX_MILLISECONDS,
    MAX_UNIX_SECONDS,
    DateOrder,
    format_timestamp,
    infer_date_order,
    parse_timestamp,
)
from ...config.ingest import IngestSettings
from ...schema.limits import MAX_CLOCK_SKEW_MS, MIN_EVENT_TIME_MS
from ..formats.columns import cast_to_string, clip_datetimes, find_true_indices, has_timezone
from .values import NULL_MARKERS, ValidatedColumn, apply_fallback_parser

_NAIVE_ISO_PATTERN = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?$"
# Access logs and Twitter. The scalar parser reads these too, but logs in them are large.
_FORMATS_BY_PATTERN = {
    r"^\d\d/\w{3}/\d{4}:": "%d/%b/%Y:%H:%M:%S %z",
    r"^\w{3} \w{3} \d\d \d\d:": "%a %b %d %H:%M:%S %z %Y",
}
_DAY_MONTH_DATE_PATTERN = r"^\s*\d\d?(?:/\d\d?/\d{2,4}|-\d\d?-\d{4})"


class TimestampValidator:
    """Validates the timestamps of one file or topic.

    With `infer_order`, a date such as 13/02/2024 determines how 01/02/2024 is parsed. That is valid for a file, but
    not for a topic, which has many producers.
    """

    def __init__(self, settings: IngestSettings, *, infer_order: bool) -> None:
        self._timezone = settings.timezone or "UTC"
        self._date_order = settings.date_order
        self._infer_order = infer_order
        self.day_month_dates: set[str] = set()
        """The distinct dates starting with a day and a month that were read while the date order was unknown."""

    def validate_column(self, column: pl.Series, now_ms: int) -> ValidatedColumn:
        """Return `column` in Unix milliseconds, from `MIN_EVENT_TIME_MS` to `MAX_CLOCK_SKEW_MS` after `now_ms`."""
        if not (column.dtype.is_numeric() or column.dtype in (pl.Datetime, pl.Date)):
            column = cast_to_string(column)
        timestamps = self._parse_vectorized(column)
        max_time_ms = now_ms + MAX_CLOCK_SKEW_MS
        values = timestamps.to_numpy()
        slow_path_rows = np.flatnonzero(~((values >= MIN_EVENT_TIME_MS) & (values <= max_time_ms)))
        if len(slow_path_rows) and self._infer_order and self._date_order is None and column.dtype == pl.String:
            self._update_date_order(column.gather(slow_path_rows))
        return apply_fallback_parser(
            column, timestamps, slow_path_rows, lambda text: self._parse_scalar(text, max_time_ms)
        )

    def _parse_vectorized(self, column: pl.Series) -> pl.Series:
        """Return Unix milliseconds, with null in the rows that need the scalar parser."""
        if column.dtype.is_temporal():
            return self._convert_datetimes(column)
        numbers = column.cast(pl.Float64, strict=False)
        if column.dtype.is_numeric() or numbers.null_count() == column.null_count():
            return _convert_numeric_strings(column, numbers) if column.dtype == pl.String else _convert_numbers(numbers)
        timestamps = _parse_iso(column).to_physical()
        if timestamps.null_count() > column.null_count():
            for pattern, time_format in _FORMATS_BY_PATTERN.items():
                if column.str.contains(pattern).any():
                    parsed = column.str.to_datetime(time_format, time_unit="ms", strict=False)
                    timestamps = timestamps.fill_null(parsed.to_physical())
        if timestamps.null_count() > column.null_count():
            naive_strings = column.set(~column.str.contains(_NAIVE_ISO_PATTERN).fill_null(False), None)
            naive_datetimes = _parse_iso(naive_strings + "Z").dt.replace_time_zone(None)
            timestamps = timestamps.fill_null(self._convert_datetimes(naive_datetimes))
            timestamps = timestamps.fill_null(_convert_numeric_strings(column, numbers))
        return timestamps

    def _convert_datetimes(self, column: pl.Series) -> pl.Series:
        if not has_timezone(column) and self._timezone != "UTC":
            column = clip_datetimes(column).dt.replace_time_zone(self._timezone, ambiguous="null", non_existent="null")
        return column.dt.epoch("ms")

    def _update_date_order(self, strings: pl.Series) -> None:
        dates = strings.str.extract(_DAY_MONTH_DATE_PATTERN, 0).drop_nulls().unique()
        self.day_month_dates |= set(dates)
        orders: set[DateOrder] = {order for date in dates if (order := infer_date_order(date))}
        self._date_order = orders.pop() if len(orders) == 1 else None

    def _parse_scalar(self, text: str, max_time_ms: int) -> int | None:
        if text.strip() in NULL_MARKERS:
            return None
        time_ms = parse_timestamp(text, ZoneInfo(self._timezone), self._date_order)
        if time_ms < MIN_EVENT_TIME_MS:
            raise ValueError(
                f"lies before {format_timestamp(MIN_EVENT_TIME_MS)[:4]}: write ISO 8601 or a Unix time, "
                "or format a spreadsheet's column as dates"
            )
        if time_ms > max_time_ms:
            raise ValueError("lies more than an hour in the future")
        return time_ms


def _parse_iso(strings: pl.Series) -> pl.Series:
    return strings.str.to_datetime("%+", time_unit="ms", strict=False, cache=False)


def _convert_numeric_strings(strings: pl.Series, numbers: pl.Series) -> pl.Series:
    """Convert the `numbers` parsed from `strings`. A rounded 1.7E+09 becomes null, so the scalar parser rejects it."""
    scientific = find_true_indices(strings.str.contains("[eE]"))
    return _convert_numbers(numbers.scatter(scientific, None) if len(scientific) else numbers)


def _convert_numbers(column: pl.Series) -> pl.Series:
    """Convert Unix seconds, milliseconds, microseconds or nanoseconds, distinguished by magnitude, to milliseconds."""
    numbers = column.to_numpy().clip(-1e20, 1e20)
    magnitudes = np.abs(numbers)
    milliseconds = np.where(magnitudes < MAX_UNIX_SECONDS, numbers * 1000, numbers)
    if (magnitudes >= MAX_UNIX_MILLISECONDS).any():
        milliseconds /= np.select(
            [magnitudes < MAX_UNIX_MILLISECONDS, magnitudes < MAX_UNIX_MICROSECONDS], [1, 1e3], 1e6
        )
    return pl.Series(column.name, np.rint(milliseconds)).cast(pl.Int64, strict=False)
