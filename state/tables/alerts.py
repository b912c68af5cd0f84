"""The alert of each effort that has broken out.

alert/effort/<effort>         the <time> of its alert
alert/message/<time><effort>  the message; <time> is inverted, so that the newest alert sorts first
"""

from collections.abc import Iterator

import numpy as np

from ...core.arrays import BoolArray, IdArray
from ...core.records import encode_keys
from ...core.serialization import deserialize
from ..storage.store import StateStore, StoreReader

_EFFORT_PREFIX, _MESSAGE_PREFIX = b"alert/effort/", b"alert/message/"


def mask_alerted_efforts(reader: StoreReader, efforts: IdArray) -> BoolArray:
    """Return whether each of `efforts` has an alert."""
    return np.array([value is not None for value in reader.get_many(encode_keys(_EFFORT_PREFIX, efforts))], bool)


def save_alert(store: StateStore, effort: int, time_ms: int, message: object) -> None:
    """Store `message`, which is as of `time_ms`, as the alert of the stored id `effort`."""
    inverted_time = (2**63 - time_ms).to_bytes(8)
    store.put(_EFFORT_PREFIX + effort.to_bytes(8), inverted_time)
    store.put_object(_MESSAGE_PREFIX + inverted_time + effort.to_bytes(8), message)


def scan_alerts[T](reader: StoreReader, message_type: type[T]) -> Iterator[tuple[int, T]]:
    """Yield the time in Unix milliseconds and the message of every committed alert, newest first."""
    for key, value in reader.scan(_MESSAGE_PREFIX):
        yield 2**63 - int.from_bytes(key[:8]), deserialize(value, message_type)


def copy_alerts(source: StoreReader, target: StateStore, efforts: IdArray) -> None:
    """Copy the alerts that `source` has of `efforts` to `target`."""
    keys = encode_keys(_EFFORT_PREFIX, efforts)
    for key, inverted_time in zip(keys, source.get_many(keys), strict=True):
        if inverted_time:
            message_key = _MESSAGE_PREFIX + inverted_time + key[-8:]
            target.put_many({key: inverted_time, message_key: source.get_required(message_key)})


def delete_alerts(store: StateStore, efforts: IdArray) -> None:
    """Delete the alerts of `efforts`."""
    keys = encode_keys(_EFFORT_PREFIX, efforts)
    for key, inverted_time in zip(keys, store.get_many(keys), strict=True):
        if inverted_time:
            store.delete(key)
            store.delete(_MESSAGE_PREFIX + inverted_time + key[-8:])
