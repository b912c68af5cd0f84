import json
import shlex

from support.commands import run_cli
from support.ingest import write_files

EXPORT = "Comments on my videos\nid;Video Id;Author;Date;Time;Comment\n" + "".join(
    f"c{index};v1;user{index};2024-01-01;10:0{index};Nice \x1b[31m\n" for index in range(3)
)


def test_inspect_shows_first_events_and_a_command_that_reads_them(tmp_path):
    (path,) = write_files(tmp_path, {"my comments.csv": EXPORT})
    inspection = json.loads(run_cli("inspect", path, "--timezone", "Europe/Warsaw", "--top", 2, "--json").stdout)
    assert inspection["format"] == "text separated by semicolons, header on line 2, UTF-8"
    assert inspection["events"] == {
        "feedback": [
            {"effort_id": "v1", "ts": f"2024-01-01T09:0{index}:00Z", "user_id": f"user{index}", "text": "Nice \x1b[31m"}
            for index in range(2)
        ]
    }
    _, _, *arguments, _, _ = shlex.split(inspection["command"])
    text = run_cli("inspect", *arguments).stdout
    assert ("2024-01-01T09:02:00Z" in text, inspection["command"] in text, "\x1b" in text) == (True, True, False)
