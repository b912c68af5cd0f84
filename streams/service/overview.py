"""The brands, categories and kinds of the stored efforts, for the dashboard's menus."""

import msgspec
import polars as pl

from ..analysis.advice import MIN_ADVICE_EFFORTS
from ..analysis.labels import compute_outcomes
from ..config.feedback import FeedbackSettings
from ..feedback.queries.history import load_history
from ..processing.queries import ShardReader


class Overview(msgspec.Struct):
    """Effort counts, and the distinct values of effort fields, the most frequent first."""

    efforts: int
    live: int
    """The number of efforts that have not reached the last horizon."""
    brands: list[str]
    categories: list[str]
    kinds: list[str]
    scopes: list[dict[str, str]]
    """Arguments for `advice`: all brands, then each brand and category that has enough finished efforts."""
    horizons: tuple[int, ...]
    timezones: dict[str, str]
    """Time zones by brand; the key `*` serves all other brands."""


def build_overview(shards: ShardReader, settings: FeedbackSettings) -> Overview:
    """Summarize the efforts in `shards`."""
    history = load_history(shards, feedback=False, forecasts=False)
    efforts, finished = history.efforts, compute_outcomes(history).drop_nulls("final")
    scopes = [
        {column: value}
        for column in ("brand_id", "category")
        for value in _rank_by_frequency(finished[column], MIN_ADVICE_EFFORTS)
    ]
    return Overview(
        efforts=len(efforts),
        live=int((efforts["ts"] > history.clock - 1000 * history.horizons_s[-1]).sum()),
        brands=_rank_by_frequency(efforts["brand_id"]),
        categories=_rank_by_frequency(efforts["category"]),
        kinds=_rank_by_frequency(efforts["kind"]),
        scopes=[{}, *scopes],
        horizons=history.horizons_s,
        timezones=settings.timezones_by_brand,
    )


def _rank_by_frequency(values: pl.Series, min_count: int = 1) -> list[str]:
    counts = values.drop_nulls().value_counts().filter(pl.col("count") >= min_count)
    return counts.sort("count", values.name, descending=[True, False])[values.name].to_list()
