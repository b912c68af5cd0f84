"""Guards the stored formats: migrates a store from an older version, and verifies its record layouts.

shard/layouts   the fingerprint of each table's record layout, by table name

Records are stored as raw bytes, so a changed dtype would misread them without an error. To change one, raise
`FORMAT_VERSION` and add a function to `MIGRATIONS`. A new table needs neither.
"""

from collections.abc import Callable, Mapping

import numpy as np
from xxhash import xxh3_64_hexdigest

from ...core.errors import StateConflictError
from ..storage.store import FORMAT_VERSION, StateStore
from .clicks import CLICKS
from .feedback import STORED_DTYPES
from .kinds import KIND_DTYPES
from .migration_1 import migrate_from_format_1
from .ties import TIES
from .visits import VISITS_BY_PAGE, VISITS_BY_USER

Migration = Callable[[StateStore], None]
"""Buffers the writes that convert a store to the next format version. They are committed atomically with it."""

MIGRATIONS: dict[int, Migration] = {1: migrate_from_format_1}
"""The migration from each older format version."""
TABLE_DTYPES = {
    "visits/by-page": VISITS_BY_PAGE.dtype,
    "visits/by-user": VISITS_BY_USER.dtype,
    "ties": TIES.dtype,
    "clicks/by-user": CLICKS.dtype,
    **STORED_DTYPES,
    **KIND_DTYPES,
}
_LAYOUTS_KEY = b"shard/layouts"


def compute_fingerprint(dtype: np.dtype[np.void]) -> str:
    """Hash the order, types and shapes of the fields of `dtype`. Raw bytes do not depend on field names."""
    return xxh3_64_hexdigest(repr(_describe_layout(dtype)).encode())


def migrate_store(
    store: StateStore,
    migrations: Mapping[int, Migration] = MIGRATIONS,
    target_version: int = FORMAT_VERSION,
    dtypes: Mapping[str, np.dtype[np.void]] = TABLE_DTYPES,
) -> None:
    """Apply `migrations` to the writable `store` up to `target_version`, then verify and record its `dtypes`."""
    for version in range(store.get_format_version(), target_version):
        migrations[version](store)
        store.set_format_version(version + 1)
        store.delete(_LAYOUTS_KEY)
        store.commit()
    validate_layouts(store, dtypes)
    store.put_object(_LAYOUTS_KEY, {table: compute_fingerprint(dtype) for table, dtype in dtypes.items()})
    store.commit()


def validate_layouts(store: StateStore, dtypes: Mapping[str, np.dtype[np.void]] = TABLE_DTYPES) -> None:
    """Raise `StateConflictError` if a table of `store` was written with another layout than its entry in `dtypes`."""
    for table, fingerprint in (store.get_object(_LAYOUTS_KEY, dict[str, str]) or {}).items():
        if table in dtypes and fingerprint != (expected := compute_fingerprint(dtypes[table])):
            raise StateConflictError(
                f"table {table} in {store.directory} has record layout {fingerprint}, but this release expects "
                f"{expected} and has no migration for it: use the release that wrote it"
            )


def _describe_layout(dtype: np.dtype[np.generic]) -> object:
    if dtype.base.names:
        return [_describe_layout(dtype.base[name]) for name in dtype.base.names], dtype.shape
    return dtype.base.str, dtype.shape
