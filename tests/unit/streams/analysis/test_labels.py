import pytest

from ripplecast.streams.analysis.labels import compute_labels


def test_labels_cover_reached_horizons_of_complete_efforts(small_history):
    assert compute_labels(small_history).drop("brand_id").rows() == [
        ("a", 600, 2, 0.5, pytest.approx(5 / 6)),
        ("b", 600, 0, None, pytest.approx(1 / 6)),
        ("unfinished", 600, 1, None, 0.5),
        ("a", 3600, 4, 1.0, 0.75),
        ("b", 3600, 0, None, 0.25),
    ]
