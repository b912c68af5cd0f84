"""JSON decoding. Each object is decoded separately, so that an invalid one affects no other."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ....core.arrays import IndexArray
from ...schema.limits import (
    EVENT_TOO_LARGE_MESSAGE,
    MAX_DOCUMENT_BYTES,
    MAX_EVENT_BYTES,
    MAX_EVENTS_PER_MESSAGE,
    MAX_NESTING_DEPTH,
)
from .columns import build_column, cast_to_string
from .key_paths import KeyPath, UnsplitListError, extract_values, split_lists
from .table import ColumnRequest, DecodedBatch, MessageSplitter, RowErrors, gather_messages

DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
_DECODE_BATCH_SIZE = 4096  # small enough for the decoded objects to stay in the CPU cache
_MIN_SCANNED_BATCH_SIZE = 500  # below this, the compiled scanner's fixed cost outweighs its speed
_MAX_SPLIT_EXPANSION = 2
_NONSTANDARD_JSON_PATTERN = re.compile(rb"NaN|Infinity|\\u[dD][89a-fA-F]")
_FRAMED_MESSAGE = (
    "the event has a Schema Registry header: read its topic with schema_registry_url set, or export it as plain JSON"
)


class JsonBatchDecoder:
    """Decodes JSON objects to the columns of `request`.

    `resolved_names` gives the path of a column whose spelling in the input differs. With `is_file`, a message that is
    a list of events may have up to `MAX_DOCUMENT_BYTES`. The compiled scanner takes over once large batches have held
    `jit_threshold` messages, because loading Numba costs as much as decoding that many.
    """

    def __init__(
        self,
        request: ColumnRequest,
        resolved_names: Mapping[str, str] | None = None,
        *,
        is_file: bool = False,
        jit_threshold: float = 300_000,
    ) -> None:
        self._splitter, self._is_file = request.splitter, is_file
        self._messages_until_jit = jit_threshold
        self._paths = {
            name: KeyPath(
                tuple((resolved_names or {}).get(name, name).split(".")),
                name in request.splitting_names,
                name in request.identifying_names,
            )
            for name in request.names
        }
        literal_paths = [KeyPath((".".join(path.keys),), False, False) for path in self._paths.values()]
        self._all_paths = [*self._paths.values(), *literal_paths]
        self._root_keys = sorted({path.keys[0] for path in self._all_paths})
        self._may_split = any(path.is_splitting and len(path.keys) > 1 for path in self._paths.values())
        # Decoding into a Struct skips unused keys, but a Struct cannot have a key that needs escaping.
        self._uses_struct = all(key.isprintable() and not {*key} & {'"', "\\"} for key in self._root_keys)
        fields = [
            (f"field{index}", Any, msgspec.field(default=None, name=key)) for index, key in enumerate(self._root_keys)
        ]
        event_type = msgspec.defstruct("Event", fields, gc=False) if self._uses_struct else dict
        self._decode_message = msgspec.json.Decoder(event_type).decode

    def decode(self, messages: Sequence[bytes], source_positions: pl.DataFrame) -> DecodedBatch:
        """Decode `messages`. `source_positions` has one row per message."""
        if len(messages) >= _MIN_SCANNED_BATCH_SIZE and not (self._splitter or self._may_split):
            self._messages_until_jit -= len(messages)
            if self._messages_until_jit <= 0 and (batch := self._scan_flat_messages(messages, source_positions)):
                return batch
        return self._decode_any_messages(messages, source_positions)

    def _scan_flat_messages(self, messages: Sequence[bytes], source_positions: pl.DataFrame) -> DecodedBatch | None:
        """Decode `messages` with the compiled scanner, and those that it leaves with the general decoder."""
        from .flat_json import scan_flat_objects

        scanned = scan_flat_objects(messages, {name: ".".join(path.keys) for name, path in self._paths.items()})
        if scanned is None:
            return None
        (columns, record_indices), errors = scanned, {}
        if len(record_indices) < len(messages):
            others = np.delete(np.arange(len(messages)), record_indices)
            batch = self._decode_any_messages([messages[index] for index in others.tolist()], source_positions[others])
            errors = {int(others[index]): reason for index, reason in batch.errors.items()}
            record_indices = np.concatenate([record_indices, others[batch.record_indices]])
            order = record_indices.argsort(kind="stable")
            columns, record_indices = _concatenate_frames([columns, batch.columns])[order], record_indices[order]
        return DecodedBatch(columns, record_indices, errors, source_positions, partial(gather_messages, messages))

    def _decode_any_messages(self, messages: Sequence[bytes], source_positions: pl.DataFrame) -> DecodedBatch:
        if self._splitter:
            messages, source_positions, errors = _split_messages(
                messages, source_positions, _find_limit_errors(messages), self._splitter
            )
        else:
            errors = _find_limit_errors(messages)
        allows_documents = self._is_file and self._may_split and EVENT_TOO_LARGE_MESSAGE in errors.values()
        if not allows_documents:
            with suppress(UnsplitListError):
                return self._decode_records(messages, source_positions, dict(errors))
        else:
            errors = _find_limit_errors(messages, MAX_DOCUMENT_BYTES)
        messages, source_positions, errors = _split_messages(messages, source_positions, errors, self._split_lists)
        return self._decode_records(messages, source_positions, errors | _find_limit_errors(messages))

    def _decode_records(
        self, messages: Sequence[bytes], source_positions: pl.DataFrame, errors: RowErrors
    ) -> DecodedBatch:
        frames, record_indices = [], []
        for start in range(0, max(len(messages), 1), _DECODE_BATCH_SIZE):
            events, indices = self._decode_slice(messages[start : start + _DECODE_BATCH_SIZE], start, errors)
            values_by_key = self._transpose_events(events)
            columns = [build_column(name, _extract_column(values_by_key, path)) for name, path in self._paths.items()]
            frames.append(pl.DataFrame(columns))
            record_indices.append(indices)
        get_originals = partial(gather_messages, messages)
        return DecodedBatch(
            _concatenate_frames(frames), np.concatenate(record_indices), errors, source_positions, get_originals
        )

    def _decode_slice(self, messages: Sequence[bytes], start: int, errors: RowErrors) -> tuple[list[Any], IndexArray]:
        """Return the decoded events and their record indices, counted from `start`. Failures are added to `errors`."""
        if not errors or errors.keys().isdisjoint(range(start, start + len(messages))):
            with suppress(*DECODE_ERRORS):
                return list(map(self._decode_message, messages)), np.arange(start, start + len(messages))
        events = {}
        for index, message in enumerate(messages, start):
            try:
                if index not in errors:
                    events[index] = self._decode_message(standardize_json(message))
            except DECODE_ERRORS as error:
                errors[index] = _describe_decode_error(message, error)
        return list(events.values()), np.array(list(events), np.intp)

    def _transpose_events(self, events: list[Any]) -> dict[str, Sequence[Any]]:
        """Return the values of each root key in `events`."""
        if not (self._uses_struct and events):
            return {key: [event.get(key) for event in events] for key in self._root_keys}
        return dict(zip(self._root_keys, zip(*map(msgspec.structs.astuple, events), strict=True), strict=True))

    def _split_lists(self, message: bytes) -> list[bytes]:
        copies = split_lists(msgspec.json.decode(message, type=dict), self._all_paths)
        if copies is None:
            return [message]
        if len(copies) > MAX_EVENTS_PER_MESSAGE and not self._is_file:
            raise ValueError(f"the message holds more than {MAX_EVENTS_PER_MESSAGE:,} events")
        parts, remaining_bytes = [], _MAX_SPLIT_EXPANSION * max(len(message), MAX_EVENT_BYTES)
        for part in map(msgspec.json.encode, copies):
            parts.append(part)
            if (remaining_bytes := remaining_bytes - len(part)) < 0:
                raise ValueError("the fields outside the list are too large to copy to each of its events")
        return parts


def standardize_json(message: bytes) -> bytes:
    """Return `message` without a byte-order mark, with null for NaN and Infinity, and U+FFFD for a lone surrogate."""
    message = message.removeprefix(BOM_UTF8)
    if _NONSTANDARD_JSON_PATTERN.search(message):
        with suppress(*DECODE_ERRORS):
            text = json.dumps(json.loads(message.decode(), parse_constant=lambda _: None), ensure_ascii=False)
            return re.sub("[\ud800-\udfff]", "\ufffd", text).encode()
    return message


def _extract_column(values_by_key: Mapping[str, Sequence[Any]], path: KeyPath) -> Sequence[Any]:
    """Return the value at `path` in each event. A literal key with dots takes precedence over a nested value."""
    literal_values = values_by_key[".".join(path.keys)]
    parents = values_by_key[path.keys[0]]
    if len(path.keys) == 1 or not any(parent is not None for parent in parents):
        return literal_values
    values = extract_values(parents, path.drop_first_key())
    if literal_values.count(None) == len(literal_values):
        return values
    return [nested if literal is None else literal for literal, nested in zip(literal_values, values, strict=True)]


def _split_messages(
    messages: Sequence[bytes], source_positions: pl.DataFrame, errors: RowErrors, splitter: MessageSplitter
) -> tuple[list[bytes], pl.DataFrame, RowErrors]:
    """Return the parts of `messages`, and their source positions and errors. An invalid message is not split."""
    parts: list[bytes] = []
    parent_indices, part_errors = [], {}
    for index, message in enumerate(messages):
        message_parts, reason = [message], errors.get(index)
        try:
            message_parts = message_parts if reason else splitter(standardize_json(message))
        except DECODE_ERRORS as error:
            reason = _describe_decode_error(message, error)
        if reason:
            part_errors[len(parts)] = reason
        parts += message_parts
        parent_indices += [index] * len(message_parts)
    return parts, source_positions[np.array(parent_indices, np.intp)], part_errors


def _concatenate_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames`, casting a column whose dtype differs between them to strings."""
    if len(frames) == 1:
        return frames[0]
    if mixed := [name for name in frames[0].columns if len({frame.get_column(name).dtype for frame in frames}) > 1]:
        frames = [frame.with_columns(cast_to_string(frame[name]) for name in mixed) for frame in frames]
    return pl.concat(frames, rechunk=True)


