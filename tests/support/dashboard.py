"""A `ripplecast serve` subprocess, and text that exposes missing HTML or spreadsheet escaping."""

import re
import subprocess
from contextlib import contextmanager

import polars as pl

from support.commands import RIPPLECAST_EXECUTABLE, build_environment

MARKUP = "=</script><img src=x onerror=alert(1)><b>b</b><a href=//a.invalid>%{x}&amp;"


def prefix_with_markup(path, *columns):
    """Prepend `MARKUP` to every value of `columns` in the Parquet file at `path`."""
    pl.read_parquet(path).with_columns(
        pl.concat_str(pl.lit(MARKUP), name).alias(name) for name in columns
    ).write_parquet(path)


@contextmanager
def run_dashboard(state_directory):
    """Serve `state_directory` on a free loopback port, yield the URL, and check that the server exits cleanly."""
    command = [RIPPLECAST_EXECUTABLE, "serve", "--state", state_directory, "--port", "0"]
    with subprocess.Popen(command, env=build_environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()
        assert process.wait() == 0
