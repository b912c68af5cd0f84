"""Batch execution on log files, with no broker."""
