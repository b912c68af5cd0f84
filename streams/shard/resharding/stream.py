"""The part of resharding that all streams share: the records, the erasures and the deduplication state."""

from collections.abc import Sequence

from ....state.storage.store import StateStore
from ....state.tables.deduplication import copy_event_ids
from ....state.tables.erasures import add_erased_user, load_erased_users
from ....state.tables.fingerprints import copy_fingerprints
from ....state.tables.formats import migrate_store
from ....state.tables.shard import ShardRecord, load_settings, save_settings, save_shard_record
from ...processing.status import get_shard_record
from ...schema.rows import Stream
from .feedback import reshard_feedback
from .networks import reshard_network_tables


def reshard_stream(stream: Stream, sources: Sequence[StateStore], targets: Sequence[StateStore]) -> None:
    """Fill the empty `targets` from `sources`, which are all shards of `stream` at one position in its input.

    The stored `event_id`s and fingerprints do not say which shard they belong to, so every target gets all of them.
    """
    records = [get_shard_record(source) for source in sources]
    watermark = max((record.watermark for record in records), key=lambda watermark: watermark.time_ms)
    for target in targets:
        record = ShardRecord(len(targets), journal_id=None, watermark=watermark)
        record.ingestion_time_ms = max(item.ingestion_time_ms for item in records)
        if target is targets[0]:
            record.event_count = sum(item.event_count for item in records)
            record.duplicate_count = sum(item.duplicate_count for item in records)
            record.suppressed_count = sum(item.suppressed_count for item in records)
        save_shard_record(target, record)
        save_settings(target, load_settings(sources[0]))
        migrate_store(target)
        for source in sources:
            for user in load_erased_users(source):
                add_erased_user(target, user)
            copy_event_ids(source, target)
            copy_fingerprints(source, target)
        target.commit()
    if stream == "feedback":
        reshard_feedback(sources, targets, watermark.time_ms)
    else:
        reshard_network_tables(sources, targets)
