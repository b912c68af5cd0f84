import msgspec
import numpy as np
import polars as pl
import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.core.time import DAY_MS
from ripplecast.streams.analysis.advice import Adviser
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.history import EFFORT_SCHEMA, FEEDBACK_SCHEMA, FORECAST_SCHEMA, History

SETTINGS = create_settings()


@pytest.fixture
def history(synthetic_replay):
    return synthetic_replay.history


def replace_effort_columns(history, *columns, **named_columns):
    return msgspec.structs.replace(history, efforts=history.efforts.with_columns(*columns, **named_columns))


def test_advice_recovers_ground_truth(synthetic_replay, history):
    advice, ground_truth = Adviser(history, SETTINGS).advise(), synthetic_replay.ground_truth
    best = {choice.feature: choice for choice in advice.best}
    assert best["hour"].level == f"{ground_truth['best_hour']}:00"
    assert (best["weekday"].level, best["kind"].level) == ("Thursday", "video")
    assert "asks_like" not in best
    assert best["asks_comment"].lift == pytest.approx(ground_truth["call_lift"]["asks_comment"], rel=0.15)
    phrase_lifts = {phrase.phrase: phrase.lift for phrase in advice.phrases + advice.phrases_to_avoid}
    assert phrase_lifts == pytest.approx(ground_truth["phrase_lift"], rel=0.15)
    assert advice.recipe.levels["hour"] in ("17:00", "18:00", "19:00")  # δ favours the most frequent of these
    assert advice.recipe.chance_of_top > 0.3


def test_shuffled_texts_give_few_false_discoveries(history):
    discovery_count = 0
    for seed in range(10):
        advice = Adviser(replace_effort_columns(history, pl.col("text").shuffle(seed)), SETTINGS).advise()
        assert advice.phrases_tested > 100
        discovery_count += len(advice.phrases + advice.phrases_to_avoid)
    assert discovery_count <= 2


def test_hours_use_brand_timezone(history):
    adviser = Adviser(history, create_settings(brand_timezones="alder=Asia/Tokyo"))
    hours = [int(adviser.advise(brand).best[0].level[:2]) for brand in ("alder", "birch")]
    assert hours == pytest.approx([3, 18], abs=1)


def test_brand_growth_does_not_confound_phrase_lift(history):
    progress = (pl.col("ts") - pl.min("ts")) / (pl.max("ts") - pl.min("ts"))
    history = replace_effort_columns(
        history, progress=progress, text=pl.when(progress > 0.5).then(pl.lit("new slogan"))
    )
    feedback = history.feedback.join(
        history.efforts.select("effort_id", "progress"), on="effort_id", maintain_order="left"
    )
    keep_probabilities = 0.25 * 4 ** feedback["progress"].to_numpy()
    history.feedback = feedback.filter(np.random.default_rng(0).random(len(feedback)) < keep_probabilities)
    is_second_half = history.feedback["progress"] > 0.5
    assert is_second_half.sum() > 1.8 * (~is_second_half).sum()
    assert all(phrase.lift < 1.25 for phrase in Adviser(history, SETTINGS).advise().phrases)


def test_correlations_and_priors_are_normalized(history):
    advice = Adviser(history, SETTINGS).advise()
    assert max(phrase.correlation for phrase in advice.phrases) == 1
    kinds = {choice.level: choice for choice in advice.choices if choice.feature == "kind"}
    assert kinds["video"].correlation == 1 > 3 * kinds["link"].correlation
    assert np.sum([choice.prior for choice in kinds.values()]) == pytest.approx(1)


def test_unfinished_efforts_are_excluded(history):
    finished = history.efforts.filter(pl.col("ts") + 7 * DAY_MS <= history.clock)
    assert Adviser(history, SETTINGS).advise().efforts == len(finished)


def test_incomplete_efforts_do_not_count_towards_minimum(history):
    advice = Adviser(replace_effort_columns(history, incomplete=pl.int_range(pl.len()) >= 20), SETTINGS).advise()
    assert (advice.efforts, advice.choices) == (20, [])
    assert "needs 30 posts" in advice.notes[0]


def test_history_without_feedback_gives_empty_advice(history):
    zero_counts = history.counts.with_columns(pl.exclude("effort_id") * 0)
    advice = Adviser(msgspec.structs.replace(history, counts=zero_counts), SETTINGS).advise()
    assert (advice.best, advice.phrases, advice.recipe) == ([], [], None)


def test_unknown_brand_error_lists_known_brands(history):
    with pytest.raises(InvalidInputError, match=r"no effort has the brand_id 'acme'.*'alder'"):
        Adviser(history, SETTINGS).advise("acme")


def test_recipes_hold_the_planted_phrases(synthetic_replay, history):
    advice, lifts = Adviser(history, SETTINGS).advise(top=1), synthetic_replay.ground_truth["phrase_lift"]
    for recipe in (advice.recipe, advice.category_recipe):
        assert recipe.phrases
        assert all(lifts[phrase] > 1 for phrase in recipe.phrases)


def test_advice_leads_with_the_brands_own_best_choice_against_the_categorys_habit():
    rng = np.random.default_rng(0)
    days = np.concatenate([np.arange(140), np.arange(1400) // 70 * 7 + 5])  # day 3 is a Sunday, and day 5 a Tuesday
    efforts = pl.DataFrame({"ts": days * DAY_MS, "brand_id": ["own"] * 140 + ["rival"] * 1400})
    efforts = efforts.with_columns(effort_id=pl.int_range(pl.len()).cast(pl.String))
    finals = np.rint(50 * np.where(days % 7 == 3, 1.4, 1) * rng.lognormal(0, 0.4, len(days))).astype(int)
    counts = efforts.select("effort_id", at_0=0, at_600=finals)
    efforts = pl.concat([EFFORT_SCHEMA.to_frame(), efforts], how="diagonal").sort("ts", "effort_id")
    history = History(efforts, FEEDBACK_SCHEMA.to_frame(), FORECAST_SCHEMA.to_frame(), (600,), 200 * DAY_MS, counts)
    advice = Adviser(history, SETTINGS).advise("own")
    assert (advice.recommended[0].level, advice.recipe.levels["weekday"]) == ("Sunday", "Sunday")
    assert advice.category_recipe.levels["weekday"] == "Tuesday"
