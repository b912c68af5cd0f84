"""Vectorized sentiment analysis with the VADER lexicon (Hutto and Gilbert, ICWSM 2014).

VADER's rules for negation, degree modifiers and the contrastive "but" are applied to arrays. Its rules for
capitalization and exclamation marks, which seldom change the sign of a score, are omitted.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from vaderSentiment.vaderSentiment import BOOSTER_DICT, N_SCALAR, NEGATE, SentimentIntensityAnalyzer

from ...core.arrays import BoolArray, FloatArray, IndexArray
from .tokens import SPACED_LETTER_PATTERN, TOKEN_PATTERN, normalize_texts, tokenize
from .word_lists import DEFAULT_WORD_LISTS, WordLists

_NEUTRAL_THRESHOLD = 0.194  # VADER's threshold of 0.05, before its normalization to [-1, 1].
_MAX_MODIFIER_DISTANCE = 3  # In tokens, from a negation or a degree modifier to the token that it modifies.
# VADER scores an emoji by its Unicode name, which makes "fire" negative, and thumbs and hearts neutral.
_EMOJI_VALENCES = {
    **dict.fromkeys("❤♥💕💖💗💓💞💘💙💚💛💜🧡🤍😍🥰😘🤩", 3.0),
    **dict.fromkeys("👍👏🙌💪🔥💯👌🥳🎉🤣😂😀😃😄😁😊", 2.0),
    **dict.fromkeys("👎🤮🤢💩🙄😒😡🤬🖕💔", -2.2),
    **dict.fromkeys("💀🙈🙊🙉", 0.0),
}


class Valence(NamedTuple):
    """For each text, the summed valence of its positive and of its negative tokens. Both are non-negative."""

    positive: FloatArray
    negative: FloatArray


@dataclass(frozen=True)
class _Lexicon:
    """Word properties by code: a word's index in the sorted `hashes`, or `len(hashes)` for an unknown word."""

    token_pattern: str
    hashes: NDArray[np.uint64]
    hash_filter: BoolArray
    """Whether any word's hash has these low 16 bits."""
    valences: FloatArray
    degree_modifiers: FloatArray
    is_negation: BoolArray
    no_code: int
    but_code: int


def classify_sentiment(texts: pl.Series, word_lists: WordLists = DEFAULT_WORD_LISTS) -> NDArray[np.int8]:
    """Label each of `texts` 1 (positive), -1 (negative) or 0 (neutral or null). `word_lists` overrides the lexicon."""
    return classify_valence(compute_valence(texts, word_lists))


def classify_valence(valence: Valence) -> NDArray[np.int8]:
    """Return the labels of `classify_sentiment` for texts with `valence`."""
    net_valence = valence.positive - valence.negative
    return (np.sign(net_valence) * (np.abs(net_valence) >= _NEUTRAL_THRESHOLD)).astype(np.int8)


def compute_valence(texts: pl.Series, word_lists: WordLists = DEFAULT_WORD_LISTS) -> Valence:
    """Sum the positive and the negative token scores of each of `texts`. `word_lists` overrides the lexicon."""
    if texts.null_count() == len(texts):
        return Valence(np.zeros(len(texts)), np.zeros(len(texts)))
    lexicon = _build_lexicon(word_lists)
    rows, codes = _encode_tokens(texts, lexicon)
    scored_tokens = np.flatnonzero(lexicon.valences[codes])
    scores = _score_tokens(scored_tokens, rows, codes, lexicon)
    scores *= _compute_contrast_weights(scored_tokens, rows, codes == lexicon.but_code, len(texts))
    sums = [np.bincount(rows[scored_tokens], np.maximum(signed, 0), len(texts)) for signed in (scores, -scores)]
    return Valence(*np.array(sums, float))


def _encode_tokens(texts: pl.Series, lexicon: _Lexicon) -> tuple[IndexArray, IndexArray]:
    """Return the row index and the lexicon code of every token, with an unknown token as padding after each text."""
    tokens = normalize_texts(texts).str.extract_all(lexicon.token_pattern)
    token_counts = tokens.list.len().to_numpy()
    hashes = tokens.explode(empty_as_null=False).hash().to_numpy()
    unknown_code = len(lexicon.hashes)
    codes = np.full(len(hashes), unknown_code)
    candidates = np.flatnonzero(lexicon.hash_filter[hashes.astype(np.uint16)])  # Most tokens skip the binary search.
    indices = lexicon.hashes.searchsorted(hashes[candidates])
    codes[candidates] = np.where(lexicon.hashes.take(indices, mode="clip") == hashes[candidates], indices, unknown_code)
    rows = np.repeat(np.arange(len(texts)), token_counts + 1)
    return rows, np.insert(codes, token_counts.cumsum(dtype=np.intp), unknown_code)


