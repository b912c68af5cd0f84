"""Resolution of input paths to log files and their event kinds."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InvalidInputError
from ..config.ingest import IngestSettings
from ..schema.events import EVENT_FIELDS, EventKind
from .formats.detection import SUPPORTED_SUFFIXES, get_format_suffix
from .formats.lines import DECOMPRESSORS
from .ground_truth import GROUND_TRUTH_FILE_NAME, is_synthetic_log

_NAMING_HINT = f"start its name with {', '.join(EVENT_FIELDS)}, or pass it with an option such as --efforts FILE"
_NO_DATA_MESSAGE = "holds no JSON, CSV, TSV, Parquet or workbook files"
_PARTITION_NAME_PATTERN = re.compile(r".+=.*|\d[\d_T-]*")  # day=2024-05-14, or the levels of 2024/05/14
_PART_FILE_PATTERN = re.compile(r"part-.*|[\d_-]+|access[._]log.*")  # data that tools write without a suffix
_REPLAY_OUTPUT_NAMES = ("replay.json", "forecasts.jsonl")
# These table formats keep superseded files, which only their own logs tell from the current ones.
_TABLE_LOG_PATTERNS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_MAX_SKIPPED_NOTES = 10


class LogFile(NamedTuple):
    """An input file. `kind` is None if a preset is to determine it from the file's columns."""

    path: Path
    kind: EventKind | None


def find_log_files(
    paths: Sequence[Path], paths_by_kind: Mapping[str, Sequence[Path]], settings: IngestSettings
) -> list[LogFile]:
    """Expand files, directories and globs to log files, deduplicated by inode, in an order that is not the arguments'.

    The kind of a file in `paths` is inferred from its name, unless the file is also in `paths_by_kind`.
    `settings.categories_file` is excluded.
    """
    files = [
        file
        for kind in EVENT_FIELDS
        for path in _expand_globs(paths_by_kind.get(kind, ()))
        for file in _expand_path(path, kind, settings)
    ]
    explicit_ids = {_get_file_id(file.path) for file in files}
    for path in _expand_globs(paths):
        if path.is_dir() or _get_file_id(path) not in explicit_ids:
            files += [
                file for file in _expand_path(path, None, settings) if _get_file_id(file.path) not in explicit_ids
            ]
    categories_id = _get_file_id(Path(settings.categories_file)) if settings.categories_file else None
    distinct = {(file_id, file.kind): file for file in files if (file_id := _get_file_id(file.path)) != categories_id}
    if not distinct:
        raise InvalidInputError("there are no files to read: name a file or a directory")
    return sorted(distinct.values(), key=lambda file: (file.kind or "", file.path.name, file.path.resolve()))


def find_first_file(path: Path, kind: EventKind | None) -> LogFile:
    """Return the first data file at `path`, with `kind` or else the kind that its name gives, which may be None."""
    first = next(_expand_globs([path]))
    if first.is_dir() and not (first := next(filter(_is_data_file, _iter_files(first)), first)).is_file():
        raise InvalidInputError(f"{path} {_NO_DATA_MESSAGE}")
    return LogFile(first, kind or _infer_kind(first.name) or _infer_directory_kind(first))


def collect_directory_notes(paths: Sequence[Path], files: Sequence[LogFile], settings: IngestSettings) -> list[str]:
    """Return a note for each synthetic log in `paths`, and for the data files under them that are not among `files`."""
    read_ids = {_get_file_id(file.path) for file in files}
    if settings.categories_file:
        read_ids.add(_get_file_id(Path(settings.categories_file)))
    directories = [path for path in _expand_globs(paths) if path.is_dir()]
    notes: dict[str, None] = {}
    for directory in directories:
        for file in _iter_files(directory):
            if _get_file_id(file) in read_ids:
                continue
            if _is_data_file(file) and file.parent != directory:
                subdirectory = directory / file.relative_to(directory).parts[0]
                notes[f"{subdirectory} has files that were not read. If they hold events, name it too."] = None
            elif _is_data_file(file):
                notes[f"{file} was not read. If it holds events, {_NAMING_HINT}."] = None
            elif _infer_kind(file.name) or _infer_directory_kind(file):
                notes[f"{file} was not read, because its format is not supported."] = None
    omitted_count = len(notes) - _MAX_SKIPPED_NOTES
    return [
        *(
            f"The log in {path} is synthetic: no real person or brand is in it."
            for path in filter(is_synthetic_log, paths)
        ),
        *list(notes)[:_MAX_SKIPPED_NOTES],
        *([f"{omitted_count:,} more were not read."] if omitted_count > 0 else []),
    ]


