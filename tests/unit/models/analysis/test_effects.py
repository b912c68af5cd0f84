from itertools import product

import numpy as np
import pytest
from scipy import special

from ripplecast.models.analysis.effects import CategoricalFeature, find_best_levels, fit_effects


@pytest.mark.parametrize("seed", range(10))
def test_best_levels_match_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    effects = [rng.normal(0, 0.5, level_count) for level_count in (6, 4, 2, 3, 2)]
    priors = [rng.dirichlet(np.ones(len(effect))) for effect in effects]

    def compute_objective(levels):
        total = sum(effect[level] for effect, level in zip(effects, levels, strict=True))
        return special.ndtr(total - 2) * np.prod([prior[level] for prior, level in zip(priors, levels, strict=True)])

    expected = max(product(*(range(len(effect)) for effect in effects)), key=compute_objective)
    assert find_best_levels(effects, priors, lambda total: special.log_ndtr(total - 2)) == list(expected)


def test_effects_converge_to_least_squares_with_group_intercepts():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=20_000)
    flags = (rng.random(20_000) < 0.1 + 0.2 * groups).astype(int)  # confounded with the group
    outcomes = groups + 0.4 * flags + rng.normal(size=20_000)
    design = np.column_stack([flags, np.eye(4)[groups]])
    estimates = fit_effects(outcomes, groups, [CategoricalFeature(flags, 2, has_reference_level=True)])
    assert estimates.effects[0][1] == pytest.approx(np.linalg.lstsq(design, outcomes)[0][0], abs=0.003)
    assert estimates.standard_errors[0][1] == pytest.approx(np.linalg.inv(design.T @ design)[0, 0] ** 0.5, rel=0.03)


def test_effect_intervals_have_nominal_coverage():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(60):
        codes, true_effects = rng.integers(7, size=300), rng.normal(0, 0.3, 7)
        outcomes = true_effects[codes] + rng.normal(size=300)
        estimates = fit_effects(outcomes, np.zeros(300, int), [CategoricalFeature(codes, 7)])
        errors = np.abs(estimates.effects[0] - true_effects + true_effects[codes].mean())
        is_covered += list(errors <= 1.96 * estimates.standard_errors[0])
    assert 0.89 < np.mean(is_covered) < 0.99
