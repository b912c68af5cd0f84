"""Runs a command and measures its resource usage."""

import os
import subprocess
import sys
import time
from pathlib import Path

RIPPLECAST_EXECUTABLE = str(Path(sys.executable).with_name("ripplecast"))


def measure_command(*command: object) -> tuple[bytes, dict[str, float]]:
    """Run `command`, and return its standard output and its CPU time, wall time and peak memory."""
    start = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert not status, f"{command} failed with wait status {status}"
    cost = {"cpu_s": usage.ru_utime + usage.ru_stime, "wall_s": time.monotonic() - start, "gb": usage.ru_maxrss / 2**20}
    return stdout, {name: round(value, 2) for name, value in cost.items()}
