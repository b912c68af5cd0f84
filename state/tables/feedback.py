"""The fixed-width tables of a feedback shard, and its summary state.

feedback/head             a `FeedbackShardState`
feedback/unsettled/…      a timer queue of the feedback that is ahead of the watermark
effort/live/<effort>      an effort's status and aggregates
effort/notes/<effort>     its feature log, until it finishes
effort/due/…              a timer queue of each unfinished effort's next checkpoint
trend/<id>                the trend of a brand, of a category or of the whole shard

Records are stored as raw bytes: field order and width are part of the disk format, and field names are not. Widths are
literals, so that a change to the model cannot change the format unnoticed.
"""

import msgspec
import numpy as np

from ...core.arrays import IdArray, StructuredArray
from ...core.ids import hash_name
from ...core.records import Column, RecordArray, encode_keys
from ...core.time import MIN_TIMESTAMP_MS
from ..storage.store import StateStore, StoreReader
from ..structures.record_table import RecordTable
from ..structures.timer_queue import TimerQueue, scan_timers
from .reactions import USER_REACTIONS
from .responses import RESPONSE_DTYPE
from .tombstones import TOMBSTONE_DTYPE

FEEDBACK_DTYPE = np.dtype(
    [
        *(("due_ms", "<i8"), ("effort", "<u8"), ("user", "<u8"), ("event_time_ms", "<i8"), ("sentiment", "i1")),
        *(("kind", "<u8"), ("event_key", "<u8"), ("word_flags", "u1")),
    ]
)
EFFORT_HEADER_DTYPE = np.dtype(
    [
        *(("is_registered", "?"), ("is_trainable", "?"), ("next_stage", "<i2"), ("launch_ms", "<i8")),
        *(("brand", "<u8"), ("category", "<u8"), ("stored_count", "<i8")),
        *(("next_sequence", "<i8"), ("updated_at_ms", "<i8")),
    ]
)
"""The start of an effort's record in every format and with any horizons. A rebuild derives the rest again."""
CHECKPOINT_TIMER_DTYPE = np.dtype([("due_ms", "<i8"), ("effort", "<u8")])
GLOBAL_TREND_ID = 0
FEEDBACK_BUFFER = "feedback/unsettled"

_STATE_KEY = b"feedback/head"
_EFFORTS, _CHECKPOINT_TIMERS = "effort/live", "effort/due"


class FeedbackRecords(RecordArray):
    """Records of `FEEDBACK_DTYPE`: responses that are not in the response table yet."""

    due_ms = Column[np.int64]()
    """The later of `event_time_ms` and the effort's launch."""
    effort = Column[np.uint64]()
    user = Column[np.uint64]()
    event_time_ms = Column[np.int64]()
    sentiment = Column[np.int8]()
    kind = Column[np.uint64]()
    """As in `ResponseRecords`, like the next two."""
    event_key = Column[np.uint64]()
    word_flags = Column[np.uint8]()


class FeedbackCounters(msgspec.Struct):
    """Event counts by outcome. The field names appear in `summary.json`."""

    efforts: int = 0
    efforts_sent_again: int = 0
    counted: int = 0
    before_launch: int = 0
    """A subset of `counted`."""
    after_last_horizon: int = 0
    left_out_by_settings: int = 0
    waiting_for_effort: int = 0
    never_found_effort: int = 0
    checkpoints: int = 0
    polls: int = 0
    """Count events, one for each kind. They are not part of `counted`."""
    corrections: int = 0
    retractions: int = 0
    """Events with `deleted`."""
    retracted: int = 0
    """The feedback that they removed."""
    sent_again: int = 0
    """Feedback that was already stored, and whose `event_id` had expired from the deduplication table."""
    wrong_brand: int = 0
    """Efforts whose id belongs to another brand, and their feedback."""


class ModelDrift(msgspec.Struct):
    """How far late events have moved the model from that of an ordered replay. Times are ingestion times."""

    effort_weight: float = 0.0
    """1 for each effort that was missed or wrongly learned, and the error of log(1 + count) for a corrected one."""
    missed_counts: dict[int, int] = {}
    """The missed or wrongly learned efforts, by the stored id of their brand, until `has_stale_brand`."""
    has_stale_brand: bool = False
    """Whether they are a large share of any brand's efforts."""
    started_at_ms: int = 0
    changed_at_ms: int = 0
    due_at_ms: int = 0
    """When the drift became large enough for a retraining, or 0."""


