"""The ranker, bots, wrong dates, and the summary of a fit. Run with `-s` to print the figures of docs/audiences.md."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from ripplecast.core.time import DAY_MS
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.audiences.activity import load_activity
from ripplecast.streams.networks.audiences.scorer import AudienceScorer
from ripplecast.streams.networks.fit.job import fit_network_utility
from ripplecast.streams.networks.id_maps import NO_ID_MAPS
from ripplecast.streams.networks.queries import get_user_clicks
from ripplecast.streams.synthetic.networks import generate_networks
from support.network_logs import (
    PERIOD_BOUNDARIES_MS,
    PERIODS,
    fit_and_store_model,
    generate_random_log,
    open_processed_shards,
    read_parquet_log,
)
from support.network_reference import ReferenceModel

SETTINGS = create_settings()


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    directory = tmp_path_factory.mktemp("log")
    generate_networks(directory, users=2000, categories=12, networks=2, seed=1, format="parquet")
    return read_parquet_log(directory)


@pytest.fixture(scope="module")
def fitted(log):
    with open_processed_shards(*log) as reader:
        yield fit_and_store_model(reader, SETTINGS), AudienceScorer(reader, SETTINGS)


def test_scores_are_calibrated_on_the_unseen_next_period(log):
    visits, clicks = log
    is_past = pl.col("ts") < visits["ts"].min() // DAY_MS * DAY_MS + 120 * DAY_MS
    with open_processed_shards(visits.filter(is_past), clicks.filter(is_past)) as reader:
        fit_and_store_model(reader, create_settings(period_days="30,30,30,30"))
        audience = AudienceScorer(reader, SETTINGS).rank_audience(None, 2000)
    outcomes = audience.join(
        clicks.filter(~is_past).group_by("user_id", "category").len(), ["user_id", "category"], "left"
    )
    deciles = outcomes.group_by(decile=(pl.col("score").rank("ordinal") - 1) * 10 // pl.len())
    ratios = deciles.agg(ratio=pl.col("score").sum() / pl.col("len").sum()).sort("decile")["ratio"]
    print("predicted / actual:", ratios.round(2).to_list())
    assert ratios.is_between(1 / 1.5, 1.5).all()


def test_backtest_beats_baselines_and_counts_the_real_clicks(log, fitted):
    backtest, clicks = fitted[0].backtest, log[1]
    methods = backtest.populations["all"].methods
    precisions = [methods[name].average_precision for name in ("ranker", "past clickers", "random")]
    assert precisions == sorted(precisions, reverse=True)
    assert methods["ranker"].reach[-1] == pytest.approx(1)
    held_out = clicks.filter(pl.col("ts") >= np.datetime64(backtest.since[:-1], "ms").astype(int))
    assert sum(row.actual for row in backtest.calibration) == held_out.height
    assert backtest.populations["all"].clickers == held_out.n_unique(["user_id", "category"])
    assert all(1 / 1.5 < row.predicted / row.actual < 1.5 for row in backtest.calibration)


def test_streamed_top_lists_equal_those_of_all_scores(fitted, monkeypatch):
    scorer = fitted[1]
    everyone = scorer.rank_audience(None, 2000)
    monkeypatch.setattr("ripplecast.streams.networks.audiences.scorer._MIN_PRUNE_COUNT", 0)
    monkeypatch.setattr("ripplecast.models.networks.ranking.features._PAIR_BATCH_SIZE", 1200)
    columns = ["category", "rank", "user_id"]
    assert scorer.rank_audience(None, 5)[columns].equals(everyone.filter(pl.col("rank") <= 5)[columns])
    expected = everyone.filter(category="Sports/Golf")
    scores = scorer.score_users(expected["user_id"].to_list(), ["Sports/Golf"]).users["score"].list.first()
    assert scores.to_list() == pytest.approx(expected["score"].to_list(), rel=1e-3)


def test_summary_lines_agree_with_verdicts(fitted):
    overall, fits = fitted[0].overall, {fit.category: fit.networks for fit in fitted[0].categories}
    assert overall.most_networked
    assert overall.least_networked
    assert not set(overall.most_networked) & set(overall.least_networked)
    assert all(any(gain.verdict == "helps" for gain in fits[name].values()) for name in overall.most_networked)
    contrast = overall.contrast
    for network, names in zip(contrast.networks, (contrast.favour_first, contrast.favour_second), strict=True):
        assert all(fits[name][network].verdict == "helps" for name in names)


def test_twin_of_a_useful_network_is_redundant(log):
    visits, clicks = log
    social = visits.filter(network="social.example")
    with open_processed_shards(pl.concat([social, social.with_columns(network=pl.lit("twin"))]), clicks) as reader:
        fits = fit_network_utility(reader, SETTINGS).categories
    helped = [fit for fit in fits if fit.networks["social.example"].verdict == "helps"]
    assert helped
    assert all(fit.networks["twin"].redundant and not fit.networks["social.example"].redundant for fit in helped)


@pytest.mark.parametrize(
    ("stream", "bot_count", "event_count", "span_days", "category_count"),
    [("clicks", 20, 500, 90, 12), ("clicks", 20, 400, 90, 1), ("clicks", 1, 200, 0.04, 12), ("visits", 3, 5000, 2, 12)],
)
def test_bots_are_flagged_and_nobody_else(log, stream, bot_count, event_count, span_days, category_count):
    events, generator = dict(zip(("visits", "clicks"), log, strict=True)), np.random.default_rng(0)
    row_count, categories = bot_count * event_count, log[1]["category"].unique().sort().head(category_count)
    bot_events = pl.DataFrame(
        {
            "user_id": [f"bot{index % bot_count}" for index in range(row_count)],
            "ts": log[1]["ts"].max() - generator.integers(int(span_days * DAY_MS), size=row_count),
            "category": categories.sample(row_count, with_replacement=True, seed=0),
            "network": "social.example",
            "page": [f"p{index}" for index in range(row_count)],
        }
    )
    events[stream] = pl.concat([events[stream], bot_events], how="diagonal")
    with open_processed_shards(*events.values()) as reader:
        bots = load_activity(reader, SETTINGS, NO_ID_MAPS).bots
        assert bots.statistics[stream].tolist() == [event_count] * bot_count
        overruled = load_activity(reader, create_settings(detect_bots=False, bots="u1,nobody"), NO_ID_MAPS).bots
        assert overruled.reasons == ["listed"]


def test_fit_with_a_bot_equals_the_fit_without_it():
    visits, clicks = generate_random_log(1)
    bot_visits, bot_clicks = ([event | {"user_id": "bot"} for event in events * 3] for events in (visits, clicks))
    with (
        open_processed_shards(visits, clicks) as clean,
        open_processed_shards(visits + bot_visits, clicks + bot_clicks) as reader,
    ):
        expected, actual = fit_network_utility(clean, SETTINGS), fit_network_utility(reader, SETTINGS)
    assert (expected.bots.users, actual.bots.users) == (0, 1)
    assert (actual.categories, actual.ranker) == (expected.categories, expected.ranker)


@pytest.mark.parametrize("years", [-20, -1, 1])
@pytest.mark.parametrize("stream", ["visits", "clicks"])
def test_one_wrong_year_changes_nothing(stream, years):
    events = dict(zip(("visits", "clicks"), generate_random_log(2), strict=True))
    results = []
    for extra in ([], [events[stream][0] | {"user_id": "late", "ts": events[stream][0]["ts"] + years * 365 * DAY_MS}]):
        with open_processed_shards(*(events | {stream: events[stream] + extra}).values()) as reader:
            utility = fit_and_store_model(reader, SETTINGS)
            audience = AudienceScorer(reader, SETTINGS).rank_audience("x", 5)
            results.append((utility.categories, audience.rows(), get_user_clicks(reader, SETTINGS, "u1")))
    assert results[0] == results[1]
    assert any(f"Left out 1 of the {stream}" in note for note in utility.notes)


@pytest.mark.parametrize("click_count", [1, 5, 400])
def test_log_too_thin_for_the_mixture_gets_an_audience(click_count):
    visits, clicks = generate_random_log(3)
    clicks = [click | {"category": "x"} for click in clicks[:click_count]]
    with open_processed_shards([visit | {"page": "home"} for visit in visits], clicks) as reader:
        utility = fit_and_store_model(reader, create_settings(page_cap=2))
        audience = AudienceScorer(reader, SETTINGS).rank_audience("x", 100)
    assert not utility.categories
    assert any("The page cap has emptied" in note for note in utility.notes)
    assert audience.height == 40
    assert audience["user_id"][0] in {click["user_id"] for click in clicks}
    assert (audience["score"] > 0).all()


def test_untrained_ranker_is_scaled_to_the_last_period(log):
    with open_processed_shards(*log) as reader:
        utility = fit_and_store_model(reader, create_settings(train_ranker=False))
        audience = AudienceScorer(reader, SETTINGS).rank_audience(None, 2000)
    assert (utility.backtest, utility.ranker.parameters.is_trained) == (None, False)
    assert audience["score"].sum() == pytest.approx(utility.checks.periods[3].rows, rel=0.01)


@pytest.mark.parametrize("steps", [2, "stationary"])
def test_restart_probability_matches_reference(steps, monkeypatch):
    monkeypatch.setattr("support.network_reference.RESTART_PROBABILITY", 0.05)
    visits, clicks = generate_random_log(5)
    graph, history, train, _ = pairwise(PERIOD_BOUNDARIES_MS)
    reference = ReferenceModel(visits, clicks, graph, is_paper=True, steps=steps)
    settings = create_settings(periods=PERIODS, method="paper", steps=steps, restart_probability=0.05)
    with open_processed_shards(visits, clicks) as reader:
        fits = fit_network_utility(reader, settings).categories
    assert any(any(fit.weights.networks.values()) for fit in fits)
    for fit in fits:
        weights = np.array([fit.weights.population, fit.weights.own, *fit.weights.networks.values()])
        assert fit.train_error == pytest.approx(
            reference.compute_errors(history, train, fit.category, weights), rel=1e-4
        )


def test_epsilon_sets_the_step_of_the_weights():
    with open_processed_shards(*generate_random_log(4)) as reader:
        fits = fit_network_utility(reader, create_settings(periods=PERIODS, method="paper", epsilon=0.25)).categories
    weights = {weight for fit in fits for weight in (fit.weights.own, *fit.weights.networks.values())}
    assert {0} < weights <= {0, 0.25, 0.5, 0.75, 1}
