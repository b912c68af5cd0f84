"""Lets an interrupted `publish` resume. This only saves time: the workers drop whatever is sent again."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_128_hexdigest

# After this, the topics' retention may have deleted what was sent before any worker read it.
_PROGRESS_TTL_S = 86_400
_SAVE_INTERVAL_S = 0.2


class PublishProgress:
    """The number of acknowledged messages of one log, by topic, in the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._saved_at = path, 0.0
        self.sent_counts: dict[str, int] = {}
        with suppress(OSError, msgspec.DecodeError):
            if time.time() - path.stat().st_mtime < _PROGRESS_TTL_S:
                self.sent_counts = msgspec.json.decode(path.read_bytes(), type=dict[str, int])

    def record_sent(self, topic: str, message_count: int) -> None:
        """Count `message_count` further messages that `topic` has acknowledged."""
        self.sent_counts[topic] = self.sent_counts.get(topic, 0) + message_count
        if time.monotonic() >= self._saved_at + _SAVE_INTERVAL_S:
            self.save()

    def save(self) -> None:
        """Write the counts, unless the file system is read-only. A torn write reads as no progress."""
        self._saved_at = time.monotonic()
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(msgspec.json.encode(self.sent_counts))


@contextmanager
def track_progress(paths: Iterable[Path], identity: object) -> Iterator[PublishProgress]:
    """Yield the progress of publishing `paths`, and keep it only if the block raises.

    `identity` is a JSON value of everything else that determines the messages, their order and their destination.
    """
    files = [(os.fsencode(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ripplecast")
    path = cache_directory / f"publish-{xxh3_128_hexdigest(msgspec.json.encode([files, identity]))}.json"
    progress = PublishProgress(path)
    try:
        yield progress
    except BaseException:
        progress.save()
        raise
    with suppress(OSError):
        path.unlink()
