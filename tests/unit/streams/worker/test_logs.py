import json
import logging

from ripplecast.streams.worker.logs import DuplicateLogFilter, JsonLogFormatter


def build_record(**attributes):
    defaults = {"name": "aiokafka", "levelname": "ERROR", "msg": "retry %d", "args": (1,), "created": 100.0}
    return logging.makeLogRecord(defaults | attributes)


def test_entry_has_fixed_fields_and_no_extra_attributes():
    entry = json.loads(JsonLogFormatter().format(build_record(password="secret")))
    assert entry.pop("time").startswith("1970-01-01T00:01:40")
    assert entry == {"level": "error", "logger": "aiokafka", "message": "retry 1"}


def test_exception_is_logged_as_traceback():
    record = build_record(exc_info=(ValueError, ValueError("invalid"), None))
    assert json.loads(JsonLogFormatter().format(record))["traceback"] == "ValueError: invalid"


def test_duplicate_library_message_is_logged_once_per_window():
    log_filter = DuplicateLogFilter()
    assert [log_filter.filter(build_record(created=time_s)) for time_s in (100, 101, 106)] == [True, False, True]


def test_own_messages_are_never_deduplicated():
    log_filter = DuplicateLogFilter()
    assert all(log_filter.filter(build_record(name="ripplecast.worker")) for _ in range(2))
