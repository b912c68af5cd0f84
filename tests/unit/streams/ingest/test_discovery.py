import fsspec
import polars as pl
import pytest

from ripplecast.core.errors import InvalidInputError
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.ingest.discovery import collect_directory_notes, find_log_files
from ripplecast.streams.ingest.remote_files import download_url
from support.ingest import START_MS, ingest_paths, write_files


def test_directory_expands_to_distinct_top_level_files(tmp_path):
    names = ["Visits-1.csv.gz", "clicks.jsonl", "clicks.csv.bak", "truth.json", "posts.csv", "feedback.csv"]
    write_files(tmp_path, dict.fromkeys(names, ""))
    write_files(tmp_path / "old", {"ties.csv": ""})
    (tmp_path / "clicks-link.jsonl").symlink_to(tmp_path / "clicks.jsonl")
    paths_by_kind = {"efforts": [tmp_path / "posts.csv", tmp_path / "feedback.csv"]}
    files = find_log_files([tmp_path, tmp_path / "old" / ".." / "clicks.jsonl"], paths_by_kind, create_settings())
    expected = [("clicks.jsonl", "clicks"), ("feedback.csv", "efforts"), ("posts.csv", "efforts")]
    assert [(file.path.name, file.kind) for file in files] == [*expected, ("Visits-1.csv.gz", "visits")]


def create_tree(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_kinds(directory, path):
    return {str(file.path.relative_to(directory)): file.kind for file in find_log_files([path], {}, create_settings())}


def test_tables_and_partitions_are_read_and_all_else_is_named(tmp_path):
    expected = {
        "efforts.xlsx": "efforts",
        "feedback.parquet/day=2024-01-01/part-0.snappy.parquet": "feedback",
        "clicks/2024/01/000000_0": "clicks",
        "2024-01-02/visits.log.1.gz": "visits",
        "clicks/2024/01/stream-1-2024-01-01-a7f3": "clicks",
        "visits.2024.01.03.gz": "visits",
    }
    ignored = ["feedback.parquet/_SUCCESS", "feedback.parquet/_temporary/part-1.parquet", "out/forecasts.jsonl"]
    create_tree(tmp_path, [*expected, *ignored, "backup/visits.csv", "ties.avro"])
    assert list_kinds(tmp_path, tmp_path) == expected
    settings = create_settings()
    notes = collect_directory_notes([tmp_path], find_log_files([tmp_path], {}, settings), settings)
    assert [note.split()[0] for note in notes] == [str(tmp_path / "ties.avro"), str(tmp_path / "backup")]


def test_any_subdirectory_is_read_if_there_is_nothing_else_and_globs_expand(tmp_path):
    create_tree(tmp_path, ["may/visits.csv", "june/week/clicks.csv"])
    assert list_kinds(tmp_path, tmp_path) == {"may/visits.csv": "visits", "june/week/clicks.csv": "clicks"}
    assert list_kinds(tmp_path, tmp_path / "**" / "c*.csv") == {"june/week/clicks.csv": "clicks"}
    with pytest.raises(InvalidInputError, match="no file matches"):
        list_kinds(tmp_path, tmp_path / "*.tsv")


def test_delta_table_is_refused(tmp_path):
    create_tree(tmp_path, ["clicks/part-0.parquet", "clicks/_delta_log/0.json"])
    with pytest.raises(InvalidInputError, match="is a Delta table"):
        list_kinds(tmp_path, tmp_path)


@pytest.mark.parametrize("suffix", ["", "/clicks", "/clicks/*/*.parquet"])
def test_partition_columns_are_read_locally_and_from_a_url(tmp_path, suffix):
    rows = [{"ts": START_MS, "user_id": "u", "category": "Tea/Green"}, {"ts": START_MS + 1, "user_id": "u"}]
    pl.DataFrame(rows).write_parquet(
        pl.PartitionBy(tmp_path / "logs" / "clicks", key="category", include_key=False), mkdir=True
    )
    fsspec.filesystem("memory").put(str(tmp_path / "logs"), f"/{tmp_path.name}", recursive=True)
    for path in (tmp_path / f"logs{suffix}", download_url(f"memory://{tmp_path.name}{suffix}", tmp_path / "copy")):
        assert ingest_paths([path], tmp_path / "spill").rows == rows
    with pytest.raises(InvalidInputError, match="does not exist"):
        download_url(f"memory://absent{suffix}", tmp_path / "copy")
