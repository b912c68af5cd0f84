"""Snapshots of one shard, in a directory or object store that all workers share. They hold live keys only.

<offset, 20 digits>.snapshot   "ripplecast snapshot <version>\\n", then parts, then a part of length 0
a part                         its length and its XXH3 (8 bytes each, big-endian), then a MessagePack map of entries
"""

import os
import struct
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from xxhash import xxh3_64_intdigest

from ...core.errors import CorruptStateError, RipplecastError, SettingError, StorageError
from ...core.serialization import deserialize, serialize
from .directory import TEMPORARY_SUFFIX
from .store import StateStore, StoreReader

_FILE_HEADER = b"ripplecast snapshot 1\n"
_PART_HEADER = struct.Struct(">QQ")
_PART_BYTES = 4 * 2**20
_RETAINED_COUNT = 2  # the older snapshot is the fallback if the newer one is damaged
_TEMPORARY_FILE_TTL_S = 86_400


class SnapshotStore:
    """The snapshots in `location`, a directory or an fsspec URL. Each is named by the offset at which it resumes.

    Every method raises `StorageError` if the storage fails.
    """

    def __init__(self, location: str | Path) -> None:
        import fsspec

        try:
            # Other workers write here too, so a cached listing would be stale.
            self._filesystem, self._directory = fsspec.url_to_fs(str(location), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise SettingError(f"setting snapshot_dir: {error}") from None
        self._is_local = "local" in self._filesystem.protocol

    def list_offsets(self) -> list[int]:
        """Return the journal offset of each snapshot, newest first."""
        return sorted((int(Path(path).stem) for path in self._list_paths(".snapshot")), reverse=True)

    def get_latest_time_s(self) -> float:
        """Return when the newest snapshot was written, as a Unix time, or 0 if there is none."""
        return max(map(self._get_modified_time_s, self._list_paths(".snapshot")), default=0)

    def write_snapshot(self, view: StoreReader, offset: int) -> None:
        """Durably write every entry of `view` as the snapshot at journal offset `offset`."""
        temporary_path = f"{self._directory}/{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
        with self._translate_errors():
            if self._is_local:
                os.makedirs(self._directory, exist_ok=True)
            try:
                with self._filesystem.open(temporary_path, "wb") as file:
                    for chunk in encode_snapshot(view):
                        file.write(chunk)
                self._sync_local_path(temporary_path)
                self._filesystem.mv(temporary_path, self._get_path(offset))
            finally:
                self._delete_path(temporary_path)
            self._sync_local_path(self._directory)  # the rename must be durable before the journal is trimmed

    def delete_snapshot(self, offset: int) -> None:
        """Delete the snapshot at `offset`, if it exists."""
        self._delete_path(self._get_path(offset))

    def prune_snapshots(self, erasure_offset: int = 0) -> int:
        """Delete old snapshots, and return the offset below which the journal is no longer needed.

        The second newest is kept, unless it is below `erasure_offset` and so may contain an erased user.
        """
        offsets = self.list_offsets()
        second_offset = offsets[1] if len(offsets) > 1 else 0
        retained_count = 1 if second_offset < erasure_offset else _RETAINED_COUNT
        for offset in offsets[retained_count:]:
            self.delete_snapshot(offset)
        for path in self._list_paths(TEMPORARY_SUFFIX):
            if time.time() - self._get_modified_time_s(path) > _TEMPORARY_FILE_TTL_S:
                self._delete_path(path)
        return offsets[retained_count - 1] if len(offsets) >= retained_count else 0

    def restore_snapshot(self, offset: int, store: StateStore) -> None:
        """Copy the snapshot at `offset` into the empty `store`, or raise `CorruptStateError`."""
        path = self._get_path(offset)
        with self._translate_errors(), self._filesystem.open(path, "rb") as file:
            decode_snapshot(iter(partial(file.read, _PART_BYTES), b""), store, path)

    def _get_path(self, offset: int) -> str:
        return f"{self._directory}/{offset:020d}.snapshot"

    def _list_paths(self, suffix: str) -> list[str]:
        with self._translate_errors(), suppress(FileNotFoundError):
            return [path for path in self._filesystem.ls(self._directory, detail=False) if path.endswith(suffix)]
        return []

    def _get_modified_time_s(self, path: str) -> float:
        with self._translate_errors():
            return float(self._filesystem.modified(path).timestamp())

    def _delete_path(self, path: str) -> None:
        with self._translate_errors(), suppress(FileNotFoundError):
            self._filesystem.rm_file(path)

    def _sync_local_path(self, path: str) -> None:
        if self._is_local:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except RipplecastError:
            raise
        except Exception as error:  # each backend has its own error classes
            raise StorageError(f"cannot access the snapshots in {self._directory} ({error!r})") from error


def encode_snapshot(view: StoreReader) -> Iterator[bytes]:
    """Yield every entry of `view`, as consecutive chunks of one snapshot."""
    yield _FILE_HEADER
    for part in _encode_parts(view):
        yield _PART_HEADER.pack(len(part), xxh3_64_intdigest(part)) + part


def decode_snapshot(chunks: Iterable[bytes], store: StateStore, location: str) -> None:
    """Copy the snapshot in `chunks` into the empty `store`, or raise a `CorruptStateError` that names `location`."""
    error = CorruptStateError(f"{location} is damaged, or from a newer release")
    buffer, remaining_chunks = bytearray(), iter(chunks)

    def read_bytes(size: int) -> bytes:
        while len(buffer) < size:
            if (chunk := next(remaining_chunks, None)) is None:
                raise error
            buffer.extend(chunk)
        data = bytes(buffer[:size])
        del buffer[:size]
        return data

    if read_bytes(len(_FILE_HEADER)) != _FILE_HEADER:
        raise error
    while True:
        size, checksum = _PART_HEADER.unpack(read_bytes(_PART_HEADER.size))
        if xxh3_64_intdigest(part := read_bytes(size)) != checksum:
            raise error
        if not part:
            return store.flush()
        store.put_many(deserialize(part, dict[bytes, bytes]))
        store.commit()


def _encode_parts(view: StoreReader) -> Iterator[bytes]:
    entries, size = {}, 0
    for key, value in view.scan(b""):
        entries[key] = value
        size += len(key) + len(value)
        if size >= _PART_BYTES:
            yield serialize(entries)
            entries, size = {}, 0
    yield serialize(entries)
    yield b""