def _expand_globs(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.exists() or not re.search(r"[*?[]", str(path)):
            yield path
        elif matches := [
            Path(match) for match in sorted(glob.glob(str(path), recursive=True)) if _is_visible(Path(match))
        ]:
            yield from matches
        else:
            raise InvalidInputError(f"no file matches {path}")


def _expand_path(path: Path, kind: EventKind | None, settings: IngestSettings) -> list[LogFile]:
    """Return the log files at `path`.

    Subdirectories other than tables and partitions may be backups, so they are read only if there is nothing else.
    """
    candidates = list(filter(_is_data_file, _iter_files(path))) if path.is_dir() else [path]
    if not candidates:
        raise InvalidInputError(f"{path} {_NO_DATA_MESSAGE}")
    files = [LogFile(candidate, kind or _infer_kind(candidate.name)) for candidate in candidates]
    has_preset = bool(settings.select_topic(None).preset)
    if not has_preset:
        # A directory such as `feedback-2024` with named files in it is a collection of logs, not one table.
        collections = {file.path.parent for file in files if file.kind}
        files = [
            file
            if file.kind or file.path.parent in collections
            else LogFile(file.path, _infer_directory_kind(file.path))
            for file in files
        ]
    readable_files = [file for file in files if file.kind or has_preset]
    if not readable_files:
        raise InvalidInputError(f"cannot tell what {candidates[0]} holds: {_NAMING_HINT}, or give a --preset")
    if not path.is_dir():
        return readable_files
    selected_files = [file for file in readable_files if _is_in_table(file.path.relative_to(path))] or readable_files
    for directory in {
        path,
        *(path / parent for file in selected_files for parent in file.path.relative_to(path).parents),
    }:
        _refuse_versioned_table(directory)
    return selected_files


def _iter_files(directory: Path) -> Iterator[Path]:
    """Yield the visible files under `directory`, without the output of a replay. Links are followed once."""
    visited_directories: set[Path] = set()
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        is_output = parent != directory and any(name in file_names for name in _REPLAY_OUTPUT_NAMES)
        if is_output or parent.resolve() in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(parent.resolve())
        directory_names[:] = sorted(name for name in directory_names if _is_visible(parent / name))
        yield from (path for name in sorted(file_names) if _is_visible(path := parent / name) and path.is_file())


def _is_visible(path: Path) -> bool:
    """Return whether `path` is neither hidden, nor an Office lock file, nor a marker such as `_SUCCESS`."""
    is_marker = path.name.startswith("_") and "=" not in path.name and get_format_suffix(path) not in SUPPORTED_SUFFIXES
    return not (path.name.startswith((".", "~$")) or is_marker or path.name == GROUND_TRUTH_FILE_NAME)


def _is_data_file(path: Path) -> bool:
    """Return whether `path` has a supported suffix or, lacking any, another sign of being data."""
    if suffix := get_format_suffix(path):
        return suffix in SUPPORTED_SUFFIXES
    is_named_for_kind = _infer_kind(path.name) or _infer_directory_kind(path)
    return path.suffix.lower() in DECOMPRESSORS or bool(is_named_for_kind or _PART_FILE_PATTERN.fullmatch(path.name))


def _is_in_table(relative_path: Path) -> bool:
    """Return whether each directory of `relative_path` is a partition, or is named as a table or for an event kind."""
    return all(
        _PARTITION_NAME_PATTERN.fullmatch(name)
        or _infer_kind(name)
        or get_format_suffix(Path(name)) in SUPPORTED_SUFFIXES
        for name in relative_path.parts[:-1]
    )


def _refuse_versioned_table(directory: Path) -> None:
    for pattern, description in _TABLE_LOG_PATTERNS.items():
        if any(directory.glob(pattern)):
            raise InvalidInputError(f"{directory} is {description} table, which keeps old rows: export it as Parquet")


def _infer_kind(name: str) -> EventKind | None:
    return next((kind for kind in EVENT_FIELDS if name.lower().startswith(kind)), None)


def _infer_directory_kind(path: Path) -> EventKind | None:
    """Return the kind in the name of the table that the file at `path` is a part of."""
    names = dropwhile(_PARTITION_NAME_PATTERN.fullmatch, (parent.name for parent in path.parents))
    return _infer_kind(next(names, ""))


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode of the regular file at `path`."""
    if not path.is_file():
        raise InvalidInputError(f"{path} is not a regular file" if path.exists() else f"{path} does not exist")
    status = path.stat()
    return status.st_dev, status.st_ino
