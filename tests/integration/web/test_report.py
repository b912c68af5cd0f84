import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.service.query_service import QueryService
from ripplecast.web.report import write_report

START_MS = 1_704_067_200_000


@pytest.mark.filterwarnings("error::RuntimeWarning")
@hypothesis_settings(max_examples=20)
@given(
    effort_count=st.sampled_from([70, 1, 2, 31]),
    brand_count=st.sampled_from([1, 3, 1000]),
    launch_interval_ms=st.sampled_from([86_400_000, 0, 1]),
    feedback_count=st.sampled_from([400, 0, 1]),
    user_ids=st.sampled_from([["a", "b", None], [None], ["a"]]),
    delay_choices_ms=st.sampled_from([[0, 5000, 10**7, 10**10], [-5000], [1000], [10**10]]),
    texts=st.sampled_from([["win big?", "👍", None], [None], ["..."], ["same"]]),
    horizons=st.sampled_from(["10min,1h,7d", "1h"]),
)
def test_report_of_degenerate_log_has_correct_feedback_counts(
    tmp_path_factory,
    effort_count,
    brand_count,
    launch_interval_ms,
    feedback_count,
    user_ids,
    delay_choices_ms,
    texts,
    horizons,
):
    directory, rng = tmp_path_factory.mktemp("log"), np.random.default_rng(0)
    settings = create_settings(horizons=horizons)

    def sample_strings(values, count):
        return pl.Series(values, dtype=pl.String).gather(rng.integers(len(values), size=count))

    launches_ms = START_MS + launch_interval_ms * np.arange(effort_count)
    effort_indices = rng.integers(effort_count, size=feedback_count)
    delays_ms = rng.choice(delay_choices_ms, feedback_count)
    efforts = {
        "effort_id": range(effort_count),
        "brand_id": np.arange(effort_count) % brand_count,
        "ts": launches_ms,
        "text": sample_strings(texts, effort_count),
    }
    feedback = {
        "effort_id": effort_indices,
        "ts": launches_ms[effort_indices] + delays_ms,
        "user_id": sample_strings(user_ids, feedback_count),
    }
    pl.DataFrame(efforts).write_parquet(directory / "efforts.parquet")
    pl.DataFrame(feedback).write_parquet(directory / "feedback.parquet")
    run_replay([directory], directory / "out", settings)
    with DirectoryShardReader(directory / "out" / "state") as shards:
        write_report(shards, settings, directory / "report.html", {})
        service = QueryService(shards, settings)
        effort_list, timelines = service.list_efforts(), service.list_timelines()
    counts = np.bincount(effort_indices[delays_ms <= 1000 * settings.horizons_s[-1]], minlength=effort_count)
    expected_counts = counts[effort_list["effort_id"].cast(int).to_numpy()].tolist()
    assert effort_list["observed"].to_list() == expected_counts
    assert timelines["curve"].struct["count"].list.last().fill_null(0).to_list() == expected_counts
