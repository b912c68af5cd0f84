"""Feeds one log to the shards, in event-time order or by simulated delivery, resuming at each shard's row offset."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl

from ...core.errors import ReplayConflictError
from ...core.progress import ProgressCallback
from ...state.storage.manifest import ReplayManifest
from ..config.settings import Settings
from ..ingest.event_log import EventLog
from ..processing.processor import ProcessorOutput, TimeContext
from ..schema.journal import JournalBlock
from ..schema.rows import ROW_SCHEMAS, Stream
from ..shard.shard import Shard
from .delivery import iter_journal_blocks
from .message_files import MessageFiles
from .simulation import DeliverySimulator

_EFFORT_BATCH_SIZE = 10_000  # a block's forecasts are all in memory, about 8 kB for each effort


class LogProcessor:
    """Processes `log`, which is the last one of `manifest`. `on_progress` receives increments of rows."""

    def __init__(
        self, log: EventLog, manifest: ReplayManifest, settings: Settings, on_progress: ProgressCallback
    ) -> None:
        self._log, self._manifest, self._settings, self._on_progress = log, manifest, settings, on_progress

    def process_streams(self, shards: dict[Stream, Shard], state_directory: Path) -> None:
        """Apply the rows that `shards` lack, and append their output to the message files of `state_directory`."""
        for stream, shard in shards.items():
            if stream == "feedback":
                with MessageFiles(shard, state_directory) as files:
                    for output in self._process_stream(shard):
                        files.commit_output(output)
            else:
                for _ in self._process_stream(shard):
                    shard.commit()
            shard.store.flush()

    def _process_stream(self, shard: Shard) -> Iterator[ProcessorOutput]:
        """Yield the output of each block. The caller commits `shard` before it takes the next."""
        start_offset = sum(entry.row_counts.get(shard.stream, 0) for entry in self._manifest.logs[:-1])
        if start_offset > shard.record.offset:
            raise ReplayConflictError(
                f"state store {shard.store.directory} is at row offset {shard.record.offset}, "
                f"but replay.json expects at least {start_offset}"
            )
        no_rows = ROW_SCHEMAS[shard.stream].to_frame()
        is_simulated = self._log.has_delivery_times or self._manifest.logs[-1].has_updates
        if shard.stream == "feedback" and is_simulated:
            yield from self._process_in_delivery_order(shard, start_offset)
        else:
            yield from self._process_in_event_time_order(shard, start_offset)
        yield _process_rows(shard, no_rows, self._manifest.watermark_ms)
        shard.processor.finish_retraining()
        yield _process_rows(shard, no_rows, None)  # the corrections that a retraining has left pending

    def _process_in_event_time_order(self, shard: Shard, offset: int) -> Iterator[ProcessorOutput]:
        is_model_current = False
        for block, is_in_order in self._iter_blocks(shard):
            rows = block.slice(max(shard.record.offset - offset, 0))
            if rows.height and not is_in_order:
                yield _process_rows(shard, rows, None)
            elif rows.height:
                if not is_model_current:  # so that the new checkpoints learn from the late rows
                    shard.processor.finish_retraining()
                    is_model_current = True
                # The next block may begin with more events of the same timestamp.
                yield _process_rows(shard, rows, rows["ts"][-1] - 1)
            offset += block.height
            self._on_progress(block.height)

    def _process_in_delivery_order(self, shard: Shard, offset: int) -> Iterator[ProcessorOutput]:
        simulator = DeliverySimulator(shard, self._settings, emits_updates=self._manifest.logs[-1].has_updates)
        return simulator.process_blocks(self._iter_deliveries(shard.stream, shard.record.offset - offset))

    def _iter_deliveries(self, stream: Stream, processed_count: int) -> Iterator[JournalBlock]:
        """Yield the simulated journal, without the blocks of its first `processed_count` rows."""
        frames = self._log.iter_blocks(stream, self._settings.block_rows)
        for block in iter_journal_blocks(frames, self._settings.linger_ms, self._log.spill_directory):
            if processed_count <= 0:
                yield block
            if block.rows is not None:
                processed_count -= block.rows.height
                self._on_progress(block.rows.height)

    def _iter_blocks(self, shard: Shard) -> Iterator[tuple[pl.DataFrame, bool]]:
        """Yield the retractions, the undated and late rows, and the rest. Only the rest advances the watermark."""
        blocks = partial(self._log.iter_blocks, shard.stream, self._settings.block_rows)
        late_until_ms = shard.record.watermark.time_ms
        has_retractions = shard.stream == "feedback" and self._log.has_retractions
        if has_retractions:  # first, or else a checkpoint would depend on which block holds the retraction
            yield from ((block.filter("deleted"), False) for block in blocks())
        for block in blocks():
            rows = block.filter(pl.col("deleted").ne_missing(True)) if has_retractions else block
            late_count = rows.height - int((rows["ts"] > late_until_ms).sum())
            effort_indices = rows["is_effort"].arg_true().to_list() if shard.stream == "feedback" else []
            boundaries = {0, late_count, *effort_indices[_EFFORT_BATCH_SIZE::_EFFORT_BATCH_SIZE], rows.height}
            yield from ((rows[start:stop], start >= late_count) for start, stop in pairwise(sorted(boundaries)))


def _process_rows(shard: Shard, rows: pl.DataFrame, watermark_ms: int | None) -> ProcessorOutput:
    record = shard.record
    watermark_ms = record.watermark.time_ms if watermark_ms is None else max(watermark_ms, record.watermark.time_ms)
    record.offset += rows.height
    return shard.process_batch(rows, TimeContext(watermark_ms))
