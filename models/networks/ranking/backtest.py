"""Judges a ranker on one past period, beside the lists that need no model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from ....core.time import HOUR_MS, format_timestamp
from .examples import Window
from .features import FIRST_VISIT_FEATURE, PROFILE_INDEX, RECENT_INDEX, FeatureExtractor
from .model import RankerNetwork
from .results import Backtest, CalibrationBin, MethodResult, NetworkContribution, PopulationResult

_MAX_PAIR_COUNT = 1_500_000
_MIN_SAMPLED_USERS = 4000
_SIZE_FRACTIONS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1])
_TIE_BREAK_WEIGHT = 1e-4


class _Ranking(NamedTuple):
    """For each ad set (rows) and rank: the user's weight, whether they clicked, and whether they are a prospect."""

    weights: Float32Array
    has_clicked: BoolArray
    is_prospect: BoolArray

    def evaluate(self, population: str, sizes: IndexArray) -> MethodResult:
        weights = self.weights * self.is_prospect if population == "prospects" else self.weights
        columns, positions = np.nonzero(self.has_clicked & (weights > 0))
        hit_weights = weights[columns, positions].astype(np.float64)
        # A sampled user stands for several, but a hit counts itself once: the others are as likely to be behind it.
        ranks = weights.cumsum(axis=1, dtype=np.float64)[columns, positions] - hit_weights + 1
        totals = np.bincount(columns, hit_weights, len(weights))
        hit_counts = hit_weights.cumsum() - (totals.cumsum() - totals)[columns] - hit_weights + 1
        precisions = np.bincount(columns, hit_weights * hit_counts / ranks, len(weights))
        reach = [float(hit_weights[ranks <= size].sum() / totals.sum()) for size in sizes]
        return MethodResult(float(np.mean(precisions[totals > 0] / totals[totals > 0])), reach)


def run_backtest(
    extractor: FeatureExtractor,
    window: Window,
    levels: Float32Array,
    network: RankerNetwork,
    ablations: Mapping[str, RankerNetwork],
) -> Backtest:
    """Judge `network` on `window`, which must have a click. `extractor` must end at its start.

    `levels` are the forecast ones, and `ablations` holds, by network name, the ranker refitted without that network.
    """
    users, weights = _sample_users(window)
    counts = window.get_counts(users)
    scores = np.empty((len(ablations) + 4, *counts.shape), np.float32)
    is_prospect = np.ones(counts.shape, np.bool_)
    for batch, features in extractor.iter_features(users):
        clicks, visits = (
            features.users[RECENT_INDEX, :, None],
            features.users[FIRST_VISIT_FEATURE + RECENT_INDEX, :, None],
        )
        scores[0, batch] = network.predict_scores(features, levels)
        older_clicks = features.pairs[PROFILE_INDEX]
        scores[1, batch] = features.pairs[RECENT_INDEX] + _TIE_BREAK_WEIGHT * (older_clicks + 0.01 * clicks)
        scores[2, batch] = clicks + visits
        for index, ablation in enumerate(ablations.values(), 4):
            scores[index, batch] = ablation.predict_scores(features, levels)
    scores[3] = np.random.default_rng(0).random(counts.shape, np.float32)
    earlier_clicks = extractor.log.clicks.select(users, window.start_hour)
    is_prospect[earlier_clicks.rows[earlier_clicks.items >= 0], earlier_clicks.items[earlier_clicks.items >= 0]] = False

    def rank_users(method_scores: Float32Array) -> _Ranking:
        order = np.argsort(-np.ascontiguousarray(method_scores.T))
        return _Ranking(weights[order], *(np.take_along_axis(mask.T, order, 1) for mask in (counts > 0, is_prospect)))

    sizes = np.unique(np.ceil(_SIZE_FRACTIONS * len(window.users)).astype(np.intp))
    populations = {
        name: PopulationResult(round(float(weights @ mask.sum(axis=1))), sizes.tolist(), {})
        for name, mask in (("all", counts > 0), ("prospects", (counts > 0) & is_prospect))
        if mask.any()
    }
    for method, method_scores in zip(("ranker", "past clickers", "most active", "random"), scores, strict=False):
        ranking = rank_users(method_scores)
        for name, population in populations.items():
            population.methods[method] = ranking.evaluate(name, sizes)
    precision = populations["all"].methods["ranker"].average_precision
    return Backtest(
        since=format_timestamp(window.start_hour * HOUR_MS),
        until=format_timestamp(window.end_hour * HOUR_MS),
        users=len(window.users),
        sampled=len(users) < len(window.users),
        populations=populations,
        networks=[
            NetworkContribution(name, precision / rank_users(ablated).evaluate("all", sizes).average_precision - 1)
            for name, ablated in zip(ablations, scores[4:], strict=True)
        ],
        calibration=_compute_calibration(scores[0], counts, weights),
    )


def _sample_users(window: Window) -> tuple[IndexArray, Float32Array]:
    """Return sorted users and their weights, with at least half of the sample reserved for the clickers."""
    budget = max(_MAX_PAIR_COUNT // window.counts.shape[1], _MIN_SAMPLED_USERS)
    others = np.setdiff1d(window.users, window.clickers, assume_unique=True)
    generator, samples, weights = np.random.default_rng(0), [], []
    for stratum, other_stratum in ((window.clickers, others), (others, window.clickers)):
        size = min(len(stratum), max(budget // 2, budget - len(other_stratum)))
        samples.append(generator.choice(stratum, size, replace=False))
        weights.append(np.full(size, len(stratum) / max(size, 1), np.float32))
    order = np.argsort(users := np.concatenate(samples))
    return users[order], np.concatenate(weights)[order]


def _compute_calibration(scores: Float32Array, counts: Float32Array, weights: Float32Array) -> list[CalibrationBin]:
    order = np.argsort(scores, axis=None)
    pair_weights: FloatArray = weights[order // scores.shape[1]].astype(np.float64)
    deciles = (10 * (pair_weights.cumsum() - pair_weights) / pair_weights.sum()).astype(np.intp)
    predicted, actual = (np.bincount(deciles, pair_weights * values.ravel()[order], 10) for values in (scores, counts))
    return [CalibrationBin(index + 1, float(predicted[index]), float(actual[index])) for index in range(10)]
