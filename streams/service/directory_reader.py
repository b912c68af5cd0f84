"""The shard reader of a state directory."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from ...core.errors import NotFoundError, StateConflictError
from ...state.storage.directory import ShardDirectory
from ...state.storage.store import FORMAT_VERSION, StateStore
from ...state.tables.formats import migrate_store, validate_layouts
from ...state.tables.retraining import load_retraining_state
from ..processing.status import get_shard_record
from ..processing.store_reader import StoreShardReader
from ..schema.rows import Stream


class DirectoryShardReader(StoreShardReader):
    """Queries `state_directory` without writing to it. A stream's stores open on their first query."""

    def __init__(self, state_directory: Path) -> None:
        super().__init__({})
        self._state_directory = state_directory
        self._resources = ExitStack()
        if not ShardDirectory(state_directory, "clicks", 0).path.exists():
            hint = f"; did you mean {state_directory / 'state'}?" if (state_directory / "state").is_dir() else ""
            raise NotFoundError(f"{state_directory} holds no tables, or only some of the shards{hint}")

    def get_stores(self, stream: Stream) -> Sequence[StateStore]:
        if stream not in self._stores:
            first_store = self._open_store(stream, 0)
            other_shards = range(1, get_shard_record(first_store).shard_count)
            self._stores[stream] = [first_store, *(self._open_store(stream, shard) for shard in other_shards)]
        return self._stores[stream]

    def _open_store(self, stream: Stream, shard: int) -> StateStore:
        directory = ShardDirectory(self._state_directory, stream, shard)
        if not directory.is_complete:
            raise StateConflictError(
                f"{directory.path} is missing or incomplete: finish the replay by running it again, or query a worker"
            )
        store = self._resources.enter_context(StateStore(directory.path, read_only=True))
        if store.get_format_version() < FORMAT_VERSION or load_retraining_state(store).rebuild_reason:
            from ..feedback.retraining import finish_rebuild

            # A query never writes, so it migrates a copy.
            copy_path = Path(self._resources.enter_context(TemporaryDirectory()))
            for path in directory.path.iterdir():
                shutil.copyfile(path, copy_path / path.name)  # without its mode, which may be read-only
            store = self._resources.enter_context(StateStore(copy_path))
            migrate_store(store)
            if stream == "feedback":
                finish_rebuild(store)
        validate_layouts(store)
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
