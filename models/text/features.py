"""Features of an effort's text, from Table 1 of Xie et al., SDM 2013."""

from functools import cache

import polars as pl

from .sentiment import compute_valence
from .tokens import LINK_PATTERN, SPACED_LETTER_PATTERN, normalize_texts
from .word_lists import DEFAULT_WORD_LISTS, WordLists

MAX_SHORT_TEXT_LENGTH = 140
TEXT_FLAGS = ("asks_like", "asks_comment", "asks_share", "question", "long_text")

_WORD_BOUNDARY = r"(?-u:\b)"  # ASCII only: a Unicode word boundary is ten times slower to match.
# "Like" and "share" are common English words, so they match only after a prefix that marks an imperative.
_IMPERATIVE_PREFIX = (
    r"(?:(?:^|[.!?,:;&/\n(-])\s*[\"'“]?|\b(?:please|pls|plz|and|or|hit|click|press|tap|just|forget to) [\"'“]?)"
)
_REQUEST_PATTERNS = {
    "asks_like": (
        rf"{_IMPERATIVE_PREFIX}like[\"'”]?(?: (?:this|if|us|our|it|and|or|for|to|the post)\b| ?[&,/!]|$)"
        r"|\b(?:double[ -]tap|(?:leave|drop|give (?:us|it|this)) a (?:like|thumbs up)|upvote"
        r"|dale (?:like|me gusta)|curta|likez|polub(?:cie)?|lajkuj(?:cie)?)\b"
        r"|łapk. w górę|ставьте лайк|点赞|按赞|按讚|いいね|좋아요"
    ),
    "asks_comment": (
        rf"{_IMPERATIVE_PREFIX}comment\b"
        r"|\b(?:comment below|in the comments|(?:leave|drop) a comment|tell (?:us|me)|let (?:us|me) know|tag a friend"
        r"|comenta|comente|cuéntanos|commentez|dites-nous|kommentier[et]|s?komentuj(?:cie)?|w komentarz[a-z]+)\b"
        r"|dajcie znać|в комментариях|评论|留言|コメント|댓글"
    ),
    "asks_share": (
        rf"{_IMPERATIVE_PREFIX}(?:share|retweet|repost|rt)\b"
        r"|\b(?:spread the word|comparte|compartilhe|partagez|teilt|condividi|udostępnia?j(?:cie)?)\b"
        r"|поделитесь|репост|转发|轉發|分享|シェア|拡散|공유"
    ),
}
_DEFAULT_CHARACTERISTIC_TERMS = (
    *("sale", "promotion", "promo", "discount", "coupon", "deal", "offer", "free", "% off"),
    *("win", "giveaway", "contest", "prize", "exclusive", "limited time"),
)


def extract_text_features(texts: pl.Series, word_lists: WordLists = DEFAULT_WORD_LISTS) -> pl.DataFrame:
    """Return one row of features for each of `texts`.

    The columns are the Boolean `TEXT_FLAGS`, the `positive` and `negative` valence, and `characteristic`: the number
    of matches of `word_lists.characteristic` and of a built-in list of promotional terms.
    """
    positive, negative = compute_valence(texts, word_lists)
    text = pl.col("text")
    without_links = normalize_texts(texts).str.replace_all(LINK_PATTERN, " ")
    return without_links.to_frame("text").select(
        **{
            flag: text.str.contains(pattern.replace(r"\b", _WORD_BOUNDARY))
            for flag, pattern in _REQUEST_PATTERNS.items()
        },
        question=text.str.contains("[?¿؟]"),
        long_text=texts.fill_null("").str.len_chars() > MAX_SHORT_TEXT_LENGTH,
        positive=pl.Series(positive),
        negative=pl.Series(negative),
        characteristic=text.str.count_matches(_build_characteristic_pattern(word_lists.characteristic)),
    )


@cache
def _build_characteristic_pattern(custom_terms: tuple[str, ...]) -> str:
    """Build a pattern that matches any of `custom_terms` and the default terms, but not inside a longer word."""
    terms = normalize_texts(pl.Series([*custom_terms, *_DEFAULT_CHARACTERISTIC_TERMS]))
    start_flags, end_flags = terms.str.contains("^[0-9a-z]"), terms.str.contains(f"{SPACED_LETTER_PATTERN}$")
    return "|".join(
        _WORD_BOUNDARY * starts_word + pl.escape_regex(term) + f"(?:[^{SPACED_LETTER_PATTERN}]|$)" * ends_word
        for term, starts_word, ends_word in zip(terms, start_flags, end_flags, strict=True)
    )
