"""All settings. Flags override `RIPPLECAST_*` environment variables, which override `ripplecast.toml`."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...core.errors import ChangedSettingError, SettingError
from .feedback import FeedbackSettings
from .fields import declare_setting
from .ingest import IngestSettings, parse_extra_topics
from .kafka import KafkaSettings
from .networks import NetworkSettings
from .schema_registry import SchemaRegistrySettings

DEFAULT_FILE = Path("ripplecast.toml")


@dataclass(frozen=True, kw_only=True)
class Settings(SchemaRegistrySettings, KafkaSettings, FeedbackSettings, NetworkSettings, IngestSettings):
    """Every group of settings under flat names. A component declares only the group that it reads."""

    block_rows: Annotated[int, msgspec.Meta(ge=1)] = declare_setting(
        500_000, "Rows that a replay processes at a time. It changes speed and memory, never results."
    )
    dedupe_days: Annotated[float, msgspec.Meta(gt=0)] = declare_setting(
        7.0, "The minimum time for which a worker stores an `event_id`. A replay never drops one."
    )

    def __post_init__(self) -> None:
        self.validate_connection_settings()
        self.validate_http_settings()
        self.validate_feedback_settings()
        self.validate_network_settings()
        self.validate_schema_registry_settings()
        self.validate_ingest_settings(self.extra_topics)
        main_topics = {self.visits_topic, self.clicks_topic, self.feedback_topic}
        if repeated_topics := sorted(main_topics & parse_extra_topics(self.extra_topics).keys()):
            raise ValueError(f"extra_topics: {repeated_topics[0]!r} is an input topic already")

    def get_model_settings(self) -> dict[str, Any]:
        """Return the settings that affect tables and query results, as JSON values by name."""
        names = [field.name for group in (FeedbackSettings, NetworkSettings) for field in fields(group)]
        return msgspec.json.decode(msgspec.json.encode({name: getattr(self, name) for name in names}), type=dict)

    def validate_unchanged(self, stored_values: Mapping[str, Any], location: object) -> None:
        """Raise `ChangedSettingError` if a `stored` setting differs from `stored_values`, read from `location`."""
        values = self.get_model_settings()
        for name in FIXED_SETTING_NAMES:
            if name in stored_values and stored_values[name] != values[name]:
                raise ChangedSettingError(
                    f"{location} was made with {name} = {stored_values[name]}, not {values[name]}:"
                    " give that value, or change it with `ripplecast reconfigure`"
                )


FIXED_SETTING_NAMES = tuple(field.name for field in fields(Settings) if field.metadata["stored"])
"""The settings that stored data depends on. Only `ripplecast reconfigure` changes them."""


def create_settings(**values: Any) -> Settings:
    """Validate `values`, by setting name. A string is converted to any type, and split at commas for a list."""
    fields_by_name = {field.name: field for field in fields(Settings)}
    for name, value in values.items():
        if name not in fields_by_name:
            hint = "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(name, fields_by_name, 1))
            raise SettingError(f"there is no setting called {name}{hint}")
        if isinstance(fields_by_name[name].default, tuple) and isinstance(value, str):
            values[name] = [item.strip() for item in value.split(",") if item.strip()]
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SettingError(re.sub(r"(.*) - at `\$\.(\w+).*", r"setting \2: \1", str(error))) from None


def load_overrides(flags: Mapping[str, Any], file: Path | None = None) -> dict[str, Any]:
    """Merge the values from the TOML `file`, the environment and `flags`, by setting name."""
    file = file or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    try:
        file_values = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    except ValueError as error:
        raise SettingError(f"{file}: {error}") from None
    # Unknown variables are ignored: schedulers inject their own, such as RIPPLECAST_SERVICE_HOST.
    variables = {field.name: get_environment_variable(field.name) for field in fields(Settings)}
    environment_values = {name: os.environ[variable] for name, variable in variables.items() if variable in os.environ}
    # For a Service named ripplecast, Kubernetes also injects RIPPLECAST_PORT=tcp://ADDRESS:PORT.
    if re.match(r"(tcp|udp|sctp)://", environment_values.get("port", "")):
        del environment_values["port"]
    return {**file_values, **environment_values, **flags}


def get_environment_variable(name: str) -> str:
    """Return the name of the environment variable for the setting `name`."""
    return f"RIPPLECAST_{name.upper()}"
