"""The report of `ripplecast advise`: the times, kinds and phrases associated with more feedback."""

from collections.abc import Iterable

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from ...core.arrays import FloatArray, IndexArray
from ...core.time import DAY_MS, format_duration
from ...models.analysis.effects import (
    CategoricalFeature,
    EffectEstimates,
    center_by_group,
    estimate_level_prior,
    fit_effects,
)
from ...models.analysis.hypothesis_tests import compute_fdr_threshold
from ...models.analysis.phrase_lift import select_phrases
from ...models.text.tokens import extract_phrases
from ..config.feedback import FeedbackSettings
from ..feedback.efforts import get_word_lists
from ..feedback.queries.history import History
from .labels import (
    BINARY_FEATURES,
    FEATURES,
    WORD_LIST_FEATURES,
    add_features,
    build_effort_filter,
    compute_outcomes,
    encode_categories,
    get_levels,
)
from .recipes import MAX_CANDIDATE_PHRASES, MIN_OCCURRENCES, Recipe, RecipeSolver

MIN_ADVICE_EFFORTS = 30
_TOP_FRACTION = 0.1
_MIN_STRATUM_DURATION_MS, _MIN_STRATUM_EFFORTS = 28 * DAY_MS, 20
_Z_95 = 1.96


class Association(msgspec.Struct, kw_only=True):
    """The estimated association of an attribute with feedback; `efforts` is the number of efforts that have it."""

    efforts: int
    lift: float
    """The multiplier on 1 + feedback. `low` and `high` are its 95% interval."""
    low: float
    high: float
    correlation: float
    """As in Xie et al.: the fraction of top efforts with the attribute, divided by the largest fraction in its list."""


class Choice(Association, kw_only=True):
    """One level of a feature. "yes" is compared with "no", and any other level with the average effort."""

    feature: str
    level: str
    clear: bool
    """The lift differs significantly from 1, at a false discovery rate of 5%."""
    prior: float
    """δ: the fraction of the category's efforts that have this level."""


class Phrase(Association, kw_only=True):
    """A phrase with a significant lift."""

    phrase: str


class Advice(msgspec.Struct, kw_only=True):
    """The associations found for `brand_id` and `category`. With too little data, only `notes` is filled in."""

    brand_id: str | None
    category: str | None
    efforts: int
    """The number of finished efforts that could be compared with others of their brand."""
    choices: list[Choice] = []
    best: list[Choice] = []
    """For each feature that has one, the level with the highest significant lift above 1."""
    recommended: list[Choice] = []
    """The same for the levels whose interval is above 1, significant or not, by descending `low`."""
    recipe: Recipe | None = None
    """The `recommended` levels, completed by Equation 3.1 of Xie et al. (SDM 2013) with δ from these efforts."""
    category_recipe: Recipe | None = None
    """The unconstrained solution of Equation 3.1 with the category's δ, as in the paper."""
    phrases: list[Phrase] = []
    phrases_to_avoid: list[Phrase] = []
    phrases_tested: int = 0
    notes: list[str] = []


