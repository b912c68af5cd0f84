"""Records the contract and the stored samples of the installed version. Run it once for each release:

PYTHONPATH=tests:scripts python tests/compatibility/record_release.py
"""

from importlib.metadata import version
from pathlib import Path

from support.contract import write_golden_file
from support.current_contract import SECTIONS
from support.release_samples import write_samples

if __name__ == "__main__":
    release_directory = Path(__file__).resolve().with_name(version("ripplecast"))
    release_directory.mkdir()  # fails if it exists: the record of a release never changes
    for section, describe_section in SECTIONS.items():
        write_golden_file(release_directory / f"{section}.txt", describe_section())
    write_samples(release_directory / "samples.tar.xz")
