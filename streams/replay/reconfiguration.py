"""Changes the fixed settings of a finished replay's state directory, in place."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...state.storage.directory import ShardDirectory
from ...state.storage.manifest import lock_finished_replay
from ...state.storage.store import StateStore
from ...state.tables.formats import migrate_store
from ...state.tables.shard import load_settings
from ..processing.processor import TimeContext
from ..schema.rows import ROW_SCHEMAS, STREAMS
from ..shard.reconfiguration import change_fixed_settings, describe_changes, merge_stored_settings
from .message_files import MessageFiles
from .outputs import update_summary
from .runner import open_shards


def reconfigure_state(state_directory: Path, overrides: Mapping[str, Any], *, force: bool = False) -> list[str]:
    """Apply the fixed settings among `overrides` to `state_directory`, and return a line for each that changed.

    `force` is as for `change_fixed_settings`. The corrections go to the state's forecasts, and from there to the output
    directory of the next replay.
    """
    with lock_finished_replay(state_directory) as manifest:
        directories = {stream: ShardDirectory(state_directory, stream, 0) for stream in STREAMS}
        with ExitStack() as stack:
            stores = {stream: [stack.enter_context(StateStore(directories[stream].path))] for stream in STREAMS}
            for (store,) in stores.values():
                migrate_store(store)
            stored_values = load_settings(stores["feedback"][0])
            settings = merge_stored_settings(stored_values, overrides)
            change_fixed_settings(stores, settings, force=force)
            # The other settings stay as the last replay had them.
            settings = merge_stored_settings({}, load_settings(stores["clicks"][0]))
        with (
            open_shards(state_directory, settings, manifest) as shards,
            MessageFiles(shards["feedback"], state_directory) as files,
        ):
            time = TimeContext(shards["feedback"].record.watermark.time_ms)
            files.commit_output(shards["feedback"].process_batch(ROW_SCHEMAS["feedback"].to_frame(), time))
        update_summary(state_directory, lambda _: {})  # so that `serve` reopens the state
    return describe_changes(stored_values, settings)