class FeedbackShardState(msgspec.Struct):
    """The state that belongs to no single effort or user."""

    watermark_ms: int = msgspec.field(name="clock", default=MIN_TIMESTAMP_MS)
    counters: FeedbackCounters = msgspec.field(name="tally", default_factory=FeedbackCounters)
    population_statistics: tuple[int, int, int] = msgspec.field(name="reactions", default=(0, 0, 0))
    """The sum of all users' reaction-time statistics."""
    pending_update_ids: bytes = msgspec.field(name="unsent", default=b"")
    """The stored ids, as uint64, of the efforts that have changed since their latest message."""
    orphans_checked_at_ms: int = msgspec.field(name="orphans_checked_at", default=0)
    pending_correction_ids: bytes = b""
    """The stored ids, as uint64, of the efforts with a published checkpoint whose count has since changed."""
    corrected_at_ms: int = 0
    """The ingestion time of the latest corrections."""
    drift: ModelDrift = msgspec.field(default_factory=ModelDrift)
    has_unknown_kinds: bool = False
    """Whether any response may have `UNKNOWN_KIND`."""


class FeedbackSchema:
    """The tables and dtypes whose widths depend on `horizon_count` and on `bin_count`, the number of age bins."""

    def __init__(self, horizon_count: int, bin_count: int) -> None:
        self.efforts = RecordTable(_EFFORTS, _build_effort_dtype(horizon_count, bin_count))
        self.feature_logs = RecordTable("effort/notes", _build_feature_log_dtype(horizon_count))
        self.trends = RecordTable("trend", _build_trend_dtype(horizon_count))
        self.example_dtype = np.dtype(
            [
                ("stage", "<i8"),
                ("bin_counts", "<i4", (bin_count,)),
                ("prior_mean", "<f4", (horizon_count,)),
                ("prior_effort_counts", "<f4", (horizon_count,)),
                ("brand_launch_count", "<f8"),
                ("feature_log", self.feature_logs.dtype),
            ]
        )
        self.forecast_dtype = np.dtype(
            [
                ("effort", "<u8"),
                *((name, "<i8") for name in ("age_ms", "sequence", "observed")),
                *((name, "?") for name in ("cold", "breakout")),
                *((name, "<f8") for name in ("times_usual", "positive_share")),
                *((name, "<f8", (horizon_count,)) for name in ("estimate", "mean", "volume_percentile")),
                ("quantiles", "<u4", (horizon_count, 7)),
            ]
        )


def load_feedback_state(reader: StoreReader) -> FeedbackShardState:
    """Return the stored state, or that of an empty shard."""
    return reader.get_object(_STATE_KEY, FeedbackShardState) or FeedbackShardState()


def save_feedback_state(store: StateStore, state: FeedbackShardState) -> None:
    """Store `state`."""
    store.put_object(_STATE_KEY, state)


def load_effort_headers(reader: StoreReader, efforts: IdArray) -> StructuredArray:
    """Return a record of `EFFORT_HEADER_DTYPE` for each of `efforts`, which is all zeros if it is absent."""
    size, values = EFFORT_HEADER_DTYPE.itemsize, reader.get_many(encode_keys(_EFFORTS.encode() + b"/", efforts))
    return np.frombuffer(b"".join(value[:size] if value else bytes(size) for value in values), EFFORT_HEADER_DTYPE)


def open_feedback_buffer(store: StateStore) -> TimerQueue:
    """Return the queue of `FEEDBACK_DTYPE` records that are ahead of the watermark."""
    return TimerQueue(store, FEEDBACK_BUFFER, FEEDBACK_DTYPE, rows_per_value=2048)


def open_checkpoint_timers(store: StateStore) -> TimerQueue:
    """Return the queue of `CHECKPOINT_TIMER_DTYPE` records."""
    return TimerQueue(store, _CHECKPOINT_TIMERS, CHECKPOINT_TIMER_DTYPE, rows_per_value=64)


