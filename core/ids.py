"""Stored ids: the 64-bit XXH3 hash of a name's UTF-8 bytes, which is stable across library versions."""

from unicodedata import normalize

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from .arrays import IdArray

NULL_ID = 0
INVISIBLE_CHARACTERS = {0xA0: " ", 0x200B: None, 0xFEFF: None}
"""A `str.translate` table for the characters that copying and pasting leaves in a name."""


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, without invisible characters or surrounding whitespace."""
    return (name if name.isascii() else normalize("NFC", name.translate(INVISIBLE_CHARACTERS))).strip()


def hash_name(name: str) -> int:
    """Return the id of `name`. It is normalized first, so that a query or erasure may use the event's own spelling."""
    return xxh3_64_intdigest(normalize_name(name).encode())


def hash_names(names: pl.Series) -> IdArray:
    """Return the id of each of `names`, which must already be normalized, and `NULL_ID` for a null."""
    encoded_names = names.fill_null("").cast(pl.Binary).to_list()
    ids = np.fromiter(map(xxh3_64_intdigest, encoded_names), np.uint64, len(encoded_names))
    if names.has_nulls():
        ids[names.is_null().to_numpy()] = NULL_ID
    return ids
