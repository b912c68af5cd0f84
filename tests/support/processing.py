"""Rows for driving a processor directly, with no files and no broker."""

import polars as pl

from ripplecast.streams.schema.rows import ROW_SCHEMAS


def build_rows(stream, events):
    """Build validated rows of `stream` from a frame or a list of dicts. Absent columns are null."""
    schema = ROW_SCHEMAS[stream]
    frame = events if isinstance(events, pl.DataFrame) else pl.DataFrame(events, schema)
    return pl.concat([schema.to_frame(), frame], how="diagonal_relaxed").select(schema.names()).cast(schema)
