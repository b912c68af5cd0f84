"""The file that marks a log directory as synthetic and records the generator's true parameters."""

from pathlib import Path

import msgspec

GROUND_TRUTH_FILE_NAME = "truth.json"
_SYNTHETIC_MARKER = b'{"synthetic":true'


def write_ground_truth(directory: Path, parameters: dict[str, object]) -> None:
    """Write the generator's `parameters` to the ground-truth file in `directory`."""
    (directory / GROUND_TRUTH_FILE_NAME).write_bytes(msgspec.json.encode({"synthetic": True, **parameters}))


def is_synthetic_log(directory: Path) -> bool:
    """Return whether `directory` has a file written by `write_ground_truth`."""
    path = directory / GROUND_TRUTH_FILE_NAME
    return path.is_file() and path.read_bytes().startswith(_SYNTHETIC_MARKER)
