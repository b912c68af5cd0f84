"""The texts of clicked ads, from which a fit learns categories.

clicks/texts/…         the texts; a click without a category stores its text's id in the category's place
clicks/text-labels/…   runs of (key: text, category, hour: the end of the day of a click that had both)
clicks/text-categories the categories that the latest fit assigned to texts, on shard 0
"""

import numpy as np
import polars as pl

from ...core.arrays import IdArray, Int32Array
from ...core.ids import NULL_ID
from ...core.records import build_records, drop_duplicate_records
from ..storage.store import StateStore
from ..structures.runs import RunTable
from ..structures.string_dictionary import StringDictionary

AD_TEXTS = StringDictionary("clicks/texts")
TEXT_LABELS = RunTable(
    "clicks/text-labels", np.dtype([("key", "<u8"), ("category", "<u8"), ("hour", "<i4")]), drop_duplicate_records
)
TEXT_CATEGORIES_KEY = b"clicks/text-categories"
_MAX_TEXT_CHARACTERS = 500


def to_stored_texts(texts: pl.Series) -> pl.Series:
    """Truncate `texts` and prefix a space. No name starts with one, so a text's id is never that of an ad set."""
    return " " + texts.str.slice(0, _MAX_TEXT_CHARACTERS)


def add_ad_texts(store: StateStore, texts: pl.Series, categories: IdArray, hours: Int32Array) -> IdArray:
    """Store the `texts` of clicks, and return `categories` with a text's id in place of each that is missing."""
    text_ids = AD_TEXTS.encode_names(store, to_stored_texts(texts), hours)
    labels = build_records(TEXT_LABELS.dtype, key=text_ids, category=categories, hour=hours // 24 * 24 + 23)
    TEXT_LABELS.append(store, drop_duplicate_records(labels.compress((text_ids != NULL_ID) & (categories != NULL_ID))))
    return np.where(categories == NULL_ID, text_ids, categories)
