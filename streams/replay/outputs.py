"""The last step of a replay: the network fit, and the files of the output directory."""

import shutil
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from ...core.errors import RipplecastError
from ...core.serialization import serialize
from ...state.storage.directory import TEMPORARY_SUFFIX
from ...state.storage.manifest import ReplayManifest, save_manifest
from ..config.networks import NetworkSettings
from ..config.settings import Settings
from ..feedback.queries.statistics import get_feedback_counters
from ..networks.fit.job import fit_network_utility, load_latest_utility
from ..processing.queries import ShardReader
from ..processing.status import get_stream_status
from ..processing.store_reader import StoreShardReader
from ..schema.rows import MESSAGE_SCHEMA, STREAMS, Stream
from ..schema.utility import Utility
from ..shard.shard import Shard
from .aliases import erase_pending_aliases
from .message_files import ALERTS_FILE_NAME, FORECASTS_FILE_NAME, encode_json_lines
from .rejected import read_dead_letters, redact_stored_dead_letters, summarize_dead_letters

_SUMMARY_FILE_NAME = "summary.json"


class ReplaySummary(msgspec.Struct, kw_only=True):
    """The content of `summary.json`."""

    schema_version: int = 1
    mode: str = "replay"
    streams: dict[Stream, dict[str, Any]]
    feedback: dict[str, int]
    categories: int
    rejected: int
    rejections: list[dict[str, Any]]
    dead_letters: list[dict[str, Any]]
    notes: list[str]
    error: str | None
    """Why the network fit failed, if it did."""


def write_outputs(
    shards: dict[Stream, Shard],
    manifest: ReplayManifest,
    state_directory: Path,
    output_directory: Path,
    settings: Settings,
    notes: list[str],
) -> ReplaySummary:
    """Fit the networks on `shards` and write every output file. `notes` go first in the summary's notes."""
    erase_pending_aliases(shards, manifest, state_directory)
    reader = _create_reader(shards)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in (FORECASTS_FILE_NAME, ALERTS_FILE_NAME):
        _update_copy(name, state_directory, output_directory, manifest)
    redact_stored_dead_letters(state_directory, reader)
    with (output_directory / "rejected.jsonl").open("wb") as file:
        file.writelines(read_dead_letters(state_directory, reader))
    utility, fit_error = None, None
    try:
        utility = _refit_if_changed(shards, manifest, settings)
    except RipplecastError as error:
        fit_error = str(error)
    save_manifest(state_directory, manifest)
    log_notes = [*dict.fromkeys(note for log in manifest.logs for note in log.notes), *manifest.logs[-1].gap_notes]
    messages = utility.messages() if utility else MESSAGE_SCHEMA.to_frame()
    (output_directory / "network-utility.jsonl").write_bytes(encode_json_lines(messages))
    summary = ReplaySummary(
        streams={stream: get_stream_status(reader, stream) for stream in STREAMS},
        feedback=get_feedback_counters(reader),
        categories=messages.height,
        **summarize_dead_letters(state_directory, reader),
        notes=[*notes, *log_notes, *(utility.notes if utility else [])],
        error=fit_error,
    )
    for directory in (output_directory, state_directory):
        _write_summary(summary, directory)
    return summary


def update_summary(state_directory: Path, update: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Merge `update(summary)` into the `summary.json` of `state_directory`, and into its copy one level up, if any."""
    if (path := state_directory / _SUMMARY_FILE_NAME).exists():
        content, copy_path = path.read_bytes(), state_directory.resolve().parent / _SUMMARY_FILE_NAME
        summary = msgspec.json.decode(content)
        summary |= update(summary)
        if copy_path.exists() and copy_path.read_bytes() == content:
            _write_summary(summary, copy_path.parent)
        _write_summary(summary, state_directory)


def _write_summary(summary: object, directory: Path) -> None:
    """Replace the file atomically: `serve` reopens the state as soon as it changes."""
    path = directory / _SUMMARY_FILE_NAME
    temporary_path = path.with_suffix(TEMPORARY_SUFFIX)
    temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    temporary_path.replace(path)


def refit_shards(shards: dict[Stream, Shard], settings: Settings) -> Utility | None:
    """Fit the networks and store the result in the clicks shard. Return None if there is nothing to fit."""
    if utility := fit_network_utility(_create_reader(shards), settings, categories_file=settings.categories_file):
        shards["clicks"].processor.apply_model_update(serialize(utility))
        shards["clicks"].commit()
    return utility


def _refit_if_changed(shards: dict[Stream, Shard], manifest: ReplayManifest, settings: Settings) -> Utility | None:
    """Return the stored fit if no visit, click, erasure or network setting has changed since; or else fit again."""
    inputs = [
        [shards[stream].record.event_count for stream in ("visits", "clicks")],
        manifest.erased_users,
        [getattr(settings, field.name) for field in fields(NetworkSettings)],
    ]
    if (fit_key := xxh3_64_hexdigest(msgspec.json.encode(inputs))) == manifest.fit_key:
        return load_latest_utility(_create_reader(shards))
    utility = refit_shards(shards, settings)
    manifest.fit_key = fit_key if utility else None
    return utility


def _update_copy(name: str, state_directory: Path, output_directory: Path, manifest: ReplayManifest) -> None:
    """Copy the append-only file `name`. If the previous run's copy is untouched, append only what it lacks."""
    path = output_directory / name

    def describe_copy() -> tuple[str, int, int]:
        status = path.stat()
        return str(path.resolve()), status.st_size, status.st_mtime_ns

    if path.exists() and describe_copy() == manifest.output_copies.get(name):
        with (state_directory / name).open("rb") as source, path.open("ab") as copy:
            source.seek(copy.tell())
            shutil.copyfileobj(source, copy)
    else:
        shutil.copyfile(state_directory / name, path)
    manifest.output_copies[name] = describe_copy()


def _create_reader(shards: dict[Stream, Shard]) -> ShardReader:
    return StoreShardReader({stream: [shard.store] for stream, shard in shards.items()})
