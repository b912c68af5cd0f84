"""aiokafka's consumer, extended. Every use of its private attributes is in this module."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, Self

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import FetchResult

_get_value = attrgetter("value")


class RawRecordConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    """Yields raw records with `offset`, `key` and `value`. Converting each to a `ConsumerRecord` doubles its cost."""

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.stop()
            raise
        return self

    async def start(self) -> None:
        """Connect, and disable record conversion."""
        await super().start()
        self._fetcher._records = _FetchResults(self._fetcher._records, self._patch_result)

    async def stop(self) -> None:
        """Disconnect. Suppress the `CancelledError` that a fetch in retry backoff would propagate to the caller."""
        await asyncio.gather(super().stop(), return_exceptions=True)
        await self._client.close()

    def set_fetch_linger(self, min_bytes: int, max_wait_ms: int) -> None:
        """Let the broker delay each later fetch until it has `min_bytes`, for at most `max_wait_ms`."""
        self._fetcher._fetch_min_bytes, self._fetcher._fetch_max_wait_ms = min_bytes, max_wait_ms

    def _patch_result(self, result: Any) -> None:
        result._partition_records._consumer_record = lambda _, record: record


class BulkConsumer(RawRecordConsumer):
    """Reads whole record batches through `get_records`, and runs no Python code for a single record.

    aiokafka still checks each batch's CRC, and skips aborted transactions and control batches.
    """

    _remaining_records = _remaining_bytes = 0

    async def get_records(self, timeout_ms: int, max_records: int, max_bytes: int) -> dict[Any, list[Any]]:
        """Return records by partition, as `getmany` does, up to the batch that reaches `max_records` or `max_bytes`.

        A fetch's own limit counts compressed bytes, and so bounds no memory. The remaining record batches stay
        compressed until the next call. After an error, seek again: the positions may be past the returned records.
        """
        self._remaining_records, self._remaining_bytes = max_records, max_bytes
        records_by_partition: dict[Any, list[Any]] = await self.getmany(timeout_ms=timeout_ms)
        return records_by_partition

    def _patch_result(self, result: Any) -> None:
        super()._patch_result(result)
        result._partition_records._records = _WholeBatches(result._partition_records._records)
        result.getall = partial(self._read_batches, result)

    def _read_batches(self, result: Any, _max_records: None) -> list[Any]:
        """Replace `FetchResult.getall`, with the limits of `get_records`."""
        records: list[Any] = []
        if not result.check_assignment(result._topic_partition):
            return records
        while result.has_more() and self._remaining_records > 0 and self._remaining_bytes > 0:
            position = result._partition_records.next_fetch_offset
            batch = next(result._partition_records, None)
            result._update_position()
            if batch is None:
                result._partition_records = None
                del result.getall  # it closes a reference cycle
                break
            if batch[0].offset < position:  # after a seek to the middle of a batch
                batch = [record for record in batch if record.offset >= position]
            records += batch
            self._remaining_records -= len(batch)
            self._remaining_bytes -= sum(map(len, filter(None, map(_get_value, batch))))
        return records


class _FetchResults(dict[Any, Any]):
    """The fetcher's results by partition. Each new one is passed to `patch_result`."""

    def __init__(self, results: dict[Any, Any], patch_result: Callable[[Any], None]) -> None:
        super().__init__()
        self._patch_result = patch_result
        for partition, result in results.items():
            self[partition] = result

    def __setitem__(self, partition: Any, result: Any) -> None:
        if isinstance(result, FetchResult):
            self._patch_result(result)
        super().__setitem__(partition, result)


class _WholeBatches:
    """Wraps aiokafka's `MemoryRecords`, so that each batch appears to hold one record: the list of its real ones."""

    def __init__(self, memory_records: Any) -> None:
        self._memory_records = memory_records
        self.has_next = memory_records.has_next

    def next_batch(self) -> Any:
        batch = self._memory_records.next_batch()
        return batch if batch.is_control_batch else _WholeBatch(batch)


class _WholeBatch:
    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[_RecordList]:
        if records := _RecordList(self._batch):  # compaction can leave a batch empty
            yield records


class _RecordList(list[Any]):
    @property
    def offset(self) -> Any:
        return self[-1].offset
