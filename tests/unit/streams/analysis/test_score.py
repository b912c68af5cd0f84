import json

import msgspec
import numpy as np
import polars as pl
import pytest

from ripplecast.streams.analysis.score import compute_score
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.queries.history import EFFORT_SCHEMA, FEEDBACK_SCHEMA, FORECAST_SCHEMA, History

SETTINGS = create_settings()
WEEK_S = 604_800
WEEK_MS = WEEK_S * 1000


@pytest.fixture(scope="module")
def score(synthetic_replay):
    return compute_score(synthetic_replay.history, SETTINGS)


def test_category_statistics_cover_only_finished_efforts(small_history):
    result = compute_score(small_history, SETTINGS)
    assert msgspec.structs.astuple(result.statistics[0]) == ("(none)", 1, 2, 4, 20, 2, 0.1, 1.5, 0.2, 20, 0.666667, 10)
    assert result.accuracy == result.against_svm == []
    assert len(result.notes) == 2


def test_empty_history_gives_empty_score():
    counts = pl.DataFrame(schema={"effort_id": pl.String, "at_0": pl.Int64, "at_600": pl.Int64})
    history = History(
        EFFORT_SCHEMA.to_frame(), FEEDBACK_SCHEMA.to_frame(), FORECAST_SCHEMA.to_frame(), (600,), 0, counts
    )
    result = compute_score(history, SETTINGS)
    assert (result.accuracy, result.fit, result.statistics) == ([], None, [])


def test_response_limit_bounds_loaded_feedback_and_leaves_accuracy_unchanged(synthetic_replay):
    history, loaded_counts = synthetic_replay.history, []

    def load_feedback(effort_ids):
        feedback = history.feedback.filter(pl.col("effort_id").is_in(effort_ids.implode()))
        loaded_counts.append(len(feedback))
        return feedback

    limited = compute_score(history, SETTINGS, load_feedback=load_feedback, max_response_count=5000)
    assert 5000 <= loaded_counts[0] <= 5000 + history.counts[:, -1].max() < len(history.feedback)
    assert sum(row.feedback for row in limited.statistics) == loaded_counts[0]
    assert limited.accuracy == compute_score(history, SETTINGS).accuracy
    assert "cover the newest" in limited.notes[-1]


def test_accuracy_matches_direct_computation_from_files(synthetic_replay):
    history, time_ms = synthetic_replay.history, pl.col("ts").dt.epoch("ms")
    launch_times_ms = dict(synthetic_replay.efforts.select("effort_id", time_ms).rows())
    counts, since_ms = dict.fromkeys(launch_times_ms, 0), launch_times_ms["e1200"]
    for effort_id, event_time_ms in synthetic_replay.feedback.select("effort_id", time_ms).rows():
        counts[effort_id] += event_time_ms - launch_times_ms[effort_id] <= WEEK_MS
    squared_errors, is_covered, pinball_losses = [], [], []
    for forecast in map(json.loads, (synthetic_replay.output_directory / "forecasts.jsonl").read_text().splitlines()):
        effort_id, week = forecast["effort_id"], forecast["horizons"][-1]
        if forecast["age_s"] == 3600 and since_ms <= launch_times_ms[effort_id] <= history.clock - WEEK_MS:
            squared_errors.append(np.log((1 + week["estimate"]) / (1 + counts[effort_id])) ** 2)
            is_covered.append(week["quantiles"]["0.1"] <= counts[effort_id] <= week["quantiles"]["0.9"])
            for level, quantile in week["quantiles"].items():
                residual = np.log((1 + counts[effort_id]) / (1 + quantile))
                pinball_losses.append(residual * (float(level) - (residual < 0)))
    rows = compute_score(history, SETTINGS, since_ms=since_ms).accuracy
    (row,) = (row for row in rows if (row.age_s, row.horizon_s) == (3600, WEEK_S))
    assert row.efforts == len(squared_errors) > 1000
    expected = [np.mean(values) for values in (squared_errors, is_covered, pinball_losses)]
    assert (row.error, row.coverage_80, row.pinball) == pytest.approx(expected, rel=1e-4)


