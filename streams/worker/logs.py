"""The worker's log: one JSON object per line, on standard error."""

import logging
from typing import Any

from pythonjsonlogger.msgspec import MsgspecFormatter

from ...core.time import format_timestamp

_DEDUPLICATION_WINDOW_S = 5
# kafka-python warns that it cannot decode Faust's subscriptions, which are never read, and about every slow poll.
_VERBOSE_LOGGERS = ("kafka.admin._groups", "kafka.net.selector")


class JsonLogFormatter(MsgspecFormatter):
    """Formats a record as `time`, `level`, `logger`, `message` and, with an exception, `traceback`."""

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        """Fill `log_data` with those fields only: a library's `extra` attributes could contain secrets."""
        log_data["time"] = format_timestamp(round(record.created * 1000))
        log_data["level"] = record.levelname.lower()
        log_data["logger"] = record.name
        log_data["message"] = record.getMessage()
        if record.exc_info:
            log_data["traceback"] = message_dict["exc_info"]


class DuplicateLogFilter(logging.Filter):
    """Drops a library's repeated messages. During a broker outage, the Kafka clients log a thousand per second."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_messages: set[tuple[str, str]] = set()
        self._window_start = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        """Accept `record` if it is Ripplecast's own, or the first with its message in the current window."""
        if record.created > self._window_start + _DEDUPLICATION_WINDOW_S:
            self._seen_messages, self._window_start = set(), record.created
        key = (record.name, record.getMessage())
        is_duplicate = key in self._seen_messages
        self._seen_messages.add(key)
        return not is_duplicate or record.name.startswith("ripplecast")


def configure_json_logging(level: str) -> None:
    """Log JSON to standard error, with Ripplecast's loggers at `level`: debug, info, warning or error."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLogFormatter())
    handler.addFilter(DuplicateLogFilter())
    # Libraries never log below WARNING: their debug output contains requests, including SASL's.
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]))
    for name in _VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("ripplecast").setLevel(level.upper())
    logging.captureWarnings(True)
