import polars as pl
import pytest

from ripplecast.streams.synthetic.networks import generate_networks


@pytest.mark.parametrize(("users", "categories", "networks"), [(1, 1, 1), (300, 30, 7)])
def test_generation_is_deterministic_for_seed(tmp_path, users, categories, networks):
    arguments = {"users": users, "categories": categories, "networks": networks, "seed": 3, "format": "csv"}
    assert generate_networks(tmp_path / "a", **arguments) == generate_networks(tmp_path / "b", **arguments)
    assert (tmp_path / "a" / "clicks.csv").read_bytes() == (tmp_path / "b" / "clicks.csv").read_bytes()
    assert pl.read_csv(tmp_path / "a" / "visits.csv")["network"].n_unique() == networks
