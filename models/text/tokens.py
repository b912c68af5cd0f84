"""Tokenization and n-gram extraction for a column of texts in any script."""

import polars as pl

# Polars compiles a pattern on every call, which takes milliseconds with Unicode properties, so these use code ranges.
_THAI_LAO = r"\u0E00-\u0EFF"
_KATAKANA = r"\u30A1-\u30FA\u30FC"
# These scripts have no spaces between words, so each character with its combining marks is one token.
_UNSPACED = rf"{_THAI_LAO}\u1000-\u1049\u1780-\u17D3\u3041-\u3096\u3400-\u9FFF\x{{20000}}-\x{{3FFFF}}"
_COMBINING_MARKS = r"\u0E30-\u0E3A\u0E47-\u0E4E\u0EB0-\u0EBC\u0EC8-\u0ECD\u102B-\u103E\u17B6-\u17D3"
_EMOJI = r"\u2600-\u27BF\u2B50\x{1F300}-\x{1F3FA}\x{1F400}-\x{1FAFF}"
_PUNCTUATION = r"[.,!?:;()\n।؟،。、]"
_EMOTICON = r"</?3|[:;=]['-]?(?:[()/*]|[dp](?-u:\b))"
_SEPARATOR = "."

LINK_PATTERN = r"(?:https?://|www\.)[!-~]+"
SPACED_LETTER_PATTERN = r"[0-9a-z\u00DF-\u0DFF\u10A0-\u177F\u1E00-\u1FFF\uA000-\uD7FF--÷।؟،؛]"
TOKEN_PATTERN = "|".join(
    [
        LINK_PATTERN,
        _EMOTICON,
        rf"{SPACED_LETTER_PATTERN}+(?:'[a-z]+)?",
        rf"[{_KATAKANA}]+",
        rf"[เ-ไ]?[{_UNSPACED}][{_COMBINING_MARKS}]*",
        rf"[{_EMOJI}]",
    ]
)

_TEXT = pl.col("text")
# ASCII texts become null here and skip Unicode normalization, which would not change them.
_NON_ASCII_TEXT = pl.when(_TEXT.str.len_bytes() != _TEXT.str.len_chars()).then(_TEXT)
_NORMALIZED_TEXT = pl.coalesce(
    _NON_ASCII_TEXT.str.normalize("NFKC").str.replace_all("’", "'", literal=True), _TEXT, pl.lit("")
).str.to_lowercase()


def normalize_texts(texts: pl.Series) -> pl.Series:
    """Return `texts` in lower case and NFKC form, with ASCII apostrophes. A null becomes an empty string.

    NFKC maps full-width and mathematical bold letters to their ordinary forms.
    """
    return texts.cast(pl.String).to_frame("text").select(_NORMALIZED_TEXT).to_series()


def tokenize(texts: pl.Series) -> pl.DataFrame:
    """Return each word, emoji and emoticon of `texts`, in order, as `row` (the index in `texts`) and `token`."""
    return _tokenize_with_separators(texts).filter(pl.col("token") != _SEPARATOR)


def extract_phrases(texts: pl.Series, max_word_count: int = 3) -> pl.DataFrame:
    """Return the distinct n-grams of each of `texts`, for n from 1 to `max_word_count`.

    The columns are `row` (the index in `texts`), `phrase` and `words` (n). No n-gram spans punctuation or a link.
    """
    token = pl.when(pl.col("token") != _SEPARATOR).then("token")
    is_unspaced = token.str.contains(rf"^[{_UNSPACED}{_KATAKANA}]")
    tokens = _tokenize_with_separators(texts).with_columns(
        token=token,
        # The string that appends this token to the previous one; null for the first token of a text.
        suffix=pl.when(pl.col("row") == pl.col("row").shift()).then(
            pl.when(is_unspaced & is_unspaced.shift()).then(token).otherwise(" " + token)
        ),
    )
    ngrams = [
        tokens.select(
            "row",
            phrase=pl.concat_str("token", *(pl.col("suffix").shift(-offset) for offset in range(1, word_count))),
            words=pl.lit(word_count, pl.UInt8),
        )
        for word_count in range(1, max_word_count + 1)
    ]
    return pl.concat(ngrams).drop_nulls().unique(["row", "phrase"], keep="first", maintain_order=True)


def _tokenize_with_separators(texts: pl.Series) -> pl.DataFrame:
    """Tokenize `texts`, with `_SEPARATOR` in place of each link and punctuation mark."""
    matches = normalize_texts(texts).str.extract_all(f"{TOKEN_PATTERN}|{_PUNCTUATION}")
    tokens = matches.to_frame("token").with_row_index("row").explode("token").drop_nulls()
    return tokens.with_columns(pl.col("token").str.replace(f"^(?:{LINK_PATTERN}|{_PUNCTUATION})$", _SEPARATOR))
