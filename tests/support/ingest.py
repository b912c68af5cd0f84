"""Helpers that ingest files as a replay does, and messages as a worker does, and return plain dicts."""

import json
from typing import NamedTuple

import polars as pl

from ripplecast.core.time import DAY_MS
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.ingest.discovery import find_log_files
from ripplecast.streams.ingest.event_log import read_event_log
from ripplecast.streams.ingest.messages import MessageDecoder
from ripplecast.streams.schema.rows import SOURCE_COLUMNS, STREAMS

START_MS = 1_704_067_200_000  # 2024-01-01T00:00:00Z
NOW_MS = START_MS + 400 * DAY_MS


class IngestResult(NamedTuple):
    """Rows as returned by `to_sparse_dicts`, rejects as dicts, and notes."""

    rows: list
    rejects: list
    notes: list

    def get_column(self, name):
        """Return the field `name` of each row, or None where it is null or false."""
        return [row.get(name) for row in self.rows]

    @property
    def reasons(self):
        """The reason of each reject."""
        return [reject["reason"] for reject in self.rejects]


def to_sparse_dicts(rows):
    """Return `rows` as dicts, without source positions, original bytes, and null or false values."""
    return [
        {name: value for name, value in row.items() if value is not None and value is not False}
        for row in rows.drop(*SOURCE_COLUMNS, "original", "occurrence", "has_gap", strict=False).to_dicts()
    ]


def decode_to_frames(stream, messages, **overrides):
    """Decode `messages` (dicts or bytes), at offsets from 100, to `ValidatedRows`. `overrides` are settings."""
    values = [json.dumps(message).encode() if isinstance(message, dict) else message for message in messages]
    positions = pl.DataFrame([("topic", 0, 100 + index) for index in range(len(values))], SOURCE_COLUMNS, orient="row")
    return MessageDecoder(stream, create_settings(**overrides)).decode(values, positions, NOW_MS)


def decode_messages(stream, messages, **overrides):
    """Return the result of `decode_to_frames` as an `IngestResult`."""
    rows, rejects = decode_to_frames(stream, messages, **overrides)
    return IngestResult(to_sparse_dicts(rows), rejects.to_dicts(), [])


def write_files(directory, files):
    """Write `files`, a dict from name to bytes, text, a frame (Parquet) or dicts (JSON Lines). Return the paths."""
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        if isinstance(content, pl.DataFrame):
            content.write_parquet(directory / name)
            continue
        data = "".join(json.dumps(event) + "\n" for event in content) if isinstance(content, list) else content
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return [directory / name for name in files]


def load_event_log(paths, spill_directory, **overrides):
    """Return the `EventLog` of `paths`. `overrides` are settings."""
    settings = create_settings(**overrides)
    return read_event_log(find_log_files(paths, {}, settings), settings, spill_directory, lambda _: None)


def ingest_paths(paths, spill_directory, **overrides):
    """Return the log of `paths` as an `IngestResult`, with the rows of one stream after another."""
    log = load_event_log(paths, spill_directory, **overrides)
    rows = [row for stream in STREAMS for block in log.iter_blocks(stream, 10_000) for row in to_sparse_dicts(block)]
    assert len(rows) == sum(log.row_counts.values())
    return IngestResult(
        rows, [reject for frame in log.iter_rejects() for reject in frame.to_dicts()], log.notes + log.gap_notes
    )


def ingest_files(directory, files, **overrides):
    """Write `files` to `directory` as `write_files` does, and return their `IngestResult`."""
    return ingest_paths(write_files(directory, files), directory / "spill", **overrides)
