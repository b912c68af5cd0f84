"""NumPy structured arrays: typed views of their columns, and byte-level operations that skip per-field copying."""

from functools import cache
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import StructuredArray


class Column[S: np.generic]:
    """A typed view of one field of a `RecordArray`. `field_name` defaults to the attribute's name."""

    def __init__(self, field_name: str = "") -> None:
        self._field_name = field_name

    def __set_name__(self, owner: type, name: str) -> None:
        self._field_name = self._field_name or name

    @overload
    def __get__(self, records: None, owner: type) -> Self: ...
    @overload
    def __get__(self, records: RecordArray, owner: type) -> NDArray[S]: ...
    def __get__(self, records: RecordArray | None, owner: type) -> Any:
        return self if records is None else records.array[self._field_name]

    def __set__(self, records: RecordArray, values: ArrayLike) -> None:
        records.array[self._field_name] = values


class RecordArray:
    """A one-dimensional structured array whose fields a subclass exposes as `count = Column[np.int64]()`.

    The wrapper copies nothing, and the array may hold more fields than the subclass declares.
    """

    __slots__ = ("array",)

    def __init__(self, array: StructuredArray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, selection: slice | NDArray[np.integer[Any]] | NDArray[np.bool_]) -> Self:
        return type(self)(self.array[selection])

    def __setitem__(self, selection: slice | NDArray[np.integer[Any]] | NDArray[np.bool_], records: Self) -> None:
        self.array[selection] = records.array

    def take(self, indices: NDArray[np.integer[Any]]) -> Self:
        """Copy the records at `indices`. This is several times faster than indexing."""
        return type(self)(self.array.take(indices))

    def compress(self, mask: NDArray[np.bool_]) -> Self:
        """Copy the records where `mask` is true. This is several times faster than indexing."""
        return type(self)(self.array.compress(mask))

    def copy(self) -> Self:
        """Return a writable copy."""
        return type(self)(self.array.copy())


def build_records(dtype: np.dtype[np.void], **columns: ArrayLike) -> StructuredArray:
    """Build an array of `dtype` from one value or column for each field. The first column sets the length."""
    records = np.empty(np.size(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def view_as_bytes(records: StructuredArray) -> StructuredArray:
    """View `records` without their fields, so that NumPy copies each one as a single block of bytes."""
    return records.view(f"V{records.itemsize}")


def concatenate_records(*parts: StructuredArray) -> StructuredArray:
    """Concatenate `parts`. With equal dtypes this is ten times faster than `np.concatenate`."""
    if any(part.dtype != parts[0].dtype for part in parts):
        return np.concatenate(parts)
    return np.concatenate([view_as_bytes(part) for part in parts]).view(parts[0].dtype)


def encode_values(records: StructuredArray) -> list[bytes]:
    """Return the bytes of each record."""
    values: list[bytes] = view_as_bytes(np.ascontiguousarray(records)).tolist()
    return values


def encode_keys(prefix: bytes, *columns: NDArray[np.integer[Any]]) -> list[bytes]:
    """Return one key for each row: `prefix`, then each of `columns` as a big-endian 64-bit integer."""
    keys = np.empty(len(columns[0]), [("prefix", f"S{len(prefix)}"), ("numbers", ">u8", (len(columns),))])
    keys["prefix"] = prefix
    for index, column in enumerate(columns):
        keys["numbers"][:, index] = column
    return encode_values(keys)


def drop_duplicate_records(records: StructuredArray) -> StructuredArray:
    """Drop repeated records, whose size must be a multiple of 4 bytes. Sorting by a hash makes equal ones adjacent."""
    words = records.view("<u4").reshape(len(records), records.itemsize // 4)
    hashes = words @ _get_hash_multipliers(words.shape[1])
    order = np.argsort(hashes)
    sorted_hashes = hashes[order]
    collisions = np.flatnonzero(sorted_hashes[1:] == sorted_hashes[:-1])
    is_kept = np.ones(len(records), np.bool_)
    is_kept[order[collisions]] = (words[order[collisions]] != words[order[collisions + 1]]).any(axis=1)
    return records.compress(is_kept)


@cache
def _get_hash_multipliers(count: int) -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
