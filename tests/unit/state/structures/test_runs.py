import numpy as np
import polars as pl
import pytest

from ripplecast.core.ids import NULL_ID, hash_name
from ripplecast.core.records import build_records, drop_duplicate_records
from ripplecast.state.storage.store import StateStore
from ripplecast.state.structures.runs import RunTable
from ripplecast.state.structures.string_dictionary import StringDictionary

TABLE = RunTable("table", np.dtype([("key", "<u8"), ("value", "<u8"), ("hour", "<i4")]), drop_duplicate_records)


@pytest.fixture
def store(tmp_path):
    with StateStore(tmp_path) as store:
        yield store


@pytest.fixture(params=[7, 300, 20_000])
def contents(store, request):
    """Frequent keys that span many chunks, the smallest and largest keys, and repeated rows."""
    random = np.random.default_rng(0)
    keys = np.append(np.array([0, 2**64 - 1], np.uint64), random.integers(2**64, size=300, dtype=np.uint64))
    size = min(request.param * 70, 30_000)
    sampled_keys = keys[(len(keys) * random.random(size) ** 3).astype(int)]
    rows = build_records(
        TABLE.dtype, key=sampled_keys, value=random.integers(99, size=size), hour=random.integers(9, size=size)
    )
    for start in range(0, size, request.param):
        TABLE.append(store, rows[start : start + request.param])
    store.commit()
    return set(rows.tolist()), keys.tolist()


def test_lookup_returns_every_row_of_its_keys_and_hours(store, contents):
    rows, keys = contents
    for requested_keys in ([], keys[:1], keys[1:2], keys[5:90], [12345]):
        expected = {row for row in rows if row[0] in requested_keys and 2 <= row[2] < 7}
        assert set(TABLE.get_rows(store.create_view(), requested_keys, (2, 7)).tolist()) == expected


def test_scan_parts_partition_the_keys(store, contents):
    parts = [TABLE.scan(store, (1, 9), part, 7) for part in range(7)]
    assert {row for part in parts for row in part.tolist()} == {row for row in contents[0] if row[2] >= 1}
    assert sum(len(set(part["key"])) for part in parts) == len({row[0] for row in contents[0] if row[2] >= 1})


def test_deletion_by_key_and_hour_keeps_other_rows(store, contents):
    rows, keys = contents
    TABLE.delete_rows(store, keys[:3], lambda chunk: np.isin(chunk["key"], np.array(keys[:3], np.uint64)))
    TABLE.delete_hours(store, (0, 4))
    expected = {row for row in rows if row[0] not in keys[:3] and row[2] >= 4}
    assert set(TABLE.scan(store).tolist()) == set(TABLE.get_rows(store, keys).tolist()) == expected
    TABLE.delete_hours(store, (4, 9))
    store.commit()
    assert [key for key, _ in store.scan(b"table/")] == [b"runs"]


def test_small_appends_are_compacted_into_few_runs(store):
    for number in range(1000):
        TABLE.append(store, build_records(TABLE.dtype, key=[number], value=0, hour=0))
    store.commit()
    assert len(list(store.scan(b"table/fences/"))) <= 15


def test_emptied_runs_still_merge(store):
    for _ in range(9):
        TABLE.append(store, build_records(TABLE.dtype, key=[1], value=0, hour=5))
        TABLE.delete_rows(store, [1], lambda rows: rows["key"] == 1)
    assert not len(TABLE.scan(store))


def test_dictionary_decodes_names_of_any_length_until_last_hour_expires(store):
    names, texts = StringDictionary("names"), ["a", "żółw 🐢", "x" * 256, "007"]
    ids = names.encode_names(store, pl.Series([*texts, None, "a"]), np.array([9, 1, 1, 1, 1, 1], np.int32))
    assert ids.tolist() == [*map(hash_name, texts), NULL_ID, hash_name("a")]
    assert names.decode_ids(store, ids) == {hash_name(text): text for text in texts}
    names.delete_hours(store, (0, 5))
    assert names.decode_ids(store, ids) == {hash_name("a"): "a"}
