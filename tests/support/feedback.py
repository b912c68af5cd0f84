"""Event builders and a harness for testing the feedback processor on a real state store."""

import json

import numpy as np
import polars as pl
import pytest

from ripplecast.core.time import MINUTE_MS
from ripplecast.state.storage.store import StateStore
from ripplecast.state.tables.shard import save_settings
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.retraining import RetrainingProcessor
from ripplecast.streams.processing.processor import TimeContext
from ripplecast.streams.processing.store_reader import StoreShardReader
from support.processing import build_rows

START_MS = 1_704_067_200_000  # 2024-01-01


def make_effort(effort_id, offset_ms, brand_id="acme", **fields):
    """Build an effort row dated `offset_ms` after `START_MS`."""
    return {"is_effort": True, "effort_id": effort_id, "brand_id": brand_id, "ts": START_MS + offset_ms, **fields}


def make_response(effort_id, offset_ms, user_id=None, **fields):
    """Build a feedback row dated `offset_ms` after `START_MS`."""
    return {"is_effort": False, "effort_id": effort_id, "user_id": user_id, "ts": START_MS + offset_ms, **fields}


def sort_by_time(events):
    """Return `events` in a stable order of event time."""
    return sorted(events, key=lambda event: event["ts"])


def generate_events(effort_count, seed=0, brands=("acme", "bolt", "cove"), day_count=40):
    """Generate efforts whose response rate depends on the brand and the text, with their feedback.

    Times are whole minutes, so that many events have equal times.
    """
    rng, events = np.random.default_rng(seed), []
    for index in range(effort_count):
        brand_index, word = rng.integers(len(brands)), rng.choice(["win", "news", "hello"])
        effort_id, launch_ms = f"{brands[brand_index]}-{index}", int(rng.integers(day_count * 1440)) * MINUTE_MS
        events.append(make_effort(effort_id, launch_ms, brands[brand_index], text=f"{word} today", category="shops"))
        count = rng.poisson((6 + 6 * brand_index) * (3 if word == "win" else 1) * rng.lognormal(0, 0.5))
        for delay_minutes, user in zip(rng.gamma(0.5, 600, count), rng.zipf(1.3, count) % 500, strict=True):
            user_id = f"u{user}" if user % 7 else None
            events.append(make_response(effort_id, launch_ms + int(delay_minutes) * MINUTE_MS, user_id))
    return sort_by_time(events)


class FeedbackHarness:
    """Runs one feedback shard in `directory` and records its output. Time parameters are relative to `START_MS`."""

    def __init__(self, directory, **settings):
        self.settings = create_settings(**settings)
        self.store = StateStore(directory)
        save_settings(self.store, self.settings.get_model_settings())
        self.store.commit()
        self.shard_reader = StoreShardReader({"feedback": [self.store]})
        self.output_lines, self.rejects = [], []
        self.restart()

    @property
    def messages(self):
        """Every forecast published so far, decoded."""
        return [json.loads(line) for line in self.output_lines]

    def restart(self):
        """Replace the processor, discarding its in-memory state."""
        self.processor = RetrainingProcessor(self.store, self.settings)

    def process_batch(self, events, watermark_ms, ingestion_time_ms=None):
        """Process and commit `events`, and return the forecasts of this batch."""
        time = TimeContext(START_MS + watermark_ms, None if ingestion_time_ms is None else START_MS + ingestion_time_ms)
        output = self.processor.process_batch(build_rows("feedback", events), time)
        self.store.commit()
        self.output_lines += output.forecasts["json"].to_list()
        self.rejects += output.rejects.to_dicts()
        return [json.loads(line) for line in output.forecasts["json"]]

    def replay_events(self, events, batch_size=10**6, until_ms=None, restart_after_batch=False):
        """Process sorted `events` as `ripplecast replay` does, but with each batch shuffled. Return the harness."""
        rows = build_rows("feedback", events)
        for batch in rows.iter_slices(batch_size):
            self.process_batch(batch.select(pl.all().shuffle(seed=1)), batch["ts"][-1] - 1 - START_MS)
            if restart_after_batch:
                self.restart()
        self.process_batch([], rows["ts"][-1] - START_MS if until_ms is None else until_ms)
        return self

    def retrain(self):
        """Retrain to completion, and return the harness."""
        self.processor.request_retraining()
        self.processor.finish_retraining()
        return self

    def apply_model_update(self, model):
        """Apply the serialized pooled `model`, and commit."""
        self.processor.apply_model_update(model)
        self.store.commit()

    def apply_retention(self, watermark_ms):
        """Run a retention pass at `watermark_ms`, and commit."""
        self.processor.apply_retention(START_MS + watermark_ms)
        self.store.commit()

    def erase_user(self, user):
        """Erase the hashed id `user`, and commit."""
        self.processor.erase_user(user)
        self.store.commit()


@pytest.fixture(scope="module")
def create_harness(tmp_path_factory):
    """A factory that takes settings and returns a `FeedbackHarness` on an empty store."""
    harnesses = []

    def create(**settings):
        harnesses.append(FeedbackHarness(tmp_path_factory.mktemp("shard"), **settings))
        return harnesses[-1]

    yield create
    for harness in harnesses:
        harness.store.close()


def assert_forecast_invariants(message):
    """Assert that counts are monotonic in horizon and level, bounded by `observed`, and exact for past horizons."""
    horizons = message["horizons"]
    counts = np.array([[entry["estimate"], entry["mean"], *entry["quantiles"].values()] for entry in horizons], float)
    is_future = np.array([entry["horizon_s"] > message["age_s"] for entry in horizons])
    assert (np.diff(counts, axis=0) >= 0).all()
    assert (np.diff(counts[:, 2:]) >= 0).all()
    assert (counts[is_future] >= message["observed"]).all()
    assert (counts[~is_future] == counts[~is_future, :1]).all()
    assert (counts[~is_future] <= message["observed"]).all()
    assert message["final"] == (not is_future.any())
