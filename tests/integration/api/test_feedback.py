import re
import tempfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ripplecast.api import InvalidInputError, NotFoundError
from ripplecast.api.feedback import FeedbackModel
from support.real_logs import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def model(synthetic_replay):
    with FeedbackModel(synthetic_replay.output_directory / "state") as model:
        yield model


def test_documentation_examples_run_and_match_replay(synthetic_replay):
    page = (REPOSITORY_ROOT / "docs" / "advice-and-scores.md").read_text()
    namespace = {"posts": synthetic_replay.efforts, "comments": synthetic_replay.feedback}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    with namespace["model"] as model:
        assert_frame_equal(model.history.forecasts, synthetic_replay.history.forecasts, check_row_order=False)


def test_audience_has_stored_user_fits_and_brand_mean_count(model, synthetic_replay):
    audience, most_active_users = model.audience("alder"), list(synthetic_replay.ground_truth["users"])
    recent_efforts = model.features().filter(brand_id="alder").drop_nulls("final").tail(100)
    pairs = synthetic_replay.feedback.join(recent_efforts, on="effort_id", how="semi").unique(["effort_id", "user_id"])
    fit = model.user(pairs.filter(pl.col("user_id").is_in(most_active_users))["user_id"][0]).shrunk_fit
    assert (np.isclose(audience.shape, fit.shape) & np.isclose(audience.scale_s, fit.scale_s)).any()
    distribution = audience.law(604_800)
    assert distribution @ np.arange(len(distribution)) == pytest.approx(len(pairs) / 100, rel=0.01)


def test_draft_with_ground_truth_best_features_has_higher_probability(model):
    baseline = model.draft("alder", "Terms apply.", kind="link", at="2024-05-30T04:00Z", at_least=40)
    optimized = model.draft("alder", "Behind the scenes. Tell us!", kind="video", at="2024-05-30T18:00Z", at_least=40)
    assert optimized.chance > baseline.chance + 0.3


def test_unknown_effort_raises_not_found(model):
    with pytest.raises(NotFoundError, match="no effort 'nope'"):
        model.effort("nope")


def test_from_frames_reports_rejected_rows_and_removes_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    efforts = {"id": ["a"], "brand_id": ["x"], "ts": ["2024-01-01T10:00:00Z"]}
    feedback = {"effort_id": ["a", "a", "unknown"], "ts": ["2024-01-01T10:05:00Z"] * 3}
    with FeedbackModel.from_frames(efforts, feedback, map=["efforts.effort_id=id"]) as model:
        assert model.effort("a").observed == 2
        assert len(model.rejected) == 1
    with pytest.raises(InvalidInputError, match="effort_id"):
        FeedbackModel.from_frames(efforts, feedback)
    assert not list(tmp_path.iterdir())
