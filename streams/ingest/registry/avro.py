"""Conversion of Avro payloads to JSON, each with the schema that it was written with."""

import io
import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, override

import fastavro
import msgspec
import polars as pl

from ..formats.columns import encode_records
from .client import InvalidSchemaError
from .converter import PayloadConverter

_COLUMNAR_TYPES = ("string", "int", "long", "float", "double", "boolean")
# Their values are Unix times, which validation recognizes by magnitude, or plain text.
_TRANSPARENT_LOGICAL_TYPES = (None, "timestamp-millis", "timestamp-micros", "timestamp-nanos", "uuid")
_SYNC_MARKER = bytes(16)
_MARKER_FIELD = "ripplecast_marker"


class AvroConverter(PayloadConverter):
    """Converts the payloads of the schema `text`, which depends on the schemas `references`."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        named_schemas: dict[str, Any] = {}
        try:
            for reference in references.values():
                fastavro.parse_schema(json.loads(reference), named_schemas)
            self._schema: Any = fastavro.parse_schema(json.loads(text), named_schemas)
        except Exception:  # fastavro reports a malformed schema with almost any class
            raise InvalidSchemaError("is not valid Avro") from None
        _takes_bytes(self._schema, named_schemas, {})
        self._batch_reader = None
        if fields := _list_flat_fields(self._schema):
            self._schema = fastavro.parse_schema({"type": "record", "name": "Event", "fields": fields})
            self._batch_reader = _FlatBatchReader(fields)

    @override
    def convert_payloads(self, payloads: Sequence[bytes]) -> Sequence[bytes | None]:
        if (records := self.read_columns(payloads)) is not None:
            return encode_records(records).to_list()
        return list(map(self._convert_payload, payloads))

    @override
    def read_columns(self, payloads: Sequence[bytes]) -> pl.DataFrame | None:
        return self._batch_reader.read_columns(payloads) if self._batch_reader else None

    def _convert_payload(self, payload: bytes) -> bytes | None:
        buffer = io.BytesIO(payload)
        with suppress(Exception):  # as above, for malformed data
            message = msgspec.json.encode(fastavro.schemaless_reader(buffer, self._schema))
            return message if buffer.tell() == len(payload) else None
        return None


class _FlatBatchReader:
    """Reads a batch of flat records as one block of an Avro container, with Polars.

    A random marker follows each payload, so that a malformed one cannot shift its neighbours unnoticed.
    """

    def __init__(self, fields: list[dict[str, Any]]) -> None:
        self._marker = secrets.randbits(62)
        self._expressions, container_fields = [], []
        for index, field in enumerate(fields):
            members = field["type"] if isinstance(field["type"], list) else [field["type"]]
            value = pl.nth(index).cast(pl.Float64) if "float" in members else pl.nth(index)
            for enum in (member for member in members if isinstance(member, dict)):  # encoded as an int
                value = value.replace_strict(dict(enumerate(enum["symbols"])), return_dtype=pl.String)
            types = ["int" if isinstance(member, dict) else member for member in members]
            container_fields.append({"name": field["name"], "type": types if len(types) > 1 else types[0]})
            self._expressions.append(value.alias(field["name"]))
        container_fields.append({"name": _MARKER_FIELD, "type": "long"})
        header = io.BytesIO()
        schema = {"type": "record", "name": "Event", "fields": container_fields}
        fastavro.writer(header, schema, [], sync_marker=_SYNC_MARKER)
        self._header = header.getvalue()

    def read_columns(self, payloads: Sequence[bytes]) -> pl.DataFrame | None:
        """Return a row for each of `payloads`, or None if any is malformed."""
        block = _encode_long(self._marker).join([*payloads, b""])
        container = b"".join([self._header, _encode_long(len(payloads)), _encode_long(len(block)), block, _SYNC_MARKER])
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            records = pl.read_avro(io.BytesIO(container))
            if (records[_MARKER_FIELD] == self._marker).sum() == len(payloads):
                return records.select(self._expressions)
        return None


def _encode_long(value: int) -> bytes:
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, "long", value)
    return buffer.getvalue()


def _list_flat_fields(schema: Any) -> list[dict[str, Any]] | None:
    """Return the fields of `schema` without logical types, if each is a primitive or an enum, nullable or not."""
    if not isinstance(schema, dict) or schema["type"] != "record":
        return None
    fields = []
    for field in schema["fields"]:
        is_union = isinstance(field["type"], list)
        members = list(map(_strip_logical_type, field["type"] if is_union else [field["type"]]))
        values = [member for member in members if member != "null"]
        if len(values) != 1 or len(members) != 1 + is_union:
            return None
        if values[0] not in _COLUMNAR_TYPES and not (isinstance(values[0], dict) and values[0]["type"] == "enum"):
            return None
        fields.append({"name": field["name"], "type": members if is_union else members[0]})
    return fields


def _strip_logical_type(schema: Any) -> Any:
    is_primitive = isinstance(schema, dict) and schema["type"] in _COLUMNAR_TYPES
    return schema["type"] if is_primitive and schema.get("logicalType") in _TRANSPARENT_LOGICAL_TYPES else schema


def _takes_bytes(schema: Any, named_schemas: Mapping[str, Any], results: dict[str, bool | None]) -> bool:
    """Return whether each value of `schema` takes at least one byte. `results` holds those of the records so far.

    Raise `InvalidSchemaError` if a few bytes could decode to a value of any depth or size: fastavro has no limits.
    """
    if isinstance(schema, str):
        return (
            _takes_bytes(named_schemas[schema], named_schemas, results) if schema in named_schemas else schema != "null"
        )
    if isinstance(schema, list):
        for member in schema:
            _takes_bytes(member, named_schemas, results)
    elif schema["type"] in ("record", "error"):
        if schema["name"] not in results:
            results[schema["name"]] = None
            field_results = [_takes_bytes(field["type"], named_schemas, results) for field in schema["fields"]]
            if field_results and not any(field_results):
                raise InvalidSchemaError("has a record of only empty values")
            results[schema["name"]] = any(field_results)
        if (result := results[schema["name"]]) is None:
            raise InvalidSchemaError("is recursive, so its nesting has no limit")
        return result
    elif schema["type"] == "array" and not _takes_bytes(schema["items"], named_schemas, results):
        raise InvalidSchemaError("has an array of empty values")
    elif schema["type"] == "map":
        _takes_bytes(schema["values"], named_schemas, results)
    return isinstance(schema, list) or (schema["type"] != "null" and schema.get("size") != 0)
