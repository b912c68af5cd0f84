"""The periodic job that gives each feedback shard the training statistics of the others."""

from functools import reduce
from operator import add

import numpy as np

from ...core.serialization import serialize
from ...models.feedback.trends import TrendRecords, merge_trends
from ...state.storage.store import StoreReader
from ...state.tables.feedback import GLOBAL_TREND_ID, load_feedback_state
from ...state.tables.forecaster import PooledModel
from ..config.feedback import FeedbackSettings
from ..processing.queries import ShardReader, shard_query
from .layout import FeedbackLayout, get_layout, load_layout
from .repository import ModelRepository, decode_statistics, encode_statistics


@shard_query("feedback.own_sums")
def get_local_model(reader: StoreReader) -> PooledModel:
    """Return the statistics of the shard's own examples and its global trend, as of its watermark."""
    layout = load_layout(reader)
    trend = layout.trends.load(reader, np.array([GLOBAL_TREND_ID], np.uint64))
    statistics = encode_statistics(ModelRepository(reader, layout).statistics)
    return PooledModel(load_feedback_state(reader).watermark_ms, statistics, trend.array.tobytes())


def pool_models(shard_reader: ShardReader, settings: FeedbackSettings) -> list[bytes]:
    """For each of two or more shards, return a serialized `PooledModel` of the others, as of their latest watermark."""
    models, layout = list(shard_reader.query_all_shards(get_local_model)), get_layout(settings.horizons_s)
    return [serialize(_merge_models([other for other in models if other is not model], layout)) for model in models]


def _merge_models(models: list[PooledModel], layout: FeedbackLayout) -> PooledModel:
    trend = merge_trends(TrendRecords(np.frombuffer(b"".join(model.trend for model in models), layout.trends.dtype)))
    statistics = reduce(add, (decode_statistics(model.statistics) for model in models))
    return PooledModel(max(model.as_of_ms for model in models), encode_statistics(statistics), trend.array.tobytes())


SHARD_QUERIES = (get_local_model,)
