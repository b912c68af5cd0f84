"""Limits on one event. Each lies well above real use."""

from ...core.time import HOUR_MS

MAX_EVENT_BYTES = 1 << 20
MAX_EVENTS_PER_MESSAGE = 10_000
MAX_DOCUMENT_BYTES = 64 << 20  # one JSON value in a file that holds a list of events
MAX_WORKBOOK_BYTES = 1 << 30  # decompressed
MAX_NESTING_DEPTH = 100
MAX_ID_BYTES = 256
MAX_PAGE_BYTES = 8192
MAX_TEXT_BYTES = 128 << 10
MAX_COLUMNS = 1000
MAX_COUNT = 10**12
MAX_COUNT_KINDS = 32
MAX_WEIGHT = 1e12

# 1990: an earlier value is a zero, a spreadsheet's serial day or a date without separators.
MIN_EVENT_TIME_MS = 631_152_000_000
MAX_CLOCK_SKEW_MS = HOUR_MS

EVENT_TOO_LARGE_MESSAGE = f"the event is larger than {MAX_EVENT_BYTES:,} bytes"