def _find_limit_errors(messages: Sequence[bytes], max_bytes: int = MAX_EVENT_BYTES) -> RowErrors:
    """Return the errors of the `messages` that exceed `max_bytes` or `MAX_NESTING_DEPTH`."""
    sizes = np.fromiter(map(len, messages), np.intp, len(messages))
    errors = dict.fromkeys(np.flatnonzero(sizes > max_bytes).tolist(), EVENT_TOO_LARGE_MESSAGE)
    for index in np.flatnonzero((sizes > 2 * MAX_NESTING_DEPTH) & (sizes <= max_bytes)).tolist():
        message = messages[index]
        bracket_count = message.count(b"{") + message.count(b"[")
        if bracket_count > MAX_NESTING_DEPTH and _measure_nesting_depth(message) > MAX_NESTING_DEPTH:
            errors[index] = f"the event is nested more than {MAX_NESTING_DEPTH} deep"
    return errors


def _measure_nesting_depth(message: bytes) -> int:
    outside_strings = b"".join(message.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    characters = np.frombuffer(outside_strings, np.uint8)
    depth_changes = np.isin(characters, list(b"[{")).astype(np.int8) - np.isin(characters, list(b"]}"))
    return int(np.cumsum(depth_changes[depth_changes != 0]).max(initial=0))


def _describe_decode_error(message: bytes, error: Exception) -> str:
    if not message.strip():
        return "the event is empty"
    if message.startswith(b"\0") and len(message) >= 5:
        return _FRAMED_MESSAGE
    if type(error) is ValueError:
        return str(error)
    if isinstance(error, msgspec.ValidationError):
        return f"the event has the wrong shape: {error}"
    return f"the event is not JSON: {str(error).removeprefix('JSON is malformed: ')}"
