"""Tokenization, text features and sentiment."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from ripplecast.models.text.features import TEXT_FLAGS, extract_text_features
from ripplecast.models.text.sentiment import classify_sentiment, compute_valence
from ripplecast.models.text.tokens import extract_phrases, tokenize
from ripplecast.models.text.word_lists import WordLists
from support.real_logs import require_real_log


def make_series(*texts):
    return pl.Series(texts, dtype=pl.String)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t MISS it: https://a.example/x?y=1 :)", ["don't", "miss", "it", ":)"]),
        ("Zażółć ΚΑΛΗ Привет", ["zażółć", "καλη", "привет"]),
        ("नमस्ते दुनिया। مرحبا، بك", ["नमस्ते", "दुनिया", "مرحبا", "بك"]),
        ("삼성 새 폰", ["삼성", "새", "폰"]),
        ("新iPhone好❤️👍🏽", ["新", "iphone", "好", "❤", "👍"]),
        ("ｺｰﾋｰを ＳＡＬＥ 𝐛𝐨𝐥𝐝", ["コーヒー", "を", "sale", "bold"]),
        ("ราคาดี", ["รา", "คา", "ดี"]),
    ],
)
def test_tokenize_supports_multiple_scripts(text, expected):
    assert tokenize(make_series(text))["token"].to_list() == expected


def test_phrases_do_not_span_punctuation_or_texts():
    phrases = extract_phrases(make_series("go go go, now", None, "新品上市"))
    assert set(phrases.filter(row=0)["phrase"]) == {"go", "go go", "go go go", "now"}
    assert set(phrases.filter(row=2, words=3)["phrase"]) == {"新品上", "品上市"}
    assert not phrases.select("row", "phrase").is_duplicated().any()


@pytest.mark.parametrize(
    ("text", "expected_flags"),
    [
        ("Like and share to enter!", {"asks_like", "asks_share"}),
        ("It looks like our market share grew", set()),
        ("Which one? Tell us below", {"question", "asks_comment"}),
        ("see https://a.example/?share=1", set()),
        ("请转发", {"asks_share"}),
        ("x" * 140, set()),
        ("x" * 141, {"long_text"}),
        (None, set()),
    ],
)
def test_text_flags_detect_requests_questions_and_length(text, expected_flags):
    row = extract_text_features(make_series(text)).row(0, named=True)
    assert {flag for flag in TEXT_FLAGS if row[flag]} == expected_flags


def test_characteristic_terms_match_whole_words_and_extend_the_built_in_list():
    texts = make_series("Free sale, 20% off", "wholesale winter", "promocja (c++) 促销中")
    assert extract_text_features(texts)["characteristic"].to_list() == [3, 0, 0]
    word_lists = WordLists(characteristic=("Promocja", "c++", "促销"))
    assert extract_text_features(texts, word_lists)["characteristic"].to_list() == [3, 0, 3]


@pytest.mark.parametrize(
    ("text", "sign"),
    [("great", 1), ("not great", -1), ("isn’t bad", 1), ("nice, but awful", -1), ("a table", 0), ("🔥", 1), ("👎", -1)],
)
def test_sentiment_handles_negation_contrast_and_emoji(text, sign):
    assert classify_sentiment(make_series(text)).tolist() == [sign]


def test_custom_terms_override_lexicon_in_any_script():
    word_lists = WordLists(positive=("świetny", "喜欢=3", "sick"), negative=("do bani=1",))
    positive, negative = compute_valence(
        make_series("Świetny!", "我喜欢它", "sick", "to do bani", "do banitów"), word_lists
    )
    assert (positive - negative).tolist() == [2, 3, 2, -1, 0]


VOCABULARY = ["good", "bad", "hate", "love", "not", "no", "very", "slightly", "isn't", "the", "cat", ":)"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.none() | st.text() | st.lists(st.sampled_from([*VOCABULARY, "but"])).map(" ".join), max_size=5))
def test_features_are_independent_of_other_texts(texts):
    batch_features = extract_text_features(make_series(*texts))
    assert batch_features.rows() == [extract_text_features(make_series(text)).row(0) for text in texts]


def classify_with_vader(texts):
    vader = SentimentIntensityAnalyzer()
    compound = np.array([vader.polarity_scores(text)["compound"] for text in texts])
    return np.sign(compound) * (np.abs(compound) >= 0.05)


def test_negation_and_degree_modifiers_match_vader():
    rng = np.random.default_rng(0)
    texts = make_series(*(" ".join(rng.choice(VOCABULARY, rng.integers(1, 7))) for _ in range(2000)))
    assert np.mean(classify_sentiment(texts) == classify_with_vader(texts)) > 0.98


def test_sentiment_matches_vader_on_real_titles():
    texts = pl.read_parquet(require_real_log("reddit-college") / "efforts.parquet")["text"].drop_nulls()
    assert np.mean(classify_sentiment(texts) == classify_with_vader(texts)) > 0.97
