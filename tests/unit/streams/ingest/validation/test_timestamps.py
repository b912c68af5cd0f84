from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripplecast.core.errors import InvalidInputError
from ripplecast.core.time import format_timestamp, parse_timestamp_argument
from ripplecast.streams.ingest.formats import lines
from support.ingest import START_MS, decode_messages, ingest_files


def decode_timestamps(values, **overrides):
    return decode_messages("clicks", [{"user_id": "u", "ts": value} for value in values], **overrides)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25T13:05:00Z",
        "2024-03-25T13:05:00.000+0000",
        "2024-03-25T15:05:00+02",
        "2024-03-25 13:05",
        "2024-03-25 13:05:00 UTC",
        "2024/3/25 13:05:00",
        "20240325T130500Z",
        "1711371900",
        "1711371900.0",
        "1711371900000",
        "1711371900000000",
        "1711371900000000000",
        "1.711371900000000e+15",
        "20240325130500",
        "25/Mar/2024:15:05:00 +0200",
        "Mon Mar 25 13:05:00 +0000 2024",
        "Mon Mar 25 13:05:00 2024",
        "Mon Mar 25 2024 14:05:00 GMT+0100 (Central European Standard Time)",
        "2024-03-25 14:05:00 +0100 CET",
        "25.03.2024 13:05",
        "3/25/24 1:05 PM",
        "25/03/2024 13:05:00",
        "Mar 25, 2024 at 1:05pm",
        "25-Mar-2024 13:05",
        "Mon, 25 Mar 2024 08:05:00 -0500",
    ],
)
def test_supported_formats_parse_to_same_timestamp(text):
    assert decode_timestamps([text]).get_column("ts") == [parse_timestamp_argument(text)] == [1_711_371_900_000]


@pytest.mark.parametrize(
    "text", ["2024-02-30", "13:05", "March 2024", "24-03-25", "25/25/2024", "2024-03-25 13:05 EST"]
)
def test_invalid_timestamp_is_rejected(text):
    assert "is not a time" in decode_timestamps([text]).reasons[0]
    with pytest.raises(InvalidInputError, match="is not a time"):
        parse_timestamp_argument(text)


@given(st.lists(st.tuples(st.integers(0, 365 * 86_400_000), st.integers(-720, 720)), min_size=1, max_size=5))
def test_vectorized_parsing_matches_standard_library(samples):
    expected_ms = [START_MS + ms for ms, _ in samples]
    datetimes = [(datetime(2024, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms), minutes) for ms, minutes in samples]
    offset_strings = [
        utc_time.astimezone(timezone(timedelta(minutes=minutes))).isoformat() for utc_time, minutes in datetimes
    ]
    local_strings = [
        str(utc_time.astimezone(ZoneInfo("Asia/Kolkata")).replace(tzinfo=None)) for utc_time, _ in datetimes
    ]
    columns = [
        offset_strings,
        local_strings,
        expected_ms,
        [ms / 1000 for ms in expected_ms],
        list(map(format_timestamp, expected_ms)),
    ]
    for column in columns:
        assert decode_timestamps(column, timezone="Asia/Kolkata").get_column("ts") == expected_ms
    assert (
        decode_timestamps([value for column in columns for value in column], timezone="Asia/Kolkata").get_column("ts")
        == expected_ms * 5
    )


def test_ambiguous_or_nonexistent_local_time_is_rejected(tmp_path):
    naive_datetimes = [datetime(2024, 10, 27, 2, 30), datetime(2024, 3, 31, 2, 30), *[datetime(2024, 1, 1, 1)] * 2]
    frame = pl.DataFrame({"user_id": "u", "ts": naive_datetimes})
    for result in (
        decode_timestamps(map(str, naive_datetimes), timezone="Europe/Warsaw"),
        ingest_files(tmp_path, {"clicks.parquet": frame}, timezone="Europe/Warsaw"),
    ):
        assert result.get_column("ts") == [START_MS, START_MS]
        assert ["twice or never in Europe/Warsaw" in reason for reason in result.reasons] == [True, True]


def test_date_order_is_inferred_for_files_but_not_topics(tmp_path):
    dates = ["02/01/2024", "13/01/2024"]
    files = {"clicks.csv": "user_id,ts\n" + "".join(f"u,{date}\n" for date in dates)}
    assert list(map(format_timestamp, ingest_files(tmp_path, files).get_column("ts"))) == [
        "2024-01-02T00:00:00Z",
        "2024-01-13T00:00:00Z",
    ]
    assert len(decode_timestamps(dates).rejects) == 1
    assert format_timestamp(decode_timestamps(dates, date_order="mdy").get_column("ts")[0]) == "2024-02-01T00:00:00Z"


def test_ambiguous_dates_fail_file_with_date_order_hint(tmp_path, monkeypatch):
    with pytest.raises(InvalidInputError, match=r"line 2: ts '02/01/2024' could be .* --date-order"):
        ingest_files(tmp_path, {"clicks.csv": "user_id,ts\nu,02/01/2024\n"})
    monkeypatch.setattr(lines, "CHUNK_BYTES", 20)
    with pytest.raises(InvalidInputError, match="--date-order"):
        ingest_files(tmp_path, {"clicks.csv": "user_id,ts\nu,02/01/2024\n" + "u,13/01/2024\n" * 5})


def test_ambiguous_dates_fail_file_even_if_most_dates_are_symmetric(tmp_path):
    with pytest.raises(InvalidInputError, match="--date-order"):
        ingest_files(tmp_path, {"clicks.csv": "user_id,ts\n" + "u,01/01/2024\n" * 3 + "u,02/01/2024\n"})


def test_compact_date_is_local_midnight():
    assert (
        decode_timestamps([20240101, "20240101"], timezone="Asia/Tokyo").get_column("ts")
        == [START_MS - 9 * 3_600_000] * 2
    )


def test_zone_abbreviation_of_the_timezone_settles_a_repeated_hour():
    times = ["2024-11-03 01:30:00 EDT", "2024-11-03 01:30:00 EST", "2024-11-03 01:30:00 PST"]
    result = decode_timestamps(times, timezone="America/New_York")
    assert list(map(format_timestamp, result.get_column("ts"))) == ["2024-11-03T05:30:00Z", "2024-11-03T06:30:00Z"]
    assert "--timezone that 'PST' belongs to" in result.reasons[0]
