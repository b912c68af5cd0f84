"""Decides whether a replay resumes an existing state directory, extends it, or has nothing to process."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields
from itertools import takewhile
from pathlib import Path

import polars as pl
from xxhash import xxh3_128

from ...core.errors import ReplayConflictError
from ...core.time import HOUR_MS, format_timestamp
from ...state.storage.manifest import ReplayManifest
from ...state.storage.store import StoreReader
from ...state.tables.clicks import CLICKS
from ..config.ingest import IngestSettings
from ..ingest.discovery import LogFile
from ..ingest.event_log import EventLog

_SCAN_BATCH_SIZE = 100_000


def index_by_content(files: Sequence[LogFile]) -> dict[str, LogFile]:
    """Key `files` by event kind and content hash, so that a renamed or copied file is recognized."""
    return {f"{file.kind}:{_hash_file(file.path)}": file for file in files}


def describe_ingest_settings(settings: IngestSettings) -> dict[str, str]:
    """Return the non-default `settings` as strings, with a content hash in place of a file's path."""
    values = {field.name: getattr(settings, field.name) for field in fields(IngestSettings)}
    changed = {
        field.name: values[field.name] for field in fields(IngestSettings) if values[field.name] != field.default
    }
    return {name: _hash_file(Path(value)) if name.endswith("_file") else repr(value) for name, value in changed.items()}


def plan_logs(
    manifest: ReplayManifest, files: dict[str, LogFile], ingest_settings: dict[str, str]
) -> list[dict[str, LogFile]]:
    """Return the `files` of each log to process: the manifest's unfinished one, if any, and then a new one, if any."""
    if not manifest.logs:
        return [files]
    if changed := sorted({name for name, _ in ingest_settings.items() ^ manifest.ingest_settings.items()}):
        raise ReplayConflictError(f"the state was read with another {' and '.join(changed)}")
    unfinished_keys = [] if manifest.logs[-1].is_complete else manifest.logs[-1].files
    if not files.keys() >= set(unfinished_keys):
        raise ReplayConflictError("the state holds an interrupted replay of other files, which must be run again first")
    known_keys = {key for log in manifest.logs for key in log.files}
    new_keys = [key for key in files if key not in known_keys]
    return [{key: files[key] for key in keys} for keys in (unfinished_keys, new_keys) if keys]


def describe_other_files(manifest: ReplayManifest, files: dict[str, LogFile]) -> list[str]:
    """Return a note if the state of `manifest` holds more than `files`."""
    if not (count := len({key for log in manifest.logs for key in log.files} - files.keys())):
        return []
    return [f"The results include {count:,} file{'s' * (count > 1)} of earlier runs. --rebuild discards those."]


def validate_unfingerprinted_overlap(log: EventLog, manifest: ReplayManifest, clicks: StoreReader) -> None:
    """Raise `ReplayConflictError` if `log` may repeat a click that release 0.1.0 wrote to the store `clicks`.

    That release kept only the hour of a click. Feedback is matched by its time, and a repeated visit changes no table.
    """
    until_ms, (_, click_hours) = manifest.unfingerprinted_until_ms, CLICKS.get_extent(clicks)
    if until_ms is None or click_hours is None:
        return
    end_ms = min(until_ms, click_hours[1] * HOUR_MS - 1)
    for block in takewhile(lambda block: block["ts"][0] <= end_ms, log.iter_blocks("clicks", _SCAN_BATCH_SIZE)):
        if len(rows := block.filter(pl.col("ts") <= end_ms, pl.col("event_id").is_null())):
            raise ReplayConflictError(
                f"{rows['source'][0]}, line {rows['position'][0]}, has no event_id and may repeat a click that"
                f" release 0.1.0 stored, up to {format_timestamp(end_ms)}"
            )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
