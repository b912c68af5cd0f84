"""Generates a complete synthetic log: all streams and the ground-truth file."""

from itertools import product
from pathlib import Path
from typing import get_args

from ...core.errors import InvalidInputError
from ..ingest.ground_truth import GROUND_TRUTH_FILE_NAME, is_synthetic_log, write_ground_truth
from ..schema.events import EVENT_FIELDS
from .feedback import generate_feedback
from .networks import generate_networks
from .writer import LogFormat


def generate_log(
    output_directory: Path,
    *,
    users: int,
    categories: int,
    networks: int,
    useful_networks: int = 2,
    brands: int,
    efforts: int,
    seed: int,
    format: LogFormat,
) -> None:
    """Write a log of the given sizes to `output_directory`; the same `seed` gives the same log.

    `networks=0` omits visits and clicks, and `efforts=0` omits efforts and feedback. Only the first `useful_networks`
    networks predict clicks. Raises `InvalidInputError` if the directory contains a log that is not synthetic.
    """
    _prepare_output_directory(output_directory)
    ground_truth: dict[str, object] = {"seed": seed}
    if networks:
        ground_truth["networks"] = generate_networks(
            output_directory,
            users=users,
            categories=categories,
            networks=networks,
            useful_networks=useful_networks,
            seed=seed,
            format=format,
        )
    if efforts:
        ground_truth["feedback"] = generate_feedback(
            output_directory, users=users, brands=brands, efforts=efforts, seed=seed, format=format
        )
    write_ground_truth(output_directory, ground_truth)


def _prepare_output_directory(directory: Path) -> None:
    """Delete a previous synthetic log of any format from `directory`. A real log is never overwritten."""
    directory.mkdir(parents=True, exist_ok=True)
    log_prefixes = (*EVENT_FIELDS, GROUND_TRUTH_FILE_NAME)
    has_log = any(path.name.lower().startswith(log_prefixes) for path in directory.iterdir())
    if has_log and not is_synthetic_log(directory):
        raise InvalidInputError(f"{directory} holds a log that is not synthetic: choose another directory")
    for name, format in product(("visits", "clicks", "efforts", "feedback"), get_args(LogFormat)):
        (directory / f"{name}.{format}").unlink(missing_ok=True)
    write_ground_truth(directory, {})
