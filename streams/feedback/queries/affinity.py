"""A user's affinity γ for each brand (Xie et al., SDM 2013, section 3.3), from the stored responses."""

import msgspec
import numpy as np

from ....core.arrays import IdArray
from ....core.ids import hash_name
from ....state.storage.store import StoreReader
from ....state.tables.efforts import list_brand_efforts, load_metadata
from ....state.tables.reactions import load_user_reactions
from ....state.tables.responses import find_efforts_by_responder
from ...processing.queries import ShardReader, shard_query
from ..layout import FeedbackLayout, load_layout
from .brands import MAX_RECENT_EFFORTS


class Affinity(msgspec.Struct):
    """A user responded to `responded` of the latest `efforts` finished efforts of `brand_id`."""

    brand_id: str
    efforts: int
    responded: int
    affinity: float
    """γ = `responded` / `efforts`. Impressions are not observed, so it is the probability of seeing and responding."""


def list_affinities(shard_reader: ShardReader, user_id: str) -> list[Affinity]:
    """Return the nonzero affinities of `user_id`, by descending `responded`. An unknown user has none."""
    by_shard = shard_reader.query_all_shards(list_shard_affinities, user_id)
    affinities = [affinity for shard_affinities in by_shard for affinity in shard_affinities]
    return sorted(affinities, key=lambda row: (-row.responded, -row.affinity, row.brand_id))


@shard_query("feedback.affinities")
def list_shard_affinities(reader: StoreReader, user_id: str) -> list[Affinity]:
    """Return the nonzero affinities of `user_id` for the brands of this shard."""
    user, layout = hash_name(user_id), load_layout(reader)
    if not (brand_bits := load_user_reactions(reader, np.array([user], np.uint64)).brand_bits[0]):
        return []
    affinities = []
    for trend_ids, trends in layout.trends.scan(reader):  # the trend of a category has no efforts in the brand index
        is_candidate = brand_bits >> trend_ids % np.uint64(64) & np.uint64(1) > 0
        unfinished_counts = trends.launch_count - trends.effort_counts[:, -1]
        for brand, unfinished_count in zip(
            trend_ids[is_candidate].tolist(), unfinished_counts[is_candidate], strict=True
        ):
            ids = list_brand_efforts(reader, brand, 2 * MAX_RECENT_EFFORTS + max(int(unfinished_count), 0))
            if len(ids) and (affinity := _compute_affinity(reader, layout, ids, user)):
                affinities.append(affinity)
    return affinities


def _compute_affinity(reader: StoreReader, layout: FeedbackLayout, ids: IdArray, user: int) -> Affinity | None:
    """`ids` are a brand's efforts, newest first."""
    records = layout.efforts.load(reader, ids)
    if not len(responded := find_efforts_by_responder(reader, ids, records.stored_count, user)):
        return None
    versions = [metadata.current for metadata in load_metadata(reader, ids) if metadata]
    is_finished = records.next_stage > layout.timeline.horizon_count
    recent = np.flatnonzero(is_finished & [not version.incomplete for version in versions])[:MAX_RECENT_EFFORTS]
    count = int(np.isin(responded, recent).sum())
    return Affinity(versions[0].brand_id, len(recent), count, count / len(recent)) if count else None


SHARD_QUERIES = (list_shard_affinities,)
