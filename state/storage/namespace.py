"""A second set of tables inside a store, which is committed atomically with the first."""

from collections.abc import Iterator

from .store import StateStore


class NamespacedStore(StateStore):
    """The keys of `store` under `prefix`, without that prefix. Only `store` can be committed, viewed or closed."""

    def __init__(self, store: StateStore, prefix: bytes) -> None:
        self.directory = store.directory
        self._store, self._prefix = store, prefix

    def get(self, key: bytes) -> bytes | None:
        return self._store.get(self._prefix + key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return self._store.get_many(list(map(self._prefix.__add__, keys)))

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return self._store.scan(self._prefix + prefix, start)

    def read_prefix(self, prefix: bytes) -> dict[bytes, bytes]:
        return self._store.read_prefix(self._prefix + prefix)

    def put(self, key: bytes, value: bytes) -> None:
        self._store.put(self._prefix + key, value)

    def put_many(self, entries: dict[bytes, bytes]) -> None:
        self._store.put_many({self._prefix + key: value for key, value in entries.items()})

    def put_object(self, key: bytes, value: object) -> None:
        self._store.put_object(self._prefix + key, value)

    def delete(self, key: bytes) -> None:
        self._store.delete(self._prefix + key)

    def delete_prefix(self, prefix: bytes) -> None:
        self._store.delete_prefix(self._prefix + prefix)


def replace_prefix(source: StateStore, target: StateStore, prefix: bytes) -> None:
    """Make the entries of `target` under `prefix` equal those of `source`, buffered writes included."""
    entries = source.read_prefix(prefix)
    for key in target.read_prefix(prefix).keys() - entries.keys():
        target.delete(prefix + key)
    target.put_many({prefix + key: value for key, value in entries.items()})
