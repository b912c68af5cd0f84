import json
import subprocess
import sys

import click
import pytest

from ripplecast.cli.main import get_exit_status, ripplecast
from ripplecast.cli.output import escape_control_characters
from ripplecast.core.errors import BrokerError, InvalidInputError, RipplecastError, SettingError
from ripplecast.streams.config.settings import load_overrides
from ripplecast.streams.synthetic.log import generate_log
from support.commands import run_cli
from support.real_logs import require_real_log


@pytest.mark.parametrize("name", ["ciao", "epinions", "facebook-tv", "reddit-college", "weibo"])
def test_real_log_replays_without_rejects(name, tmp_path):
    summary = json.loads(run_cli("replay", require_real_log(name), "--out", tmp_path, "--json").stdout)
    assert summary["rejected"] == 0
    output_name = "network-utility.jsonl" if name in ("ciao", "epinions") else "forecasts.jsonl"
    assert all((tmp_path / file_name).stat().st_size for file_name in (output_name, "summary.json", "report.html"))


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        (["replay", "--out", "unused"], 2, "at least one file"),
        (["replay", "missing", "--out", "unused"], 2, "does not exist"),
        (["replay", __file__, "--out", "unused", "--state", "./unused/"], 2, "must differ from --out"),
        (["replay", __file__, "--out", f"{__file__}/out"], 2, "is not a writable directory"),
        (["edges", "a", "--out", "missing/edges.csv"], 2, "is not a writable directory"),
        (["query", "user", "u1", "--worker-url", "http://[::1"], 2, "worker_url must be"),
        (["worker", "--shards", "many"], 2, "shards"),
        (["query", "user", "u1", "--state", "missing"], 1, "holds no tables"),
    ],
)
def test_user_error_prints_one_line(arguments, expected_status, expected_message):
    (line,) = run_cli(*arguments, expected_status=expected_status).stderr.splitlines()
    assert expected_message in line


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        (click.BadParameter("message"), 2),
        (SettingError("message"), 2),
        (InvalidInputError("message"), 1),
        (BrokerError("message"), 1),
        (click.FileError("path"), 1),
        (PermissionError("message"), 1),
        (click.Abort(), 130),
    ],
)
def test_error_class_determines_exit_status(error, expected_status):
    assert get_exit_status(error) == expected_status


def test_flags_override_environment_which_overrides_file(tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text("shards = 1\npartitions = 1\nport = 1")
    monkeypatch.setenv("RIPPLECAST_SHARDS", "2")
    monkeypatch.setenv("RIPPLECAST_PARTITIONS", "2")
    overrides = load_overrides({"shards": "3"}, tmp_path / "settings.toml")
    assert overrides == {"shards": "3", "partitions": "2", "port": 1}


def test_every_command_help_has_an_example():
    commands = [
        leaf
        for command in ripplecast.commands.values()
        for leaf in (command.commands.values() if isinstance(command, click.Group) else [command])
    ]
    assert [command.name for command in commands if "ripplecast " not in f"{command.help}{command.epilog}"] == []


def test_importing_cli_loads_no_heavy_library():
    program = "import sys, ripplecast.cli.main; print({'polars', 'numpy', 'faust', 'kafka'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_control_characters_are_escaped():
    assert escape_control_characters("a\x1b[2J\nb") == r"a\x1b[2J b"


def test_generate_overwrites_only_synthetic_logs(tmp_path):
    options = {"users": 100, "categories": 2, "networks": 0, "brands": 1, "efforts": 5, "seed": 0}
    for file_format in ("csv", "jsonl"):
        generate_log(tmp_path, **options, format=file_format)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["efforts.jsonl", "feedback.jsonl", "truth.json"]
    (tmp_path / "truth.json").unlink()
    with pytest.raises(RipplecastError, match="not synthetic"):
        generate_log(tmp_path, **options, format="jsonl")
