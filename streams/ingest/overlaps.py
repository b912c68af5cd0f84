"""Matching of equal events across overlapping exports."""

from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from ..schema.rows import SOURCE_COLUMNS

_DELIVERY_COLUMNS = (*SOURCE_COLUMNS, "event_id", "original", "received_at", "occurrence", "has_gap")
_FEEDBACK_CONTENT_FIELDS = ("ts", "effort_id", "user_id", "kind", "text", "count", "deleted")
_EFFORT_DETAIL_FIELDS = ("feedback_total", "fans", "incomplete", "text", "kind", "category", "event_id")
_EFFORT_VERSION_FIELDS = ("ts", "effort_id", "deleted", "brand_id", "received_at")


def align_frames_to_timestamps(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the sorted rows of `frames`, split again so that rows with equal, non-null `ts` are in one frame."""
    pending: pl.DataFrame | None = None
    for frame in frames:
        if pending is None:
            pending = frame
        elif len(frame):
            split_index = (
                len(pending) - int((pending["ts"] == frame["ts"][0]).sum())
                if frame["ts"][0] is not None
                else len(pending)
            )
            yield pending[:split_index]
            pending = pl.concat([pending[split_index:], frame], how="diagonal")
    if pending is not None:
        yield pending


def select_content(rows: pl.DataFrame) -> pl.DataFrame:
    """Return what `rows`, in one of `ROW_SCHEMAS`, say happened, without how they were delivered."""
    content = rows.drop(_DELIVERY_COLUMNS, strict=False)
    if "is_effort" not in content:
        return content
    # Feedback may omit its brand, which `publish` then fills in.
    return content.with_columns(
        pl.when("is_effort").then(pl.col("brand_id", "is_effort")),
        pl.when(rows["has_gap"].is_null()).then("incomplete"),
    )


def number_occurrences(rows: pl.DataFrame, *, by_source: bool) -> pl.DataFrame:
    """Set each row's `occurrence` to its index among the `rows` of equal content, within its file if `by_source`.

    `rows` are sorted by `ts`. Undated rows, which are ties and aliases, mean nothing more when repeated, and get 0.
    A row that comes from no file gets none.
    """
    occurrences = pl.repeat(0, len(rows), dtype=pl.Int64, eager=True)
    repeats_time = rows["ts"] == rows["ts"].shift()
    if len(candidates := (repeats_time | repeats_time.shift(-1)).arg_true()):
        content = select_content(rows)
        content = content.select(column.name for column in content if column.count())
        # Polars' hash may change between versions, but here it only finds the equal rows.
        hashes = (content.with_columns(rows["source"]) if by_source else content).hash_rows().gather(candidates)
        is_repeat = ~hashes.is_first_distinct()
        if is_repeat.any():
            repeats = hashes.filter(is_repeat).to_frame("hash")
            indices = repeats.select(pl.int_range(1, pl.len() + 1).over("hash")).to_series()
            occurrences.scatter(candidates.filter(is_repeat), indices)
    return rows.with_columns(occurrence=pl.when(pl.col("source").is_not_null()).then(occurrences))


def merge_duplicate_efforts(efforts: pl.DataFrame, max_time_by_source: Mapping[str, int]) -> pl.DataFrame:
    """Return one row per version of an effort in `efforts`, with the newest non-null value of each field.

    Rows are one version if `ts`, `effort_id`, `brand_id`, `deleted` and `received_at` are equal.
    The newest file is the one with the latest effort, which `max_time_by_source` gives in Unix milliseconds.
    """
    detail_fields = [name for name in _EFFORT_DETAIL_FIELDS if name in efforts]
    export_time = pl.col("source").replace_strict(max_time_by_source)
    oldest_first = efforts.sort(export_time, *detail_fields, "source", "position")
    keys = [name for name in _EFFORT_VERSION_FIELDS if name in efforts]
    return oldest_first.group_by(keys).agg(pl.all().last(ignore_nulls=True)).sort(keys)


def mask_duplicate_feedback(feedback: pl.DataFrame) -> pl.Series:
    """Return a mask of the rows of `feedback`, sorted by `ts`, that duplicate a row of another file.

    Rows with equal content match by `event_id`. Without one, the nth occurrence in one file matches the nth in another.
    Of matching rows, the one with the earliest `received_at` is kept.
    """
    content_fields = [name for name in _FEEDBACK_CONTENT_FIELDS if name in feedback]
    event_id = pl.col("event_id") if "event_id" in feedback else pl.lit(None, pl.String)
    received_at = pl.coalesce("received_at", "ts") if "received_at" in feedback else pl.col("ts")
    multi_source_times = feedback.filter(~_differs_from_previous("ts") & _differs_from_previous("source"))["ts"]
    row_index = pl.int_range(pl.len())
    is_group_start = _differs_from_previous("content_id") | _differs_from_previous("source")
    candidates = (
        feedback.select(*content_fields, "source", event_id=event_id, received_at=received_at, index=row_index)
        .filter(pl.col("ts").is_in(multi_source_times.implode()))
        .with_columns(content_id=pl.min("index").over(content_fields))
        .sort("content_id", "source", pl.col("event_id").is_null(), "received_at", "index")
        .with_columns(occurrence=row_index - pl.when(is_group_start).then(row_index).forward_fill())
        .sort(pl.col("event_id").is_null(), "received_at", "index")
    )
    is_first = (
        pl.when(pl.col("event_id").is_null())
        .then(pl.struct("content_id", "occurrence").is_first_distinct())
        .otherwise(pl.struct("content_id", "event_id").is_first_distinct())
    )
    return pl.repeat(False, len(feedback), eager=True).scatter(candidates.filter(~is_first)["index"], True)


def _differs_from_previous(column: str) -> pl.Expr:
    return pl.col(column).ne_missing(pl.col(column).shift())
