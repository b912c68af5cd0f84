"""Runs the installed `ripplecast` command in a subprocess."""

import os
import subprocess
import sys
import time
from pathlib import Path

RIPPLECAST_EXECUTABLE = str(Path(sys.executable).with_name("ripplecast"))
_COMMAND_TIMEOUT_S = 300
_POLL_INTERVAL_S = 0.1


def build_environment(**settings):
    """Return this process's environment with its `RIPPLECAST_` variables replaced by `settings`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RIPPLECAST_")}
    return inherited | {f"RIPPLECAST_{name.upper()}": str(value) for name, value in settings.items()}


def run_cli(*arguments, expected_status=0, **settings):
    """Run the command with `arguments`, and `settings` in its environment. `expected_status=None` accepts any."""
    command = [RIPPLECAST_EXECUTABLE, *map(str, arguments)]
    result = subprocess.run(
        command, env=build_environment(**settings), capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_S
    )
    assert expected_status in (None, result.returncode), result.stderr
    return result


def wait_until(condition, timeout_s=90):
    """Poll `condition()` for up to `timeout_s` seconds, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(_POLL_INTERVAL_S)
    return value
