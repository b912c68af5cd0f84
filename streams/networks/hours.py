"""Epoch hours: whole hours since 1970, the time unit of the visit, tie and click tables."""

from ...core.time import HOUR_MS, format_timestamp

HOURS_PER_DAY = 24


def format_hour(hour: int) -> str:
    """Return the start of the epoch `hour` as an ISO 8601 timestamp."""
    return format_timestamp(hour * HOUR_MS)


def ceil_to_midnight(hour: int) -> int:
    """Round the epoch `hour` up to a UTC midnight."""
    return -(-hour // HOURS_PER_DAY) * HOURS_PER_DAY
