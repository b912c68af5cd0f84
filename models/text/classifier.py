"""Categories of ads from their text (Mishra, Romero and Tsaparas, CIKM 2013, section 5.1).

A linear support vector machine on TF-IDF features. Its confidence is the margin between its two best categories, and
it abstains below the margin at which its cross-validated precision falls under `TARGET_PRECISION`.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from ...core.arrays import FloatArray, IndexArray
from .tokens import extract_phrases

TARGET_PRECISION = 0.92
UNASSIGNED = -1
_FOLD_COUNT = 3
_MIN_MARGIN = 0.25  # where the examples are easy, no error would show what an unrelated text's margin looks like
_MAX_WEIGHT_COUNT = 20_000_000  # categories × features
_PREDICTION_BATCH_SIZE = 10_000


class TextPredictions(NamedTuple):
    """The label of each text, or `UNASSIGNED`, and the cross-validated precision at the chosen margin, if any."""

    labels: IndexArray
    precision: float | None


def classify_texts(example_texts: Sequence[str], example_labels: IndexArray, texts: Sequence[str]) -> TextPredictions:
    """Learn `example_labels` (from 0) from the distinct `example_texts`, in random order, and label `texts`."""
    abstention = TextPredictions(np.full(len(texts), UNASSIGNED), None)
    folds, label_count = np.arange(len(example_labels)) % _FOLD_COUNT, len(set(example_labels.tolist()))
    example_terms = _extract_terms(example_texts)
    if any(len(set(example_labels[folds != fold].tolist())) < 2 for fold in range(_FOLD_COUNT)) or not any(
        example_terms
    ):
        return abstention
    vectorizer = TfidfVectorizer(analyzer=list, max_features=_MAX_WEIGHT_COUNT // label_count)
    examples = csr_array(vectorizer.fit_transform(example_terms))
    predictions, margins = np.empty_like(example_labels), np.empty(len(example_labels))
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        predictions[is_held_out], margins[is_held_out] = _fit_and_predict(
            examples[~is_held_out], example_labels[~is_held_out], examples[is_held_out]
        )
    order = np.argsort(-margins, kind="stable")[: np.count_nonzero(margins >= _MIN_MARGIN)]
    sizes, error_counts = np.arange(1, len(order) + 1), (predictions != example_labels)[order].cumsum()
    # One standard error of slack, because the best-looking threshold is chosen.
    acceptable = np.flatnonzero(error_counts + np.sqrt(error_counts + 1) <= (1 - TARGET_PRECISION) * sizes)
    if not len(acceptable):
        return abstention
    last = acceptable[-1]
    labels, new_margins = _fit_and_predict(
        examples, example_labels, csr_array(vectorizer.transform(_extract_terms(texts)))
    )
    threshold = margins[order[last]] if last + 1 < len(order) else _MIN_MARGIN
    return TextPredictions(
        np.where(new_margins >= threshold, labels, UNASSIGNED), float(1 - error_counts[last] / sizes[last])
    )


def _extract_terms(texts: Sequence[str]) -> list[list[str]]:
    terms: list[list[str]] = [[] for _ in texts]
    for row, phrase, _ in extract_phrases(pl.Series(texts, dtype=pl.String), 2).iter_rows():
        terms[row].append(phrase)
    return terms


def _fit_and_predict(examples: csr_array, labels: IndexArray, inputs: csr_array) -> tuple[IndexArray, FloatArray]:
    """Return the best label of each row of `inputs`, and its margin. A text of unknown words has none."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = LinearSVC(fit_intercept=False, tol=0.01, random_state=0).fit(examples, labels)
    best_labels, margins = [], []
    for start in range(0, inputs.shape[0], _PREDICTION_BATCH_SIZE):
        scores = model.decision_function(inputs[start : start + _PREDICTION_BATCH_SIZE])
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        best_labels.append(model.classes_[scores.argmax(axis=1)])
        margins.append(first - second)
    return np.concatenate(best_labels), np.concatenate(margins)
