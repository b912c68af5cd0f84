"""Conversion of framed messages to JSON. A frame is a zero byte, a four-byte schema id and the payload."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import repeat

import polars as pl
from cachetools import LRUCache, TTLCache

from ...config.schema_registry import SchemaRegistrySettings
from ...schema.limits import EVENT_TOO_LARGE_MESSAGE, MAX_EVENT_BYTES
from ..formats.table import RowErrors
from .client import InvalidSchemaError, SchemaRegistryClient
from .converter import PayloadConverter

_HEADER_BYTES = 5
_CACHE_SIZE = 1000
_FAILURE_TTL_S = 10


class FrameDecoder:
    """Decodes with the schemas of the registry in `settings`. `zero_fields` is as for `ProtobufConverter`."""

    def __init__(self, settings: SchemaRegistrySettings, zero_fields: Collection[str]) -> None:
        self._client, self._zero_fields = SchemaRegistryClient(settings), zero_fields
        self._converters: LRUCache[int, PayloadConverter] = LRUCache(_CACHE_SIZE)  # the schema of an id never changes
        self._failures: TTLCache[int, str] = TTLCache(_CACHE_SIZE, _FAILURE_TTL_S)

    def read_columns(self, messages: Sequence[bytes]) -> pl.DataFrame | None:
        """Return `PayloadConverter.read_columns` of `messages` if they all have one schema, and otherwise None."""
        header = messages[0][:_HEADER_BYTES] if messages else b""
        is_uniform = _is_frame_header(header) and all(map(bytes.startswith, messages, repeat(header)))
        if is_uniform and max(map(len, messages)) <= MAX_EVENT_BYTES:
            with suppress(InvalidSchemaError):
                converter = self._get_converter(int.from_bytes(header))
                return converter.read_columns(list(map(bytes.removeprefix, messages, repeat(header))))
        return None

    def convert_messages(self, messages: Sequence[bytes]) -> tuple[list[bytes], RowErrors]:
        """Return `messages` with each framed one as JSON, and the errors of those that are left as they were.

        This blocks to fetch a schema that is not cached, and may raise `SchemaRegistryUnavailableError`.
        """
        indices_by_header = defaultdict[bytes, list[int]](list)
        converted, errors = list(messages), {}
        for index, message in enumerate(messages):
            if len(message) > MAX_EVENT_BYTES:
                errors[index] = EVENT_TOO_LARGE_MESSAGE
            else:
                indices_by_header[message[:_HEADER_BYTES]].append(index)
        for header, indices in indices_by_header.items():
            if not _is_frame_header(header):
                continue
            schema_id = int.from_bytes(header)
            try:
                converter = self._get_converter(schema_id)
            except InvalidSchemaError as error:
                errors |= dict.fromkeys(indices, f"the event's schema {schema_id} {error}")
                continue
            results = converter.convert_payloads([messages[index][_HEADER_BYTES:] for index in indices])
            for index, result in zip(indices, results, strict=True):
                if result is None:
                    errors[index] = f"the event does not match its schema {schema_id}"
                else:
                    converted[index] = result
        return converted, errors

    def _get_converter(self, schema_id: int) -> PayloadConverter:
        if failure := self._failures.get(schema_id):
            raise InvalidSchemaError(failure)
        if schema_id not in self._converters:
            try:
                self._converters[schema_id] = self._create_converter(schema_id)
            except InvalidSchemaError as error:
                self._failures[schema_id] = str(error)
                raise
        return self._converters[schema_id]

    def _create_converter(self, schema_id: int) -> PayloadConverter:
        schema, references = self._client.fetch_schema(schema_id)
        if schema.type == "JSON":
            return PayloadConverter()
        if schema.type == "PROTOBUF":
            from .protobuf import ProtobufConverter, imports_built_in_files

            if any(map(imports_built_in_files, (schema.text, *references.values()))):
                schema, references = self._client.fetch_schema(schema_id, is_serialized=True)
            return ProtobufConverter(schema.text, references, self._zero_fields)
        from .avro import AvroConverter

        return AvroConverter(schema.text, references)


def _is_frame_header(header: bytes) -> bool:
    return len(header) == _HEADER_BYTES and header[0] == 0
