"""Sends events to the input topics, without keys: log files merged by event time, or corrected dead letters."""

import heapq
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import islice, repeat
from operator import itemgetter
from pathlib import Path

import msgspec
import polars as pl

from ...core.errors import InvalidInputError
from ...core.progress import ProgressCallback, ProgressFactory
from ...core.time import MIN_TIMESTAMP_MS
from ..config.ingest import IngestSettings
from ..config.kafka import KafkaSettings
from ..config.settings import Settings
from ..ingest.discovery import LogFile
from ..ingest.event_log import EventLog, read_event_log
from ..ingest.messages import encode_messages
from ..kafka.admin import open_cluster_admin
from ..kafka.producers import BulkSend, open_bulk_producer, open_producer
from ..kafka.topics import TopicNames, build_topic_specs
from ..schema.dead_letters import DeadLetter, build_dead_letters
from ..schema.rows import STREAMS, Stream
from .publish_progress import PublishProgress, track_progress

_PUBLISH_BATCH_SIZE = 20_000
_OCCURRENCE_PATTERN = re.compile(rb',"ripplecast_occurrence":\d+')

type _EncodedEvent = tuple[int, Stream, bytes]
"""An event's time in Unix milliseconds, its stream and its message."""


class PublishSummary(msgspec.Struct):
    """The counts that `ripplecast publish` reports."""

    events: dict[Stream, int]
    rejected: int
    notes: list[str]


def publish_logs(
    files: Sequence[LogFile], settings: Settings, speed: float | None, progress: ProgressFactory
) -> PublishSummary:
    """Publish the events of `files` in event-time order, and send invalid rows to the dead-letter topic.

    `speed` is the ratio of event time to wall time; None publishes without throttling. An interrupted call resumes.
    """
    names = TopicNames(settings)
    with open_cluster_admin(settings) as admin:
        destinations = [*names.inputs.values(), names.dead_letters]
        if settings.create_topics:
            specs = [topic for topic in build_topic_specs(settings) if topic.name in destinations]
            admin.create_missing_topics(specs, settings.replication)
        topics = admin.describe_topics(destinations)
    with tempfile.TemporaryDirectory() as spill_directory, open_bulk_producer(settings) as send_values:
        on_read = progress("Reading", sum(file.path.stat().st_size for file in files))
        event_log = read_event_log(files, settings, Path(spill_directory), on_read, expect_more_feedback=True)
        ingest_settings = [getattr(settings, field.name) for field in fields(IngestSettings)]
        kinds = [file.kind for file in files]
        identity = [sorted(topics.items()), kinds, ingest_settings, event_log.row_counts]
        with track_progress((file.path for file in files), identity) as publish_progress:
            on_published = progress("Publishing", sum(event_log.row_counts.values()))
            return _send_log(event_log, names, send_values, publish_progress, speed, on_published)


def _send_log(
    event_log: EventLog,
    names: TopicNames,
    send_values: BulkSend,
    progress: PublishProgress,
    speed: float | None,
    on_published: ProgressCallback,
) -> PublishSummary:
    """Send the messages that `progress` does not count yet. The summary covers the whole log."""
    sent_counts = {stream: progress.sent_counts.get(names.inputs[stream], 0) for stream in STREAMS}
    summary = PublishSummary(dict(sent_counts), 0, event_log.notes + event_log.gap_notes)
    if resumed_count := sum(sent_counts.values()):
        summary.notes.append(f"Resumed after the {resumed_count:,} events that an interrupted run had sent.")

    def send_rejects(rejects: pl.DataFrame) -> None:
        unsent = rejects.slice(progress.sent_counts.get(names.dead_letters, 0) - summary.rejected)
        if unsent.height:
            send_values(names.dead_letters, map(msgspec.json.encode, build_dead_letters(unsent)))
            progress.record_sent(names.dead_letters, unsent.height)
        summary.rejected += rejects.height

    for rejects in event_log.iter_rejects():
        send_rejects(rejects)
    event_streams = [
        islice(_encode_events(event_log, stream, send_rejects, on_published), sent_counts[stream], None)
        for stream in STREAMS
    ]
    for batch in _batch_events(heapq.merge(*event_streams, key=itemgetter(0)), speed):
        for stream, messages in batch.items():
            send_values(names.inputs[stream], messages)
            progress.record_sent(names.inputs[stream], len(messages))
            summary.events[stream] += len(messages)
    return summary


