"""Progress reporting for long operations."""

from collections.abc import Callable

ProgressCallback = Callable[[int], None]
"""Receives the amount of work completed since the previous call, in the unit of the step's total."""
ProgressFactory = Callable[[str, int], ProgressCallback]
"""Starts a step, given its label and its total amount of work."""


def ignore_progress(label: str, total: int) -> ProgressCallback:
    """Start a step that reports nothing."""
    return lambda amount: None