def test_baselines_do_not_leak_future_labels(synthetic_replay):
    history = synthetic_replay.history
    later = history.efforts.filter(pl.col("ts") > history.efforts["ts"][1200])
    original = msgspec.structs.replace(history, forecasts=history.forecasts.join(later, on="effort_id", how="anti"))
    modified = msgspec.structs.replace(original, feedback=history.feedback.join(later, on="effort_id", how="anti"))
    assert compute_score(original, SETTINGS).accuracy == compute_score(modified, SETTINGS).accuracy


def test_svm_is_scored_on_later_half_at_every_horizon(score):
    assert [row.horizon_s for row in score.against_svm] == list(SETTINGS.horizons_s)
    assert score.against_svm[0].efforts == 1200


def test_svm_r2_drops_when_features_are_shuffled(synthetic_replay, score):
    history = synthetic_replay.history
    shuffled = msgspec.structs.replace(history, efforts=history.efforts.with_columns(pl.col("text", "kind").shuffle(0)))
    assert score.against_svm[-1].svm_log_r2 > compute_score(shuffled, SETTINGS).against_svm[-1].svm_log_r2 + 0.1


def test_log_sampled_from_model_passes_fit_checks(score):
    assert score.fit.users_tested == 300
    assert score.fit.gamma_rejected < 0.12 < 0.3 < score.fit.exponential_rejected
    assert all(abs(point.observed - point.mixture) < 0.03 for point in score.fit.curve)
    assert all(check.gap < 0.02 for check in score.fit.rhythms)


def test_dynamical_labels_are_scored_at_every_horizon(score):
    first, *_, last = score.dynamics_against_svm
    assert [row.horizon_s for row in score.dynamics_against_svm] == list(SETTINGS.horizons_s)
    assert 0 < first.error < 0.15
    assert 0 < first.svm_error < 0.15
    assert (last.r2, last.error, last.svm_error) == (None, 0, 0)


def test_published_fields_agree_with_outcomes(score):
    assert [row.age_s for row in score.fields] == [0, *SETTINGS.horizons_s[:-1]]
    for row in score.fields:
        assert (row.total_ratio, row.usual_ratio, row.times_usual_slope) == pytest.approx((1, 1, 1), abs=0.15)
        assert row.observed_ratio in (1, None)
        assert row.positive_share_error is None or row.positive_share_error < 0.0005
    launch, *_, last = score.fields
    assert last.percentile_error < 0.06 < launch.percentile_error
    assert last.breakout_precision > 0.95
    assert last.breakout_recall > 0.7
    assert launch.cold_error > launch.warm_error
    assert all(0.85 < row.total_ratio < 1.15 for row in score.accuracy)


def test_field_checks_match_direct_computation(small_history):
    common = {"age_s": 0, "cold": False, "horizon_s": 3600}
    rows = [
        common | {"effort_id": "a", "observed": 0, "breakout": True, "times_usual": 2.0, "estimate": 4.0, "mean": 9.0},
        common | {"effort_id": "b", "observed": 0, "breakout": True, "times_usual": 3.0, "estimate": 2.0, "mean": 3.0},
        common | {"effort_id": "a", "horizon_s": 600, "estimate": 1.0},
    ]
    small_history.forecasts = pl.DataFrame(rows, FORECAST_SCHEMA).with_columns(positive_share=0.75)
    (row,) = compute_score(small_history, SETTINGS).fields
    assert (row.total_ratio, row.observed_ratio, row.share_error, row.positive_share_error) == (3, 0, 0.25, 0.25)
    assert (row.usual_ratio, row.warm_error) == pytest.approx((np.sqrt(2), np.log(3) ** 2 / 2), abs=1e-5)
    assert (row.breakouts, row.breakout_precision, row.cold_efforts, row.cold_error) == (2, 0.5, 0, None)