def _encode_events(
    event_log: EventLog, stream: Stream, send_rejects: Callable[[pl.DataFrame], None], on_progress: ProgressCallback
) -> Iterator[_EncodedEvent]:
    brands_by_effort = _index_brands(event_log) if stream == "feedback" else None
    for block in event_log.iter_blocks(stream, _PUBLISH_BATCH_SIZE):
        rows = block
        if brands_by_effort is not None:
            brands = pl.Series(list(map(brands_by_effort.get, block["effort_id"].to_list())), dtype=pl.String)
            rows = block.with_columns(brand_id=pl.coalesce(brands, "brand_id"))
            reason = pl.lit("brand_id: missing, and no file holds the effort that this feedback names")
            send_rejects(rows.filter(pl.col("brand_id").is_null()).with_columns(reason=reason))
            rows = rows.drop_nulls("brand_id")
        messages = encode_messages(stream, rows).cast(pl.Binary).to_list()
        yield from zip(rows["ts"].fill_null(MIN_TIMESTAMP_MS).to_list(), repeat(stream), messages)
        on_progress(block.height)


def _index_brands(event_log: EventLog) -> dict[str, str]:
    """Map each effort id to its brand. Feedback in files may omit `brand_id`, which is the shard key on Kafka."""
    brands_by_effort: dict[str, str] = {}
    for block in event_log.iter_blocks("feedback", 10 * _PUBLISH_BATCH_SIZE):
        for effort_id, brand_id in block.filter("is_effort").select("effort_id", "brand_id").iter_rows():
            brands_by_effort.setdefault(effort_id, brand_id)
    return brands_by_effort


def _batch_events(events: Iterator[_EncodedEvent], speed: float | None) -> Iterator[dict[Stream, list[bytes]]]:
    """Yield the messages to send together, in one reused dict. With `speed`, sleep until each event is due."""
    batch = defaultdict[Stream, list[bytes]](list)
    first_event_time_ms, started_at = None, 0.0
    for event_time_ms, stream, message in events:
        if speed and event_time_ms > MIN_TIMESTAMP_MS:
            if first_event_time_ms is None:
                first_event_time_ms, started_at = event_time_ms, time.monotonic()
            if (due_at := started_at + (event_time_ms - first_event_time_ms) / 1000 / speed) > time.monotonic():
                yield batch
                batch.clear()
                time.sleep(max(due_at - time.monotonic(), 0))
        batch[stream].append(message)
        if len(batch[stream]) >= _PUBLISH_BATCH_SIZE:
            yield batch
            batch.clear()
    yield batch


def resend_dead_letters(lines: Iterable[bytes], settings: KafkaSettings) -> int:
    """Send the event of each dead letter in `lines` (JSON Lines) to its source topic, and return the count.

    Every line is validated before any is sent, so a rejected file can be corrected and resent without duplicates.
    A redacted dead letter is skipped.
    """
    input_topics = set(TopicNames(settings).list_input_names())
    events = [_parse_dead_letter(line, number, input_topics) for number, line in enumerate(lines, 1) if line.strip()]
    events = [(topic, content) for topic, content in events if content]
    with open_producer(settings) as producer:
        for topic, content in events:
            producer.send(topic, content)
    return len(events)


def _parse_dead_letter(line: bytes, line_number: int, input_topics: set[str]) -> tuple[str, bytes]:
    """Return the source topic and the original message of the dead letter in `line`."""
    try:
        dead_letter = msgspec.json.decode(line, type=DeadLetter)
        content = dead_letter.content
    except ValueError as error:
        raise InvalidInputError(f"line {line_number} is not a dead letter: {error}") from None
    if dead_letter.topic not in input_topics:
        raise InvalidInputError(
            f"line {line_number} has topic {dead_letter.topic!r},"
            f" which is not one of the input topics ({', '.join(sorted(input_topics))})"
        )
    if dead_letter.truncated or not (content or dead_letter.redacted):
        raise InvalidInputError(f"line {line_number} has a truncated or empty event")
    # The shard has the fingerprint of a published orphan, and would drop it as a duplicate.
    return dead_letter.topic, _OCCURRENCE_PATTERN.sub(b"", content)
