"""Processes log files into a state directory, with the processors that the worker runs."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from ...core.errors import ChangedSettingError, ReplayConflictError, StateConflictError
from ...core.progress import ProgressFactory, ignore_progress
from ...core.time import MIN_TIMESTAMP_MS
from ...state.storage.directory import TEMPORARY_SUFFIX, ShardDirectory, lock_state_directory
from ...state.storage.manifest import LogEntry, ReplayManifest, get_manifest_path, load_manifest, save_manifest
from ..config.settings import Settings
from ..ingest.discovery import LogFile, collect_directory_notes, find_log_files
from ..ingest.event_log import EventLog, read_event_log
from ..ingest.exports import EarlierLogs, ExportCoverage
from ..schema.dead_letters import encode_dead_letters
from ..schema.rows import STREAMS, Stream
from ..shard.file_duplicates import mask_stored_events
from ..shard.shard import Shard
from .coverage import load_coverage, prune_coverage, save_coverage
from .outputs import ReplaySummary, write_outputs
from .plan import (
    describe_ingest_settings,
    describe_other_files,
    index_by_content,
    plan_logs,
    validate_unfingerprinted_overlap,
)
from .stream_processing import LogProcessor


def run_replay(
    paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    *,
    paths_by_kind: Mapping[str, Sequence[Path]] | None = None,
    state_directory: Path | None = None,
    rebuild: bool = False,
    updates: bool = False,
    progress: ProgressFactory = ignore_progress,
) -> ReplaySummary:
    """Process the files in `paths` and `paths_by_kind`, fit the networks, and write the results to `output_directory`.

    The run resumes or extends `state_directory`, by default `output_directory / "state"`. With `rebuild` it discards
    that state, except for its erasures. With `updates` it also writes the live updates that a worker would have sent.
    """
    log_files = find_log_files(paths, paths_by_kind or {}, settings)
    files, notes = index_by_content(log_files), collect_directory_notes(paths, log_files, settings)
    state_directory = state_directory or output_directory / "state"
    with lock_state_directory(state_directory), ExitStack() as stack:
        manifest = _open_manifest(state_directory, rebuild)
        ingest_settings = describe_ingest_settings(settings)
        pending_logs = plan_logs(manifest, files, ingest_settings)
        if updates and not pending_logs and not manifest.logs[-1].has_updates:
            raise ReplayConflictError("the state holds these files already, without updates")
        manifest.ingest_settings = ingest_settings
        shards = stack.enter_context(open_shards(state_directory, settings, manifest)) if manifest.logs else {}
        for pending_files in pending_logs:
            earlier = _describe_earlier_logs(state_directory, manifest, shards)
            with _open_log(list(pending_files.values()), state_directory, settings, earlier, progress) as log:
                if not shards:  # only after reading, so that an unreadable log leaves the old state intact
                    _reset_state(state_directory, manifest)
                    shards = stack.enter_context(open_shards(state_directory, settings, manifest))
                if not manifest.logs or manifest.logs[-1].is_complete:
                    validate_unfingerprinted_overlap(log, manifest, shards["clicks"].store)
                    _register_log(log, list(pending_files), state_directory, manifest, updates)
                _process_log(log, shards, state_directory, manifest, settings, progress)
        notes += describe_other_files(manifest, files)
        for stream in STREAMS:
            ShardDirectory(state_directory, stream, 0).set_complete(True)
        on_progress = progress("Fitting", 1)
        summary = write_outputs(shards, manifest, state_directory, output_directory, settings, notes)
        on_progress(1)
        return summary


@contextmanager
def open_shards(state_directory: Path, settings: Settings, manifest: ReplayManifest) -> Iterator[dict[Stream, Shard]]:
    """Yield the replay's single shard of each stream, with every erasure in `manifest` applied."""
    with ExitStack() as stack:
        shards = {}
        for stream in STREAMS:
            try:
                shard = Shard(ShardDirectory(state_directory, stream, 0).path, stream, settings)
            except ChangedSettingError as error:
                raise ReplayConflictError(str(error)) from None
            shards[stream] = stack.enter_context(closing(shard))
            for user in manifest.erased_users:
                shard.erase_user(user)
                shard.commit()
        yield shards


