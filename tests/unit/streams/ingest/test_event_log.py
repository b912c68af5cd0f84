import numpy as np
import polars as pl
import pytest

from ripplecast.streams.ingest import external_sort
from ripplecast.streams.ingest.formats import parquet
from ripplecast.streams.schema.rows import ROW_SCHEMAS
from support.ingest import START_MS, ingest_files, load_event_log, to_sparse_dicts, write_files


@pytest.fixture(params=["in memory", "spilled"])
def sort_mode(request, monkeypatch):
    if request.param == "spilled":
        monkeypatch.setattr(external_sort, "MAX_BUFFER_BYTES", 12_000)
        monkeypatch.setattr(external_sort, "SEGMENTS_PER_RUN", 8)
        monkeypatch.setattr(parquet, "READ_BATCH_SIZE", 150)
    return request.param


def generate_visits(time_range_ms, row_count=1500):
    generator = np.random.default_rng(time_range_ms)
    columns = {
        "user_id": np.arange(row_count),
        "page": generator.integers(0, 9, row_count),
        "event_id": generator.integers(0, 99, row_count),
    }
    return pl.DataFrame({**columns, "ts": START_MS + generator.integers(0, time_range_ms, row_count)})


@pytest.mark.parametrize("time_range_ms", [1, 7, 10**6])
def test_blocks_contain_all_rows_in_time_order_for_any_block_size(tmp_path, sort_mode, time_range_ms):
    frame = generate_visits(time_range_ms).drop("event_id")
    files = {"visits.parquet": frame, "ties.csv": "user_id,peer_id,network\n-1,v,n\n"}
    log = load_event_log(write_files(tmp_path, files), tmp_path / "spill")
    blocks = list(log.iter_blocks("visits", 400))
    rows = pl.concat(blocks)
    assert ([len(block) for block in blocks], rows.schema) == ([400, 400, 400, 301], ROW_SCHEMAS["visits"])
    assert rows["ts"].to_list() == [None, *sorted(frame["ts"])]
    assert sorted(rows[1:].select(pl.col("user_id").cast(int), "ts").rows()) == frame.select("user_id", "ts").rows()
    assert pl.concat(log.iter_blocks("visits", 77)).equals(rows)
    assert (log.row_counts["visits"], log.min_event_time_ms, log.max_event_time_ms) == (
        1501,
        frame["ts"].min(),
        frame["ts"].max(),
    )
    assert any((tmp_path / "spill").iterdir()) == (sort_mode == "spilled")


def test_row_order_with_event_ids_is_independent_of_input_order(tmp_path, sort_mode):
    frame = generate_visits(3)
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    split_files = {"visits-1.parquet": shuffled[:700], "visits-2.csv": shuffled[700:].write_csv()}
    assert (
        ingest_files(tmp_path / "a", {"visits.parquet": frame}).rows == ingest_files(tmp_path / "b", split_files).rows
    )


def test_feedback_is_deduplicated_across_files(tmp_path, sort_mode):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame({"effort_id": generator.integers(0, 3, 900), "ts": START_MS + generator.integers(0, 50, 900)})
    files = {"feedback-1.parquet": frame.filter(pl.col("ts") < START_MS + 30), "feedback-2.csv": frame.write_csv()}
    files["feedback-3.parquet"] = frame[::2]
    result = ingest_files(tmp_path, files)
    assert sorted((int(row["effort_id"]), row["ts"]) for row in result.rows) == sorted(frame.rows())
    assert result.notes == [
        f"Left out {len(files['feedback-1.parquet']) + 450:,} rows of feedback that stand in another file too."
    ]


def test_event_ids_distinguish_feedback_with_equal_content(tmp_path):
    reaction = {"effort_id": "e", "ts": START_MS}
    files = {
        "feedback-1.jsonl": [reaction | {"event_id": 1}, reaction | {"event_id": 2}],
        "feedback-2.jsonl": [reaction | {"event_id": 2}, reaction | {"event_id": 3}],
        "feedback-3.jsonl": [reaction, reaction | {"user_id": "other"}],
    }
    assert sorted(map(str, ingest_files(tmp_path, files).get_column("event_id"))) == ["1", "2", "3", "None"]


def test_equal_clicks_are_numbered_within_each_file(tmp_path, sort_mode):
    click = {"user_id": "u", "ts": START_MS}
    files = {"clicks-1.jsonl": [click, click | {"category": "c"}, click], "clicks-2.jsonl": [click] * 3}
    (rows,) = load_event_log(write_files(tmp_path, files), tmp_path / "spill").iter_blocks("clicks", 10)
    assert rows["occurrence"].to_list() == [0, 0, 1, 0, 1, 2]


def test_newer_export_overrides_effort_fields(tmp_path):
    post = {"effort_id": "e", "brand_id": "b", "ts": START_MS}
    files = {
        "efforts-z.jsonl": [post | {"text": "typo", "fans": 9, "kind": "photo"}],
        "efforts-a.jsonl": [post | {"text": "corrected", "fans": 8}, post | {"effort_id": "f", "ts": START_MS + 1}],
        "feedback.jsonl": [post],
    }
    updated = [row for row in ingest_files(tmp_path, files).rows if row.get("is_effort") and row["effort_id"] == "e"]
    assert updated == [post | {"is_effort": True, "text": "corrected", "fans": 8, "kind": "photo"}]


def test_orphan_feedback_keeps_original_bytes(tmp_path):
    files = {
        "efforts.csv": "effort_id,brand_id,ts\ne,b,1704067200\n",
        "feedback.csv": "effort_id,ts\ne,1704067201\nx,1704067202\n",
    }
    (rows,) = load_event_log(write_files(tmp_path, files), tmp_path / "spill").iter_blocks("feedback", 10)
    assert rows.select("position", "original").row(-1) == (3, b"x,1704067202")
    assert to_sparse_dicts(rows)[-1] == {"ts": START_MS + 2000, "effort_id": "x"}
