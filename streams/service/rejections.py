"""Dead letters as health and `/api/rejected` show them: counted by class of reason, and without erased users."""

import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec
import polars as pl

from ..schema.dead_letters import DeadLetter
from ..schema.redaction import classify_reason, redact_dead_letter

_MAX_CLASS_COUNT = 1000
_MAX_EXAMPLE_COUNT = 20
_MAX_FRAME_ROWS, _MAX_FRAME_BYTES = 5000, 2**22
_SCHEMA = {
    **dict.fromkeys(("reason", "file"), pl.String),
    "line": pl.Int64,
    "topic": pl.String,
    **dict.fromkeys(("partition", "offset"), pl.Int64),
    **dict.fromkeys(("original", "original_base64"), pl.String),
    **dict.fromkeys(("truncated", "redacted"), pl.Boolean),
}
_decoder = msgspec.json.Decoder(DeadLetter)


class RejectionStatistics:
    """The counts of dead letters, and the first few as examples, or with `keep_latest` the latest. Thread-safe."""

    def __init__(self, *, keep_latest: bool = False) -> None:
        self._keep_latest = keep_latest
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: deque[DeadLetter] = deque(maxlen=_MAX_EXAMPLE_COUNT)
        self._summaries: list[dict[str, Any]] | None = None
        self._erased_user_count = 0
        self._lock = threading.Lock()

    def add_dead_letters(self, dead_letters: Iterable[DeadLetter]) -> None:
        """Count `dead_letters`."""
        with self._lock:
            for dead_letter in dead_letters:
                key = dead_letter.source, classify_reason(dead_letter.reason)
                is_counted = key in self._counts or len(self._counts) < _MAX_CLASS_COUNT
                self._counts[key if is_counted else ("other sources", "other reasons")] += 1
                if self._keep_latest or len(self._examples) < _MAX_EXAMPLE_COUNT:
                    self._examples.append(dead_letter)
                    self._summaries = None

    def to_health(self, erased_users: Collection[int]) -> dict[str, Any]:
        """Return health's `rejections`, by falling count, and its `dead_letters`. `erased_users` may only grow."""
        with self._lock:
            if self._summaries is None or len(erased_users) != self._erased_user_count:
                self._summaries = [redact_dead_letter(example, erased_users).to_summary() for example in self._examples]
                self._erased_user_count = len(erased_users)
            counts = self._counts.most_common()
            return {
                "rejections": [{"source": source, "reason": reason, "count": n} for (source, reason), n in counts],
                "dead_letters": self._summaries,
            }


def decode_dead_letter(message: bytes) -> DeadLetter:
    """Decode `message`. One that another program wrote to the topic becomes a dead letter without an event."""
    try:
        dead_letter = _decoder.decode(message)
        if dead_letter.original_base64:
            _ = dead_letter.content
    except ValueError:
        return DeadLetter(reason="the dead letter cannot be decoded")
    return dead_letter


def build_rejected_frames(
    messages: Iterable[bytes], erased_users: Collection[int], source: str | None, reason: str | None
) -> Iterator[pl.DataFrame]:
    """Yield the dead letters in `messages` as frames of bounded size, with those of `erased_users` redacted.

    `source` and `reason`, if given, select one item of health's `rejections`. The last frame may be empty.
    """
    rows: list[dict[str, Any]] = []
    byte_count = 0
    for message in messages:
        dead_letter = decode_dead_letter(message)
        if source in (None, dead_letter.source) and reason in (None, classify_reason(dead_letter.reason)):
            rows.append(msgspec.structs.asdict(redact_dead_letter(dead_letter, erased_users)))
            byte_count += len(message)
        if len(rows) >= _MAX_FRAME_ROWS or byte_count >= _MAX_FRAME_BYTES:
            yield pl.DataFrame(rows, _SCHEMA)
            rows, byte_count = [], 0
    yield pl.DataFrame(rows, _SCHEMA)
