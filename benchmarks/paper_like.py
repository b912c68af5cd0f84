"""Synthetic logs shaped like the paper's: two sites, one with 3.4 times the users, and some 250 edges a user."""

from pathlib import Path
from typing import Any

from ripplecast.streams.synthetic.covisits import SiteSpec
from ripplecast.streams.synthetic.networks import NetworkLogSpec, generate_from_spec

CATEGORY_COUNT = 189
PAPER_USER_COUNT = 26_100_000


def generate_paper_like_log(directory: Path, users: int, clicker_count: int, clicks_per_user: float) -> dict[str, Any]:
    """The larger network has about `users` members: some visitors see no page that links them, so it makes more."""
    sites = [
        SiteSpec(
            "social.example", round(1.005 * users), visits_per_user=2, users_per_community=1600, pages_per_community=25
        ),
        SiteSpec(
            "wiki.example", round(0.292 * users), visits_per_user=3.6, users_per_community=1000, pages_per_community=15
        ),
    ]
    spec = NetworkLogSpec(
        sites, clicker_count, CATEGORY_COUNT, clicks_per_user=clicks_per_user, visits_in_all_periods=False
    )
    return generate_from_spec(directory, spec, seed=1, format="parquet")


def assert_errors_agree(train_errors: dict[str, float], script_fits: dict[str, dict[str, Any]]) -> None:
    """Assert that the errors agree. The script keeps insignificant networks, so its error may be slightly lower."""
    assert train_errors.keys() == script_fits.keys()
    for category, error in train_errors.items():
        assert 0.9999 < error / script_fits[category]["train_error"] < 1.01, category
