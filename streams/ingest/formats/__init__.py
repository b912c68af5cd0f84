"""Decoders from the bytes of each file format to columns."""
