"""Removes event values from dead letters: from a reason always, and from a whole dead letter of an erased user."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

import msgspec

from ...core.ids import hash_name
from .dead_letters import DeadLetter
from .limits import MAX_ID_BYTES

# A reason quotes a value with `repr`, which uses double quotes only around text that contains a single quote.
_QUOTED_VALUE = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\']|\\.)*'(?:[^"\\]|\\.)*")"""
_FIELD_VALUE_PATTERN = re.compile(rf"^(\S+) {_QUOTED_VALUE}")
_VALUE_PATTERN = re.compile(_QUOTED_VALUE)
_PARSER_DETAIL_PATTERN = re.compile(r"^(the (?:event|message) [^:]*): .*", re.DOTALL)

_BINARY_PATTERN = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_JSON_STRING_PATTERN = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_WORD_PATTERN = re.compile(r"""[^\s"',;=&?#/|{}\[\]()<>\\]+""")
_CELL_SEPARATORS = ",;\t|"
_MAX_EMBEDDING_DEPTH = 3


@lru_cache(4096)
def classify_reason(reason: str) -> str:
    """Return `reason` without the values that it quotes and without a parser's detail, which may quote the event."""
    reason = _PARSER_DETAIL_PATTERN.sub(r"\1", reason)
    return _VALUE_PATTERN.sub("…", _FIELD_VALUE_PATTERN.sub(r"\1", reason))


def redact_dead_letter(dead_letter: DeadLetter, erased_users: Collection[int]) -> DeadLetter:
    """Return `dead_letter`, or a copy with only its position and class of reason if it may name one of `erased_users`.

    A rejected event need not parse, and only hashes of the erased ids are stored. So every string, cell and word of
    the event is hashed. A binary event cannot be split in that way, and is redacted whenever a user has been erased.
    """
    if not erased_users or not (text := dead_letter.content.decode(errors="replace")):
        return dead_letter
    if not _BINARY_PATTERN.search(text):
        candidates = (candidate for candidate in set(_iter_candidate_ids(text)) if len(candidate) <= 2 * MAX_ID_BYTES)
        if not any(hash_name(candidate) in erased_users for candidate in candidates):
            return dead_letter
    reason = classify_reason(dead_letter.reason)
    return msgspec.structs.replace(
        dead_letter, reason=reason, original=None, original_base64=None, truncated=False, redacted=True
    )


def _iter_candidate_ids(text: str, depth: int = 0) -> Iterator[str]:
    for separator in _CELL_SEPARATORS:
        yield from (cell.strip().strip('"').replace('""', '"') for cell in text.split(separator))
    for word in _WORD_PATTERN.findall(text):
        yield from (word, unquote(word), word.removeprefix(":").removesuffix(".0"))
    for literal in _JSON_STRING_PATTERN.findall(text):
        value = literal.strip('"')
        if "\\" in value:
            with suppress(msgspec.DecodeError):
                value = msgspec.json.decode(literal)
                if depth < _MAX_EMBEDDING_DEPTH and '"' in value:  # JSON inside a string
                    yield from _iter_candidate_ids(value, depth + 1)
        yield value
