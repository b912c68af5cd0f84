"""The stored ranker applied to an in-memory copy of the visits and clicks: audiences, scores and bots."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from ....core.arrays import FloatArray, IndexArray
from ....core.errors import InsufficientDataError, InvalidInputError
from ....core.ids import NULL_ID, normalize_name
from ....models.networks.ranking.activity_log import NEVER_HOUR, NO_AD_SET
from ....models.networks.ranking.features import FeatureExtractor
from ....models.networks.ranking.ranker import estimate_mean_scores, load_network
from ...config.networks import NetworkSettings
from ...processing.queries import ShardReader
from ...schema.audiences import FittedRanker
from ...schema.utility import Utility
from ..hours import HOURS_PER_DAY, format_hour
from ..id_maps import build_id_maps
from ..prediction import NO_FIT_MESSAGE, predict_shares
from ..scatter_gather import build_id_array, gather_alias_map, gather_id_maps, gather_user_names
from ..shard_queries import find_erased_users, get_stored_model, get_stored_utility
from .activity import Activity, load_activity
from .training import fit_ranker

MAX_SCORED_PAIRS = 2_000_000
_MIN_PRUNE_COUNT = 200_000
_PRIOR_CLICKS = 2


class Scores(msgspec.Struct):
    """Scores for the `period_days` from `as_of`."""

    as_of: str
    period_days: float
    categories: list[str]
    users: pl.DataFrame
    """user_id; status: "known", "unknown" or "bot"; and score and lift: lists parallel to `categories`, or null."""


class AudienceScorer:
    """Reads all of `reader` once, and then scores from memory. Users erased since are never returned. Thread-safe.

    `utility` is the fit to apply, by default the stored one.
    """

    def __init__(self, reader: ShardReader, settings: NetworkSettings, utility: Utility | None = None) -> None:
        self._reader = reader
        self._ranker, self._activity = _load_ranker(reader, settings, utility)
        if not (click_hours := self._activity.hours["clicks"]):
            raise InsufficientDataError("there is no audience: all clicks have expired or been erased")
        networks = build_id_array(self._ranker.networks).tolist()
        self._extractor = FeatureExtractor(self._activity.log, click_hours[1], self._ranker.period_hours, networks)
        self._network, self._levels = load_network(self._ranker.parameters)
        self._mean_scores = estimate_mean_scores(self._extractor, self._network, self._levels)
        self._columns_by_name = {name: column for column, name in enumerate(self._ranker.ad_sets)}
        self._as_of = format_hour(click_hours[1])

    def score_users(self, user_ids: Sequence[str], categories: Sequence[str] = ()) -> Scores:
        """Return the scores of `user_ids`, in their order, in the ad sets `categories` or else in all."""
        columns = self._get_columns(categories)
        names = self._ranker.ad_sets if columns is None else [self._ranker.ad_sets[column] for column in columns]
        if len(user_ids) * len(names) > MAX_SCORED_PAIRS:
            raise InvalidInputError(
                f"{len(user_ids):,} users times {len(names):,} categories exceeds {MAX_SCORED_PAIRS:,} scores"
            )
        log, ids = self._activity.log, build_id_array(user_ids)
        is_erased = self._reader.query_shard(0, find_erased_users, ids)
        people = self._activity.id_maps.users.map_ids(ids)
        indices = log.users.searchsorted(people).clip(max=len(log.users) - 1)
        rows = np.flatnonzero((log.users[indices] == people) & (log.first_hours[indices] != NEVER_HOUR) & ~is_erased)
        statuses = np.where((people == NULL_ID) & ~is_erased, "bot", "unknown")
        statuses[rows] = "known"
        selection, scores = slice(None) if columns is None else columns, np.zeros((len(ids), len(names)), np.float32)
        for batch, features in self._extractor.iter_features(indices[rows], columns):
            scores[rows[batch]] = self._network.predict_scores(features, self._levels[selection])
        values = {"score": scores, "lift": scores / self._mean_scores[selection]}
        series = [pl.Series("user_id", list(user_ids), pl.String), pl.Series("status", statuses.tolist(), pl.String)]
        users = pl.DataFrame(series + [pl.Series(name, matrix).arr.to_list() for name, matrix in values.items()])
        if len(rows) < len(ids):
            users = users.with_columns(pl.when(status="known").then(name).alias(name) for name in values)
        return Scores(self._as_of, self._ranker.period_hours / HOURS_PER_DAY, names, users)

    def rank_audience(
        self,
        category: str | None,
        top: int,
        exclude: Iterable[str] = (),
        *,
        prospects: bool = False,
        shares: bool = True,
    ) -> pl.DataFrame:
        """Return the `top` users of the ad set `category`, or of each if it is None, omitting the ids in `exclude`.

        With `prospects`, omit the users who have a stored click in the ad set. The columns are category, rank, user_id,
        score (the expected clicks in the next period), share (of the user's clicks, by the mixture), lift and as_of.
        Without `shares`, share is null, which saves reading the shards again.
        """
        log, columns = self._activity.log, self._get_columns([] if category is None else [category])
        excluded_ids = self._activity.id_maps.users.map_ids(build_id_array(exclude))
        candidates = np.flatnonzero((log.first_hours != NEVER_HOUR) & ~np.isin(log.users, excluded_ids))
        ranked = self._find_top_pairs(candidates, columns, top, prospects)
        user_indices, ad_set_indices, scores = (ranked[name].to_numpy() for name in ("user", "column", "score"))
        names_by_id = gather_user_names(self._reader, np.unique(log.users[user_indices]))
        audience = pl.DataFrame(
            {
                "category": pl.Series(self._ranker.ad_sets).gather(ad_set_indices),
                "user_id": pl.Series(list(map(names_by_id.get, log.users[user_indices].tolist())), dtype=pl.String),
                "score": scores.astype(float),
                "share": self._predict_shares(user_indices, ad_set_indices) if shares else None,
                "lift": scores.astype(float) / self._mean_scores[ad_set_indices],
            }
        ).drop_nulls("user_id")
        rank = pl.int_range(1, pl.len() + 1, dtype=pl.UInt32).over("category").alias("rank")
        return audience.select("category", rank, pl.exclude("category"), as_of=pl.lit(self._as_of))

    def list_bots(self, top: int) -> pl.DataFrame:
        """Return the `top` bots by clicks: user_id, the statistic that flagged them as `reason`, and all statistics."""
        bots = self._activity.bots
        names_by_id = gather_user_names(self._reader, bots.users)
        columns = {
            "user_id": pl.Series(list(map(names_by_id.get, bots.users.tolist())), dtype=pl.String),
            "reason": pl.Series(bots.reasons, dtype=pl.String),
        }
        frame = pl.DataFrame(columns | bots.statistics).drop_nulls()
        return frame.sort("clicks", "visits", "user_id", descending=[True, True, False]).head(top)

    def _get_columns(self, categories: Sequence[str]) -> IndexArray | None:
        names = dict.fromkeys(map(normalize_name, categories))
        for name in names:
            if name not in self._columns_by_name:
                nearest = ", ".join(map(repr, difflib.get_close_matches(name[:256], self._ranker.ad_sets, 3, 0)))
                raise InvalidInputError(f"the fit has no {self._ranker.ad_set} {name!r}; the nearest are {nearest}")
        return np.array([self._columns_by_name[name] for name in names]) if names else None

    def _find_top_pairs(
        self, candidates: IndexArray, columns: IndexArray | None, top: int, prospects: bool
    ) -> pl.DataFrame:
        """Return user, column and score, sorted. Only the pairs that may still be in a top list are kept in memory."""
        log = self._activity.log
        all_columns = np.arange(log.ad_set_count) if columns is None else columns
        positions = np.full(log.ad_set_count + 1, -1)  # the last entry is for `NO_AD_SET`
        positions[all_columns] = np.arange(len(all_columns))
        thresholds = np.full(len(all_columns), -1, np.float32)
        pairs = pl.DataFrame(schema={"user": pl.Int64, "column": pl.Int64, "score": pl.Float32})

        def prune(frame: pl.DataFrame) -> pl.DataFrame:
            frame = frame.sort("column", "score", "user", descending=[False, True, False])
            return frame.filter(pl.int_range(pl.len()).over("column") < top)

        for batch, features in self._extractor.iter_features(candidates, columns):
            scores = self._network.predict_scores(features, self._levels[all_columns])
            is_kept = scores > thresholds
            if prospects:
                clicks = log.clicks.select(candidates[batch])
                is_selected = positions[clicks.items] >= 0
                is_kept[clicks.rows[is_selected], positions[clicks.items[is_selected]]] = False
            rows, kept = np.nonzero(is_kept)
            pairs.vstack(
                pl.DataFrame(
                    [candidates[batch][rows], all_columns[kept], scores[rows, kept]], pairs.schema, orient="col"
                ),
                in_place=True,
            )
            if pairs.height > max(2 * top * len(all_columns), _MIN_PRUNE_COUNT):
                pairs = prune(pairs)
                full = pairs.group_by("column").agg(pl.col("score").min(), pl.len()).filter(pl.col("len") == top)
                thresholds[positions[full["column"].to_numpy()]] = full["score"].to_numpy()
        return prune(pairs)

    def _predict_shares(self, user_indices: IndexArray, columns: IndexArray) -> FloatArray:
        """Return the mixture's share for each pair; without a mixture, the user's own, shrunk to the population's."""
        log, ad_sets = self._activity.log, self._ranker.ad_sets
        users, rows = np.unique(user_indices, return_inverse=True)
        model = self._reader.query_shard(0, get_stored_model)
        model_indices = {name: index for index, name in enumerate(model.ad_sets)} if model else {}
        fitted_columns = [column for column in np.unique(columns).tolist() if ad_sets[column] in model_indices]
        shares = np.empty(len(rows))
        if len(unfitted := np.flatnonzero(~np.isin(columns, fitted_columns))):
            clicks = log.clicks.select(users)
            has_ad_set = clicks.items != NO_AD_SET
            keys = np.sort(clicks.rows[has_ad_set] << 32 | clicks.items[has_ad_set])
            pair_keys = rows[unfitted] << 32 | columns[unfitted]
            counts = keys.searchsorted(pair_keys, "right") - keys.searchsorted(pair_keys)
            prior = _PRIOR_CLICKS * self._mean_scores[columns[unfitted]] / self._mean_scores.sum()
            shares[unfitted] = (counts + prior) / (
                np.bincount(keys >> 32, minlength=len(users))[rows[unfitted]] + _PRIOR_CLICKS
            )
        if model and fitted_columns:
            indices = [model_indices[ad_sets[column]] for column in fitted_columns]
            predictions = predict_shares(
                self._reader, model, indices, log.users[users], self._extractor.end_hour, self._activity.id_maps
            )
            for column, user_shares in zip(fitted_columns, predictions, strict=True):
                pairs = slice(*columns.searchsorted([column, column + 1]))
                shares[pairs] = user_shares[rows[pairs]]
        return shares


def _load_ranker(
    reader: ShardReader, settings: NetworkSettings, utility: Utility | None
) -> tuple[FittedRanker, Activity]:
    """Return the fit's ranker and the newest data. For a fit of release 0.1.0, which has no ranker, train one."""
    if not (utility := utility or reader.query_shard(0, get_stored_utility)):
        raise InsufficientDataError(NO_FIT_MESSAGE)
    ranker = utility.ranker
    if ranker or utility.model:
        settings = replace(settings, ad_set=utility.ad_set)
        new_texts = utility.text_categories.assignments if utility.text_categories else None
        id_maps = build_id_maps(gather_alias_map(reader), new_texts) if new_texts else gather_id_maps(reader)
        activity = load_activity(reader, settings, id_maps, ad_sets=ranker.ad_sets if ranker else None)
        if not ranker and utility.model:
            ranker, _ = fit_ranker(reader, activity, utility, utility.model.period_hours, train=settings.train_ranker)
        if ranker:
            return ranker, activity
    raise InsufficientDataError(utility.notes[-1] if utility.notes else NO_FIT_MESSAGE)
