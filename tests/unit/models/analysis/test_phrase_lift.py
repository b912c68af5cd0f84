import numpy as np
import pytest
from scipy import sparse

from ripplecast.models.analysis.phrase_lift import correct_selection_bias, select_phrases


def test_selection_ignores_outliers_confounded_phrases_and_duplicates():
    rng = np.random.default_rng(0)
    groups = np.arange(400) % 2
    outcomes = 3 * groups + rng.normal(0, 0.5, 400)
    outcomes[0] += 30
    with_outlier, confounded, causal = np.arange(400) < 5, rng.random(400) < 0.1 + 0.8 * groups, np.arange(400) >= 340
    occurrences = sparse.csc_array(np.column_stack([with_outlier, confounded, causal, causal]).astype(float))
    (selected,) = select_phrases(occurrences, outcomes + causal, groups)
    assert selected.column == 2
    assert abs(selected.effect - 1) < 2 * selected.standard_error


@pytest.mark.parametrize("true_mean", [2.5, 3.5, 12])
def test_selected_estimates_are_nearly_unbiased(true_mean):
    z_scores = np.random.default_rng(0).normal(true_mean, 1, 3000)
    estimates, stds = np.array([correct_selection_bias(z_score, 4) for z_score in z_scores[z_scores >= 4]]).T
    assert estimates.mean() == pytest.approx(true_mean, abs=0.7 if true_mean < 4 else 0.1)
    assert np.mean(np.abs(estimates - true_mean) < 1.96 * stds) > 0.9