def _score_tokens(scored_tokens: IndexArray, rows: IndexArray, codes: IndexArray, lexicon: _Lexicon) -> FloatArray:
    """Return the valence of each of `scored_tokens`, adjusted for preceding degree modifiers and negations."""
    scores = lexicon.valences[codes[scored_tokens]]
    # Directly before another scored token, "no" is a negation and has no valence of its own.
    scores[(codes[scored_tokens] == lexicon.no_code) & (lexicon.valences[codes[scored_tokens + 1]] != 0)] = 0
    for distance in range(1, _MAX_MODIFIER_DISTANCE + 1):
        preceding_tokens = scored_tokens - distance
        preceding_codes = codes.take(preceding_tokens, mode="clip")
        in_same_text = (preceding_tokens >= 0) & (rows.take(preceding_tokens, mode="clip") == rows[scored_tokens])
        scores += np.sign(scores) * lexicon.degree_modifiers[preceding_codes] * in_same_text * (1.05 - 0.05 * distance)
        follows_no = (preceding_codes == lexicon.no_code) & (distance < _MAX_MODIFIER_DISTANCE)
        scores[in_same_text & (lexicon.is_negation[preceding_codes] | follows_no)] *= N_SCALAR
    return scores


def _compute_contrast_weights(
    scored_tokens: IndexArray, rows: IndexArray, is_but: BoolArray, text_count: int
) -> FloatArray:
    """Weight each of `scored_tokens` 0.5 before its text's first "but", 1.5 after it, and 1 if there is none."""
    first_but_by_text = np.full(text_count, len(rows))
    np.minimum.at(first_but_by_text, rows[is_but], np.flatnonzero(is_but))
    first_but = first_but_by_text[rows[scored_tokens]]
    return np.where(first_but == len(rows), 1.0, np.where(scored_tokens < first_but, 0.5, 1.5))


@cache
def _build_lexicon(word_lists: WordLists) -> _Lexicon:
    vader = SentimentIntensityAnalyzer()
    emoji_valences = {
        emoji: sum(vader.lexicon.get(word, 0.0) for word in name.split())
        for emoji, name in vader.emojis.items()
        if len(emoji) == 1
    }
    entries = word_lists.parse_valences()
    custom_terms = normalize_texts(pl.Series(list(entries), dtype=pl.String))
    custom_valences = dict(zip(custom_terms, entries.values(), strict=True))
    valences = vader.lexicon | emoji_valences | _EMOJI_VALENCES | dict.fromkeys(BOOSTER_DICT, 0.0) | custom_valences
    vocabulary = pl.DataFrame({"word": list({*valences, *NEGATE, "but"})}).with_columns(hash=pl.col("word").hash())
    words, hashes = vocabulary.sort("hash")["word"].to_list(), vocabulary["hash"].sort().to_numpy()
    return _Lexicon(
        token_pattern="|".join([*_build_phrase_patterns(list(custom_valences)), TOKEN_PATTERN]),
        hashes=hashes,
        hash_filter=np.bincount(hashes.astype(np.uint16), minlength=2**16) > 0,
        valences=np.array([*(valences.get(word, 0.0) for word in words), 0.0]),
        degree_modifiers=np.array([*(BOOSTER_DICT.get(word, 0.0) for word in words), 0.0]),
        is_negation=np.append(np.isin(words, NEGATE), False),
        no_code=words.index("no"),
        but_code=words.index("but"),
    )


def _build_phrase_patterns(terms: list[str]) -> list[str]:
    """Return a pattern for each of `terms` that `tokenize` would split, longest first, to match it as one token."""
    sorted_terms = pl.Series(sorted(terms, key=len, reverse=True), dtype=pl.String)
    phrases = sorted_terms.filter(~sorted_terms.is_in(tokenize(sorted_terms)["token"].implode()))
    end_flags = phrases.str.contains(f"{SPACED_LETTER_PATTERN}$")
    return [pl.escape_regex(phrase) + r"\b" * ends_word for phrase, ends_word in zip(phrases, end_flags, strict=True)]
