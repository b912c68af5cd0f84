"""Pooling of model statistics between shards."""

import numpy as np

from ripplecast.core.serialization import deserialize, serialize
from ripplecast.core.time import DAY_MS
from ripplecast.state.tables.forecaster import PooledModel
from ripplecast.streams.feedback.layout import get_layout
from ripplecast.streams.feedback.pooling import pool_models
from ripplecast.streams.processing.store_reader import StoreShardReader
from support.feedback import START_MS, generate_events, make_effort


def test_pooled_model_of_other_shards_applies_from_its_event_time(create_harness):
    events = [event for event in generate_events(100) for _ in range(1 if event["is_effort"] else 10)]
    trained = create_harness().replay_events(events, until_ms=50 * DAY_MS)
    isolated, pooled = create_harness(), create_harness()
    update_for_trained, update_for_pooled = pool_models(
        StoreShardReader({"feedback": [trained.store, pooled.store]}), trained.settings
    )
    assert not deserialize(update_for_trained, PooledModel).statistics.checkpoints.gram.any()
    for _ in range(2):
        pooled.apply_model_update(update_for_pooled)

    early_events = [make_effort("early", 5 * DAY_MS, "new-brand", incomplete=True)]
    assert pooled.process_batch(early_events, 20 * DAY_MS) == isolated.process_batch(early_events, 20 * DAY_MS)
    late_events = [make_effort("late", 60 * DAY_MS, "new-brand")]
    (pooled_forecast,), (isolated_forecast,) = (
        harness.process_batch(late_events, 60 * DAY_MS) for harness in (pooled, isolated)
    )
    assert isolated_forecast["horizons"][-1]["estimate"] < 20
    assert 70 < pooled_forecast["horizons"][-1]["estimate"] < 300
    update_for_trained, _ = pool_models(StoreShardReader({"feedback": [trained.store, pooled.store]}), trained.settings)
    assert not deserialize(update_for_trained, PooledModel).statistics.checkpoints.gram.any(), (
        "the update must exclude the shard's own statistics"
    )


def test_pooled_statistics_of_the_first_release_are_ignored(create_harness):
    pooled, isolated = create_harness(), create_harness()
    regression = {"gram": np.ones((21, 75, 75)), "errors": np.ones((21, 15, 96))}
    sums = {"checkpoints": regression, "between": regression, "timing": np.ones(34)}
    trend = get_layout(pooled.settings.horizons_s).trends.create(1).array.tobytes()
    pooled.apply_model_update(serialize({"as_of": START_MS, "sums": sums, "trend": trend}))
    events = [make_effort("e", DAY_MS)]
    assert pooled.process_batch(events, DAY_MS) == isolated.process_batch(events, DAY_MS)
