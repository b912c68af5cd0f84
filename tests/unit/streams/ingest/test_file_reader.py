import gzip
import json
from compression import zstd

import polars as pl
import pytest

from ripplecast.core.errors import InvalidInputError
from support.ingest import START_MS, ingest_files

CSV = 'effort_id,ts,user_id,text\ne1,1704067200,007,"a, ""b""\nc"\ne1,1704067201.0,,é\n'
ROWS = [
    {"ts": START_MS, "user_id": "007", "effort_id": "e1", "text": 'a, "b"\nc'},
    {"ts": START_MS + 1000, "effort_id": "e1", "text": "é"},
]
CSV_BODY = CSV.partition("\n")[2]
FILE_VARIANTS = {
    "plain.csv": CSV,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "unterminated.csv": CSV[:-1],
    "semicolons.csv": "sep=;\n" + CSV.replace(",", ";").replace("a; ", "a, "),
    "tabs.txt": CSV.replace(",", "\t").replace("a\t ", "a, "),
    "titled.csv": 'Comments, January\n\n"Effort Id", TS ,userId,Text\n' + CSV_BODY,
    "blank-rows.csv": CSV.replace("\ne1", "\n\n,,,\neffort_id,ts,user_id,text\ne1"),
    "padded.csv": CSV.replace("007,", " 007 , ").replace(",,é", ",NA,é,,"),
    "compressed.csv.gz": gzip.compress(CSV.encode()),
    "compressed.csv.zst": zstd.compress(CSV.encode()),
    "plain.jsonl": ROWS,
    "windows.jsonl": "\ufeff" + "".join(json.dumps(row).replace("effort_id", "effortId") + "\r\n\r\n" for row in ROWS),
    "plain.parquet": pl.DataFrame(ROWS),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_format_variants_decode_to_same_rows(tmp_path, name):
    assert ingest_files(tmp_path, {f"feedback-{name}": FILE_VARIANTS[name]}) == (ROWS, [], [])


def test_type_column_selects_kind_only_for_known_tags(tmp_path):
    text = "type,effort_id,brand_id,ts\nphoto,e,b,1704067200\nfeedback,e,,1704067201\n"
    assert ingest_files(tmp_path, {"efforts.csv": text}).get_column("is_effort") == [True, None]


def test_unqualified_map_is_ignored_for_files_without_its_column(tmp_path):
    files = {"clicks.csv": "uid,ts\na,1704067200\n", "visits.csv": "user_id,page,ts\nb,p,1704067200\n"}
    result = ingest_files(tmp_path, files, map=["user_id=uid", "category=topik"])
    assert result.get_column("user_id") == ["b", "a"]
    assert result.notes == [f"{tmp_path / 'clicks.csv'} has no column 'topik', so its events have no category."]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "clicks.csv",
            "Visitor,Click Time\n",
            "are 'Visitor', 'Click Time'. Try --map clicks.user_id=Visitor --map 'c",
        ),
        ("clicks.jsonl", [{"user": {"key": 1}, "ts": START_MS}], "no column user_id. .* --map clicks.user_id=user.key"),
        ("efforts.csv", "status_id,status_published\n", "--preset minimaxir"),
        ("clicks.csv", "user_id,ts,ts\n", "2 columns could be ts"),
        ("clicks.csv", "user_id,ts\nu,1704067200\nu,x\nu,y\n", "2 of 3 rows were rejected, such as line 3: ts 'x'"),
        ("clicks.csv", "user_id,ts" + ",x" * 1000, "more than 1,000 columns"),
        ("clicks.csv.gz", gzip.compress(b"user_id,ts\n")[:-6], "corrupt or truncated"),
        ("clicks.csv.zst", zstd.compress(b"user_id,ts\n")[:-3], "corrupt or truncated"),
        ("clicks.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
        ("log.csv", "user_id,ts\n", "cannot tell what"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_raises_descriptive_error(tmp_path, name, data, message):
    with pytest.raises(InvalidInputError, match=message):
        ingest_files(tmp_path, {name: data})


@pytest.mark.parametrize("data", ["", "user_id,ts", pl.DataFrame(schema={"user_id": pl.String, "ts": pl.Int64})])
def test_file_without_events_produces_note(tmp_path, data):
    name = "clicks.csv" if isinstance(data, str) else "clicks.parquet"
    assert ingest_files(tmp_path, {name: data}) == ([], [], [f"{tmp_path / name} holds no events."])
