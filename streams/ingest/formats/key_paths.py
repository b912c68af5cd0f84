"""Dotted paths into decoded JSON: through objects, list indices, key-value lists and lists of events."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_MAX_SAMPLED_INDICES = 2
_MAX_SAMPLED_ITEMS = 200
_MAX_SAMPLED_DEPTH = 8


class KeyPath(NamedTuple):
    """A path's `keys`, and its effect on a list of objects. See `ColumnRequest`."""

    keys: tuple[str, ...]
    is_splitting: bool
    is_identifying: bool

    def drop_first_key(self) -> KeyPath:
        """Return the path below the first key."""
        return KeyPath(self.keys[1:], self.is_splitting, self.is_identifying)

    def splits_list(self, items: list[Any]) -> bool:
        """Return whether `items`, in which the first key is to be looked up, is a list of events."""
        if not self.is_splitting or self.keys[0].isdecimal():
            return False
        if not items:
            return self.is_identifying
        return type(items[0]) is dict and not _is_key_value_list(items, self.keys[0])


class UnsplitListError(Exception):
    """A path crosses a list of events, so the document must go through `split_lists` first."""


def extract_values(parents: Sequence[Any], path: KeyPath) -> Sequence[Any]:
    """Return the value at `path` in each of `parents`, or None where there is none."""
    values = parents
    while path.keys:
        key = path.keys[0]
        values = [
            value.get(key) if type(value) is dict else None if value is None else _get_list_member(value, path)
            for value in values
        ]
        path = path.drop_first_key()
    return values


def split_lists(value: Any, paths: Sequence[KeyPath]) -> list[Any] | None:
    """Return a copy of `value` for each object in the lists of events that `paths` cross, or None if they cross none.

    In each copy the object replaces its list, and the enclosing objects keep only the keys of `paths`. Raise
    `ValueError` if two lists are not nested, because their objects cannot be paired.
    """
    paths = [path for path in paths if path.keys]
    if type(value) is list:
        if any(path.splits_list(value) for path in paths):
            return [copy for item in value for copy in _split_or_keep(item, paths)]
        indices = {path.keys[0] for path in paths if path.keys[0].isdecimal()}
        value = {index: value[int(index)] for index in indices if int(index) < len(value)}
    if type(value) is not dict:
        return None
    paths_by_key: dict[str, list[KeyPath]] = {}
    for path in paths:
        if path.keys[0] in value:
            paths_by_key.setdefault(path.keys[0], []).append(path.drop_first_key())
    copies_by_key = {
        key: copies
        for key, subpaths in paths_by_key.items()
        if (copies := split_lists(value[key], subpaths)) is not None
    }
    if not copies_by_key:
        return None
    if len(copies_by_key) > 1:
        raise ValueError(f"the mapped paths cross separate lists, in {' and '.join(copies_by_key)}: map only one")
    ((split_key, copies),) = copies_by_key.items()
    shared = {key: value[key] for key in paths_by_key}
    return [shared | {split_key: copy} for copy in copies]


def iter_leaves(value: Any, path: str = "", depth: int = 0, *, with_indices: bool) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each leaf of `value`.

    The objects of a list share one path. `with_indices` adds the paths of its first items by index.
    """
    children: list[tuple[str, Any]] = []
    if depth < _MAX_SAMPLED_DEPTH and type(value) is dict:
        children = [(f"{path}.{key}" if depth else str(key), child) for key, child in value.items()]
    elif depth < _MAX_SAMPLED_DEPTH and type(value) is list and value:
        objects = [item for item in value[:_MAX_SAMPLED_ITEMS] if type(item) is dict]
        children = [(path, item) for item in objects]
        if _is_key_value_list(value, ""):
            entries = [(f"{path}.{_get_entry_key(entry)}", _get_entry_value(entry)) for entry in objects]
            children = [(name, _unwrap_typed_value(member)) for name, member in entries]
            children += [*entries, (path, objects[0])] if with_indices else []
        if with_indices or not objects:
            children += [(f"{path}.{index}", item) for index, item in enumerate(value[:_MAX_SAMPLED_INDICES])]
    if not children and depth:
        yield path, value
    for child_path, child in children:
        yield from iter_leaves(child, child_path, depth + 1, with_indices=with_indices)


def _split_or_keep(item: Any, paths: Sequence[KeyPath]) -> list[Any]:
    copies = split_lists(item, paths)
    return [item] if copies is None else copies


def _get_list_member(items: Any, path: KeyPath) -> Any:
    key = path.keys[0]
    if type(items) is not list:
        return None
    if key.isdecimal():
        return items[int(key)] if int(key) < len(items) else None
    if path.splits_list(items):
        raise UnsplitListError
    for entry in items:
        if type(entry) is dict and _get_entry_key(entry) == key:
            value = _get_entry_value(entry)
            return value if len(path.keys) > 1 else _unwrap_typed_value(value)
    return None


def _is_key_value_list(items: list[Any], key: str) -> bool:
    """Return whether `items` are entries such as `{"key": …, "value": …}`, of which `key` is not itself a field."""
    first = items[0]
    if type(first) is not dict or key in first:
        return False
    return _get_entry_key(first) is not None and ("value" in first or "values" in first)


def _get_entry_key(entry: dict[str, Any]) -> Any:
    return entry.get("key", entry.get("name"))


def _get_entry_value(entry: dict[str, Any]) -> Any:
    return entry.get("value", entry)


def _unwrap_typed_value(value: Any) -> Any:
    """Return the non-null member of a value such as `{"string_value": "a", "int_value": null}`, or else `value`."""
    if type(value) is not dict:
        return value
    typed_members = [member for key, member in value.items() if key.endswith(("_value", "Value"))]
    return next((member for member in typed_members if member is not None), None) if typed_members else value
