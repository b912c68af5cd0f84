"""Merges exports of efforts and feedback, with each other and with those that earlier logs held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ...core.arrays import BoolArray
from ...core.time import MIN_TIMESTAMP_MS
from ..schema.rows import conform_to_schema
from .external_sort import ExternalSorter, rebatch_frames
from .formats.columns import find_true_indices
from .gaps import SPAN_SCHEMA, GapDetector, describe_incomplete_efforts
from .overlaps import align_frames_to_timestamps, mask_duplicate_feedback, merge_duplicate_efforts, number_occurrences
from .validation.validator import ValidatedEvents

_DEDUPLICATION_BATCH_SIZE = 250_000
_EFFORT_SCHEMA = pl.Schema(
    {
        "effort_id": pl.String,
        "brand_id": pl.String,
        "ts": pl.Int64,
        "feedback_total": pl.Int64,
        "incomplete": pl.Boolean,  # as the files declare it
        "deleted": pl.Boolean,
        "export_time_ms": pl.Int64,  # the latest effort of the newest file that lists this one
        "has_gap": pl.Boolean,
    }
)
_LISTED_FIELDS = ("effort_id", "brand_id", "ts", "feedback_total", "incomplete", "deleted", "source")


@dataclass(frozen=True)
class ExportCoverage:
    """What gap detection needs of the files read so far: a row for each effort, and for each effort and file."""

    efforts: pl.DataFrame = field(default_factory=_EFFORT_SCHEMA.to_frame)
    spans: pl.DataFrame = field(default_factory=SPAN_SCHEMA.to_frame)


@dataclass(frozen=True)
class EarlierLogs:
    """The `count` logs that a state holds already, with their `coverage`."""

    count: int
    coverage: ExportCoverage
    mask_stored: Callable[[pl.DataFrame], BoolArray]
    """Returns whether the state holds each row of the feedback stream."""
    uncovered_until_ms: int = MIN_TIMESTAMP_MS
    """`coverage` lacks the files of efforts up to this time, so no gap can be inferred for them."""
    resumed_spans: pl.DataFrame | None = None
    """The spans that an interrupted run found, before it began to add this log's own rows to the state."""


