"""Settings of the Schema Registry client."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from .addresses import is_loopback, validate_url
from .fields import declare_setting


@dataclass(frozen=True, kw_only=True)
class SchemaRegistrySettings:
    """How a worker reaches and authenticates to a Schema Registry."""

    schema_registry_url: str | None = declare_setting(
        None, "A Schema Registry, to decode input messages in Avro, Protobuf and JSON Schema."
    )
    schema_registry_user: str | None = declare_setting(
        None, "The registry's user or API key, for basic authentication."
    )
    schema_registry_password_file: str | None = declare_setting(None, "A file that holds that user's password.")
    schema_registry_token_file: str | None = declare_setting(
        None, "A file that holds a bearer token. It is read for each request."
    )
    schema_registry_ca_file: str | None = declare_setting(
        None, "PEM certificates to trust for the registry, instead of the system's."
    )

    def validate_schema_registry_settings(self) -> None:
        """Raise `ValueError` for a malformed URL, or incomplete or unsafe credentials."""
        if bool(self.schema_registry_user) != bool(self.schema_registry_password_file):
            raise ValueError("schema_registry_user and schema_registry_password_file go together")
        if not self.schema_registry_url:
            return
        host = validate_url("schema_registry_url", self.schema_registry_url)
        has_credentials = self.schema_registry_user or self.schema_registry_token_file
        if has_credentials and urlsplit(self.schema_registry_url).scheme == "http" and not is_loopback(host):
            raise ValueError("schema_registry_url would send the credentials in the clear: use https")
