import numpy as np
import pytest

from ripplecast.core.errors import StateConflictError
from ripplecast.state.storage.store import FORMAT_VERSION, StateStore
from ripplecast.state.tables.formats import MIGRATIONS, compute_fingerprint, migrate_store

OLD_DTYPE = np.dtype([("count", "<i4"), ("features", "<f4", 3)])
NEW_DTYPE = np.dtype([("count", "<i4"), ("features", "<f4", 4)])


def test_every_older_format_version_has_a_migration():
    assert sorted(MIGRATIONS) == list(range(1, FORMAT_VERSION))


def test_fingerprint_depends_on_order_type_and_shape_but_not_on_names():
    reordered, retyped = [("features", "<f4", 3), ("count", "<i4")], [("count", "<u4"), ("features", "<f4", 3)]
    assert len({compute_fingerprint(np.dtype(dtype)) for dtype in (OLD_DTYPE, NEW_DTYPE, reordered, retyped)}) == 4
    assert compute_fingerprint(np.dtype([("a", "<i4"), ("b", "<f4", 3)])) == compute_fingerprint(OLD_DTYPE)


def test_changed_layout_without_migration_is_rejected(tmp_path):
    with StateStore(tmp_path) as store:
        migrate_store(store, dtypes={"table": OLD_DTYPE})
        migrate_store(store, dtypes={"table": OLD_DTYPE, "new-table": NEW_DTYPE})
        with pytest.raises(StateConflictError, match=r"table table in .* has record layout"):
            migrate_store(store, dtypes={"table": NEW_DTYPE})


def test_migration_runs_once_and_permits_new_layout(tmp_path):
    def widen_record(store):
        store.put(b"table/1", store.get(b"table/1") + bytes(4))

    with StateStore(tmp_path) as store:
        store.put(b"table/1", np.ones(1, OLD_DTYPE).tobytes())
        migrate_store(store, dtypes={"table": OLD_DTYPE})
        for _ in range(2):
            migrate_store(store, {FORMAT_VERSION: widen_record}, FORMAT_VERSION + 1, {"table": NEW_DTYPE})
        assert np.frombuffer(store.get(b"table/1"), NEW_DTYPE)["features"].tolist() == [[1, 1, 1, 0]]
