"""A table with a variable number of fixed-width NumPy records under each key.

<name>/<id>…   the records' bytes; each part of the key is a 64-bit big-endian integer
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import StructuredArray
from ...core.records import encode_keys
from ..storage.store import StateStore, StoreReader

KeyColumns = tuple[NDArray[np.integer[Any]], ...]


class RaggedTable:
    """Rows of `dtype` records under the key prefix `name`. Rows can be widened without rewriting the stored ones."""

    def __init__(self, name: str, dtype: np.dtype[np.void]) -> None:
        self._prefix = name.encode() + b"/"
        self.dtype = dtype

    def load(self, reader: StoreReader, keys: KeyColumns, width: int) -> StructuredArray:
        """Return a writable array of shape (keys, `width`). An absent record reads as all zeros."""
        row_size = width * self.dtype.itemsize
        values = reader.get_many(encode_keys(self._prefix, *keys))
        content = bytearray().join([(value or b"").ljust(row_size, b"\0") for value in values])
        return np.frombuffer(content, self.dtype).reshape(len(values), width)

    def save(self, store: StateStore, keys: KeyColumns, rows: StructuredArray) -> None:
        """Write one row of the two-dimensional `rows` under each of `keys`."""
        store.put_many(dict(zip(encode_keys(self._prefix, *keys), map(np.ndarray.tobytes, rows), strict=True)))

    def delete(self, store: StateStore, keys: KeyColumns) -> None:
        """Delete the rows of `keys`."""
        for key in encode_keys(self._prefix, *keys):
            store.delete(key)

    def copy(self, source: StoreReader, target: StateStore, keys: KeyColumns) -> None:
        """Make the rows of `keys` in `target` equal those in `source`."""
        encoded_keys = encode_keys(self._prefix, *keys)
        for key, value in zip(encoded_keys, source.get_many(encoded_keys), strict=True):
            if value is None:
                target.delete(key)
            else:
                target.put(key, value)
