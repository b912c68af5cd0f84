import polars as pl
import pytest

from ripplecast.api.networks import NetworkModel
from ripplecast.core.errors import InvalidInputError
from support.network_logs import PERIODS, generate_random_log

VISITS, CLICKS = generate_random_log(0, user_count=60)


def test_model_fitted_from_frames_answers_queries():
    ties = {"user_id": ["u1"], "peer_id": ["u2"], "network": ["friends"]}
    with NetworkModel.from_frames(VISITS, CLICKS, ties, periods=PERIODS) as model:
        assert model.weights()["network"].to_list() == ["a", "b", "friends"] * 3
        assert model.weights(model.refit(method="paper", networks="a,b")).height == 6
        assert model.edge("u1", "u2").weights["friends"] == model.neighbours("u1").degrees["friends"] == 1
        assert model.audience(top=2).height == 6
        assert pl.concat(model.edges("friends")).height == 1
        assert model.user("u1").prediction.as_of == "2024-01-06T00:00:00Z"


def test_frames_with_disjoint_users_are_rejected():
    with pytest.raises(InvalidInputError, match="share only 0 users"):
        NetworkModel.from_frames(VISITS, [click | {"user_id": click["user_id"] + "?"} for click in CLICKS])