class Adviser:
    """Computes the features of a history once, for advice on any number of brands and categories."""

    def __init__(self, history: History, settings: FeedbackSettings) -> None:
        """Extract the features of the efforts in `history`, using the word lists and time zones of `settings`."""
        self._history, self._word_lists = history, get_word_lists(settings)
        self._efforts = add_features(compute_outcomes(history), settings)

    def advise(self, brand_id: str | None = None, category: str | None = None, top: int = 15) -> Advice:
        """Return advice from the finished efforts of `brand_id` and `category`, with at most `top` phrases per list."""
        effort_filter = build_effort_filter(self._history, brand_id, category)
        efforts = _assign_strata(self._efforts.filter(effort_filter).drop_nulls("final"))
        advice = Advice(brand_id=brand_id, category=category, efforts=len(efforts))
        if len(efforts) < MIN_ADVICE_EFFORTS:
            lifetime = format_duration(self._history.horizons_s[-1])
            advice.notes = [
                f"Advice needs {MIN_ADVICE_EFFORTS} posts that are {lifetime} old, from brands with several such."
            ]
            return advice
        outcomes, strata = np.log1p(efforts["final"].to_numpy()), encode_categories(efforts["stratum"])
        centered_outcomes = center_by_group(outcomes, strata)
        if np.allclose(centered_outcomes, 0):
            advice.notes = ["All of a brand's posts got the same feedback, so there is nothing to compare."]
            return advice
        top_threshold = float(np.quantile(centered_outcomes, 1 - _TOP_FRACTION))
        efforts = efforts.with_columns(is_top=pl.Series(centered_outcomes >= top_threshold))

        features = [_encode_feature(efforts[name]) for name in FEATURES]
        estimates = fit_effects(outcomes, strata, features)
        category_efforts = self._efforts.filter(pl.col("category").is_in(efforts["category"].unique().implode()))
        priors = [estimate_level_prior(_encode_feature(category_efforts[name])) for name in FEATURES]
        advice.choices = _build_choices(efforts, features, estimates, priors)
        advice.best = _select_best_choices(choice for choice in advice.choices if choice.clear and choice.lift > 1)
        supported = (choice for choice in advice.choices if choice.low > 1 and choice.efforts >= MIN_OCCURRENCES)
        advice.recommended = sorted(_select_best_choices(supported), key=lambda choice: -choice.low)

        # Word-list features are not controlled for, since they would absorb the lift of the phrases that they contain.
        controls = [feature for name, feature in zip(FEATURES, features, strict=True) if name not in WORD_LIST_FEATURES]
        phrases, occurrences, advice.phrases_tested = _find_phrases(
            efforts, fit_effects(outcomes, strata, controls).residuals, strata
        )
        positive = sorted((phrase for phrase in phrases if phrase.lift > 1), key=lambda phrase: -phrase.lift)
        negative = sorted((phrase for phrase in phrases if phrase.lift < 1), key=lambda phrase: phrase.lift)
        advice.phrases = _normalize_correlations(positive[:top])
        advice.phrases_to_avoid = _normalize_correlations(negative[:top])

        candidates = {phrase.phrase: occurrences[phrase.phrase] for phrase in positive[:MAX_CANDIDATE_PHRASES]}
        solver = RecipeSolver(efforts, outcomes, strata, features, candidates, self._word_lists)
        advice.category_recipe = solver.solve(priors, top_threshold)
        own_priors = _build_constrained_priors(efforts, features, solver.effects, advice.recommended)
        advice.recipe = solver.solve(own_priors, top_threshold)
        advice.notes = ["These are associations within each brand's own posts, not proof of cause."]
        return advice


