import json

import msgspec
import pytest
from click.testing import CliRunner

from ripplecast.cli.main import ripplecast
from ripplecast.streams.analysis.score import compute_score
from ripplecast.streams.config.settings import create_settings
from support import synthetic_feedback

synthetic_replay = synthetic_feedback.synthetic_replay


@pytest.fixture
def run_command(synthetic_replay):
    """A function that runs a command on the replayed state and returns its standard output."""
    state_option = ["--state", synthetic_replay.output_directory / "state"]
    return lambda *arguments: CliRunner().invoke(ripplecast, [*arguments, *state_option], catch_exceptions=False).stdout


def test_score_prints_baseline_table(run_command):
    assert "Szabo–Huberman" in run_command("score", "--brand", "alder", "--since", "2024-03-01")


def test_score_json_matches_computed_score(run_command, synthetic_replay):
    expected = compute_score(synthetic_replay.history, create_settings())
    assert json.loads(run_command("score", "--json")) == json.loads(msgspec.json.encode(expected))


def test_advise_prints_significant_phrases(run_command):
    assert "behind the scenes" in run_command("advise", "--brand", "alder")


def test_responders_and_affinity_print_tables(run_command):
    assert "Equation 3.4" in run_command("query", "responders", "alder", "--count", "5", "--within", "1h")
    assert "none of any brand" in run_command("query", "affinity", "unknown")
