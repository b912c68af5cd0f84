"""Each effort's responses, paged by user, so that a user's earlier responses are found in one small read.

    responses/<effort><page>   records of `RESPONSE_DTYPE`

An effort has one page for every `_ROWS_PER_PAGE` responses. Pages grow by linear hashing: each new page splits one old
page, so no block rewrites all of a large effort. The caller stores each effort's response count. A page address is the
effort's index in the caller's array, shifted left by `_PAGE_BITS`, plus the page number.
"""

import numpy as np

from ...core.arrays import BoolArray, IdArray, IntArray, StructuredArray, find_run_starts, get_sorted_unique
from ...core.ids import NULL_ID
from ...core.records import Column, RecordArray, concatenate_records, encode_keys
from ..storage.store import StateStore, StoreReader

RESPONSE_DTYPE = np.dtype(
    [
        ("user", "<u8"),
        ("delay_ms", "<i8"),
        ("sentiment", "i1"),
        ("kind", "<u8"),
        ("event_key", "<u8"),
        ("word_flags", "u1"),
    ]
)
RESPONSE_PREFIX = b"responses/"
UNKNOWN_KIND = 1
"""The kind of a response that was stored in format 1, which had no kinds."""
NO_TEXT = -128
"""The sentiment of a response without text."""
HAS_POSITIVE_WORD, HAS_NEGATIVE_WORD, HAS_WORD_FLAGS = 1, 2, 4
"""The bits of `word_flags`. A response without text, or stored in format 1, has none."""

_ROWS_PER_PAGE = 32
_PAGE_BITS = 32
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class ResponseRecords(RecordArray):
    """Records of `RESPONSE_DTYPE`."""

    user = Column[np.uint64]()
    delay_ms = Column[np.int64]()
    """Since the launch; negative for a response that is dated before it."""
    sentiment = Column[np.int8]()
    """-1, 0, 1 or `NO_TEXT`."""
    kind = Column[np.uint64]()
    """The stored id of the lower-case kind, `NULL_ID` if the event has none, or `UNKNOWN_KIND`."""
    event_key = Column[np.uint64]()
    """The stored id of the `event_id`, or `NULL_ID`."""
    word_flags = Column[np.uint8]()


def add_responses(
    store: StateStore, efforts: IdArray, response_counts: IntArray, effort_indices: IntArray, responses: ResponseRecords
) -> tuple[IntArray, ResponseRecords]:
    """Add each of `responses` to `efforts[effort_indices]`, which hold `response_counts` so far.

    Return the effort indices and the previous contents of the rewritten pages. They include every earlier response of
    the same user to the same effort.
    """
    old_page_counts = _count_pages(response_counts)
    new_page_counts = _count_pages(response_counts + np.bincount(effort_indices, minlength=len(response_counts)))
    split_indices, new_pages = _expand_ranges(old_page_counts, new_page_counts)
    rewritten = get_sorted_unique(
        _compute_addresses(effort_indices, _hash_responses(responses), old_page_counts),
        _compute_addresses(split_indices, new_pages, old_page_counts),
    )
    rewritten = rewritten[response_counts[rewritten >> _PAGE_BITS] > 0]
    old_indices, old_responses = _read_pages(store, efforts, rewritten)

    merged = ResponseRecords(concatenate_records(old_responses.array, responses.array))
    merged_indices = np.concatenate([old_indices, effort_indices])
    addresses = _compute_addresses(merged_indices, _hash_responses(merged), new_page_counts)
    _write_pages(store, efforts, rewritten, addresses, merged)
    return old_indices, old_responses


def remove_responses(
    store: StateStore, efforts: IdArray, effort_indices: IntArray, responses: ResponseRecords, is_removed: BoolArray
) -> None:
    """Delete the `responses` where `is_removed`. They and `effort_indices` are all that `load_responses` returned."""
    hashes, old_counts = _hash_responses(responses), np.bincount(effort_indices, minlength=len(efforts))
    new_counts = np.bincount(effort_indices[~is_removed], minlength=len(efforts))
    old_addresses = _compute_addresses(effort_indices, hashes, _count_pages(old_counts))
    addresses = _compute_addresses(effort_indices, hashes, _count_pages(new_counts))
    is_changed = is_removed | (addresses != old_addresses)
    rewritten = get_sorted_unique(old_addresses[is_changed], addresses[is_changed])
    is_written = ~is_removed & np.isin(addresses, rewritten)
    _write_pages(store, efforts, rewritten, addresses[is_written], responses.compress(is_written))


def mask_stored_responses(
    reader: StoreReader,
    efforts: IdArray,
    response_counts: IntArray,
    effort_indices: IntArray,
    responses: ResponseRecords,
) -> BoolArray:
    """Return whether each of `responses` is already stored for `efforts[effort_indices]`, by event key and kind."""
    addresses = _compute_addresses(effort_indices, _hash_responses(responses), _count_pages(response_counts))
    stored_indices, stored = _read_pages(reader, efforts, np.unique(addresses[response_counts[effort_indices] > 0]))
    ids = (efforts[effort_indices] * _HASH_MULTIPLIER + responses.event_key) * _HASH_MULTIPLIER + responses.kind
    stored_ids = (efforts[stored_indices] * _HASH_MULTIPLIER + stored.event_key) * _HASH_MULTIPLIER + stored.kind
    mask: BoolArray = (responses.event_key != NULL_ID) & np.isin(ids, stored_ids)
    return mask


