"""The `event_id`s that a shard has counted, in two generations, so that one range deletion drops the older.

seen/generation              the current generation's number, and the watermark at which it began
seen/unscoped                after a migration, the last generation that holds ids without their scope
seen/<generation>/<digest>   empty; the digest is the 128-bit XXH3 of the scope and the id
"""

from itertools import batched, chain

import polars as pl
from xxhash import xxh3_128_digest

from ...core.time import MIN_TIMESTAMP_MS
from ..storage.store import StateStore, StoreReader

_GENERATION_KEY, _UNSCOPED_KEY = b"seen/generation", b"seen/unscoped"
_COPY_BATCH_SIZE = 100_000


def mark_first_occurrences(store: StateStore, event_ids: pl.Series, scopes: pl.Series | None = None) -> pl.Series:
    """Store `event_ids`, and return a mask of the events to count: those with a new id or with none.

    With `scopes`, two ids are equal only if their entries of `scopes` are too. A null scope always counts.
    """
    scoped_ids = event_ids if scopes is None else scopes + "\0" + event_ids
    candidates = (scoped_ids.is_not_null() & scoped_ids.is_first_distinct()).arg_true()
    digests, (generation, _) = _compute_digests(scoped_ids.gather(candidates)), _load_generation(store)
    is_known = _mask_known_digests(store, digests, generation)
    if scopes is not None and (last_unscoped := store.get(_UNSCOPED_KEY)) and generation <= int(last_unscoped) + 1:
        is_known |= _mask_known_digests(store, _compute_digests(event_ids.gather(candidates)), generation)
    store.put_many(dict.fromkeys(map(_get_prefix(generation).__add__, digests), b""))
    return scoped_ids.is_null().scatter(candidates, ~is_known)


def mark_unscoped_event_ids(store: StateStore) -> None:
    """Record that the ids stored so far have no scope, so that they match in every scope until they expire."""
    store.put(_UNSCOPED_KEY, b"%d" % _load_generation(store)[0])


def expire_event_ids(store: StateStore, watermark_ms: int, window_ms: int) -> None:
    """Start a new generation if one is due. An id is kept for at least `window_ms`, and about twice that at most."""
    generation, start_ms = _load_generation(store)
    if watermark_ms - start_ms >= window_ms:
        store.delete_prefix(_get_prefix(generation - 1))
        store.put_object(_GENERATION_KEY, (generation + 1, watermark_ms))


def copy_event_ids(source: StoreReader, target: StateStore) -> None:
    """Add the ids of `source` to the first generation of the new store `target`, committing as it goes."""
    generation, _ = _load_generation(source)
    entries = chain(source.scan(_get_prefix(generation - 1)), source.scan(_get_prefix(generation)))
    for batch in batched(entries, _COPY_BATCH_SIZE, strict=False):
        target.put_many({_get_prefix(0) + digest: value for digest, value in batch})
        target.commit()
    if (last_unscoped := source.get(_UNSCOPED_KEY)) and generation <= int(last_unscoped) + 1:
        mark_unscoped_event_ids(target)


def _compute_digests(event_ids: pl.Series) -> list[bytes]:
    return list(map(xxh3_128_digest, event_ids.cast(pl.Binary).to_list()))


def _mask_known_digests(store: StateStore, digests: list[bytes], generation: int) -> pl.Series:
    values = store.get_many(list(map(_get_prefix(generation).__add__, digests)))
    if generation:
        older_values = store.get_many(list(map(_get_prefix(generation - 1).__add__, digests)))
        values = [older if value is None else value for value, older in zip(values, older_values, strict=True)]
    return pl.Series([value is not None for value in values], dtype=pl.Boolean)


def _load_generation(store: StoreReader) -> tuple[int, int]:
    return store.get_object(_GENERATION_KEY, tuple[int, int]) or (0, MIN_TIMESTAMP_MS)


def _get_prefix(generation: int) -> bytes:
    return b"seen/%d/" % generation
