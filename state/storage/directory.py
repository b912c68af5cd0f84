"""A state directory, with one RocksDB store for each shard.

<stream>-<shard>/        the shard's store
<stream>-<shard>.whole   a marker file, present while the shard is known to be complete and current
LOCK                     locked by the one process that may write
"""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.errors import StateConflictError

TEMPORARY_SUFFIX = ".draft"


class ShardDirectory:
    """The files of shard `shard_index` of `stream` in `state_directory`."""

    def __init__(self, state_directory: Path, stream: str, shard_index: int) -> None:
        self.path = state_directory / f"{stream}-{shard_index}"
        self._marker_path = self.path.with_suffix(".whole")

    @property
    def is_complete(self) -> bool:
        """Whether the store may be queried without its writer."""
        return self._marker_path.exists()

    def set_complete(self, is_complete: bool) -> None:
        """Create or remove the marker file."""
        if is_complete:
            self._marker_path.touch()
        else:
            self._marker_path.unlink(missing_ok=True)

    @contextmanager
    def replace_atomically(self) -> Iterator[Path]:
        """Yield an unused path, which replaces the shard's store unless the block raises."""
        temporary_path = self.path.with_suffix(TEMPORARY_SUFFIX)
        shutil.rmtree(temporary_path, ignore_errors=True)
        try:
            yield temporary_path
            self.remove()
            temporary_path.rename(self.path)
        finally:
            shutil.rmtree(temporary_path, ignore_errors=True)

    def remove(self) -> None:
        """Delete the store. It is renamed first, so that a crash leaves no partial store."""
        self.set_complete(False)
        removed_path = self.path.with_suffix(".removed")
        shutil.rmtree(removed_path, ignore_errors=True)
        if self.path.exists():
            shutil.rmtree(self.path.rename(removed_path))


@contextmanager
def lock_state_directory(state_directory: Path) -> Iterator[None]:
    """Create `state_directory` if needed and hold its exclusive lock, or raise `StateConflictError`."""
    state_directory.mkdir(parents=True, exist_ok=True)
    with (state_directory / "LOCK").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateConflictError(f"{state_directory} is locked: another ripplecast process is using it") from None
        yield