def scan_buffered_feedback(reader: StoreReader) -> FeedbackRecords:
    """Return the committed feedback that is ahead of the watermark."""
    return FeedbackRecords(scan_timers(reader, FEEDBACK_BUFFER, FEEDBACK_DTYPE))


def scan_scheduled_efforts(reader: StoreReader) -> IdArray:
    """Return the effort of each committed checkpoint timer. An effort may have several timers."""
    return scan_timers(reader, _CHECKPOINT_TIMERS, CHECKPOINT_TIMER_DTYPE)["effort"]


def compute_category_id(category: str | None) -> int:
    """Return the trend id of `category`, which differs from that of a brand with the same name."""
    return hash_name(category or "") ^ 1


def _build_effort_dtype(horizon_count: int, bin_count: int) -> np.dtype[np.void]:
    stage_count = horizon_count + 1
    return np.dtype(
        [
            *EFFORT_HEADER_DTYPE.descr,
            ("delivery_times_ms", "<i8", (2,)),
            ("trend_positions", "<i4", (3,)),
            ("bin_counts", "<i4", (bin_count,)),
            ("max_ages_ms", "<i8", (stage_count,)),
            ("sentiment_counts", "<i4", (stage_count, 3)),
            ("anonymous_counts", "<i4", (stage_count,)),
            ("responder_totals", "<i4", (stage_count, 5)),
            ("curve_sums", "<i8", (horizon_count,)),
            ("prior_mean", "<f4", (horizon_count,)),
            ("prior_std", "<f4", (horizon_count,)),
            ("prior_curve", "<f4", (horizon_count,)),
            ("brand_finished_count", "<f4"),
            ("brand_launch_count", "<f8"),
            ("prior_effort_counts", "<f4", (horizon_count,)),
            ("hour_features", "<f4", (5,)),
            ("hashed_effects", "<f4", (6,)),
            ("text_features", "<f4", (9,)),
            ("reach_features", "<f4", (4,)),
            ("history_features", "<f4", (6,)),
            ("brand_residuals", "<f4", (2,)),
            ("brand_activity_features", "<f4", (3,)),
            ("category_features", "<f4", (4,)),
        ]
    )


def _build_feature_log_dtype(horizon_count: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("local_hour", "<f4"),
            ("weekday", "<f4"),
            ("fan_count", "<f8"),
            ("text_features", "<f4", (9,)),
            ("feature_hashes", "<u4", (200,)),
            ("features", "<i2", (horizon_count, 81)),
            *((name, "<f4", (horizon_count, horizon_count)) for name in ("baselines", "log_counts", "scales")),
            ("intervals", "<u4", (horizon_count, 2)),
        ]
    )


def _build_trend_dtype(horizon_count: int) -> np.dtype[np.void]:
    scalars = (
        *("launch_count", "last_launch_ms", "hourly_launches", "daily_launches", "last_residual_ms"),
        *("short_residual_sum", "short_residual_weight", "long_residual_sum", "long_residual_weight"),
        *("fan_total", "fan_response_total"),
    )
    averages = np.dtype([(name, "<f8") for name in ("effort_count", "slow_mean", "slow_mean_square", "fast_mean")])
    return np.dtype(
        [
            *((name, "<f8") for name in scalars),
            ("averages", averages, (horizon_count,)),
            ("mixture", "<f8", (horizon_count,)),
        ]
    )


_DEFAULT_SCHEMA = FeedbackSchema(horizon_count=6, bin_count=34)
STORED_DTYPES: dict[str, np.dtype[np.void]] = {
    "effort/live": _DEFAULT_SCHEMA.efforts.dtype,
    "effort/notes": _DEFAULT_SCHEMA.feature_logs.dtype,
    "effort/published": _DEFAULT_SCHEMA.forecast_dtype,
    _CHECKPOINT_TIMERS: CHECKPOINT_TIMER_DTYPE,
    FEEDBACK_BUFFER: FEEDBACK_DTYPE,
    "forecaster/lesson": _DEFAULT_SCHEMA.example_dtype,
    "responses": RESPONSE_DTYPE,
    "tombstone": TOMBSTONE_DTYPE,
    "trend": _DEFAULT_SCHEMA.trends.dtype,
    "user": USER_REACTIONS.dtype,
}
"""Every feedback dtype that is stored as raw bytes, by table name, with the default horizons."""
