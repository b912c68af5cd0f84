import polars as pl
import pytest

from ripplecast.streams.feedback.queries.users import get_user_reactions
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.streams.synthetic.feedback import generate_feedback


def test_replay_recovers_gamma_parameters_of_most_active_users(synthetic_replay):
    with DirectoryShardReader(synthetic_replay.output_directory / "state") as reader:
        for user_id, parameters in list(synthetic_replay.ground_truth["users"].items())[:3]:
            reactions = get_user_reactions(reader, user_id)
            assert reactions.n > 200
            assert (reactions.fit.shape, reactions.fit.scale_s) == pytest.approx(tuple(parameters.values()), rel=0.25)


@pytest.mark.parametrize("column", ["user_id", "effort_id"])
def test_feedback_counts_are_heavy_tailed(synthetic_replay, column):
    counts = synthetic_replay.feedback[column].value_counts()["count"]
    assert counts.max() > 10 * counts.median()


def test_all_formats_contain_same_rows_across_batches(tmp_path):
    rows_by_format = {}
    for format, read_file in {"parquet": pl.read_parquet, "csv": pl.read_csv, "jsonl": pl.read_ndjson}.items():
        ground_truth = generate_feedback(tmp_path, users=50, brands=10, efforts=30, seed=1, format=format, batch_size=7)
        feedback = read_file(tmp_path / f"feedback.{format}")
        if format != "parquet":
            feedback = feedback.with_columns(pl.col("ts").str.to_datetime("%+", time_unit="ms"))
        rows_by_format[format] = feedback.rows()
        assert len(feedback) == ground_truth["feedback"]
        assert read_file(tmp_path / f"efforts.{format}")["effort_id"].n_unique() == 30
    assert rows_by_format["parquet"] == rows_by_format["csv"] == rows_by_format["jsonl"]
