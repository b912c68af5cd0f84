"""The interface of each schema type."""

from collections.abc import Sequence

import polars as pl


class PayloadConverter:
    """Converts the payloads of one schema. This base class is that of a JSON Schema, whose payloads are JSON."""

    def convert_payloads(self, payloads: Sequence[bytes]) -> Sequence[bytes | None]:
        """Return each of `payloads` as JSON, or None if it does not match the schema."""
        return payloads

    def read_columns(self, payloads: Sequence[bytes]) -> pl.DataFrame | None:
        """Return a row for each of `payloads`, if they are flat, all valid, and quicker to read so than as JSON."""
        return None
