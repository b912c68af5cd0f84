"""Extends a replay's erasures to the other ids of each erased person."""

from collections.abc import Mapping
from pathlib import Path

from ...state.storage.manifest import ReplayManifest, save_manifest
from ...state.tables.aliases import load_pending_erasures
from ..schema.rows import Stream
from ..shard.shard import Shard


def erase_pending_aliases(shards: Mapping[Stream, Shard], manifest: ReplayManifest, state_directory: Path) -> None:
    """Erase from `shards` every id that an alias links to an erased user, and record it in `manifest` first."""
    while users := load_pending_erasures(shards["visits"].store):
        manifest.erased_users = sorted({*manifest.erased_users, *users})
        save_manifest(state_directory, manifest)
        for shard in shards.values():
            for user in users:
                shard.erase_user(user)
            shard.commit()
