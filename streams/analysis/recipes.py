"""The recipe for a top effort: Equation 3.1 of Xie et al. (SDM 2013), over feature levels and phrases."""

from itertools import combinations

import msgspec
import numpy as np
import polars as pl
from scipy import special

from ...core.arrays import FloatArray, IndexArray
from ...models.analysis.effects import CategoricalFeature, find_best_levels, fit_effects
from ...models.text.word_lists import WordLists
from .labels import BINARY_FEATURES, FEATURES, extract_text_flags, get_levels

MIN_OCCURRENCES = 5
"""The number of efforts that a level or a phrase needs in order to be advised."""
MAX_CANDIDATE_PHRASES = 8
_MAX_RECIPE_PHRASES = 3
_EXCLUDED_PRIOR = 1e-300


class Recipe(msgspec.Struct):
    """A level for each feature and the `phrases` to use, with their combined `lift` over the average effort."""

    levels: dict[str, str]
    lift: float
    chance_of_top: float
    """The probability of being in the brand's top decile."""
    phrases: list[str] = []


class RecipeSolver:
    """Fits features and phrases jointly, so that a phrase and a word list that holds it do not both get its lift."""

    def __init__(
        self,
        efforts: pl.DataFrame,
        outcomes: FloatArray,
        strata: IndexArray,
        features: list[CategoricalFeature],
        phrases: dict[str, IndexArray],
        word_lists: WordLists,
    ) -> None:
        """Regress `outcomes` within `strata` on `features`, the `FEATURES` of `efforts`, and on `phrases`.

        `phrases` has the 0/1 occurrence in each effort of at most `MAX_CANDIDATE_PHRASES` phrases.
        """
        self._level_names, self._phrases = [get_levels(efforts[name]) for name in FEATURES], list(phrases)
        features = [*features, *(CategoricalFeature(codes, 2, has_reference_level=True) for codes in phrases.values())]
        estimates = fit_effects(outcomes, strata, features)
        effects = [
            effects - effects[feature.codes].mean()
            for effects, feature in zip(estimates.effects, features, strict=True)
        ]
        self.effects = effects[: len(FEATURES)]
        """By feature and level, relative to the average effort."""
        self._noise_std = estimates.residuals.std() + 1e-9
        self._phrase_flags = (
            extract_text_flags(pl.Series(self._phrases, dtype=pl.String), word_lists) if phrases else None
        )
        # δ would never choose a phrase over its absence, as each is rare. So the levels of one more feature are the
        # sets of as many phrases as past efforts have combined.
        phrase_counts = np.sort(sum(phrases.values(), np.zeros(len(outcomes), np.intp)))
        set_size = min(int(phrase_counts[-MIN_OCCURRENCES]), _MAX_RECIPE_PHRASES)
        self._phrase_sets = list(combinations(range(len(phrases)), set_size))
        phrase_effects, frequencies = effects[len(FEATURES) :], [codes.mean() for codes in phrases.values()]
        self._set_effects = np.array(
            [
                sum(effect[int(index in indices)] for index, effect in enumerate(phrase_effects))
                for indices in self._phrase_sets
            ],
            float,
        )
        self._set_priors = np.array([np.prod([frequencies[i] for i in indices]) for indices in self._phrase_sets])

    def solve(self, priors: list[FloatArray], top_threshold: float) -> Recipe:
        """Maximise P(outcome ≥ `top_threshold`) · δ, where δ is `priors` by feature and level. 0 excludes a level."""
        priors = [np.maximum(prior, _EXCLUDED_PRIOR) for prior in priors]

        def find_levels(set_effects: FloatArray, set_priors: FloatArray) -> list[int]:
            return find_best_levels(
                [*self.effects, set_effects],
                [*priors, set_priors],
                lambda totals: special.log_ndtr((totals - top_threshold) / self._noise_std),
            )

        *levels, set_index = find_levels(self._set_effects, self._set_priors)
        phrase_indices, set_effect = list(self._phrase_sets[set_index]), self._set_effects[set_index]
        if self._phrase_flags is not None and phrase_indices:  # "giveaway" cannot go with no characteristic word
            for name in BINARY_FEATURES:
                if self._phrase_flags[name][phrase_indices].any():
                    priors[FEATURES.index(name)] = np.array([_EXCLUDED_PRIOR, 1])
            *levels, _ = find_levels(np.array([set_effect]), np.ones(1))
        total_effect = set_effect + sum(effects[level] for effects, level in zip(self.effects, levels, strict=True))
        return Recipe(
            levels={name: names[level] for name, names, level in zip(FEATURES, self._level_names, levels, strict=True)},
            lift=float(np.exp(total_effect)),
            chance_of_top=float(special.ndtr((total_effect - top_threshold) / self._noise_std)),
            phrases=[self._phrases[index] for index in phrase_indices],
        )
