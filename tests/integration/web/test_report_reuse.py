import json

from ripplecast.core.time import HOUR_MS
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.replay.runner import run_replay
from ripplecast.streams.service.directory_reader import DirectoryShardReader
from ripplecast.web import report, report_reuse
from ripplecast.web.page import decode_document, parse_report_page
from support.ingest import START_MS, write_files

SETTINGS = create_settings(horizons="10min,3h")


def add_efforts(directory, indices, late_feedback=()):
    efforts = [{"effort_id": index, "brand_id": "b", "ts": START_MS + index * HOUR_MS} for index in indices]
    feedback = [
        effort | {"ts": effort["ts"] + 1000 * n} for effort in efforts for n in range(1 + effort["effort_id"] % 5)
    ]
    files = {"efforts.jsonl": efforts, "feedback.jsonl": [*feedback, *late_feedback]}
    run_replay(write_files(directory / str(indices.start), files), directory, SETTINGS)


def write_and_read_report(directory, name, *, reuse):
    """Return the notes, the documents, and each effort's timeline as the page finds it."""
    with DirectoryShardReader(directory / "state") as shards:
        notes = report.write_report(shards, SETTINGS, directory / name, {}, reuse=reuse)
    encoded = parse_report_page((directory / name).read_text())
    documents = {key: json.loads(decode_document(text)) for key, text in encoded.items()}
    timelines = [
        next(row for row in documents[f"timelines-{block}"]["rows"] if row["effort_id"] == effort["effort_id"])
        for effort, block in zip(documents["efforts"]["rows"], documents["timeline-blocks"]["result"], strict=True)
    ]
    return notes, documents, timelines


def test_efforts_are_always_current_and_analyses_lag_by_less_than_a_tenth(tmp_path, monkeypatch):
    monkeypatch.setattr(report_reuse, "MIN_REUSED_EFFORTS", 0)
    monkeypatch.setattr(report, "_TIMELINES_PER_BLOCK", 8)
    add_efforts(tmp_path, range(100))
    _, first_documents, _ = write_and_read_report(tmp_path, "report.html", reuse=True)

    add_efforts(tmp_path, range(100, 104), [{"effort_id": 7, "ts": START_MS + 8 * HOUR_MS}])
    notes, documents, timelines = write_and_read_report(tmp_path, "report.html", reuse=True)
    _, full_documents, full_timelines = write_and_read_report(tmp_path, "full.html", reuse=False)
    assert timelines == full_timelines
    assert all(documents[name] == full_documents[name] for name in ("efforts", "live", "draft", "overview"))
    assert documents["score"] == first_documents["score"] != full_documents["score"]
    assert notes == documents["health"]["result"]["notes"]
    assert "predate 5 newly finished or changed efforts" in notes[0]

    add_efforts(tmp_path, range(104, 112))
    assert write_and_read_report(tmp_path, "report.html", reuse=True) == write_and_read_report(
        tmp_path, "full.html", reuse=False
    )
