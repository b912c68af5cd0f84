"""Stored efforts, feedback and checkpoint forecasts, as data frames for analysis and display."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....core.arrays import FloatArray, IdArray, IntArray
from ....core.ids import hash_name, hash_names
from ....core.time import SECOND_MS
from ....models.feedback.calibration import PUBLISHED_LEVELS
from ....state.storage.store import StoreReader
from ....state.tables.efforts import list_brand_efforts, load_metadata, load_published_forecasts
from ....state.tables.feedback import load_feedback_state
from ....state.tables.responses import HAS_NEGATIVE_WORD, HAS_POSITIVE_WORD, HAS_WORD_FLAGS, NO_TEXT, load_responses
from ...processing.queries import ShardReader, shard_query
from ..kinds.registry import mask_kind
from ..kinds.repository import KindRepository
from ..layout import FeedbackLayout, load_layout
from ..records import EffortRecords, ForecastRecords
from .series import compute_stage_counts, select_checkpoints

EFFORT_SCHEMA = pl.Schema(
    {
        "effort_id": pl.String,
        "brand_id": pl.String,
        "ts": pl.Int64,
        "category": pl.String,
        "kind": pl.String,
        "text": pl.String,
        "fans": pl.Int64,
        "incomplete": pl.Boolean,
    }
)
FEEDBACK_SCHEMA = pl.Schema(
    {
        "effort_id": pl.String,
        "user": pl.UInt64,  # The hashed id; `NULL_ID` for anonymous feedback.
        "delay_ms": pl.Int64,  # Since the launch. Feedback with a negative delay is counted at age 0.
        "sentiment": pl.Int8,  # -1, 0 or 1; null for feedback without text.
        "positive_words": pl.Boolean,  # The word flags of Table 3 of Xie et al. (SDM 2013); null without text.
        "negative_words": pl.Boolean,
    }
)
FORECAST_SCHEMA = pl.Schema(
    {
        "effort_id": pl.String,
        "age_s": pl.Int64,
        "observed": pl.Int64,
        "cold": pl.Boolean,
        "breakout": pl.Boolean,
        "times_usual": pl.Float64,
        "horizon_s": pl.Int64,
        "estimate": pl.Float64,
        "mean": pl.Float64,
        **{f"q{level}": pl.Float64 for level in PUBLISHED_LEVELS},
        "volume_percentile": pl.Float64,
        "positive_share": pl.Float64,
    }
)


class History(msgspec.Struct):
    """Efforts with their feedback and their published forecasts."""

    efforts: pl.DataFrame
    """Rows of `EFFORT_SCHEMA`, sorted by `ts`, then `effort_id`."""
    feedback: pl.DataFrame
    """Rows of `FEEDBACK_SCHEMA`: the counted feedback, up to the last horizon."""
    forecasts: pl.DataFrame
    """Rows of `FORECAST_SCHEMA`: one for each effort, checkpoint age and later horizon."""
    horizons_s: tuple[int, ...]
    clock: int
    """The watermark, in Unix milliseconds. An effort's count at an age is final once `ts + age <= clock`."""
    counts: pl.DataFrame
    """`effort_id`, and the feedback count so far up to age 0 and each horizon, named by `format_count_column`.

    A count is null where its horizon has passed and no later poll has arrived.
    """


class _EffortSelection(NamedTuple):
    """Hashed effort ids in ascending order, with each effort's number of stored responses and of checkpoints."""

    ids: IdArray
    response_counts: IntArray
    checkpoint_counts: NDArray[np.integer[Any]]
    stage_counts: FloatArray
    """The cumulative feedback count, by effort and stage. It is NaN where it is censored."""


def format_count_column(age_s: int) -> str:
    """Return the name of the column that holds the feedback count at `age_s` seconds."""
    return f"at_{age_s}"


