"""Real-world logs, which are not in the repository. A test that needs one is skipped if it is absent."""

import os
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = Path(os.environ.get("RIPPLECAST_TEST_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))


def require_real_log(name):
    """Return the path of the log `name` in `DATA_DIRECTORY`, or skip the test if it does not exist."""
    path = DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"{name} is not in RIPPLECAST_TEST_DATA")
    return path
