import numpy as np
import polars as pl
import pytest

from ripplecast.core.time import DAY_MS
from support.ingest import START_MS, ingest_files, load_event_log, write_files
from support.real_logs import require_real_log


def generate_history(seed=0, day_count=42, efforts_per_day=3, brand_count=1):
    """Return efforts with log-normal feedback rates, about a fifth without feedback, and their complete feedback."""
    generator = np.random.default_rng(seed)
    count = day_count * efforts_per_day
    publish_times = START_MS + np.sort(generator.integers(0, day_count * DAY_MS, count))
    efforts = pl.DataFrame(
        {"effort_id": range(count), "brand_id": generator.integers(0, brand_count, count), "ts": publish_times}
    )
    effort_indices = np.repeat(np.arange(count), generator.poisson(generator.lognormal(1.8, 1.5, count)))
    delays = (generator.lognormal(-1.5, 1.5, len(effort_indices)) * DAY_MS).astype(int)
    feedback = pl.DataFrame(
        {
            "effort_id": effort_indices,
            "published_ms": publish_times[effort_indices],
            "ts": publish_times[effort_indices] + delays,
        }
    )
    return efforts, feedback.with_row_index("user_id").filter(pl.col("ts") < START_MS + day_count * DAY_MS)


def find_incomplete_ids(directory, efforts, *exports):
    files = {f"feedback-{index}.parquet": part for index, part in enumerate(exports)}
    log = load_event_log(write_files(directory, {"efforts.parquet": efforts, **files}), directory / "spill")
    rows = pl.concat(log.iter_blocks("feedback", 10**6))
    return {int(name) for name in rows.filter("incomplete")["effort_id"]}


def get_ids_published_between(efforts, start_day, end_day):
    return set(
        efforts.filter(pl.col("ts").is_between(START_MS + start_day * DAY_MS, START_MS + end_day * DAY_MS))["effort_id"]
    )


def simulate_export(feedback, start_day, end_day):
    """Return the feedback that an export on `end_day` has for the efforts published since `start_day`."""
    return feedback.filter(
        pl.col("published_ms") >= START_MS + start_day * DAY_MS, pl.col("ts") < START_MS + end_day * DAY_MS
    )


@pytest.mark.parametrize("seed", range(3))
def test_complete_log_has_no_gaps_under_any_partitioning(tmp_path, seed):
    efforts, feedback = generate_history(seed, brand_count=3)
    assert len(efforts) - feedback["effort_id"].n_unique() > 5
    by_day = feedback.with_columns(part=(pl.col("ts") - START_MS) // (3 * DAY_MS))
    by_brand = feedback.join(efforts.select("effort_id", part="brand_id"), on="effort_id")
    partitionings = {
        "single": [feedback],
        "interleaved": [feedback[::3], feedback[1::3], feedback[2::3]],
        "days": by_day.partition_by("part"),
        "brands": by_brand.partition_by("part"),
        "overlapping": [simulate_export(feedback, day - 21, day) for day in (21, 28, 35, 42)],
    }
    for name, exports in partitionings.items():
        assert find_incomplete_ids(tmp_path / name, efforts, *exports) == set(), name


@pytest.mark.parametrize("name", ["facebook-tv", "reddit-college", "weibo"])
def test_real_logs_have_no_gaps(tmp_path, name):
    assert load_event_log([require_real_log(name)], tmp_path).notes == []


@pytest.mark.parametrize("brand_count", [1, 100])
def test_efforts_of_missing_week_are_incomplete(tmp_path, brand_count):
    efforts, feedback = generate_history(brand_count=brand_count)
    exports = (
        feedback.filter(pl.col("published_ms") < START_MS + 14 * DAY_MS),
        feedback.filter(pl.col("published_ms") >= START_MS + 21 * DAY_MS),
    )
    assert (
        get_ids_published_between(efforts, 14, 21)
        <= find_incomplete_ids(tmp_path, efforts, *exports)
        <= get_ids_published_between(efforts, 13, 22)
    )


def test_truncated_export_marks_efforts_absent_from_later_exports(tmp_path):
    efforts, feedback = generate_history()
    incomplete_ids = find_incomplete_ids(
        tmp_path, efforts, simulate_export(feedback, 0, 21), simulate_export(feedback, 18, 42)
    )
    assert get_ids_published_between(efforts, 14, 18) <= incomplete_ids <= get_ids_published_between(efforts, 13, 19)


def test_disjoint_exports_are_detected_as_truncated(tmp_path):
    efforts, feedback = generate_history()
    incomplete_ids = find_incomplete_ids(
        tmp_path, efforts, simulate_export(feedback, 0, 21), simulate_export(feedback, 21, 42)
    )
    assert get_ids_published_between(efforts, 14, 21) <= incomplete_ids <= get_ids_published_between(efforts, 13, 22)


def test_efforts_newer_than_feedback_export_are_incomplete(tmp_path):
    efforts, feedback = generate_history()
    assert (
        get_ids_published_between(efforts, 21, 42)
        <= find_incomplete_ids(tmp_path, efforts, simulate_export(feedback, 0, 28))
        <= get_ids_published_between(efforts, 20, 42)
    )


def test_efforts_of_brand_without_feedback_file_are_incomplete(tmp_path):
    efforts, feedback = generate_history(brand_count=2)
    missing = set(efforts.filter(brand_id=1)["effort_id"])
    assert find_incomplete_ids(tmp_path, efforts, feedback.filter(~pl.col("effort_id").is_in(missing))) == missing


def test_efforts_below_declared_total_are_incomplete(tmp_path):
    totals_and_counts = {"zero": (0, 0), "absent": (1, 0), "short": (100, 25), "hidden": (100, 90), "few": (3, 1)}
    efforts = [
        {"effort_id": effort_id, "brand_id": "b", "ts": START_MS, "total": total}
        for effort_id, (total, _) in totals_and_counts.items()
    ]
    feedback = [
        {"effort_id": effort_id, "ts": START_MS + index}
        for effort_id, (_, count) in totals_and_counts.items()
        for index in range(count)
    ]
    copies = {f"feedback-{index}.jsonl": feedback for index in range(4)}
    result = ingest_files(tmp_path, {"efforts.jsonl": efforts, **copies}, map=["feedback_total=total"])
    assert [row["effort_id"] for row in result.rows if row.get("incomplete")] == ["absent", "short"]
    assert "1 effort, such as 'short', falls short of the declared total" in result.notes[1]
