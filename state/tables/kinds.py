"""The tables of the forecasts by kind and from polls. A shard with one kind and no polls writes only two small keys.

kinds/names                       the `KindNames`
kinds/effort/<effort>             its launch time, its brand, and the outcomes that have been labelled
kinds/events/<effort>             by kind: its individual events, by age bin
kinds/polls/<effort>              by kind: its first and last poll of each age bin
kinds/launch/<effort>             by series: its prior and its features at launch
kinds/hashes/<effort>             its hashed words and categorical features
kinds/published/<effort><stage>   by series: a published checkpoint
kinds/due/…                       a timer queue of the times at which a poll completes an outcome
kinds/model/…                     everything that is learned, which a retraining replaces

Series 0 is the total, and series k + 1 is the kind with index k in `KindNames.names`.
"""

import msgspec
import numpy as np

from ...core.time import MIN_TIMESTAMP_MS
from ..structures.ragged_table import RaggedTable
from ..structures.record_table import RecordTable
from .feedback import FeedbackSchema
from .polls import POLL_LOG_DTYPE

MAX_KIND_COUNT = 12
"""The kinds that a shard forecasts by name. One more holds the individual events of all further kinds."""

KIND_NAMES_KEY = b"kinds/names"
OUTCOME_TIMERS = "kinds/due"
KIND_MODEL_PREFIX = b"kinds/model/"
KIND_STATE_KEY = KIND_MODEL_PREFIX + b"state"
PENDING_LABELS_KEY = KIND_MODEL_PREFIX + b"pending"
SERIES_STATISTICS_KEY = KIND_MODEL_PREFIX + b"statistics/%d"
SERIES_REGRESSION_KEY = KIND_MODEL_PREFIX + b"regression/%d"
SERIES_WEIGHTS_KEY = KIND_MODEL_PREFIX + b"weights/%d"

LABEL_DTYPE = np.dtype([("effort", "<u8"), ("series", "u1"), ("horizon", "u1")])
SERIES_HEADERS = RecordTable(
    "kinds/effort",
    np.dtype([("launch_ms", "<i8"), ("brand", "<u8"), ("timer_ms", "<i8"), ("label_bits", "<u2", (14,))]),
)
FEATURE_HASHES = RaggedTable("kinds/hashes", np.dtype([("hashes", "<u4", (200,))]))
BRAND_SOURCES = RecordTable(
    "kinds/model/source", np.dtype([("first_event_ms", "<i8"), ("first_poll_ms", "<i8", (13,))])
)
"""When a brand first sent an individual event, and a poll of each kind, since the shard's first poll; 0 if never."""


class KindNames(msgspec.Struct):
    """The kinds that a shard has received. An index never changes, even in a retraining."""

    names: list[str] = []
    indices: dict[int, int] = {}
    """The index into `names`, by the stored id of a kind."""
    unknown_until_ms: int = MIN_TIMESTAMP_MS
    """An effort launched up to this time may have feedback that was stored without its kind."""


class KindState(msgspec.Struct):
    """When each kind was first seen in event time, by its index, and the refit schedule."""

    first_seen_ms: dict[int, int] = {}
    first_poll_ms: dict[int, int] = {}
    rank_ms: dict[int, int] = {}
    """`first_seen_ms`, or the watermark at the time if that was later, so that a late kind reorders no features."""
    base_kind: int = 0
    """The kind of the feedback that was counted while it was the only one."""
    last_check_ms: int = MIN_TIMESTAMP_MS
    last_refit_ms: int = MIN_TIMESTAMP_MS
    trained_label_count: int = 0


class KindSchema:
    """The tables whose widths depend on `horizon_count` and on `bin_count`, the number of age bins."""

    def __init__(self, horizon_count: int, bin_count: int) -> None:
        feedback_schema = FeedbackSchema(horizon_count, bin_count)
        poll_fields = [
            ("has_poll", "?"),
            *((name, "<i8") for name in ("first_ages_ms", "first_counts", "last_ages_ms", "last_counts")),
            ("later_event_counts", "<i4"),
        ]
        launch_fields = [
            *(("is_set", "?"), ("history_count", "<f4")),
            *((name, "<f4", (horizon_count,)) for name in ("prior_mean", "prior_std", "pooled_mean")),
            *(("hashed_effects", "<f4", (4,)), ("topic_offsets", "<f4", (2,)), ("features", "<f4", (33,))),
        ]
        forecast_fields = [
            ("effort", "<u8"),
            *((name, "<i8") for name in ("age_ms", "observed")),
            *(("cold", "?"), ("breakout", "?"), ("times_usual", "<f8"), ("positive_share", "<f8")),
            *((name, "<f8", (horizon_count,)) for name in ("estimate", "mean", "volume_percentile")),
            ("quantiles", "<i8", (horizon_count, 7)),
        ]
        self.events = RaggedTable("kinds/events", np.dtype([("counts", "<i4", (bin_count,))]))
        self.polls = RaggedTable("kinds/polls", np.dtype([(*field, (bin_count + 1,)) for field in poll_fields]))
        self.launches = RaggedTable("kinds/launch", np.dtype(launch_fields))
        self.published = RaggedTable("kinds/published", np.dtype(forecast_fields))
        self.trends = RecordTable("kinds/model/trend", feedback_schema.trends.dtype)


_DEFAULT_SCHEMA = KindSchema(horizon_count=6, bin_count=34)
KIND_DTYPES: dict[str, np.dtype[np.void]] = {
    "kinds/effort": SERIES_HEADERS.dtype,
    "kinds/events": _DEFAULT_SCHEMA.events.dtype,
    "kinds/hashes": FEATURE_HASHES.dtype,
    "kinds/launch": _DEFAULT_SCHEMA.launches.dtype,
    "kinds/log": POLL_LOG_DTYPE,
    "kinds/model/pending": LABEL_DTYPE,
    "kinds/model/source": BRAND_SOURCES.dtype,
    "kinds/polls": _DEFAULT_SCHEMA.polls.dtype,
    "kinds/published": _DEFAULT_SCHEMA.published.dtype,
}
"""Every dtype of this module that is stored as raw bytes, by table name, with the default horizons."""
