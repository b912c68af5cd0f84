"""One shard's RocksDB state store. Each table owns a key prefix that ends in "/", and a block's writes are atomic.

format    the format version, as ASCII digits
"""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import rocksdict

from ...core.errors import CorruptStateError, StateConflictError, StorageError
from ...core.serialization import deserialize, serialize

FORMAT_VERSION = 2
_FORMAT_KEY = b"format"
_MIB = 2**20
_WRITE_BUFFER_BYTES = 16 * _MIB
_BLOCK_CACHE_BYTES = 128 * _MIB
_ENVIRONMENT_ERROR_CODES = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EMFILE)  # none means damage


class StoreReader(ABC):
    """Read access to a key-value store."""

    @abstractmethod
    def get(self, key: bytes) -> bytes | None:
        """Return the value of `key`, or None if it is absent."""

    @abstractmethod
    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Yield the committed entries under `prefix` from `prefix + start` on, in key order, without the prefix."""

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        """Return the value of each of `keys`, or None where it is absent."""
        return [self.get(key) for key in keys]

    def get_required(self, key: bytes) -> bytes:
        """Return the value of `key`, or raise `CorruptStateError` if it is absent."""
        if (value := self.get(key)) is None:
            raise CorruptStateError(f"the state is damaged: the key {key!r} is missing")
        return value

    def get_object[T](self, key: bytes, value_type: type[T]) -> T | None:
        """Deserialize the value of `key` as `value_type`, or return None if it is absent."""
        data = self.get(key)
        return None if data is None else deserialize(data, value_type)


class _StoreView(StoreReader):
    """A RocksDB snapshot for point reads, and an iterator for scans: a rocksdict snapshot's own sees later writes."""

    def __init__(self, db: Any) -> None:
        sequence_number = None
        while sequence_number != db.latest_sequence_number():  # so that both show the same point in time
            sequence_number = db.latest_sequence_number()
            self._snapshot, self._iterator = db.snapshot(), db.iter()
        self._seek_count = 0

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes = self._snapshot[key]
        except Exception as error:  # rocksdict raises no narrower class
            if str(error) == "key not found":
                return None
            raise
        return value

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        self._seek(prefix + start)
        while (key := self._get_current_key()) is not None and key.startswith(prefix):
            seek_count = self._seek_count
            yield key[len(prefix) :], self._iterator.value()
            if self._seek_count != seek_count:  # a nested scan has moved the shared iterator
                self._seek(key)
            self._iterator.next()

    def close(self) -> None:
        self._snapshot = self._iterator = None

    def _seek(self, key: bytes) -> None:
        self._seek_count += 1
        self._iterator.seek(key)

    def _get_current_key(self) -> bytes | None:
        key: bytes | None = self._iterator.key()
        if key is None:
            self._iterator.status()  # raises if the iteration ended with a read error
        return key