def _open_manifest(state_directory: Path, rebuild: bool) -> ReplayManifest:
    if not get_manifest_path(state_directory).exists():
        if any(path.name != "LOCK" and path.suffix != TEMPORARY_SUFFIX for path in state_directory.iterdir()):
            raise StateConflictError(
                f"{state_directory} holds something other than a replay's state: choose another directory"
            )
        save_manifest(state_directory, ReplayManifest())
    manifest = load_manifest(state_directory)
    return ReplayManifest(erased_users=manifest.erased_users) if rebuild else manifest


def _describe_earlier_logs(
    state_directory: Path, manifest: ReplayManifest, shards: dict[Stream, Shard]
) -> EarlierLogs | None:
    """Return the finished logs of `manifest`, or None if there are none."""
    if not (count := sum(log.is_complete for log in manifest.logs)):
        return None
    is_resumed = count < len(manifest.logs) and manifest.logs[count].has_fingerprints
    return EarlierLogs(
        count,
        load_coverage(state_directory, count - 1) if manifest.logs[count - 1].has_fingerprints else ExportCoverage(),
        partial(mask_stored_events, shards["feedback"].store),
        manifest.unfingerprinted_until_ms or MIN_TIMESTAMP_MS,
        load_coverage(state_directory, count).spans if is_resumed else None,
    )


@contextmanager
def _open_log(
    files: list[LogFile],
    state_directory: Path,
    settings: Settings,
    earlier: EarlierLogs | None,
    progress: ProgressFactory,
) -> Iterator[EventLog]:
    spill_directory = state_directory / "scratch"
    shutil.rmtree(spill_directory, ignore_errors=True)
    spill_directory.mkdir()
    try:
        on_progress = progress("Reading", sum(file.path.stat().st_size for file in files))
        yield read_event_log(files, settings, spill_directory, on_progress, earlier=earlier)
    finally:
        shutil.rmtree(spill_directory)


def _reset_state(state_directory: Path, manifest: ReplayManifest) -> None:
    save_manifest(state_directory, manifest)
    for stream in STREAMS:
        ShardDirectory(state_directory, stream, 0).remove()
    for path in state_directory.glob("rejected-*.jsonl"):
        path.unlink()


def _register_log(
    log: EventLog, file_keys: list[str], state_directory: Path, manifest: ReplayManifest, updates: bool
) -> None:
    log_index = len(manifest.logs)
    rejected_count = _write_rejects(log, state_directory / f"rejected-{log_index}.jsonl")
    save_coverage(state_directory, log_index, log.coverage)
    row_counts = {str(stream): count for stream, count in log.row_counts.items()}
    entry = LogEntry(file_keys, row_counts, log.max_event_time_ms, rejected_count, log.notes)
    entry.has_updates, entry.has_fingerprints, entry.gap_notes = updates, True, log.gap_notes
    manifest.logs.append(entry)
    save_manifest(state_directory, manifest)


def _process_log(
    log: EventLog,
    shards: dict[Stream, Shard],
    state_directory: Path,
    manifest: ReplayManifest,
    settings: Settings,
    progress: ProgressFactory,
) -> None:
    for stream in STREAMS:
        ShardDirectory(state_directory, stream, 0).set_complete(False)
    on_progress = progress("Processing", sum(log.row_counts.values()))
    LogProcessor(log, manifest, settings, on_progress).process_streams(shards, state_directory)
    manifest.logs[-1].is_complete = True
    save_manifest(state_directory, manifest)
    prune_coverage(state_directory, len(manifest.logs) - 1)


def _write_rejects(log: EventLog, path: Path) -> int:
    rejected_count = 0
    with path.open("wb") as file:
        for rejects in log.iter_rejects():
            file.write(encode_dead_letters(rejects))
            rejected_count += rejects.height
    return rejected_count
