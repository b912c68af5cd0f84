"""The dead letters of a replay's state directory: its `rejected-*.jsonl` files, and the orphans in its tables."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ...state.storage.directory import TEMPORARY_SUFFIX
from ...state.storage.manifest import load_manifest
from ..feedback.queries.statistics import get_orphan_rejects
from ..processing.queries import ShardReader
from ..processing.status import get_erased_users
from ..schema.dead_letters import encode_dead_letters
from ..schema.redaction import redact_dead_letter
from ..service.rejections import RejectionStatistics, decode_dead_letter
from .message_files import EXPIRED_ORPHANS_FILE_NAME


def read_dead_letters(state_directory: Path, reader: ShardReader) -> Iterator[bytes]:
    """Yield each dead letter of `state_directory`, whose shards `reader` queries, as a line of JSON."""
    for path in _list_paths(state_directory):
        with path.open("rb") as file:
            yield from file
    yield from encode_dead_letters(get_orphan_rejects(reader)).splitlines(keepends=True)


def summarize_dead_letters(state_directory: Path, reader: ShardReader) -> dict[str, Any]:
    """Return the `rejected`, `rejections` and `dead_letters` of the summary."""
    statistics = RejectionStatistics()
    statistics.add_dead_letters(map(decode_dead_letter, read_dead_letters(state_directory, reader)))
    health = statistics.to_health(get_erased_users(reader))
    return {"rejected": sum(rejection["count"] for rejection in health["rejections"]), **health}


def redact_stored_dead_letters(state_directory: Path, reader: ShardReader) -> None:
    """Redact the erased users' dead letters in `state_directory`, and in the output directory around it."""
    if not (erased_users := get_erased_users(reader)):
        return
    output_path = state_directory.resolve().parent / "rejected.jsonl"
    is_in_output = state_directory.resolve().name == "state" and output_path.exists()  # the default, OUT/state
    for path in _list_paths(state_directory) + [output_path] * is_in_output:
        temporary_path = path.with_suffix(TEMPORARY_SUFFIX)
        with path.open("rb") as source, temporary_path.open("wb") as copy:
            copy.writelines(_redact_line(line, erased_users) for line in source)
            copy.flush()
            os.fsync(copy.fileno())
        temporary_path.replace(path)


def _list_paths(state_directory: Path) -> list[Path]:
    names = [f"rejected-{log_index}.jsonl" for log_index in range(len(load_manifest(state_directory).logs))]
    return [path for name in (*names, EXPIRED_ORPHANS_FILE_NAME) if (path := state_directory / name).exists()]


def _redact_line(line: bytes, erased_users: Collection[int]) -> bytes:
    """Pad a redacted line to its old length: the feedback shard has committed the length of the expired orphans."""
    dead_letter = decode_dead_letter(line)
    if (redacted := redact_dead_letter(dead_letter, erased_users)) is dead_letter:
        return line
    return msgspec.json.encode(redacted).ljust(len(line) - 1) + b"\n"
