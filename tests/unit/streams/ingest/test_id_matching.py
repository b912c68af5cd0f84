import pytest

from ripplecast.core.errors import InvalidInputError
from support.ingest import START_MS, ingest_files


def ingest_ids(directory, effort_ids, feedback_ids, kind="feedback"):
    files = {
        "efforts.jsonl": [{"effort_id": name, "brand_id": "b", "ts": START_MS} for name in effort_ids],
        f"{kind}.jsonl": [
            {"effort_id": name, "ts": START_MS + index, "user_id": "u", "count": 1}
            for index, name in enumerate(feedback_ids)
        ],
    }
    return ingest_files(directory, files)


@pytest.mark.parametrize(
    ("effort_ids", "feedback_ids", "kind"),
    [
        (["1_55", "1_56", "57"], ["55", "56", "57"], "feedback"),
        (["ab"], ["urn:post:AB"], "feedback"),
        (["007"], ["7"], "counts"),
        (["a"], list("vwxyz"), "feedback"),
    ],
)
def test_ids_that_never_match_fail_the_run(tmp_path, effort_ids, feedback_ids, kind):
    with pytest.raises(InvalidInputError, match=f"such as '{feedback_ids[0]}', and the efforts '{effort_ids[0]}'"):
        ingest_ids(tmp_path, effort_ids, feedback_ids, kind)


def test_feedback_on_efforts_outside_the_log_is_no_error(tmp_path):
    assert len(ingest_ids(tmp_path, ["1_5", "1_6"], ["1_5", "2_5", "2_5", "2_6", "2_6", "2_6"]).rows) == 8
