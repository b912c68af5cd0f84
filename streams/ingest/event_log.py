"""Reading of a set of files as one log: validated, deduplicated across files and sorted by event time."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from ...core.ids import hash_names
from ...core.progress import ProgressCallback
from ...core.time import SECOND_MS, get_wall_time_ms
from ..config.settings import Settings
from ..schema.events import STREAM_BY_KIND
from ..schema.rows import SOURCE_COLUMNS, STREAMS, Stream, conform_to_schema
from .discovery import LogFile
from .exports import EarlierLogs, ExportCoverage, ExportMerger
from .external_sort import TIEBREAK_COLUMN, ExternalSorter, rebatch_frames
from .file_reader import LogFileReader
from .formats.columns import repeat_value
from .id_matching import validate_effort_ids
from .overlaps import align_frames_to_timestamps, number_occurrences

_NUMBERING_BATCH_SIZE = 250_000


class EventLog:
    """The sorted rows of each stream, and the rejects. `spill_directory` must outlive the log."""

    def __init__(self, spill_directory: Path) -> None:
        self.row_counts: dict[Stream, int] = dict.fromkeys(STREAMS, 0)
        self.min_event_time_ms: int | None = None
        self.max_event_time_ms: int | None = None
        self.has_delivery_times = False
        """Whether any row of the feedback stream has a `received_at`."""
        self.has_retractions = False
        self.notes: list[str] = []
        self.gap_notes: list[str] = []
        """These describe the earlier logs too, as does `coverage`."""
        self.coverage = ExportCoverage()
        self.spill_directory = spill_directory
        self._sorters = {stream: ExternalSorter(spill_directory / f"{stream}.runs") for stream in STREAMS}
        self._reject_paths: list[Path] = []

    def iter_blocks(self, stream: Stream, block_rows: int) -> Iterator[pl.DataFrame]:
        """Yield the rows of `stream` by event time, undated ties first, in frames of at most `block_rows`.

        The row order does not depend on `block_rows`.
        """
        frames = rebatch_frames(self._sorters[stream].iter_sorted_frames(), _NUMBERING_BATCH_SIZE)
        # Feedback is already merged across files. The shards drop the visits and clicks that files share.
        numbered_frames = (
            number_occurrences(conform_to_schema(stream, rows), by_source=stream != "feedback")
            for rows in align_frames_to_timestamps(frames)
        )
        return rebatch_frames(numbered_frames, block_rows)

    def iter_rejects(self) -> Iterator[pl.DataFrame]:
        """Yield the rejects in the order in which they were read."""
        return (pl.read_ipc(path.read_bytes()) for path in self._reject_paths)

    def add_rows(self, stream: Stream, rows: pl.DataFrame) -> None:
        """Add validated `rows` to `stream`. They may omit columns that are entirely null."""
        if rows.is_empty():
            return
        if "ts" not in rows:
            rows = rows.with_columns(ts=repeat_value(None, pl.Int64(), len(rows)))
        if "event_id" in rows:
            rows = rows.with_columns(_hash_row_content(rows))
        times_ms = rows["ts"]
        if "received_at" in rows:  # a later `ts` comes from a fast clock
            times_ms = rows.select(
                pl.when(pl.col("received_at") < pl.col("ts")).then("received_at").otherwise("ts")
            ).to_series()
        candidates = (self.min_event_time_ms, self.max_event_time_ms, times_ms.min(), times_ms.max())
        bounds = [time_ms for time_ms in candidates if isinstance(time_ms, int)]
        self.min_event_time_ms, self.max_event_time_ms = min(bounds, default=None), max(bounds, default=None)
        self.has_delivery_times |= stream == "feedback" and "received_at" in rows and rows["received_at"].count() > 0
        self.has_retractions |= "deleted" in rows and rows["deleted"].any()
        self.row_counts[stream] += len(rows)
        self._sorters[stream].add_rows(rows)

    def add_rejects(self, rejects: pl.DataFrame) -> None:
        """Spill `rejects` to disk."""
        if len(rejects):
            path = self.spill_directory / f"rejects-{len(self._reject_paths)}.arrow"
            rejects.write_ipc(path, compression="lz4")
            self._reject_paths.append(path)


def read_event_log(
    files: Sequence[LogFile],
    settings: Settings,
    spill_directory: Path,
    on_progress: ProgressCallback,
    *,
    earlier: EarlierLogs | None = None,
    expect_more_feedback: bool = False,
) -> EventLog:
    """Read `files` into a log that spills to `spill_directory`. `on_progress` receives increments of bytes read.

    Gaps are judged together with the `earlier` logs. With `expect_more_feedback`, efforts are not marked incomplete if
    `files` has no feedback file.
    """
    spill_directory.mkdir(parents=True, exist_ok=True)
    log, now_ms = EventLog(spill_directory), get_wall_time_ms()
    # Every header is validated before any long read. Efforts are read first, so that orphans are recognized at once.
    readers = [LogFileReader(file, settings) for file in files]
    readers.sort(key=lambda reader: not reader.may_contain("efforts"))
    feedback_file_count = sum(reader.may_contain("feedback") or reader.may_contain("counts") for reader in readers)
    lifetime_ms = settings.horizons_s[-1] * SECOND_MS
    add_feedback_rows = partial(log.add_rows, "feedback")
    merger = ExportMerger(add_feedback_rows, spill_directory, lifetime_ms, earlier, may_overlap=feedback_file_count > 1)
    for reader in readers:
        for event_groups, rejects in reader.iter_batches(now_ms, on_progress):
            log.add_rejects(rejects)
            for events in event_groups:
                if events.kind == "efforts":
                    merger.add_efforts(events.to_frame())
                elif events.kind in ("feedback", "counts"):
                    merger.add_feedback(events)
                else:
                    log.add_rows(STREAM_BY_KIND[events.kind], events.to_frame())
        log.notes += reader.notes
    merger.flush(detect_gaps=not expect_more_feedback or feedback_file_count > 0)
    is_whole_log = not expect_more_feedback and not (earlier and earlier.count)
    validate_effort_ids(merger.coverage.efforts["effort_id"], merger.coverage.spans, is_whole_log=is_whole_log)
    if merger.duplicate_count:
        log.notes.append(f"Left out {merger.duplicate_count:,} rows of feedback that stand in another file too.")
    log.gap_notes, log.coverage = merger.gap_notes, merger.coverage
    return log


def _hash_row_content(rows: pl.DataFrame) -> pl.Series:
    """Return a tiebreak column, so that the input order does not decide which duplicate `event_id` comes first."""
    content_fields = sorted(set(rows.columns) - {*SOURCE_COLUMNS, "original", "ts", "received_at"})
    content = pl.concat_str([name + "\0" + pl.col(name).cast(pl.String) for name in content_fields], ignore_nulls=True)
    return pl.Series(TIEBREAK_COLUMN, hash_names(rows.select(content).to_series()))