class StateStore(StoreReader):
    """A store that buffers writes until `commit`. `get` sees buffered writes; `scan` and views do not."""

    def __init__(self, directory: Path, *, read_only: bool = False) -> None:
        self.directory = directory
        self._db = _open_database(directory, read_only)
        self._pending_writes: dict[bytes, bytes | None] = {}
        self._deleted_prefixes: list[bytes] = []
        if self.get(_FORMAT_KEY) is None and not read_only:
            self.set_format_version(FORMAT_VERSION)
            self.commit()
        if (version := self.get_format_version()) > FORMAT_VERSION:
            self.close()
            raise StateConflictError(
                f"{directory} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade"
            )

    def get_format_version(self) -> int:
        """Return the format version of the stored tables."""
        return int(self.get(_FORMAT_KEY) or FORMAT_VERSION)

    def set_format_version(self, version: int) -> None:
        """Buffer a write of the format version."""
        self.put(_FORMAT_KEY, b"%d" % version)

    def get(self, key: bytes) -> bytes | None:
        return self._pending_writes[key] if key in self._pending_writes else self._db.get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        values: list[bytes | None] = self._db.get(keys)
        return list(map(self._pending_writes.get, keys, values, strict=True)) if self._pending_writes else values

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return self.create_view().scan(prefix, start)

    def read_prefix(self, prefix: bytes) -> dict[bytes, bytes]:
        """Return the entries under `prefix`, without the prefix. Unlike `scan`, this sees buffered writes."""
        buffered = {key[len(prefix) :]: value for key, value in self._pending_writes.items() if key.startswith(prefix)}
        return {key: value for key, value in (dict(self.scan(prefix)) | buffered).items() if value is not None}

    def put(self, key: bytes, value: bytes) -> None:
        """Buffer a write of `value` to `key`."""
        self._pending_writes[key] = value

    def put_many(self, entries: dict[bytes, bytes]) -> None:
        """Buffer a write of each of `entries`."""
        self._pending_writes.update(entries)

    def put_object(self, key: bytes, value: object) -> None:
        """Serialize `value`, and buffer its write to `key`."""
        self._pending_writes[key] = serialize(value)

    def delete(self, key: bytes) -> None:
        """Buffer the deletion of `key`."""
        self._pending_writes[key] = None

    def delete_prefix(self, prefix: bytes) -> None:
        """Delete the keys under `prefix`, which ends in "/". Reads see the committed ones until `commit`."""
        for key in [key for key in self._pending_writes if key.startswith(prefix)]:
            del self._pending_writes[key]
        self._deleted_prefixes.append(prefix)

    def commit(self) -> None:
        """Write everything buffered in one atomic batch, which survives a crash of the process."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for prefix in self._deleted_prefixes:
            batch.delete_range(prefix, prefix[:-1] + b"0")  # "0" is the byte after "/"
        for key, value in self._pending_writes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        # A large batch would soon be flushed anyway, so it skips the write-ahead log.
        options: Any = rocksdict.WriteOptions()  # its stubs declare the property as a method
        options.disable_wal = batch.size_in_bytes() >= _WRITE_BUFFER_BYTES // 2
        try:
            self._db.write(batch, options)
            if options.disable_wal:
                self._db.flush()
        except Exception as error:  # rocksdict raises no narrower class
            raise StorageError(f"cannot write to {self.directory} ({error})") from error
        self._pending_writes.clear()
        self._deleted_prefixes.clear()

    def flush(self) -> None:
        """Flush committed writes to SST files, so that they survive a power failure and the store opens quickly."""
        self._db.flush()

    def create_view(self) -> StoreReader:
        """Return a point-in-time view of the committed state, which another thread may read."""
        return _StoreView(self._db)

    @contextmanager
    def open_view(self) -> Iterator[StoreReader]:
        """Yield a view and release it afterwards. An unreleased view keeps the store locked after `close`."""
        view = _StoreView(self._db)
        try:
            yield view
        finally:
            view.close()

    def compact(self) -> None:
        """Rewrite all SST files, which removes deleted values from the disk."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        self._db.compact_range(None, None, options)

    def close(self) -> None:
        """Close the database, discarding uncommitted writes."""
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@cache
def _get_block_cache() -> rocksdict.Cache:
    return rocksdict.Cache(_BLOCK_CACHE_BYTES)


def _open_database(directory: Path, read_only: bool) -> Any:
    table_options = rocksdict.BlockBasedOptions()
    table_options.set_block_cache(_get_block_cache())
    table_options.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table_options)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    options.set_keep_log_file_num(2)
    options.set_max_open_files(-1 if read_only else 256)  # a reader keeps open the files that a writer may delete
    try:
        return _open_read_only(directory, options) if read_only else rocksdict.Rdict(str(directory), options)
    except Exception as error:  # rocksdict raises no narrower class
        if "LOCK:" in str(error):
            raise StateConflictError(f"{directory} is locked by another process") from error
        if any(os.strerror(code) in str(error) for code in _ENVIRONMENT_ERROR_CODES):
            raise StorageError(f"cannot open {directory} ({error})") from error
        raise CorruptStateError(f"{directory} is damaged or cannot be read ({error})") from error


def _open_read_only(directory: Path, options: rocksdict.Options) -> Any:
    """Open the store through links, because rocksdict rewrites its own configuration file even in read-only mode."""
    with TemporaryDirectory() as links_directory:  # RocksDB has opened every file before it is removed
        for path in directory.absolute().iterdir():
            if path.name != "rocksdict-config.json":
                Path(links_directory, path.name).symlink_to(path)
        return rocksdict.Rdict(links_directory, options, access_type=rocksdict.AccessType.read_only(False))
