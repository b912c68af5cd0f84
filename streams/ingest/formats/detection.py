"""Detection of a file's format from its suffix and first bytes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....core.errors import InvalidInputError
from ...schema.limits import MAX_EVENT_BYTES
from .delimited import DelimitedReader
from .hive_partitions import PartitionReader, parse_partition_values
from .json_files import JsonDocumentReader, JsonLinesReader
from .line_formats import LineFormat, LineFormatReader
from .lines import DECOMPRESSORS, TextFile
from .parquet import ParquetReader
from .table import MessageSplitter, TableReader
from .workbooks import WorkbookReader

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUPPORTED_SUFFIXES = (*_JSON_SUFFIXES, *_DELIMITED_SUFFIXES, *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES, ".txt", ".log")

_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_SIGNATURES = {b"Obj\1": "an Avro file", b"ORC\n": "an ORC file", b"ARROW1": "an Arrow file"}
# An array, or an object whose first line leaves it open.
_JSON_DOCUMENT_PATTERN = re.compile(
    rb'\s*(?:\[\s*[{\]]|\{[ \t]*\n|\{[^\n]*[\[{,][ \t]*\n\s*(?:"|(?<=\[\n)\{|(?<=[ \t])\{))'
)


class ReadOptions(NamedTuple):
    """What the settings contribute to the detection of a format."""

    known_columns: Sequence[str] = ()
    """Distinguish a header from title lines."""
    line_formats: Sequence[LineFormat] = ()
    unwrapper: MessageSplitter | None = None
    """Is applied to JSON records before their columns are inferred."""
    encoding: str = ""
    sheet_name: str = ""
    has_timezone: bool = False


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix and the number or date of a rotation."""
    name = (path.stem if path.suffix.lower() in DECOMPRESSORS else path.name).lower()
    return Path(re.sub(r"(?:(?<=\.log)-|\.)\d[\d._-]*$", "", name)).suffix


def open_table(path: Path, options: ReadOptions) -> TableReader:
    """Return the reader for the format of the file at `path`."""
    table = _open_file(path, options)
    partition_values = parse_partition_values(path)
    return PartitionReader(table, partition_values) if partition_values else table


def _open_file(path: Path, options: ReadOptions) -> TableReader:
    suffix = get_format_suffix(path)
    with path.open("rb") as file:
        signature = file.read(8)
    if suffix in _PARQUET_SUFFIXES or signature.startswith(_PARQUET_SIGNATURE + b"\x15"):
        return ParquetReader(path, has_timezone=options.has_timezone)
    if suffix == ".zip":
        raise InvalidInputError(f"{path} is a zip archive: extract it, and name its files or their directory")
    if signature.startswith(_WORKBOOK_SIGNATURES):
        return WorkbookReader(path, options.known_columns, options.sheet_name)
    for prefix, description in _UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(prefix):
            raise InvalidInputError(f"{path} is {description}: convert it to Parquet, JSON or CSV")
    text = TextFile(path, options.encoding)
    head = text.read_head()
    if suffix not in _DELIMITED_SUFFIXES:
        has_long_first_object = head.startswith(b"{") and head.find(b"\n") > MAX_EVENT_BYTES and suffix == ".json"
        if _JSON_DOCUMENT_PATTERN.match(head) or has_long_first_object:
            return JsonDocumentReader(text, options.unwrapper)
    has_json_content = suffix not in _DELIMITED_SUFFIXES and head.lstrip().startswith((b"{", b"\0"))
    if suffix in _JSON_SUFFIXES or has_json_content or not head.strip():
        return JsonLinesReader(text, head, options.unwrapper)
    for line_format in options.line_formats:
        if line_format.matches_head(head):
            return LineFormatReader(text, line_format)
    return DelimitedReader(text, head, options.known_columns)
