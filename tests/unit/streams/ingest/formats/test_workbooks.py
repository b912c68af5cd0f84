from datetime import date, datetime, time

import pytest
import xlsxwriter

from ripplecast.core.errors import InvalidInputError
from ripplecast.streams.ingest.formats import workbooks
from support.ingest import START_MS, ingest_files, ingest_paths

HEADER = ["User Id", "Day", "Time", "Category"]


def write_workbook(path, rows_by_sheet):
    """Write each sheet's rows from cell B2."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows, 1):
                sheet.write_row(index, 1, row)
    return path


def test_sheets_with_the_best_header_are_read_and_others_are_named(tmp_path):
    day = date(2024, 1, 1)
    sheets = {
        "Summary": [["Metric", "Value"], ["Clicks", 3]],
        "January": [["Ad clicks"], [], HEADER, [12, day, time(0, 1), "Tea"], [], ["007", day, time(0, 2)]],
        "More": [HEADER, [1.2e17, day, time(0, 3)], ["u", datetime(2024, 1, 1), "00:04"]],
    }
    result = ingest_paths([write_workbook(tmp_path / "clicks.xlsx", sheets)], tmp_path, map=["ts=Day+Time"])
    assert result.get_column("user_id") == ["12", "007", "u"]
    assert result.get_column("ts") == [START_MS + minutes * 60_000 for minutes in (1, 2, 4)]
    assert [(reject["position"], "lost digits" in reject["reason"]) for reject in result.rejects] == [(3, True)]
    assert ["'Summary'" in note for note in result.notes] == [True]


def test_corrupt_or_oversized_workbook_is_refused(tmp_path, monkeypatch):
    path = write_workbook(tmp_path / "clicks.xlsx", {"Sheet": [HEADER]})
    with pytest.raises(InvalidInputError, match="cannot be read as a workbook"):
        ingest_files(tmp_path, {"clicks-cut.xlsx": path.read_bytes()[:500]})
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(InvalidInputError, match="exceeds 1,000 bytes decompressed"):
        ingest_paths([path], tmp_path)
