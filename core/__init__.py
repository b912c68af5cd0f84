"""Errors, time, array helpers and encodings that every layer uses."""
