"""Generates small random logs of visits and clicks, and processes them into real state stores."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_type_hints

import numpy as np
import polars as pl

from ripplecast.core.ids import hash_names
from ripplecast.core.serialization import deserialize, serialize
from ripplecast.core.time import DAY_MS
from ripplecast.state.storage.store import StateStore
from ripplecast.streams.config.networks import NetworkSettings
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.processors import ClicksProcessor, VisitsProcessor
from ripplecast.streams.processing.processor import TimeContext
from ripplecast.streams.processing.store_reader import StoreShardReader
from support.processing import build_rows

START_MS = 1_704_067_200_000  # 2024-01-01
PERIODS = "2024-01-01,2024-01-03,2024-01-04,2024-01-05,2024-01-06"
PERIOD_BOUNDARIES_MS = [START_MS + days * DAY_MS for days in (0, 2, 3, 4, 5)]
_PROCESSOR_CLASSES = {"visits": VisitsProcessor, "clicks": ClicksProcessor}
_SHARD_KEY_COLUMNS = {"visits": ("page", "network"), "clicks": ("user_id",)}
_BATCH_SIZE = 500_000


class SerializingShardReader(StoreShardReader):
    """Round-trips query arguments and results through serialization, as an RPC between workers does."""

    def query_shard(self, shard, query, *args):
        _, *parameter_types, return_type = get_type_hints(query.handler).values()
        arguments = (
            deserialize(serialize(value), value_type) for value, value_type in zip(args, parameter_types, strict=True)
        )
        return deserialize(serialize(super().query_shard(shard, query, *arguments)), return_type)


@contextmanager
def open_processed_shards(visits, clicks, *, shard_count=1, batch_size=_BATCH_SIZE):
    """Process `visits` and `clicks` into `shard_count` temporary stores per stream, and yield a reader of them."""
    with TemporaryDirectory() as directory, ExitStack() as stack:
        stores = {
            stream: [
                stack.enter_context(StateStore(Path(directory, f"{stream}{shard}"))) for shard in range(shard_count)
            ]
            for stream in _PROCESSOR_CLASSES
        }
        reader = SerializingShardReader(stores)
        process_events(reader, visits, clicks, batch_size)
        yield reader


def process_events(reader, visits, clicks, batch_size=_BATCH_SIZE):
    """Process `visits` and `clicks` into the stores of `reader`, committing every `batch_size` events."""
    for stream, events in (("visits", visits), ("clicks", clicks)):
        for batch in build_rows(stream, events).iter_slices(batch_size):
            keys = batch.select(pl.coalesce(_SHARD_KEY_COLUMNS[stream])).to_series()
            shards = hash_names(keys) % reader.get_shard_count(stream)
            for shard, store in enumerate(reader.get_stores(stream)):
                processor = _PROCESSOR_CLASSES[stream](store, NetworkSettings())
                processor.process_batch(batch.filter(shards == shard), TimeContext(0))
                store.commit()


def apply_to_processors(reader, settings, action):
    """Call `action` with a processor for each store of `reader`, and commit."""
    for stream, processor_class in _PROCESSOR_CLASSES.items():
        for store in reader.get_stores(stream):
            action(processor_class(store, settings))
            store.commit()


def fit_and_store_model(reader, settings):
    """Fit the network model with `settings`, store it in the first clicks shard, and return the fit."""
    utility, store = fit_network_utility(reader, settings), reader.get_stores("clicks")[0]
    ClicksProcessor(store, settings).apply_model_update(serialize(utility))
    store.commit()
    return utility


def read_parquet_log(directory):
    """Return the visits and clicks in `directory`, with `ts` in Unix ms."""
    frames = (pl.read_parquet(directory / f"{name}.parquet") for name in ("visits", "clicks"))
    return [frame.with_columns(pl.col("ts").dt.epoch("ms")) for frame in frames]


def generate_random_log(seed, user_count=40, page_count=25, networks=("a", "b"), tie_count=0):
    """Return visits and clicks within `PERIODS`. Some clicks have no category, and the ties are in network "a"."""
    rng = np.random.default_rng(seed)

    def sample_user():
        return f"u{rng.integers(user_count)}"

    def sample_page():
        return f"p{int(page_count * rng.random() ** 2)}"

    def sample_time_ms():
        return int(rng.integers(PERIOD_BOUNDARIES_MS[0], PERIOD_BOUNDARIES_MS[-1]))

    visits = [
        {"user_id": sample_user(), "network": network, "page": sample_page(), "ts": sample_time_ms()}
        for network in networks
        for _ in range(5 * user_count)
    ]
    visits += [
        {
            "user_id": sample_user(),
            "peer_id": sample_user(),
            "network": "a",
            "weight": float(rng.choice([0.5, 1, 3])),
            "ts": sample_time_ms() if rng.random() < 0.5 else None,
        }
        for _ in range(tie_count)
    ]
    clicks = []
    for _ in range(10 * user_count):
        user = sample_user()
        preferred = "xyz"[int(user[1:]) % 3]
        category = [preferred, preferred, "x", "y", "z", None][rng.integers(6)]
        clicks.append(
            {"user_id": user, "category": category, "ad_domain": f"d{rng.integers(9)}", "ts": sample_time_ms()}
        )
    return visits, clicks