class ExportMerger:
    """Buffers efforts, and feedback if the files `may_overlap`, until `flush` passes them on to `add_rows`.

    `lifetime_ms` is the longest horizon. After `flush`, `coverage` includes that of the `earlier` logs.
    """

    def __init__(
        self,
        add_rows: Callable[[pl.DataFrame], None],
        spill_directory: Path,
        lifetime_ms: int,
        earlier: EarlierLogs | None,
        *,
        may_overlap: bool,
    ) -> None:
        self.coverage = earlier.coverage if earlier else ExportCoverage()
        self.duplicate_count = 0
        self.gap_notes: list[str] = []
        self._add_rows, self._earlier = add_rows, earlier
        self._effort_sorter = ExternalSorter(spill_directory / "efforts.runs")
        self._feedback_sorter = ExternalSorter(spill_directory / "overlapping.runs") if may_overlap or earlier else None
        self._listed_efforts = pl.DataFrame(schema={"effort_id": pl.String})
        self._max_time_by_source: dict[str, int] = {}
        self._gap_detector = GapDetector(lifetime_ms)

    def add_efforts(self, rows: pl.DataFrame) -> None:
        """Buffer the effort `rows` of one file."""
        source = rows["source"][0]
        self._max_time_by_source[source] = max(self._max_time_by_source.get(source, 0), rows["ts"].to_numpy().max())
        listed = rows.select(name for name in _LISTED_FIELDS if name in rows).unique(maintain_order=True)
        self._listed_efforts = pl.concat([self._listed_efforts, listed], how="diagonal")
        self._effort_sorter.add_rows(rows)

    def add_feedback(self, events: ValidatedEvents) -> None:
        """Add feedback `events`. Orphans keep their original bytes, since they may become dead letters."""
        known_ids = pl.concat([self._listed_efforts["effort_id"], self.coverage.efforts["effort_id"]])
        if len(orphan_rows := find_true_indices(~events.fields["effort_id"].is_in(known_ids.implode()))):
            events.attach_originals(orphan_rows)
        rows = events.to_frame()
        self._gap_detector.count_feedback(rows)
        if self._feedback_sorter:
            self._feedback_sorter.add_rows(rows)
        else:
            self._add_rows(rows)

    def flush(self, *, detect_gaps: bool) -> None:
        """Pass on the buffered rows. With `detect_gaps`, mark efforts with missing feedback as incomplete."""
        if self._feedback_sorter:
            self._flush_feedback(self._feedback_sorter)
        previous, spans = self.coverage.efforts, self._collect_spans()
        efforts = self._collect_efforts().with_columns(has_gap=False)
        if detect_gaps and len(retained := efforts.filter(~pl.col("deleted"))):
            gaps = self._gap_detector.find_incomplete_efforts(retained, spans)
            uncovered_until_ms = self._earlier.uncovered_until_ms if self._earlier else MIN_TIMESTAMP_MS
            gaps = gaps.join(retained.filter(pl.col("ts") > uncovered_until_ms), on="effort_id", how="semi")
            self.gap_notes = describe_incomplete_efforts(gaps)
            efforts = efforts.with_columns(has_gap=pl.col("effort_id").is_in(gaps["effort_id"].implode()))
        self.coverage = ExportCoverage(efforts, spans)
        has_gap = pl.col("effort_id").is_in(efforts.filter("has_gap")["effort_id"].implode())
        for rows in self._iter_effort_versions(previous):
            self._add_rows(
                rows.with_columns(
                    pl.col("incomplete") | has_gap,
                    has_gap=pl.when(has_gap & pl.col("incomplete").ne_missing(True)).then(True),
                )
            )
        self._add_rows(_build_gap_updates(previous, efforts))

    def _flush_feedback(self, sorter: ExternalSorter) -> None:
        for rows in align_frames_to_timestamps(rebatch_frames(sorter.iter_sorted_frames(), _DEDUPLICATION_BATCH_SIZE)):
            is_duplicate = mask_duplicate_feedback(rows)
            distinct = rows.filter(~is_duplicate)
            self._gap_detector.count_feedback(rows.filter(is_duplicate), weight=-1)
            self._add_rows(distinct)
            self.duplicate_count += len(rows) - len(distinct)
            if self._earlier and len(distinct):  # the shard drops these rows itself
                numbered = number_occurrences(conform_to_schema("feedback", distinct), by_source=False)
                self._gap_detector.count_feedback(distinct.filter(self._earlier.mask_stored(numbered)), weight=-1)

    def _collect_spans(self) -> pl.DataFrame:
        if self._earlier and self._earlier.resumed_spans is not None:
            return self._earlier.resumed_spans
        # A later log may have another file at the same path.
        source = pl.format("{}/{}", pl.lit(self._earlier.count if self._earlier else 0), "source")
        return pl.concat([self.coverage.spans, self._gap_detector.get_spans().with_columns(source=source)])

    def _collect_efforts(self) -> pl.DataFrame:
        if self._listed_efforts.is_empty():
            return self.coverage.efforts
        listed = self._listed_efforts.with_columns(export_time_ms=self._get_export_time()).drop("source")
        is_listed = pl.col("effort_id").is_in(listed["effort_id"].implode())
        merged = (
            pl.concat([self.coverage.efforts.filter(is_listed), listed], how="diagonal")
            .sort("ts", "brand_id")
            .group_by("effort_id", maintain_order=True)
            .agg(
                pl.first("brand_id", "ts"),
                pl.max("feedback_total", "export_time_ms"),
                pl.col("incomplete", "deleted", "has_gap").any(),
            )
        )
        return pl.concat([self.coverage.efforts.filter(~is_listed), merged.select(_EFFORT_SCHEMA.names())])

    def _iter_effort_versions(self, previous: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield the merged effort rows, except those that an earlier log had from a newer export."""
        for rows in align_frames_to_timestamps(self._effort_sorter.iter_sorted_frames()):
            efforts = merge_duplicate_efforts(rows, self._max_time_by_source)
            if len(previous):
                is_outdated = (pl.col("export_time_ms") > self._get_export_time()).fill_null(False)
                is_outdated &= pl.all_horizontal(True, pl.col("^(deleted|received_at)$").is_null())
                export_times = previous.select("effort_id", "brand_id", "ts", "export_time_ms")
                efforts = efforts.join(export_times, ["effort_id", "brand_id", "ts"], "left", maintain_order="left")
                efforts = efforts.filter(~is_outdated).drop("export_time_ms")
            yield efforts

    def _get_export_time(self) -> pl.Expr:
        return pl.col("source").replace_strict(self._max_time_by_source, return_dtype=pl.Int64)


def _build_gap_updates(previous: pl.DataFrame, efforts: pl.DataFrame) -> pl.DataFrame:
    """Return an effort row, with no source, for each of the `previous` efforts whose gap has opened or closed."""
    changed = efforts.join(previous.select("effort_id", had_gap="has_gap"), on="effort_id").filter(
        pl.col("has_gap") != pl.col("had_gap"), ~pl.col("incomplete"), ~pl.col("deleted")
    )
    return (
        changed.sort("effort_id")
        .select("effort_id", "brand_id", "ts", incomplete="has_gap")
        .with_columns(is_effort=True)
    )
