"""User-defined terms for sentiment analysis and text features."""

import re
from dataclasses import dataclass

_DEFAULT_MAGNITUDE = 2.0
_ENTRY_PATTERN = re.compile(r"(.+?)(?:=-?(\d+(?:\.\d+)?))?", re.DOTALL)


@dataclass(frozen=True)
class WordLists:
    """Custom terms, each a word or a phrase.

    An entry of `positive` or `negative` may end with a magnitude, as in `word=3`. VADER's magnitudes are at most 4.
    """

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    characteristic: tuple[str, ...] = ()

    def parse_valences(self) -> dict[str, float]:
        """Return the signed valence of each term in `positive` and `negative`."""
        return {
            match[1].strip(): sign * float(match[2] or _DEFAULT_MAGNITUDE)
            for sign, entries in ((1, self.positive), (-1, self.negative))
            for entry in entries
            if (match := _ENTRY_PATTERN.fullmatch(entry.strip()))
        }


DEFAULT_WORD_LISTS = WordLists()
