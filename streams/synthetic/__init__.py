"""Synthetic logs with known ground-truth parameters."""
