from datetime import UTC, datetime

import pytest

from ripplecast.core.errors import InvalidInputError
from support.ingest import ingest_paths, write_files


def test_category_comes_from_most_specific_key(tmp_path):
    table = "Ad Id;campaign;ad_domain;category\n007;;golf.com;Shoes\n;spring;;Sale\n;;Golf.com;Golf\n"
    clicks = [{"ad_id": "007", "campaign": "spring"}, {"campaign": "spring", "ad_domain": "golf.com"}]
    clicks += [{"ad_domain": "www.golf.com"}, {"ad_id": "007", "category": "Own"}, {"ad_id": 7}]
    events = [click | {"user_id": "u", "ts": datetime(2024, 1, 1, tzinfo=UTC).isoformat()} for click in clicks]
    write_files(
        tmp_path, {"clicks-categories.csv": table, "clicks.jsonl": events, "conflicting.csv": table + "007;;;Hats\n"}
    )
    result = ingest_paths([tmp_path], tmp_path / "spill", categories_file=str(tmp_path / "clicks-categories.csv"))
    assert result.get_column("category") == ["Shoes", "Sale", "Golf", "Own", None]
    with pytest.raises(InvalidInputError, match="ad_id '007' has more than one category"):
        ingest_paths([tmp_path / "clicks.jsonl"], tmp_path / "spill", categories_file=str(tmp_path / "conflicting.csv"))
