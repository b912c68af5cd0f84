import pytest

from ripplecast.core.errors import InvalidInputError
from support.ingest import ingest_files

DAYS = ("2024-01-01", "2024-01-02", "2024-01-03")


def build_csv(header, row):
    return header + "\n" + "".join(row.format(day=day, index=index) + "\n" for index, day in enumerate(DAYS))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "efforts.csv",
            build_csv("brand_id,effort_id,Start Date,Sent", "b,{index},2015-01-01 10:00,{day} 10:00"),
            "Try --map efforts.ts=Sent$",
        ),
        (
            "feedback.csv",
            build_csv("id,video_id,updated_at,published_at", "c{index},v1,{day} 11:00,{day} 10:00"),
            "--map feedback.effort_id=video_id --map feedback.ts=published_at$",
        ),
        (
            "visits.csv",
            build_csv(
                "user_id,Date,Time,referrer_url,address", "u,{day},10:0{index},https://a.com/,https://b.com/{index}"
            ),
            "--map visits.page=address --map visits.ts=Date[+]Time$",
        ),
        (
            "clicks.csv",
            build_csv("user_id,shown,opened", "u,{day} 10:00,{day} 11:00"),
            r"ts=COLUMN. ts could be 'shown' \(such as '2024-01-01 10:00'\) or 'opened'",
        ),
        (
            "feedback.jsonl",
            [{"data": [{"id": 1704067200123456789, "post_id": 1, "created_at": f"{day}T10:00Z"} for day in DAYS]}],
            "--map feedback.effort_id=data.post_id --map feedback.ts=data.created_at$",
        ),
        ("clicks.csv", build_csv("user_id,^x$,when", "u,1,{day} 10:00"), "--map clicks.ts=when$"),
        ("visits.log", '192.0.2.1 - - [01/Jan/2024:00:00:00 +0000] "GET / HTTP/1.1" 200 5\n', "--preset access-log"),
    ],
)
def test_missing_column_is_suggested_from_names_and_values(tmp_path, name, content, expected):
    with pytest.raises(InvalidInputError, match=expected):
        ingest_files(tmp_path, {name: content})
