"""Effort metadata, its indexes by brand and by launch time, and the published checkpoints.

effort/card/<effort>                 an `EffortMetadata`
effort/brand/<brand><time><effort>   empty; <time> is inverted, so that a brand's newest effort sorts first
effort/launch/<time><effort>         empty; the oldest effort sorts first
effort/published/<effort><stage>     one record of `FeedbackSchema.forecast_dtype`
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from ...core.arrays import IdArray, IntArray, StructuredArray
from ...core.ids import hash_name
from ...core.records import encode_keys, encode_values
from ..storage.store import StateStore, StoreReader

_METADATA_PREFIX, _BRAND_INDEX_PREFIX, _PUBLISHED_PREFIX = b"effort/card/", b"effort/brand/", b"effort/published/"
_LAUNCH_INDEX_PREFIX = b"effort/launch/"
_TIME_BIAS = 2**63


class EffortVersion(msgspec.Struct, omit_defaults=True, gc=False):
    """The fields of one effort event. `ts` is in Unix milliseconds."""

    ts: int
    brand_id: str
    category: str | None = None
    kind: str | None = None
    text: str | None = None
    fans: int | None = None
    incomplete: bool | None = None

    def merge_description(self, later: EffortVersion) -> EffortVersion:
        """Return a copy with every field that `later` sets, except `ts` and `brand_id`."""
        overrides = {name: value for name, value in msgspec.structs.asdict(later).items() if value is not None}
        return msgspec.structs.replace(self, **overrides | {"ts": self.ts, "brand_id": self.brand_id})


class EffortMetadata(msgspec.Struct, omit_defaults=True, gc=False):
    """The earliest and the latest version of one effort."""

    effort_id: str
    first: EffortVersion
    """The version at launch, which is the only one that forecasts read."""
    latest: EffortVersion | None = None
    """All later versions, merged."""
    rejected_brand_ids: tuple[str, ...] = ()
    """The other brands that have sent an effort with this id."""

    @property
    def current(self) -> EffortVersion:
        """The launch version, with the description of the latest one."""
        return self.first.merge_description(self.latest) if self.latest else self.first


class Launch(NamedTuple):
    """An entry of the launch index."""

    cursor: bytes
    time_ms: int
    effort: int


_metadata_decoder = msgspec.msgpack.Decoder(EffortMetadata)


def load_metadata(reader: StoreReader, efforts: IdArray) -> list[EffortMetadata | None]:
    """Return the metadata of each of `efforts`, or None where it is absent."""
    values = reader.get_many(encode_keys(_METADATA_PREFIX, efforts))
    return [_metadata_decoder.decode(value) if value else None for value in values]


def save_metadata(store: StateStore, effort: int, metadata: EffortMetadata) -> None:
    """Store the `metadata` of the stored id `effort`, and add it to the indexes."""
    store.put_object(_METADATA_PREFIX + effort.to_bytes(8), metadata)
    store.put_many(dict.fromkeys(_encode_index_keys(effort, metadata), b""))


def delete_metadata(store: StateStore, effort: int, metadata: EffortMetadata) -> None:
    """Delete the stored `metadata` of `effort`, and its index entries."""
    store.delete(_METADATA_PREFIX + effort.to_bytes(8))
    for key in _encode_index_keys(effort, metadata):
        store.delete(key)


def scan_effort_ids(reader: StoreReader) -> Iterator[int]:
    """Yield the stored id of every committed effort."""
    return (int.from_bytes(key) for key, _ in reader.scan(_METADATA_PREFIX))


def list_launches(reader: StoreReader, cursor: bytes, limit: int) -> list[Launch]:
    """Return up to `limit` committed efforts in launch order, from `cursor` on. The first cursor is empty."""
    entries = islice(reader.scan(_LAUNCH_INDEX_PREFIX, cursor), limit)
    return [Launch(key, int.from_bytes(key[:8]) - _TIME_BIAS, int.from_bytes(key[8:])) for key, _ in entries]


def list_brand_efforts(reader: StoreReader, brand: int, limit: int | None = None) -> IdArray:
    """Return the stored ids of up to `limit` efforts of `brand`, newest first."""
    entries = islice(reader.scan(_BRAND_INDEX_PREFIX + brand.to_bytes(8)), limit)
    return np.frombuffer(b"".join(key[8:] for key, _ in entries), ">u8").astype(np.uint64)


def save_published_forecasts(store: StateStore, efforts: IdArray, stages: IntArray, records: StructuredArray) -> None:
    """Store each of `records` under its entry of `efforts` and `stages`."""
    store.put_many(dict(zip(encode_keys(_PUBLISHED_PREFIX, efforts, stages), encode_values(records), strict=True)))


def load_published_forecasts(reader: StoreReader, efforts: IdArray, stages: IntArray) -> bytes:
    """Return the concatenated records of the pairs of `efforts` and `stages` that have one."""
    return b"".join(value for value in reader.get_many(encode_keys(_PUBLISHED_PREFIX, efforts, stages)) if value)


def delete_published_forecasts(store: StateStore, efforts: IdArray, stages: IntArray) -> None:
    """Delete the record of each pair of `efforts` and `stages`."""
    for key in encode_keys(_PUBLISHED_PREFIX, efforts, stages):
        store.delete(key)


def _encode_index_keys(effort: int, metadata: EffortMetadata) -> tuple[bytes, bytes]:
    brand, launch_ms = hash_name(metadata.first.brand_id), metadata.first.ts
    return (
        _BRAND_INDEX_PREFIX + brand.to_bytes(8) + (_TIME_BIAS - launch_ms).to_bytes(8) + effort.to_bytes(8),
        _LAUNCH_INDEX_PREFIX + (_TIME_BIAS + launch_ms).to_bytes(8) + effort.to_bytes(8),
    )