def load_history(
    shard_reader: ShardReader,
    *,
    brand_id: str | None = None,
    effort_id: str | None = None,
    feedback: bool = True,
    forecasts: bool = True,
    kind: str | None = None,
    effort_ids: pl.Series | None = None,
) -> History:
    """Load the history of `effort_id` or `effort_ids` if given, else of `brand_id` if given, else of all efforts.

    If `feedback` or `forecasts` is false, the frame of that name is empty. With `kind`, the feedback, the counts and
    the forecasts are those of that kind of feedback.
    """
    ids = None if effort_ids is None else np.sort(hash_names(effort_ids))
    histories = list(
        shard_reader.query_all_shards(load_shard_history, brand_id, effort_id, feedback, forecasts, kind, ids)
    )
    nonempty_histories = [history for history in histories if history.efforts.height]
    return History(
        efforts=pl.concat(history.efforts for history in histories).sort("ts", "effort_id"),
        feedback=pl.concat(history.feedback for history in histories),
        forecasts=pl.concat(history.forecasts for history in histories),
        horizons_s=histories[0].horizons_s,
        clock=min(history.clock for history in nonempty_histories or histories),
        counts=pl.concat(history.counts for history in histories),
    )


def load_feedback(shard_reader: ShardReader, effort_ids: pl.Series, kind: str | None = None) -> pl.DataFrame:
    """Load the counted feedback of `effort_ids`, or only that of `kind`, as rows of `FEEDBACK_SCHEMA`."""
    return pl.concat(shard_reader.query_all_shards(load_shard_feedback, np.sort(hash_names(effort_ids)), kind))


def load_checkpoint_records(
    reader: StoreReader, layout: FeedbackLayout, ids: IdArray, checkpoint_counts: NDArray[np.integer[Any]]
) -> ForecastRecords:
    """Load the first `checkpoint_counts[i]` published checkpoints of each effort `ids[i]`, by effort, then stage."""
    indices, stages = np.nonzero(np.arange(layout.timeline.horizon_count + 1) < checkpoint_counts[:, None])
    return ForecastRecords(np.frombuffer(load_published_forecasts(reader, ids[indices], stages), layout.forecast_dtype))


@shard_query("feedback.shard_history")
def load_shard_history(
    reader: StoreReader,
    brand_id: str | None,
    effort_id: str | None,
    feedback: bool,
    forecasts: bool,
    kind: str | None = None,
    ids: IdArray | None = None,
) -> History:
    """Load this shard's part of `load_history`, with the efforts in the order of their hashed ids."""
    layout = load_layout(reader)
    kinds = KindRepository(reader, layout)
    batches = (
        _iterate_effort_batches(reader, layout, brand_id, effort_id)
        if ids is None
        else [(ids, layout.efforts.load(reader, ids))]
    )
    selection = _build_selection(kinds, batches, kind)
    efforts = load_effort_frame(reader, selection.ids)
    names = efforts["effort_id"]
    count_columns = [format_count_column(age_s) for age_s in (0, *layout.timeline.horizons_s)]
    return History(
        efforts=efforts,
        feedback=_load_feedback_frame(kinds, selection, names, kind) if feedback else FEEDBACK_SCHEMA.to_frame(),
        forecasts=_load_forecast_frame(kinds, selection, names, kind) if forecasts else FORECAST_SCHEMA.to_frame(),
        horizons_s=layout.timeline.horizons_s,
        clock=load_feedback_state(reader).watermark_ms,
        counts=pl.DataFrame(
            [names, *pl.DataFrame(selection.stage_counts, count_columns, orient="row").fill_nan(None).cast(pl.Int64)]
        ),
    )


@shard_query("feedback.shard_feedback")
def load_shard_feedback(reader: StoreReader, ids: IdArray, kind: str | None = None) -> pl.DataFrame:
    """Load the feedback, or only that of `kind`, of those hashed effort `ids` that this shard stores."""
    layout = load_layout(reader)
    kinds = KindRepository(reader, layout)
    selection = _build_selection(kinds, [(ids, layout.efforts.load(reader, ids))], kind)
    return _load_feedback_frame(kinds, selection, load_effort_frame(reader, selection.ids)["effort_id"], kind)


