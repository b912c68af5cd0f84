"""Goodness-of-fit checks of the assumptions of Xie et al. (SDM 2013) on a history."""

import msgspec
import numpy as np
import polars as pl

from ...core.arrays import FloatArray
from ...core.time import DAY_MS, SECOND_MS
from ...models.analysis.hypothesis_tests import check_periodicity, estimate_exponential, estimate_gamma, is_fit_rejected
from ...models.feedback.gamma import GammaStatistics, compute_gamma_statistics, compute_response_curves
from .labels import select_first_responses

_MIN_REACTIONS_PER_USER, _MAX_REACTIONS_PER_USER, _MAX_TESTED_USERS = 20, 200, 300
_MAX_FEEDBACK_COUNT = 2_000_000  # only the latest efforts, with about this much feedback in total, are checked
_FIRST_MONDAY_MS = 4 * DAY_MS  # in Unix time
_PERIOD_AND_BINS_BY_UNIT = {"hour": (DAY_MS, 24), "weekday": (7 * DAY_MS, 7)}
_GAMMA_STATISTICS_COLUMNS = ["n", "total", "total_log"]


class CurvePoint(msgspec.Struct):
    """The fraction of first responses received by `horizon_s`: `observed`, and predicted by the Gamma `mixture`."""

    horizon_s: int
    observed: float
    mixture: float


class PeriodicityCheck(msgspec.Struct):
    """Fractions of feedback by UTC hour, or by weekday from Monday: `observed`, and `expected` from launch times."""

    unit: str
    observed: list[float]
    expected: list[float]
    gap: float
    """The total variation distance between `observed` and `expected`."""
    p_value: float | None


class FitChecks(msgspec.Struct, kw_only=True):
    """The results of all goodness-of-fit checks."""

    users_tested: int
    gamma_rejected: float | None
    """The fraction of the most active users whose reaction times reject a Gamma distribution at the 5% level."""
    exponential_rejected: float | None
    dispersion: float | None
    """The variance-to-mean ratio of a brand's final counts, averaged over efforts."""
    curve: list[CurvePoint]
    rhythms: list[PeriodicityCheck]


def run_fit_checks(efforts: pl.DataFrame, feedback: pl.DataFrame, horizons_s: tuple[int, ...]) -> FitChecks:
    """Check finished `efforts`, sorted by launch time, and their `feedback`, whose `effort` column is a row index."""
    final = pl.col("final")
    skipped_count = int((efforts["final"].cum_sum(reverse=True) - efforts["final"] >= _MAX_FEEDBACK_COUNT).sum())
    efforts = efforts[skipped_count:]
    feedback = feedback.filter(pl.col("effort") >= skipped_count).with_columns(pl.col("effort") - skipped_count)
    reactions = select_first_responses(feedback, "effort").filter(pl.col("delay_ms") >= 0)
    samples, rng = _select_reaction_samples(reactions), np.random.default_rng(0)
    gamma_rejected, exponential_rejected = (
        float(np.mean([is_fit_rejected(sample, estimator, rng) for sample in samples])) if samples else None
        for estimator in (estimate_gamma, estimate_exponential)
    )
    return FitChecks(
        users_tested=len(samples),
        gamma_rejected=gamma_rejected,
        exponential_rejected=exponential_rejected,
        dispersion=efforts.select((final.var() / final.mean()).over("brand_id").fill_nan(None).mean()).item(),
        curve=_check_response_curve(reactions, len(efforts) // 2, horizons_s),
        rhythms=[_run_periodicity_check(efforts, feedback, unit) for unit in _PERIOD_AND_BINS_BY_UNIT],
    )


def _select_reaction_samples(reactions: pl.DataFrame) -> list[FloatArray]:
    """Return the latest reaction times, in seconds, of each of the most active users."""
    users = (
        reactions.filter(pl.len().over("user") >= _MIN_REACTIONS_PER_USER)
        .group_by("user")
        .agg(pl.col("delay_ms").sort_by("effort").tail(_MAX_REACTIONS_PER_USER).clip(SECOND_MS), pl.len())
        .sort("len", "user", descending=True)
    )
    return [delays_ms.to_numpy() / SECOND_MS for delays_ms in users["delay_ms"].head(_MAX_TESTED_USERS)]


def _check_response_curve(reactions: pl.DataFrame, split_index: int, horizons_s: tuple[int, ...]) -> list[CurvePoint]:
    """Fit the Gamma mixture on the efforts before `split_index`, and compare it with those from there on."""
    train, test = reactions.filter(pl.col("effort") < split_index), reactions.filter(pl.col("effort") >= split_index)
    if train.is_empty() or test.is_empty():
        return []
    mixture = compute_response_curves(*_sum_gamma_statistics(train, test["user"].sort()), horizons_s).mean(axis=0)
    delays_ms = test["delay_ms"].to_numpy()
    return [
        CurvePoint(horizon_s, float(np.mean(delays_ms <= horizon_s * SECOND_MS)), float(fraction))
        for horizon_s, fraction in zip(horizons_s[:-1], mixture, strict=False)
    ]


def _sum_gamma_statistics(reactions: pl.DataFrame, users: pl.Series) -> tuple[GammaStatistics, GammaStatistics]:
    """Return the sufficient statistics of `reactions` for each of `users`, and for the whole population."""
    statistics = pl.DataFrame(
        compute_gamma_statistics(reactions["delay_ms"].to_numpy()), _GAMMA_STATISTICS_COLUMNS, orient="row"
    )
    totals_by_user = statistics.with_columns(reactions["user"]).group_by("user").sum()
    requested = users.to_frame("user").join(totals_by_user, on="user", how="left", maintain_order="left")
    return requested.select(_GAMMA_STATISTICS_COLUMNS).fill_null(0).to_numpy(), statistics.sum().to_numpy()[0]


def _run_periodicity_check(efforts: pl.DataFrame, feedback: pl.DataFrame, unit: str) -> PeriodicityCheck:
    observed, expected, p_value = check_periodicity(
        efforts["ts"].to_numpy() - _FIRST_MONDAY_MS,
        feedback["effort"].cast(pl.Int64).to_numpy(),
        feedback["delay_ms"].clip(0).to_numpy(),
        *_PERIOD_AND_BINS_BY_UNIT[unit],
    )
    total_variation = float(np.abs(observed - expected).sum() / 2)
    return PeriodicityCheck(unit, observed.tolist(), expected.tolist(), total_variation, p_value)
