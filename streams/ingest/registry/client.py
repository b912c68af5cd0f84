"""Fetching of schemas, with their references, from a Schema Registry's REST API."""

from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec
import urllib3

from ....core.errors import UnavailableError
from ...config.schema_registry import SchemaRegistrySettings

_TIMEOUT_S = 10.0
_MAX_RESPONSE_BYTES = 8 * 2**20
_MAX_REFERENCES = 200
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)  # subject, version, schema


class SchemaRegistryUnavailableError(UnavailableError):
    """The registry gave no answer about a schema. The message that needs the schema may be valid, so it must wait."""


class InvalidSchemaError(ValueError):
    """The registry has no such schema, or it cannot be used. The text completes a sentence about the schema."""


class _Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class RegisteredSchema(msgspec.Struct, rename={"text": "schema", "type": "schemaType"}):
    """A schema as the registry returns it."""

    text: str
    type: Literal["AVRO", "PROTOBUF", "JSON"] | None = None
    """None means Avro."""
    references: list[_Reference] | None = None


class _ErrorResponse(msgspec.Struct):
    error_code: int


class SchemaRegistryClient:
    """A client of the registry in `settings`. Each failure to get an answer is a `SchemaRegistryUnavailableError`."""

    def __init__(self, settings: SchemaRegistrySettings) -> None:
        self._settings, self._url = settings, (settings.schema_registry_url or "").rstrip("/")
        self._pool = urllib3.PoolManager(ca_certs=settings.schema_registry_ca_file, timeout=_TIMEOUT_S, retries=False)
        self._build_headers()  # an unreadable credentials file fails the start, not the first message

    def fetch_schema(self, schema_id: int, *, is_serialized: bool = False) -> tuple[RegisteredSchema, dict[str, str]]:
        """Return the schema `schema_id`, and by name the text of each that it depends on, after its own dependencies.

        `is_serialized` asks for compiled Protobuf descriptors, which not every registry has. Raise `InvalidSchemaError`
        if the registry says that there is no such schema.
        """
        parameters = {"format": "serialized"} if is_serialized else {}
        texts: dict[str, str] = {}
        visited: set[str] = set()

        def visit_references(parent: RegisteredSchema) -> None:
            for reference in parent.references or ():
                if reference.name not in visited:
                    visited.add(reference.name)
                    if len(visited) > _MAX_REFERENCES:
                        raise InvalidSchemaError(f"has more than {_MAX_REFERENCES} references")
                    path = f"/subjects/{quote(reference.subject, '')}/versions/{reference.version}"
                    child = self._fetch(path, parameters | {"deleted": "true"})  # soft-deleted versions too
                    visit_references(child)
                    texts[reference.name] = child.text

        schema = self._fetch(f"/schemas/ids/{schema_id}", parameters)
        if schema.type != "JSON":
            visit_references(schema)
        return schema, texts

    def _fetch(self, path: str, parameters: dict[str, str]) -> RegisteredSchema:
        try:
            response = self._pool.request(
                "GET", self._url + path, fields=parameters, headers=self._build_headers(), preload_content=False
            )
            with response:
                body = response.read(_MAX_RESPONSE_BYTES)
            if response.status == 200:
                return msgspec.json.decode(body, type=RegisteredSchema)
            is_not_found = response.status == 404 and b"error_code" in body
            if is_not_found and msgspec.json.decode(body, type=_ErrorResponse).error_code in _NOT_FOUND_ERROR_CODES:
                raise InvalidSchemaError("is not in the Schema Registry")
            problem = f"it answered with status {response.status}"
        except (urllib3.exceptions.HTTPError, OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
            problem = str(error)
        raise SchemaRegistryUnavailableError(f"the Schema Registry at {self._url} is unavailable: {problem}")

    def _build_headers(self) -> dict[str, str]:
        settings, headers = self._settings, {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if settings.schema_registry_token_file:
            return headers | {"Authorization": f"Bearer {_read_secret(settings.schema_registry_token_file)}"}
        if settings.schema_registry_password_file:
            credentials = f"{settings.schema_registry_user}:{_read_secret(settings.schema_registry_password_file)}"
            return headers | urllib3.make_headers(basic_auth=credentials)
        return headers


def _read_secret(path: str) -> str:
    return Path(path).read_text("utf-8-sig").strip()