def load_responses(
    reader: StoreReader, efforts: IdArray, response_counts: IntArray
) -> tuple[IntArray, ResponseRecords]:
    """Return each response's index in `efforts`, and all their responses, given their `response_counts`."""
    return _read_pages(reader, efforts, _list_addresses(response_counts))


def delete_responses(store: StateStore, efforts: IdArray, response_counts: IntArray) -> None:
    """Delete all responses of `efforts`, given their `response_counts`."""
    for key in _encode_page_keys(efforts, _list_addresses(response_counts)):
        store.delete(key)


def find_efforts_by_responder(reader: StoreReader, efforts: IdArray, response_counts: IntArray, user: int) -> IntArray:
    """Return the indices of the `efforts` to which the stored id `user` has responded."""
    user_hash = _hash_responses(ResponseRecords(np.array([(user, 0, 0, 0, 0, 0)], RESPONSE_DTYPE)))
    addresses = _compute_addresses(np.flatnonzero(response_counts), user_hash, _count_pages(response_counts))
    effort_indices, responses = _read_pages(reader, efforts, addresses)
    return np.unique(effort_indices[responses.user == np.uint64(user)])


def anonymize_records(records: StructuredArray, user: int) -> StructuredArray:
    """Return a copy of `records`, which are responses, without the id and the event keys of `user`."""
    anonymized, is_erased = records.copy(), records["user"] == np.uint64(user)
    anonymized["user"][is_erased] = anonymized["event_key"][is_erased] = NULL_ID
    return anonymized


def _count_pages(response_counts: IntArray) -> IntArray:
    return response_counts // _ROWS_PER_PAGE + 1


def _hash_responses(responses: ResponseRecords) -> IntArray:
    """Anonymous responses are distributed by their delay, as they would otherwise share one page."""
    delay_hashes = responses.delay_ms.astype(np.uint64) * _HASH_MULTIPLIER
    hashes = np.where(responses.user == NULL_ID, delay_hashes, responses.user)
    return (hashes >> np.uint64(64 - _PAGE_BITS)).astype(np.int64)


def _compute_addresses(effort_indices: IntArray, hashes: IntArray, page_counts: IntArray) -> IntArray:
    masks: IntArray = ((1 << np.frexp(page_counts - 1)[1].astype(np.int64)) - 1)[effort_indices]
    pages = hashes & masks
    pages = np.where(pages < page_counts[effort_indices], pages, pages & masks >> 1)
    addresses: IntArray = effort_indices << _PAGE_BITS | pages
    return addresses


def _expand_ranges(starts: IntArray, stops: IntArray) -> tuple[IntArray, IntArray]:
    """Return the index and the value of each element of every `range(starts[index], stops[index])`."""
    indices = np.repeat(np.arange(len(stops)), stops - starts)
    return indices, np.arange(len(indices)) - ((stops - starts).cumsum() - stops)[indices]


def _list_addresses(response_counts: IntArray) -> IntArray:
    page_counts = _count_pages(response_counts) * (response_counts > 0)
    effort_indices, pages = _expand_ranges(np.zeros_like(response_counts), page_counts)
    return effort_indices << _PAGE_BITS | pages


def _encode_page_keys(efforts: IdArray, addresses: IntArray) -> list[bytes]:
    return encode_keys(RESPONSE_PREFIX, efforts[addresses >> _PAGE_BITS], addresses % 2**_PAGE_BITS)


def _write_pages(
    store: StateStore, efforts: IdArray, rewritten: IntArray, addresses: IntArray, responses: ResponseRecords
) -> None:
    """Store `responses` at `addresses`, and delete the `rewritten` pages that get none."""
    order = addresses.argsort(kind="stable")
    addresses, content = addresses[order], responses.take(order).array.tobytes()
    starts = find_run_starts(addresses)
    offsets = [*(starts * RESPONSE_DTYPE.itemsize).tolist(), len(content)]
    pages = map(content.__getitem__, map(slice, offsets[:-1], offsets[1:], strict=True))
    store.put_many(dict(zip(_encode_page_keys(efforts, addresses[starts]), pages, strict=True)))
    for empty_key in _encode_page_keys(efforts, np.setdiff1d(rewritten, addresses[starts], assume_unique=True)):
        store.delete(empty_key)


def _read_pages(reader: StoreReader, efforts: IdArray, addresses: IntArray) -> tuple[IntArray, ResponseRecords]:
    pages = [page or b"" for page in reader.get_many(_encode_page_keys(efforts, addresses))]
    row_counts = np.fromiter(map(len, pages), np.int64, len(pages)) // RESPONSE_DTYPE.itemsize
    responses = ResponseRecords(np.frombuffer(b"".join(pages), RESPONSE_DTYPE))
    return np.repeat(addresses >> _PAGE_BITS, row_counts), responses
