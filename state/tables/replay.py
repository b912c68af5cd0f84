"""What a replay commits together with a shard's tables.

replay/file-lengths   the committed length in bytes of each message file, by name
"""

from ..storage.store import StateStore, StoreReader

_FILE_LENGTHS_KEY = b"replay/file-lengths"


def load_file_lengths(reader: StoreReader) -> dict[str, int]:
    """Return the committed length of each message file, in bytes."""
    return reader.get_object(_FILE_LENGTHS_KEY, dict[str, int]) or {}


def save_file_lengths(store: StateStore, lengths: dict[str, int]) -> None:
    """Write `lengths`, in bytes by file name."""
    store.put_object(_FILE_LENGTHS_KEY, lengths)
