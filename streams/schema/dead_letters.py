"""Rejected events, as they appear in `rejected.jsonl` and on the dead-letter topic."""

import base64
from typing import Any

import msgspec
import polars as pl

from .rows import REJECT_SCHEMA

_MAX_ORIGINAL_BYTES = 2**20
_MAX_SUMMARY_BYTES = 500


class DeadLetter(msgspec.Struct, omit_defaults=True, kw_only=True):
    """A refused event, and where it came from: a file and line, or a topic, partition and offset."""

    reason: str
    file: str | None = None
    line: int | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    original: str | None = None
    original_base64: str | None = None
    """Replaces `original` where the event is not UTF-8."""
    truncated: bool = False
    redacted: bool = False
    """The event is withheld, because it may name an erased user."""

    @property
    def source(self) -> str:
        """The file or topic that the event came from."""
        return self.file or self.topic or "unknown"

    @property
    def content(self) -> bytes:
        """The bytes of the original event."""
        return base64.b64decode(self.original_base64) if self.original_base64 else (self.original or "").encode()

    def to_summary(self) -> dict[str, Any]:
        """Return the fields that the dashboard lists."""
        return {
            "source": self.source,
            "partition": self.partition,
            "position": self.line if self.file else self.offset,
            "reason": self.reason,
            "original": self.content[:_MAX_SUMMARY_BYTES].decode(errors="replace"),
        }


def build_dead_letters(rejects: pl.DataFrame) -> list[DeadLetter]:
    """Convert each row of `rejects`, in `REJECT_SCHEMA`, to a dead letter."""
    return [_build_dead_letter(*row) for row in rejects.select(REJECT_SCHEMA.names()).iter_rows()]


def encode_dead_letters(rejects: pl.DataFrame) -> bytes:
    """Encode `rejects`, in `REJECT_SCHEMA`, as JSON Lines of dead letters."""
    return msgspec.json.Encoder().encode_lines(build_dead_letters(rejects))


def _build_dead_letter(
    source: str, partition: int | None, position: int, reason: str, original: bytes | None
) -> DeadLetter:
    if partition is None:
        dead_letter = DeadLetter(reason=reason, file=source, line=position)
    else:
        dead_letter = DeadLetter(reason=reason, topic=source, partition=partition, offset=position)
    if original is not None:
        content = original[:_MAX_ORIGINAL_BYTES]
        dead_letter.truncated = len(content) < len(original)
        try:
            dead_letter.original = content.decode()
        except UnicodeDecodeError:
            dead_letter.original_base64 = base64.b64encode(content).decode()
    return dead_letter
