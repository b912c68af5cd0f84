"""The packaged defaults, and their conversion to other horizons."""

import msgspec
import numpy as np
import pytest

from ripplecast.models.feedback.defaults import DEFAULTS_PATH, StoredDefaults, get_defaults
from ripplecast.models.feedback.features import FEATURE_COUNT

STORED = msgspec.json.decode(DEFAULTS_PATH.read_bytes(), type=StoredDefaults)


def test_defaults_match_the_features_and_are_unchanged_at_their_own_horizons():
    defaults = get_defaults(STORED.horizons_s)
    assert defaults.slopes.shape == (21, FEATURE_COUNT - 1), "run benchmarks/short_logs.py --write-defaults"
    assert defaults.slopes == pytest.approx(np.array(STORED.slopes))
    assert defaults.increments == pytest.approx(STORED.increments)


def test_coarser_horizons_sum_the_increments_and_slopes():
    defaults, slopes = get_defaults((3600, 604_800)), np.array(STORED.slopes)
    assert defaults.increments == pytest.approx([sum(STORED.increments[:2]), sum(STORED.increments[2:])])
    assert defaults.slopes == pytest.approx(np.array([slopes[:2].sum(0), slopes[2:6].sum(0), slopes[11:15].sum(0)]))


@pytest.mark.parametrize("horizons_s", [(1,), (300, 360), (86_400 * 30, 86_400 * 366)])
def test_increments_are_positive_beyond_the_stored_horizons(horizons_s):
    assert (get_defaults(horizons_s).increments > 0).all()
