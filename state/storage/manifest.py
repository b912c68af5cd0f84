"""The manifest of a replay's state directory: which files it has processed.

replay.json          a `ReplayManifest`
forecasts.jsonl      every forecast so far; the feedback shard holds its committed length
rejected-<n>.jsonl   the rejected events of log n
coverage-<n>-*       the efforts and the spans of feedback in the files of logs 0 to n
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ...core.errors import CorruptStateError, NotFoundError, StateConflictError
from .directory import TEMPORARY_SUFFIX, lock_state_directory

_FORMAT_VERSION = 2


class LogEntry(msgspec.Struct):
    """The files that one run of `replay` added."""

    files: list[str]
    """The event kind and content hash of each file."""
    row_counts: dict[str, int] = msgspec.field(name="rows")
    max_event_time_ms: int | None = msgspec.field(name="last")
    rejected_count: int = msgspec.field(name="rejected")
    notes: list[str]
    is_complete: bool = msgspec.field(name="done", default=False)
    has_updates: bool = msgspec.field(name="updates", default=False)
    """Whether live updates are written for this log."""
    has_fingerprints: bool = msgspec.field(name="fingerprints", default=False)
    """False for a log of format 1, which stored neither its events' fingerprints nor its coverage."""
    gap_notes: list[str] = []
    """The efforts that are incomplete after this log, including those of earlier logs."""


class ReplayManifest(msgspec.Struct):
    """The content of `replay.json`."""

    format: int = _FORMAT_VERSION
    ingest_settings: dict[str, str] = msgspec.field(name="mapping", default_factory=dict)
    """The settings that the files were read with, where they differ from the defaults."""
    logs: list[LogEntry] = []
    erased_users: list[int] = msgspec.field(name="erased", default_factory=list)
    """Stored here as well as in the shards, so that a rebuild keeps the erasures."""
    fit_key: str | None = None
    """A hash of everything that the stored network fit depends on."""
    output_copies: dict[str, tuple[str, int, int]] = {}
    """For each message file, the path, size and modification time (ns) of its latest copy in an output directory."""

    @property
    def watermark_ms(self) -> int | None:
        """The latest event time of any log, in Unix milliseconds."""
        return max((log.max_event_time_ms for log in self.logs if log.max_event_time_ms is not None), default=None)

    @property
    def unfingerprinted_until_ms(self) -> int | None:
        """The latest event time of any log without fingerprints, in Unix milliseconds."""
        return ReplayManifest(logs=[log for log in self.logs if not log.has_fingerprints]).watermark_ms


def get_manifest_path(state_directory: Path) -> Path:
    """Return the path of the manifest in `state_directory`."""
    return state_directory / "replay.json"


def load_manifest(state_directory: Path) -> ReplayManifest:
    """Read the manifest of `state_directory`, or return an empty one if there is none."""
    path = get_manifest_path(state_directory)
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=ReplayManifest) if path.exists() else ReplayManifest()
    except msgspec.DecodeError as error:
        raise CorruptStateError(f"{path} is damaged ({error}): delete the state directory and replay again") from None
    if manifest.format > _FORMAT_VERSION:
        raise StateConflictError(
            f"{path} has format {manifest.format}, and this release reads up to {_FORMAT_VERSION}: upgrade"
        )
    return manifest


@contextmanager
def lock_finished_replay(state_directory: Path) -> Iterator[ReplayManifest]:
    """Hold the lock of `state_directory`, whose last replay must have finished, and yield its manifest."""
    if not get_manifest_path(state_directory).exists():
        raise NotFoundError(f"{state_directory} is not a replay's state: it has no replay.json")
    with lock_state_directory(state_directory):
        manifest = load_manifest(state_directory)
        if not (manifest.logs and manifest.logs[-1].is_complete):
            raise StateConflictError(f"{state_directory} is incomplete: finish the replay by running it again")
        yield manifest


def save_manifest(state_directory: Path, manifest: ReplayManifest) -> None:
    """Replace the manifest of `state_directory` atomically."""
    path = get_manifest_path(state_directory)
    temporary_path = path.with_suffix(TEMPORARY_SUFFIX)
    with temporary_path.open("wb") as file:
        file.write(msgspec.json.encode(msgspec.structs.replace(manifest, format=_FORMAT_VERSION)))
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
