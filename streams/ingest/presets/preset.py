"""What a preset consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..formats.line_formats import LineFormat
from ..formats.table import MessageSplitter
from ..validation.mapping import FieldMapping, FieldSource


@dataclass(frozen=True)
class Preset:
    """How to read one product's format. `Preset()` stands for the native format."""

    mappings: Sequence[FieldMapping] = ()
    splitter: MessageSplitter | None = None
    signature: tuple[FieldSource, ...] = ()
    """Every file of this format has a column of each of these sources."""
    line_format: LineFormat | None = None
    """Set for a format without a header."""
    adapt_mapping: Callable[[FieldMapping], FieldMapping] | None = None
    """Set for an envelope around the user's own rows, which `splitter` removes. Where the event kind is known, the
    native mappings are adapted by this and used in place of `mappings`."""
