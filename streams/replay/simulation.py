"""Processes a simulated journal. Blocks that are on time are processed together, which changes no checkpoint.

A block costs a shard several milliseconds however few rows it has, and a feed of webhooks has one for each event. The
watermark still sees every block, at a small fraction of that cost.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from ...core.time import HOUR_MS
from ..config.settings import Settings
from ..feedback.drift import is_drift_large
from ..feedback.retraining import RetrainingProcessor
from ..processing.processor import ProcessorOutput, TimeContext
from ..schema.journal import JournalBlock
from ..schema.rows import ROW_SCHEMAS
from ..shard.journal import advance_time, process_block
from ..shard.shard import Shard

MAX_MERGED_MS = 6 * HOUR_MS  # the interval at which orphans expire
_MAX_MERGED_BLOCKS, _MAX_MERGED_ROWS = 5000, 100_000
_NO_ROWS = ROW_SCHEMAS["feedback"].to_frame()


class DeliverySimulator:
    """Applies blocks to the feedback `shard`, whose offset counts rows. With `emits_updates`, none is merged."""

    def __init__(self, shard: Shard, settings: Settings, *, emits_updates: bool) -> None:
        assert isinstance(shard.processor, RetrainingProcessor)
        self._shard, self._processor = shard, shard.processor
        self._settings, self._emits_updates = settings, emits_updates
        self._frames: list[pl.DataFrame] = []
        self._times: list[TimeContext] = []
        self._row_count = 0

    def process_blocks(self, blocks: Iterable[JournalBlock]) -> Iterator[ProcessorOutput]:
        """Yield the output of `blocks`. The caller commits the shard before it takes the next."""
        record = self._shard.record
        for block in blocks:
            rows = _NO_ROWS if block.rows is None else block.rows
            can_merge = self._can_merge(block)
            if not can_merge or self._is_full(block.ingestion_time_ms):
                yield from self._flush()
            if not can_merge:
                offset = record.offset + rows.height
                output = process_block(self._shard, block, self._settings, emits_updates=self._emits_updates).output
                record.offset = offset
                yield output
                continue
            time = advance_time(self._shard, block, rows, self._settings, emits_updates=False)
            record.watermark.time_ms = time.watermark_ms
            self._times.append(time)
            self._frames += [rows] if rows.height else []
            self._row_count += rows.height
        yield from self._flush()

    def _is_full(self, now_ms: int) -> bool:
        is_expired = bool(self._times) and now_ms - (self._times[0].ingestion_time_ms or 0) >= MAX_MERGED_MS
        return is_expired or len(self._times) >= _MAX_MERGED_BLOCKS or self._row_count >= _MAX_MERGED_ROWS

    def _can_merge(self, block: JournalBlock) -> bool:
        """Return whether nothing that the shard does with `block` depends on the ingestion time."""
        state, watermark = self._processor.live.state, self._shard.record.watermark
        if (
            self._emits_updates
            or watermark.delay.hold_ms > self._settings.lateness_s * 1000  # nowcasting learns from each delivery
            or state.pending_correction_ids
            or self._processor.is_retraining_due()
            or is_drift_large(state, block.ingestion_time_ms)
        ):
            return False
        if block.rows is None:
            return True
        times_ms = block.rows["ts"].to_numpy()
        is_on_time = watermark.time_ms < times_ms.min() and times_ms.max() <= block.ingestion_time_ms
        return bool(is_on_time) and not block.rows["deleted"].any()

    def _flush(self) -> Iterator[ProcessorOutput]:
        if self._times:
            rows, time = pl.concat([_NO_ROWS, *self._frames], rechunk=True), self._times[-1]
            self._frames, self._times, self._row_count = [], [], 0
            self._shard.record.offset += rows.height
            yield self._shard.process_batch(rows, time)
