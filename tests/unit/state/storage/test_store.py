import os
import subprocess
import sys
import time

import pytest

from ripplecast.core.errors import CorruptStateError, SettingError, StateConflictError
from ripplecast.state.storage.snapshots import SnapshotStore
from ripplecast.state.storage.store import StateStore


@pytest.fixture
def store(tmp_path):
    with StateStore(tmp_path / "store") as store:
        yield store


def test_uncommitted_writes_are_not_persisted(tmp_path):
    with StateStore(tmp_path) as store:
        store.put(b"t/kept", b"1")
        store.commit()
        store.put(b"t/lost", b"2")
        store.delete(b"t/kept")
        assert store.get_many([b"t/kept", b"t/lost"]) == [None, b"2"]
    with StateStore(tmp_path) as store:
        assert list(store.scan(b"t/")) == [(b"kept", b"1")]


def test_view_is_isolated_from_later_writes_and_readable_during_scan(store):
    store.put_many({b"a/1": b"x", b"a/2": b"y", b"b/1": b"z"})
    store.commit()
    view = store.create_view()
    store.delete_prefix(b"a/")
    store.put(b"a/3", b"new")
    store.commit()
    assert [(key, view.get(b"b/" + key)) for key, _ in view.scan(b"a/")] == [(b"1", b"z"), (b"2", None)]
    assert (view.get(b"a/1"), view.get(b"a/3")) == (b"x", None)
    assert list(store.scan(b"a/")) == [(b"3", b"new")]


def test_compaction_removes_deleted_values_from_disk(store):
    secret = os.urandom(64)

    def is_on_disk():
        return any(secret[8:-8] in path.read_bytes() for path in store.directory.iterdir())

    store.put(b"t/secret", secret)
    store.commit()
    store.flush()
    store.delete(b"t/secret")
    store.commit()
    assert is_on_disk()
    store.compact()
    assert not is_on_disk()


def test_locked_or_newer_store_is_rejected(tmp_path):
    with StateStore(tmp_path) as store:
        with pytest.raises(StateConflictError, match="locked"):
            StateStore(tmp_path)
        store.put(b"format", b"99")
        store.commit()
    with pytest.raises(StateConflictError, match=r"format 99.*upgrade"):
        StateStore(tmp_path)


def test_snapshot_restores_every_key_and_corruption_is_detected(store, tmp_path):
    store.put_many({b"t/%d" % number: os.urandom(100_000) for number in range(100)})
    store.commit()
    snapshots = SnapshotStore(tmp_path / "snapshots")
    for offset in (5, 20, 100):
        snapshots.write_snapshot(store.create_view(), offset)
    assert snapshots.prune_snapshots() == 20
    assert snapshots.list_offsets() == [100, 20]
    with StateStore(tmp_path / "copy") as copy:
        snapshots.restore_snapshot(100, copy)
        assert list(copy.scan(b"")) == list(store.scan(b""))
        path = max((tmp_path / "snapshots").iterdir())
        content = path.read_bytes()
        for damaged in (content[:-16], content[:-5000], content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]):
            path.write_bytes(damaged)
            with pytest.raises(CorruptStateError, match="damaged"):
                snapshots.restore_snapshot(100, copy)


def test_snapshots_at_a_url_are_listed_pruned_and_restored(store, tmp_path):
    store.put(b"t/key", b"value")
    store.commit()
    snapshots = SnapshotStore(f"memory://bucket/{tmp_path.name}")
    assert (snapshots.list_offsets(), snapshots.get_latest_time_s()) == ([], 0)
    for offset in (5, 20, 100):
        snapshots.write_snapshot(store.create_view(), offset)
    assert snapshots.prune_snapshots(erasure_offset=20) == 20
    assert snapshots.prune_snapshots(erasure_offset=21) == 100
    assert snapshots.list_offsets() == [100]
    assert snapshots.get_latest_time_s() == pytest.approx(time.time(), abs=60)
    with StateStore(tmp_path / "copy") as copy:
        snapshots.restore_snapshot(100, copy)
        assert copy.get(b"t/key") == b"value"
    with pytest.raises(SettingError, match="snapshot_dir"):
        SnapshotStore("unknown://bucket")


@pytest.mark.parametrize("size", [10, 20_000_000])
def test_commit_of_any_size_survives_crash(tmp_path, size):
    program = f"""
import os, pathlib
from ripplecast.state.storage.store import StateStore
store = StateStore(pathlib.Path({str(tmp_path)!r}))
store.put(b"t/key", bytes({size}))
store.commit()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    with StateStore(tmp_path) as store:
        assert store.get(b"t/key") == bytes(size)
