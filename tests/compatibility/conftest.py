import shutil
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/samples.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release_directory(request):
    """The directory that `record_release.py` wrote for one release."""
    return request.param


@pytest.fixture
def samples(release_directory, tmp_path):
    """A writable copy of the release's samples, laid out as `support.release_samples` describes."""
    shutil.unpack_archive(release_directory / "samples.tar.xz", tmp_path, filter="data")
    return tmp_path
