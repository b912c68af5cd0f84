import subprocess
import sys


def test_watchdog_terminates_process_after_operation_timeout():
    program = """
import time
from ripplecast.streams.worker.supervision import Watchdog
watchdog = Watchdog(0.2)
watchdog.start()
with watchdog.watch_operation("a send"):
    time.sleep(60)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 1
    assert "a send" in result.stderr
