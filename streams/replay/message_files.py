"""The append-only files of a state directory, which take the place of a worker's output topics."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import polars as pl

from ...core.errors import ReplayConflictError
from ...state.tables.replay import load_file_lengths, save_file_lengths
from ..processing.processor import ProcessorOutput
from ..schema.dead_letters import encode_dead_letters
from ..shard.shard import Shard

FORECASTS_FILE_NAME = "forecasts.jsonl"
ALERTS_FILE_NAME = "alerts.jsonl"
EXPIRED_ORPHANS_FILE_NAME = "rejected-expired.jsonl"
_SYNC_INTERVAL_S = 0.1  # simulated delivery commits hundreds of blocks a second


class MessageFiles:
    """The message files of the feedback `shard` in `state_directory`.

    Their lengths are committed with the shard's tables. Opening truncates what a crash left beyond those lengths.
    """

    def __init__(self, shard: Shard, state_directory: Path) -> None:
        self._shard, self._synced_at = shard, 0.0
        # Store format 1 has the length of the forecasts in the shard's record.
        lengths = load_file_lengths(shard.store) or {FORECASTS_FILE_NAME: shard.record.output_bytes}
        with ExitStack() as stack:
            self._files = {
                name: stack.enter_context((state_directory / name).open("ab"))
                for name in _encode_output(ProcessorOutput())
            }
            for name, file in self._files.items():
                if file.tell() < (length := lengths.get(name, 0)):
                    raise ReplayConflictError(f"{file.name} is truncated: it has {file.tell()} bytes of {length}")
                file.seek(file.truncate(length))
            self._resources = stack.pop_all()

    def commit_output(self, output: ProcessorOutput) -> None:
        """Append `output` to the files, and then commit the shard."""
        if output.forecasts.height or output.rejects.height:
            for name, content in _encode_output(output).items():
                self._files[name].write(content)
                self._files[name].flush()
            if time.monotonic() >= self._synced_at + _SYNC_INTERVAL_S:
                self._sync_files()
            save_file_lengths(self._shard.store, {name: file.tell() for name, file in self._files.items()})
        self._shard.commit()

    def _sync_files(self) -> None:
        for file in self._files.values():
            os.fsync(file.fileno())
        self._synced_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self._sync_files()


def encode_json_lines(messages: pl.DataFrame) -> bytes:
    """Encode `messages`, in `MESSAGE_SCHEMA`, as JSON Lines."""
    return b"\n".join([*messages["json"].cast(pl.Binary).to_list(), b""])


def _encode_output(output: ProcessorOutput) -> dict[str, bytes]:
    return {
        FORECASTS_FILE_NAME: encode_json_lines(output.forecasts),
        ALERTS_FILE_NAME: encode_json_lines(output.alerts),
        EXPIRED_ORPHANS_FILE_NAME: encode_dead_letters(output.rejects) if output.rejects.height else b"",
    }
