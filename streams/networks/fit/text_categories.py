"""Assigns categories to the clicks that have only an `ad_text`, from the clicks and the file that have both."""

from pathlib import Path

import numpy as np
import polars as pl

from ....core.ids import hash_names
from ....state.tables.ad_texts import to_stored_texts
from ...ingest.validation.categories import read_category_file
from ...processing.queries import ShardReader
from ...schema.audiences import TextAssignments, TextCategories
from .. import shard_queries

_MAX_EXAMPLE_COUNT = 30_000
_MAX_ASSIGNED_COUNT = 100_000  # the assignments travel in the fit's journal block, at 16 bytes each
_MIN_EXAMPLE_COUNT = 10


def assign_text_categories(reader: ShardReader, categories_file: str) -> TextCategories | None:
    """Learn from the clicks and `categories_file`, and classify the most clicked texts; None if no click needs it.

    Without `categories_file`, the previous fit's is read if it still exists.
    """
    parts = list(reader.query_all_shards(shard_queries.count_unlabelled_texts))
    counts = pl.concat(parts).group_by("id", "text").agg(pl.col("clicks").sum())
    if counts.is_empty():
        return None
    if not categories_file and (previous := reader.query_shard(0, shard_queries.get_text_assignments)):
        categories_file = previous.examples_file if Path(previous.examples_file).is_file() else ""
    examples = pl.concat([_load_click_examples(reader), _load_file_examples(categories_file)]).unique().sort("id")
    examples = examples.filter(pl.col("id").is_unique())  # a text with several categories says nothing
    texts = counts.sort("clicks", "id", descending=True).head(_MAX_ASSIGNED_COUNT)
    texts = texts.join(examples.select("id", "category"), on="id", how="left").sort("id")
    new_texts, precision = texts.filter(pl.col("category").is_null()), None
    if examples.height >= _MIN_EXAMPLE_COUNT and new_texts.height:
        from ....models.text.classifier import classify_texts  # scikit-learn takes a second to import

        sample = examples.head(_MAX_EXAMPLE_COUNT)
        names, labels = np.unique(sample["category"].to_numpy(), return_inverse=True)
        predictions, precision = classify_texts(sample["text"].to_list(), labels, new_texts["text"].to_list())
        category = pl.Series("category", [*names, None], pl.String).gather(predictions)  # `UNASSIGNED` is the last
        texts = texts.update(new_texts.select("id", category), on="id")
    assigned, click_count = texts.drop_nulls("category"), int(counts["clicks"].sum())
    assignments = TextAssignments(
        assigned["id"].to_numpy().tobytes(),
        hash_names(assigned["category"]).tobytes(),
        sorted(set(assigned["category"])),
        categories_file and str(Path(categories_file).resolve()),
    )
    assigned_count = int(assigned["clicks"].sum())
    return TextCategories(
        examples.height, click_count, assigned_count, assigned_count / click_count, precision, assignments
    )


def _load_click_examples(reader: ShardReader) -> pl.DataFrame:
    return pl.concat(reader.query_all_shards(shard_queries.get_labelled_texts, _MAX_EXAMPLE_COUNT))


def _load_file_examples(categories_file: str) -> pl.DataFrame:
    rows = pl.DataFrame(schema={"ad_text": pl.String, "category": pl.String})
    if categories_file:
        rows = (
            pl.concat([rows, read_category_file(Path(categories_file))], how="diagonal")
            .select(rows.columns)
            .drop_nulls()
        )
    texts = to_stored_texts(rows["ad_text"])
    return pl.DataFrame({"id": hash_names(texts), "text": texts, "category": rows["category"]})
