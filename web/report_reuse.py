"""Decides what a replay's report takes over from the previous one, so that adding a day does not redo all history.

A timeline is reused while its effort is finished and unchanged. The analyses of the whole history are reused until a
fixed share of the finished efforts is new or changed, so their amortized cost is proportional to those efforts.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from .page import decode_document, parse_report_page

ANALYSIS_NAMES = ("advice", "score", "activity")
MIN_REUSED_EFFORTS = 2000  # a smaller report takes about as long as starting the command
_MAX_UNANALYSED_SHARE = 0.1


class ReportRevision(msgspec.Struct):
    """The embedded document `revision`."""

    key: str
    """The release and the settings that the report was made with."""
    scopes: list[dict[str, str]]
    """The scopes that the analyses cover."""
    unanalysed_count: int = 0
    """The efforts that have finished or changed since the analyses were made."""


@dataclass(frozen=True)
class ReusedParts:
    """Encoded `documents` by name, the timeline block of each effort that has one among them, and their `revision`."""

    revision: ReportRevision
    documents: dict[str, str] = field(default_factory=dict)
    blocks_by_effort: dict[str, int] = field(default_factory=dict)


def find_reusable_parts(path: Path, key: str, effort_rows: bytes) -> ReusedParts | None:
    """Return what the report at `path` shares with one of `key` and the JSON `effort_rows`; None to redo it all."""
    documents = parse_report_page(path.read_text("utf-8", "replace")) if path.exists() else {}
    if "revision" not in documents:
        return None
    revision = msgspec.json.decode(decode_document(documents["revision"]), type=ReportRevision)
    rows = msgspec.json.decode(effort_rows, type=list[dict[str, Any]])
    if revision.key != key or len(rows) < MIN_REUSED_EFFORTS:
        return None
    previous_rows = msgspec.json.decode(decode_document(documents["efforts"]))["rows"]
    previous_blocks = msgspec.json.decode(decode_document(documents["timeline-blocks"]))["result"]
    previous = {row["effort_id"]: (row, block) for row, block in zip(previous_rows, previous_blocks, strict=True)}
    finished_rows = [row for row in rows if row["final"]]
    blocks_by_effort = {
        row["effort_id"]: entry[1]
        for row in finished_rows
        if (entry := previous.get(row["effort_id"])) and entry[0] == row
    }
    removed_count = len(previous.keys() - {row["effort_id"] for row in rows})
    revision.unanalysed_count += len(finished_rows) - len(blocks_by_effort) + removed_count
    if revision.unanalysed_count >= _MAX_UNANALYSED_SHARE * len(finished_rows):
        return None
    names = [*ANALYSIS_NAMES, *(f"timelines-{block}" for block in sorted(set(blocks_by_effort.values())))]
    return ReusedParts(revision, {name: documents[name] for name in names}, blocks_by_effort)
