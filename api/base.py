"""The base class of the API's models: an open state directory, which may be a temporary replay of data frames."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import polars as pl

from ..core.errors import InvalidInputError
from ..streams.config.settings import create_settings
from ..streams.processing.status import resolve_settings
from ..streams.replay.runner import run_replay
from ..streams.service.directory_reader import DirectoryShardReader
from ..streams.service.query_service import QueryService


class BaseModel:
    """A context manager that owns a read-only state directory and a query service over it."""

    def __init__(self, state: str | Path) -> None:
        """Open the directory `state`, written by `replay` or by a worker."""
        self._resources = ExitStack()
        shards = self._resources.enter_context(DirectoryShardReader(Path(state)))
        self._service = QueryService(shards, resolve_settings(shards, {}))
        self.rejected = pl.DataFrame()
        """The rows that `from_frames` rejected, each with its reason."""
        self.notes: list[str] = []
        """The warnings from the replay in `from_frames`."""

    @classmethod
    def _replay_frames(cls, frames_by_kind: Mapping[str, Any], overrides: Mapping[str, Any]) -> Self:
        """Replay the frames into a temporary directory, which is deleted when the returned model is closed."""
        with ExitStack() as resources:
            directory = Path(resources.enter_context(TemporaryDirectory(prefix="ripplecast-")))
            frames_by_path = {
                directory / f"{kind}.parquet": frame for kind, frame in frames_by_kind.items() if frame is not None
            }
            for path, frame in frames_by_path.items():
                _convert_frame(frame, path.stem).write_parquet(path)
            summary = run_replay(list(frames_by_path), directory, create_settings(**overrides))
            if summary.error:
                raise InvalidInputError(summary.error)
            model = cls(directory / "state")
            model.notes = summary.notes
            if summary.rejected:
                model.rejected = pl.read_ndjson(directory / "rejected.jsonl", infer_schema_length=None)
            resources.callback(model._resources.pop_all().close)  # the stores close before the directory is deleted
            model._resources = resources.pop_all()
        return model

    def close(self) -> None:
        """Close the state stores, and delete the temporary directory if the model came from `from_frames`."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _convert_frame(frame: Any, name: str) -> pl.DataFrame:
    """Return `frame`, the argument `name`, as a Polars frame. Named pandas index levels become columns."""
    if index_names := [
        level for level in getattr(getattr(frame, "index", None), "names", ()) if level and level not in frame
    ]:
        frame = frame.reset_index(index_names)
    try:
        return pl.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"{name} is not a table with one type in each column: {str(error).splitlines()[0]}"
        ) from None
