"""The `forecast`, `query effort` and `query brand` commands on a replayed state directory."""

import json

from click.testing import CliRunner

from ripplecast.cli.main import ripplecast
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.replay.runner import run_replay


def test_commands_escape_markup_and_validate_options(tmp_path):
    (tmp_path / "efforts.csv").write_text("effort_id,brand_id,ts,text\ne,[red]b,2024-01-01,[bold]hi\n")
    (tmp_path / "feedback.csv").write_text("effort_id,user_id,ts\ne,u,2024-01-01T02:00\n")
    run_replay([tmp_path], tmp_path / "out", create_settings())

    def invoke_cli(*arguments):
        return CliRunner().invoke(ripplecast, [*arguments, "--state", str(tmp_path / "out" / "state")]).output

    for command in (("query", "effort", "e"), ("query", "brand", "[red]b")):
        output = invoke_cli(*command)
        assert "[red]b" in output
        assert "[bold]hi" in output
    goal = ("--at-least", "1", "--within", "3h")
    assert "at least 1 within 3h" in invoke_cli("forecast", "--brand", "[red]b", *goal)
    assert json.loads(invoke_cli("forecast", "--effort", "e", *goal, "--json"))["chance"] == 1
    assert "not a duration" in invoke_cli("forecast", "--effort", "e", "--within", "soon")
    assert "either --brand" in invoke_cli("forecast", "--effort", "e", "--text", "hello")