def _build_selection(
    kinds: KindRepository, batches: Iterable[tuple[IdArray, EffortRecords]], kind: str | None
) -> _EffortSelection:
    selections = []
    for ids, records in batches:
        ids, records = ids[records.is_registered], records.compress(records.is_registered)
        stage_counts = compute_stage_counts(kinds, ids, records, kind)
        selections.append((ids, records.stored_count.copy(), records.next_stage.copy(), stage_counts))
    return _EffortSelection(*(np.concatenate(column) for column in zip(*selections, strict=True)))


def _iterate_effort_batches(
    reader: StoreReader, layout: FeedbackLayout, brand_id: str | None, effort_id: str | None
) -> Iterator[tuple[IdArray, EffortRecords]]:
    """Yield at least one batch, possibly empty, of the matching ids and their records."""
    if effort_id is not None:
        ids = np.array([hash_name(effort_id)], np.uint64)
    elif brand_id is not None:
        ids = np.sort(list_brand_efforts(reader, hash_name(brand_id)))
    else:
        yield from layout.efforts.scan(reader)
        ids = np.empty(0, np.uint64)
    yield ids, layout.efforts.load(reader, ids)


def load_effort_frame(reader: StoreReader, ids: IdArray) -> pl.DataFrame:
    """Load a row of `EFFORT_SCHEMA` for each of the hashed `ids` that is stored."""
    versions = [(metadata.effort_id, metadata.current) for metadata in load_metadata(reader, ids) if metadata]
    rows = [
        (
            name,
            version.brand_id,
            version.ts,
            version.category,
            version.kind,
            version.text,
            version.fans,
            bool(version.incomplete),
        )
        for name, version in versions
    ]
    return pl.DataFrame(rows, EFFORT_SCHEMA, orient="row")


def _load_feedback_frame(
    kinds: KindRepository, selection: _EffortSelection, names: pl.Series, kind: str | None
) -> pl.DataFrame:
    effort_indices, responses = load_responses(kinds.reader, selection.ids, selection.response_counts)
    if kind is not None:
        is_selected = mask_kind(kinds.names, responses.kind, kind)
        effort_indices, responses = effort_indices[is_selected], responses.compress(is_selected)
    users, delays_ms, sentiments = (
        pl.Series(np.ascontiguousarray(column)) for column in (responses.user, responses.delay_ms, responses.sentiment)
    )
    is_unknown = pl.Series(responses.word_flags & HAS_WORD_FLAGS == 0)
    word_flags = [
        pl.Series(responses.word_flags & bit > 0).set(is_unknown, None)
        for bit in (HAS_POSITIVE_WORD, HAS_NEGATIVE_WORD)
    ]
    columns = [names.gather(effort_indices), users, delays_ms, sentiments.replace(NO_TEXT, None), *word_flags]
    return pl.DataFrame(columns, FEEDBACK_SCHEMA)


def _load_forecast_frame(
    kinds: KindRepository, selection: _EffortSelection, names: pl.Series, kind: str | None
) -> pl.DataFrame:
    timeline = kinds.timeline
    # The final checkpoint has no later horizon, so it is not loaded.
    checkpoint_counts = np.minimum(selection.checkpoint_counts, timeline.horizon_count)
    totals = load_checkpoint_records(kinds.reader, kinds.layout, selection.ids, checkpoint_counts)
    records = select_checkpoints(kinds, totals, kind)
    rows, horizons = np.nonzero(records.age_ms[:, None] < timeline.stage_ages_ms[1:])
    columns = [
        names.gather(selection.ids.searchsorted(records.effort)[rows]),
        records.age_ms[rows] // SECOND_MS,
        records.observed[rows],
        records.cold[rows],
        records.breakout[rows],
        records.times_usual[rows],
        np.array(timeline.horizons_s)[horizons],
        records.estimate[rows, horizons],
        records.mean[rows, horizons],
        *records.quantiles[rows, horizons].T.astype(float, order="C"),
        records.volume_percentile[rows, horizons],
        pl.Series(records.positive_share[rows], nan_to_null=True),
    ]
    return pl.DataFrame(dict(zip(FORECAST_SCHEMA, columns, strict=True)), FORECAST_SCHEMA)


SHARD_QUERIES = (load_shard_history, load_shard_feedback)
