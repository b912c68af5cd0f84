"""Detection of feedback whose `effort_id` is spelled differently from that of its efforts."""

import polars as pl

from ...core.errors import InvalidInputError

_MIN_FEEDBACK_COUNT = 5  # fewer orphans are no evidence of a wrong column


def validate_effort_ids(effort_ids: pl.Series, feedback_counts: pl.DataFrame, *, is_whole_log: bool) -> None:
    """Raise `InvalidInputError` if most feedback misses `effort_ids` only by a prefix, case or leading zeros.

    `feedback_counts` has the columns `effort_id` and `count`. With `is_whole_log`, no effort is in another log, so it
    is also an error if no feedback matches.
    """
    total_count = feedback_counts["count"].sum()
    orphans = feedback_counts.filter(~pl.col("effort_id").is_in(effort_ids.implode()))
    orphan_count = orphans["count"].sum()
    if effort_ids.is_empty() or orphan_count * 2 <= total_count:
        return
    orphan_id, similar_id = (pl.col(name).str.to_lowercase() for name in ("effort_id", "similar_id"))
    efforts = effort_ids.to_frame("similar_id").with_columns(key=_extract_key(similar_id)).unique("key", keep="first")
    near_matches = (
        orphans.with_columns(key=_extract_key(orphan_id))
        .join(efforts, on="key")
        .filter(orphan_id.str.ends_with(similar_id) | similar_id.str.ends_with(orphan_id))
        .sort("effort_id")
    )
    if near_matches["count"].sum() * 2 > orphan_count:
        feedback_example, effort_example = near_matches.select("effort_id", "similar_id").row(0)
    elif is_whole_log and orphan_count == total_count >= _MIN_FEEDBACK_COUNT:
        feedback_example, effort_example = orphans["effort_id"].min(), effort_ids.min()
    else:
        return
    raise InvalidInputError(
        f"the effort_id of {orphan_count:,} of {total_count:,} rows of feedback matches no effort: the feedback has "
        f"ids such as {feedback_example!r}, and the efforts {effort_example!r}. Choose columns that agree with --map "
        "efforts.effort_id=COLUMN and --map feedback.effort_id=COLUMN, or give a --preset"
    )


def _extract_key(lower_case_id: pl.Expr) -> pl.Expr:
    return lower_case_id.str.extract(r"([^_:/#]*)$").str.strip_chars_start("0")
