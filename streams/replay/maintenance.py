"""Operations on a finished replay's state directory, which need none of its log files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...core.errors import NotFoundError, RipplecastError
from ...core.ids import hash_name
from ...state.storage.directory import lock_state_directory
from ...state.storage.manifest import ReplayManifest, get_manifest_path, load_manifest, save_manifest
from ..config.settings import Settings
from ..networks.fit.job import load_latest_utility
from ..processing.store_reader import StoreShardReader
from ..schema.utility import Utility
from .aliases import erase_pending_aliases
from .outputs import refit_shards, update_summary
from .rejected import redact_stored_dead_letters, summarize_dead_letters
from .runner import open_shards


def refit_state(state_directory: Path, settings: Settings) -> Utility | None:
    """Fit the networks again on `state_directory` and store the result. Return None if there is nothing to fit."""
    with _lock_manifest(state_directory) as manifest, open_shards(state_directory, settings, manifest) as shards:
        manifest.fit_key = None  # the next replay fits again, with its own settings
        save_manifest(state_directory, manifest)
        previous = load_latest_utility(StoreShardReader({"clicks": [shards["clicks"].store]}))
        try:
            utility = refit_shards(shards, settings)
        except RipplecastError as error:
            message = str(error)
            update_summary(state_directory, lambda _: {"error": message})
            raise

        def describe_fit(summary: dict[str, Any]) -> dict[str, Any]:
            notes = [note for note in summary["notes"] if not previous or note not in previous.notes]
            categories, fit_notes = (utility.categories, utility.notes) if utility else ([], [])
            return {"error": None, "categories": len(categories), "notes": notes + fit_notes}

        update_summary(state_directory, describe_fit)
        return utility


def retrain_state(state_directory: Path, settings: Settings) -> None:
    """Retrain the forecast model of `state_directory` from its stored history."""
    with _lock_manifest(state_directory) as manifest, open_shards(state_directory, settings, manifest) as shards:
        shards["feedback"].processor.request_retraining()
        shards["feedback"].processor.finish_retraining()
        update_summary(state_directory, lambda _: {})  # so that `serve` reopens the state


def erase_user_in_state(state_directory: Path, user_id: str, settings: Settings) -> None:
    """Erase `user_id` and its aliases from `state_directory`, and compact the stores so the data leaves the disk."""
    with _lock_manifest(state_directory) as manifest:
        manifest.erased_users = sorted({*manifest.erased_users, hash_name(user_id)})
        save_manifest(state_directory, manifest)
        with open_shards(state_directory, settings, manifest) as shards:
            erase_pending_aliases(shards, manifest, state_directory)
            for shard in shards.values():
                shard.store.compact()
            reader = StoreShardReader({stream: [shard.store] for stream, shard in shards.items()})
            redact_stored_dead_letters(state_directory, reader)
            rejections = summarize_dead_letters(state_directory, reader)
        update_summary(state_directory, lambda _: rejections)  # last, because `serve` then reopens the state


@contextmanager
def _lock_manifest(state_directory: Path) -> Iterator[ReplayManifest]:
    if not get_manifest_path(state_directory).exists():
        raise NotFoundError(f"{state_directory} is not a replay's state; for a worker's, leave out --state")
    with lock_state_directory(state_directory):
        yield load_manifest(state_directory)
