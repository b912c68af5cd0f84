"""Each effort's polls, in order of arrival, from which a retraining or a changed launch time derives everything else.

kinds/log-length/<effort>   the number of entries
kinds/log/<effort><page>    up to `_ENTRIES_PER_PAGE` records of `POLL_LOG_DTYPE`

The individual events of a polled kind are logged too, because a poll replaces only those that are dated up to it.
"""

import numpy as np

from ...core.arrays import IdArray, IndexArray, IntArray, find_run_starts
from ...core.records import Column, RecordArray, build_records, encode_keys
from ..storage.store import StateStore, StoreReader
from ..structures.record_table import RecordTable

POLL_LOG_DTYPE = np.dtype([("event_time_ms", "<i8"), ("count", "<i8"), ("kind", "u1"), ("is_event", "?")])
_LENGTHS = RecordTable("kinds/log-length", np.dtype([("length", "<i8")]))
_PREFIX = b"kinds/log/"
_ENTRIES_PER_PAGE = 256


class PollLogEntries(RecordArray):
    """Records of `POLL_LOG_DTYPE`."""

    event_time_ms = Column[np.int64]()
    count = Column[np.int64]()
    kind = Column[np.uint8]()
    """An index into `KindNames.names`."""
    is_event = Column[np.bool_]()


def append_entries(store: StateStore, efforts: IdArray, entries: PollLogEntries) -> None:
    """Append each of `entries` to the log of its entry of `efforts`."""
    order = efforts.argsort(kind="stable")
    efforts, content, starts = efforts[order], entries.take(order).array.tobytes(), find_run_starts(efforts[order])
    ids, sizes = efforts[starts], np.diff(starts, append=len(efforts))
    lengths, entry_size = _LENGTHS.load(store, ids)["length"], POLL_LOG_DTYPE.itemsize
    first_pages, page_size = lengths // _ENTRIES_PER_PAGE, _ENTRIES_PER_PAGE * entry_size
    tails = store.get_many(encode_keys(_PREFIX, ids, first_pages))
    for effort, page, tail, start, size in zip(
        ids.tolist(), first_pages.tolist(), tails, starts.tolist(), sizes.tolist(), strict=True
    ):
        value = (tail or b"") + content[start * entry_size : (start + size) * entry_size]
        for number, offset in enumerate(range(0, len(value), page_size), page):
            store.put(_PREFIX + effort.to_bytes(8) + number.to_bytes(8), value[offset : offset + page_size])
    _LENGTHS.save(store, ids, build_records(_LENGTHS.dtype, length=lengths + sizes))


def load_entries(reader: StoreReader, efforts: IdArray) -> tuple[IndexArray, PollLogEntries]:
    """Return each entry's index in `efforts`, and all the entries of their logs."""
    lengths = count_entries(reader, efforts)
    content = b"".join(page or b"" for page in reader.get_many(_list_page_keys(efforts, lengths)))
    return np.repeat(np.arange(len(efforts)), lengths), PollLogEntries(np.frombuffer(content, POLL_LOG_DTYPE))


def count_entries(reader: StoreReader, efforts: IdArray) -> IntArray:
    """Return the length of the log of each of `efforts`."""
    return _LENGTHS.load(reader, efforts)["length"]


def delete_entries(store: StateStore, efforts: IdArray) -> None:
    """Delete the logs of `efforts`."""
    for key in _list_page_keys(efforts, count_entries(store, efforts)):
        store.delete(key)
    _LENGTHS.delete(store, efforts)


def _list_page_keys(efforts: IdArray, lengths: IntArray) -> list[bytes]:
    page_counts = -(-lengths // _ENTRIES_PER_PAGE)
    pages = np.arange(page_counts.sum()) - np.repeat(page_counts.cumsum() - page_counts, page_counts)
    return encode_keys(_PREFIX, efforts.repeat(page_counts), pages)
