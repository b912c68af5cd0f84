"""Drives a feedback shard with journal blocks on simulated wall time, as intake would write them."""

import json
from contextlib import closing

from ripplecast.core.time import SECOND_MS
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.processing.store_reader import StoreShardReader
from ripplecast.streams.schema.journal import BLOCK_FORMAT_VERSION, JournalBlock
from ripplecast.streams.shard.journal import process_block
from ripplecast.streams.shard.progress import ProgressTracker
from ripplecast.streams.shard.shard import Shard
from support.feedback import START_MS
from support.processing import build_rows


class JournalHarness:
    """One feedback shard in `directory` with `partition_count` input partitions. Times are relative to `START_MS`."""

    def __init__(self, directory, partition_count=1, **settings):
        self._directory, self._partition_count, self._tracker = directory, partition_count, ProgressTracker()
        self.settings = create_settings(**settings)
        self.shard = Shard(directory, "feedback", self.settings)
        self.messages, self.rejects = [], []

    @property
    def shard_reader(self):
        """A reader of the shard."""
        return StoreShardReader({"feedback": [self.shard.store]})

    def deliver_events(self, events, now_ms):
        """Process a tick for the time before `now_ms`, then `events`. Return the messages of both."""
        return self.process_block([], now_ms - SECOND_MS) + self.process_block(events, now_ms)

    def process_block(self, events, now_ms):
        """Process and commit one block of `events`, after which every partition is drained. Return its messages."""
        rows = build_rows("feedback", [{"partition": 0, **event} for event in events])
        self._tracker.record_rows(rows, now_ms := START_MS + now_ms)
        progress = {index: self._tracker.build_progress(index, now_ms) for index in range(self._partition_count)}
        block = JournalBlock(
            BLOCK_FORMAT_VERSION, now_ms, rows, partition_count=self._partition_count, progress=progress
        )
        output = process_block(self.shard, block, self.settings).output
        self.shard.commit()
        self.messages += (messages := list(map(json.loads, output.forecasts["json"])))
        self.rejects += output.rejects.to_dicts()
        return messages

    def restart(self):
        """Close the shard and open it again."""
        self.close()
        self.shard = Shard(self._directory, "feedback", self.settings)

    def close(self):
        """Close the shard."""
        self.shard.close()


def open_journal_harness(directory, **options):
    """Return a context manager of a `JournalHarness`."""
    return closing(JournalHarness(directory, **options))


def index_last_messages(messages):
    """Return the message with the highest `sequence` of each effort."""
    return {message["effort_id"]: message for message in sorted(messages, key=lambda message: message["sequence"])}
