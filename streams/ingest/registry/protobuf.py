"""Conversion of Protobuf payloads to JSON, with descriptors built from the registry's schemas."""

import base64
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message, message_factory

from .client import InvalidSchemaError
from .converter import PayloadConverter

_ROOT_FILE_NAME = "ripplecast_root.proto"
_COMPILER_TIMEOUT_S = 60
_SERIALIZED_PATTERN = re.compile(r"[A-Za-z0-9+/]*=*")
_WELL_KNOWN_FILE_PATTERN = re.compile(r"google/protobuf/(\w+)\.proto")
# Confluent's registry has these built in, and lists no reference for them. No event field has one of their types.
_BUILT_IN_FILE_PREFIXES = ("confluent/", "google/type/")
_BUILT_IN_TYPE_PREFIXES = (".confluent.", ".google.type.")


class ProtobufConverter(PayloadConverter):
    """Converts the payloads of the schema `text`, which imports `references`: .proto source, or base64 descriptors.

    Proto3 cannot tell zero from absent. Such a field is absent, unless it is a top-level one named in `zero_fields`.
    """

    def __init__(self, text: str, references: Mapping[str, str], zero_fields: Collection[str]) -> None:
        texts, pool = {**references, _ROOT_FILE_NAME: text}, descriptor_pool.DescriptorPool()
        try:
            for file in _parse_descriptors(texts) if _SERIALIZED_PATTERN.fullmatch(text) else _compile_sources(texts):
                self._root_file = file
                pool.Add(file)
        except (TypeError, ValueError, ImportError, message.DecodeError) as error:
            raise InvalidSchemaError(f"is not valid Protobuf: {str(error).partition('\n')[0]!r}") from None
        self._descriptor, self._zero_fields = pool.FindFileByName(_ROOT_FILE_NAME), zero_fields
        self._types_by_indices: dict[tuple[int, ...], tuple[Any, dict[str, int]]] = {}

    @override
    def convert_payloads(self, payloads: Sequence[bytes]) -> Sequence[bytes | None]:
        return list(map(self._convert_payload, payloads))

    def _convert_payload(self, payload: bytes) -> bytes | None:
        with suppress(IndexError, KeyError, TypeError, ValueError, message.DecodeError, json_format.Error):
            indices, start = _read_message_indices(payload)
            message_class, zeros = self._types_by_indices.get(indices) or self._load_type(indices)
            event = json_format.MessageToDict(
                message_class.FromString(payload[start:]), preserving_proto_field_name=True
            )
            return msgspec.json.encode(zeros | event)
        return None

    def _load_type(self, indices: tuple[int, ...]) -> tuple[Any, dict[str, int]]:
        """Return the message class at `indices`, and its implicit zeros."""
        definition = self._root_file.message_type[indices[0]]
        descriptor = self._descriptor.message_types_by_name[definition.name]
        for index in indices[1:]:
            definition = definition.nested_type[index]
            descriptor = descriptor.nested_types_by_name[definition.name]
        zeros = {
            field.name: 0
            for field in descriptor.fields
            if field.name in self._zero_fields and not field.has_presence and field.default_value == 0
        }
        self._types_by_indices[indices] = message_factory.GetMessageClass(descriptor), zeros
        return self._types_by_indices[indices]


def imports_built_in_files(source: str) -> bool:
    """Return whether the .proto `source` imports a file that only the registry has, so that it must compile it."""
    return any(f'"{prefix}' in source for prefix in _BUILT_IN_FILE_PREFIXES)


def _read_message_indices(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Return the path of the message type in its file, and the offset of the message in `payload`.

    The path is a length and that many indices, as zigzag varints. A length of zero stands for the first type.
    """
    numbers: list[int] = []
    value = shift = 0
    for offset, byte in enumerate(payload[:64], 1):
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value >> 1)
            value = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]) or (0,), offset
    raise ValueError


def _parse_descriptors(texts: Mapping[str, str]) -> Iterator[Any]:
    """Yield the file descriptor of each of the base64 `texts`, after the well-known files that it imports."""
    for name, text in texts.items():
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
        file.name = name
        unlisted = [path for path in file.dependency if path not in texts and path.startswith(_BUILT_IN_FILE_PREFIXES)]
        if unlisted:
            file.ClearField("public_dependency")
            file.dependency[:] = [path for path in file.dependency if path not in unlisted]
            _make_built_in_types_opaque(file.message_type)
        for path in file.dependency:
            if path not in texts:
                yield from _iter_well_known_files(path)
        yield file


def _iter_well_known_files(path: str) -> Iterator[Any]:
    if match := _WELL_KNOWN_FILE_PATTERN.fullmatch(path):
        descriptor = import_module(f"google.protobuf.{match[1]}_pb2").DESCRIPTOR
        for dependency in descriptor.dependencies:
            yield from _iter_well_known_files(dependency.name)
        yield descriptor_pb2.FileDescriptorProto.FromString(descriptor.serialized_pb)


def _make_built_in_types_opaque(definitions: Sequence[Any]) -> None:
    for definition in definitions:
        for field in definition.field:
            if field.type_name.startswith(_BUILT_IN_TYPE_PREFIXES):
                field.type = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.TYPE_BYTES
                field.ClearField("type_name")
        _make_built_in_types_opaque(definition.nested_type)


def _compile_sources(texts: Mapping[str, str]) -> Sequence[Any]:
    """Return the file descriptors of the .proto `texts`, each after its imports."""
    with TemporaryDirectory() as name:
        directory = Path(name).resolve()
        for file_name, text in texts.items():
            if not (path := (directory / file_name).resolve()).is_relative_to(directory):
                raise ValueError(f"the import {file_name} is not a relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        output = directory / "descriptors.bin"
        arguments = [
            f"--proto_path={directory}",
            "--include_imports",
            f"--descriptor_set_out={output}",
            _ROOT_FILE_NAME,
        ]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=_COMPILER_TIMEOUT_S)
        if result.returncode:
            raise ValueError(result.stderr)
        return list(descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file)