def _assign_strata(efforts: pl.DataFrame) -> pl.DataFrame:
    """Stratify by brand and approximate month, so that a brand's growth does not confound lifts. Drop singletons."""
    duration_ms = pl.col("ts").max() - pl.col("ts").min()
    period_count = pl.min_horizontal(duration_ms // _MIN_STRATUM_DURATION_MS, pl.len() // _MIN_STRATUM_EFFORTS).clip(1)
    period = (pl.int_range(pl.len()) * period_count // pl.len()).over("brand_id")
    return efforts.with_columns(stratum=pl.struct("brand_id", period=period)).filter(pl.len().over("stratum") > 1)


def _encode_feature(column: pl.Series) -> CategoricalFeature:
    return CategoricalFeature(
        codes=column.to_physical().to_numpy().astype(np.intp),
        level_count=len(get_levels(column)),
        is_cyclic=column.name == "hour",
        has_reference_level=column.name in BINARY_FEATURES,
    )


def _compute_lift_interval(effect: float, standard_error: float) -> dict[str, float]:
    z_by_field = {"lift": 0, "low": -_Z_95, "high": _Z_95}
    return {field: float(np.exp(effect + z * standard_error)) for field, z in z_by_field.items()}


def _build_choices(
    efforts: pl.DataFrame, features: list[CategoricalFeature], estimates: EffectEstimates, priors: list[FloatArray]
) -> list[Choice]:
    choices, z_scores = [], []
    for name, feature, effects, standard_errors, prior in zip(
        FEATURES, features, estimates.effects, estimates.standard_errors, priors, strict=True
    ):
        counts = np.bincount(feature.codes, minlength=feature.level_count)
        top_counts = np.bincount(feature.codes, efforts["is_top"].to_numpy(), feature.level_count)
        for level in range(1 if feature.has_reference_level else 0, feature.level_count):
            if 0 < counts[level] < len(efforts):
                z_scores.append(effects[level] / standard_errors[level] * (counts[level] >= MIN_OCCURRENCES))
                choice = Choice(
                    feature=name,
                    level=get_levels(efforts[name])[level],
                    efforts=int(counts[level]),
                    correlation=float(top_counts[level] / top_counts.max()),
                    prior=float(prior[level]),
                    clear=False,
                    **_compute_lift_interval(effects[level], standard_errors[level]),
                )
                choices.append(choice)
    threshold = compute_fdr_threshold(np.array(z_scores))
    for choice, z_score in zip(choices, z_scores, strict=True):
        choice.clear = bool(abs(z_score) >= threshold)
    return choices


def _select_best_choices(choices: Iterable[Choice]) -> list[Choice]:
    best_by_feature = {choice.feature: choice for choice in sorted(choices, key=lambda choice: choice.lift)}
    return [best_by_feature[name] for name in FEATURES if name in best_by_feature]


def _build_constrained_priors(
    efforts: pl.DataFrame, features: list[CategoricalFeature], effects: list[FloatArray], recommended: list[Choice]
) -> list[FloatArray]:
    """Return δ of `efforts`, allowing only a feature's `recommended` level, or else no level below the average."""
    recommended_levels, priors = {choice.feature: choice.level for choice in recommended}, []
    for name, feature, level_effects in zip(FEATURES, features, effects, strict=True):
        if name in recommended_levels:
            is_allowed = (get_levels(efforts[name]) == recommended_levels[name]).to_numpy()
        else:
            is_used = np.bincount(feature.codes, minlength=feature.level_count) >= MIN_OCCURRENCES
            is_allowed = is_used & (level_effects >= level_effects[is_used].max(initial=-np.inf).clip(max=0))
        # "No" is always a plausible level: a flag whose lift is barely above 1 is no reason to change the wording.
        is_free = not is_allowed.any() or (feature.has_reference_level and name not in recommended_levels)
        priors.append(estimate_level_prior(feature) * (is_allowed | is_free))
    return priors


def _find_phrases(
    efforts: pl.DataFrame, residuals: FloatArray, strata: IndexArray
) -> tuple[list[Phrase], dict[str, IndexArray], int]:
    """Return the significant phrases, their 0/1 occurrence in each effort, and the number of phrases tested.

    `correlation` is not yet normalised.
    """
    candidates = (
        extract_phrases(efforts["text"])
        .filter(pl.len().over("phrase") >= MIN_OCCURRENCES)
        .group_by("phrase", "words")
        .agg("row")
        .sort("words", "phrase", descending=[True, False])
    )
    rows, counts = candidates["row"].explode(empty_as_null=False).to_numpy(), candidates["row"].list.len().to_numpy()
    occurrences = sparse.csc_array(
        (np.ones(len(rows)), rows, np.append(0, counts).cumsum()), shape=(len(efforts), len(candidates))
    )
    is_top = efforts["is_top"].to_numpy()
    top_fractions = occurrences.T @ is_top / is_top.sum()
    selected = select_phrases(occurrences, residuals, strata)
    phrases = [
        Phrase(
            phrase=candidates["phrase"][column],
            efforts=int(counts[column]),
            correlation=float(top_fractions[column]),
            **_compute_lift_interval(effect, standard_error),
        )
        for column, effect, standard_error in selected
    ]
    indicators = occurrences[:, [phrase.column for phrase in selected]].T.toarray().astype(np.intp)
    return phrases, {phrase.phrase: row for phrase, row in zip(phrases, indicators, strict=True)}, len(candidates)


def _normalize_correlations(phrases: list[Phrase]) -> list[Phrase]:
    max_correlation = max((phrase.correlation for phrase in phrases), default=0) or 1
    return [msgspec.structs.replace(phrase, correlation=phrase.correlation / max_correlation) for phrase in phrases]
