import json
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pyarrow.parquet
import pytest

from ripplecast.streams.ingest.formats import parquet
from support.ingest import START_MS, ingest_files, ingest_paths


def test_parquet_dtypes_are_cast_to_strings(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "READ_BATCH_SIZE", 2)
    frame = pl.DataFrame(
        {
            "who": [{"id": 1.0}, {"id": 2.0}, {"id": 1.2e17}, {"id": float("nan")}, {"id": 3.0}, {"id": 4.0}],
            "ts": [date(2024, 1, 1)] * 6,
            "category": pl.Series(["a"] * 6, dtype=pl.Categorical),
            "ad_id": [Decimal("12.00")] * 6,
            "campaign": [b"bytes"] * 6,
            "unused": [[1]] * 6,
        }
    )
    result = ingest_files(tmp_path, {"clicks[1].parquet": frame}, map=["user_id=who.id"])
    assert result.rows == [
        {"ts": START_MS, "user_id": user_id, "category": "a", "ad_id": "12", "campaign": "bytes"} for user_id in "1234"
    ]
    assert [reject["position"] for reject in result.rejects] == [3, 4]
    assert "lost digits" in result.reasons[0]
    assert json.loads(result.rejects[0]["original"])["who"] == {"id": 1.2e17}


def test_out_of_range_parquet_timestamps_are_rejected(tmp_path):
    times = pl.Series([START_MS, START_MS, 2**62, -(2**62)]).cast(pl.Datetime("ms", "Asia/Tokyo"))
    result = ingest_files(tmp_path, {"clicks.parquet": pl.DataFrame({"user_id": "u", "ts": times})})
    assert result.get_column("ts") == [START_MS, START_MS]
    assert ("future" in result.reasons[0], "before 1990" in result.reasons[1]) == (True, True)


@pytest.mark.parametrize(("is_int96", "expected_ms"), [(True, START_MS), (False, START_MS - 9 * 3_600_000)])
def test_timezone_applies_to_naive_times_but_not_to_int96_instants(tmp_path, is_int96, expected_ms):
    table = pyarrow.table({"user_id": ["u"], "at": [{"time": datetime(2024, 1, 1)}]})
    pyarrow.parquet.write_table(
        table, tmp_path / "clicks.parquet", use_deprecated_int96_timestamps=is_int96, store_schema=False
    )
    result = ingest_paths([tmp_path / "clicks.parquet"], tmp_path, timezone="Asia/Tokyo", map=["ts=at.time"])
    assert result.get_column("ts") == [expected_ms]


def test_list_items_may_have_binary_fields(tmp_path):
    items = [{"at": datetime(2024, 1, 1), "by": b"u", "digest": b"\xff"}]
    frame = pl.DataFrame([{"effort_id": b"e", "data": items}])
    result = ingest_files(tmp_path, {"feedback.parquet": frame}, map=["ts=data.at", "user_id=data.by"])
    assert result.rows == [{"ts": START_MS, "effort_id": "e", "user_id": "u"}]
