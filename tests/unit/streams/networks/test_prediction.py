import numpy as np
import pytest

from ripplecast.core.errors import InsufficientDataError, InvalidInputError
from ripplecast.state.tables.clicks import MODEL_KEY
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.networks.audiences.scorer import AudienceScorer
from ripplecast.streams.networks.prediction import predict_user
from support.network_logs import (
    PERIOD_BOUNDARIES_MS,
    PERIODS,
    fit_and_store_model,
    generate_random_log,
    open_processed_shards,
)
from support.network_reference import ReferenceModel


def rank_audience(reader, *arguments):
    return AudienceScorer(reader, create_settings()).rank_audience(*arguments)


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("steps", [1, 2, 4, "stationary"])
def test_predictions_match_reference(method, steps):
    batch_sizes = {"scan_batch_size": 70, "ad_set_batch_size": 2}
    graph_period, click_period = PERIOD_BOUNDARIES_MS[2::2], PERIOD_BOUNDARIES_MS[3:]
    visits, clicks = generate_random_log(7, page_count=120, tie_count=10)
    reference = ReferenceModel(visits, clicks, graph_period, is_paper=method == "paper", steps=steps)
    with open_processed_shards(visits, clicks, shard_count=2) as reader:
        model = fit_and_store_model(reader, create_settings(periods=PERIODS, method=method, steps=steps)).model
        model.weights = [[0.1, 0.2, 0.3, 0.4], [0.5, 0, 0, 0.5], [0, 0.3, 0.7, 0]]
        store = reader.get_stores("clicks")[0]
        store.put_object(MODEL_KEY, model)
        store.commit()
        predictors = reference.compute_predictors(click_period, np.array(model.population))
        shares = np.einsum("puc,cp->uc", predictors, model.weights)
        expected = {user: dict(zip("xyz", row, strict=True)) for user, row in zip(reference.users, shares, strict=True)}
        for user in reference.users[:8]:
            assert predict_user(reader, user, **batch_sizes).shares == pytest.approx(expected[user], abs=1e-5)
        audience = rank_audience(reader, None, 1000)
    assert len(audience) == 3 * len(reference.users)
    assert audience["share"].to_list() == pytest.approx(
        [expected[user][category] for category, user in audience["category", "user_id"].rows()], abs=1e-5
    )


def test_audience_is_sorted_by_score_and_omits_excluded_users():
    visits, clicks = generate_random_log(11)
    visits += [{**visit, "user_id": "no_clicks"} for visit in visits[:20]]
    with open_processed_shards(visits, clicks) as reader:
        fit_and_store_model(reader, create_settings(periods=PERIODS))
        audience = rank_audience(reader, "x", 100)
        remaining = rank_audience(reader, "x", 3, audience["user_id"][:2])
    assert audience["score"].is_sorted(descending=True)
    assert audience["lift"].mean() == pytest.approx(1)
    assert "no_clicks" in audience["user_id"]
    assert remaining["user_id"].to_list() == audience["user_id"][2:5].to_list()
    assert remaining["rank"].to_list() == [1, 2, 3]


def test_audience_requires_fitted_model_and_known_category():
    with open_processed_shards(*generate_random_log(11)) as reader:
        with pytest.raises(InsufficientDataError, match="no fit"):
            rank_audience(reader, "x", 5)
        fit_and_store_model(reader, create_settings(periods=PERIODS))
        with pytest.raises(InvalidInputError, match="no category 'X'"):
            rank_audience(reader, "X", 5)
