"""Prints docs/settings.md from the settings' own declarations."""

from dataclasses import fields

from ripplecast.cli.options import format_default
from ripplecast.streams.config.feedback import FeedbackSettings
from ripplecast.streams.config.ingest import IngestSettings
from ripplecast.streams.config.kafka import ConnectionSettings, HttpSettings, TopicSettings, WorkerSettings
from ripplecast.streams.config.networks import NetworkSettings
from ripplecast.streams.config.schema_registry import SchemaRegistrySettings
from ripplecast.streams.config.settings import Settings

_INTRODUCTION = """# Settings

A flag beats a variable, which beats `ripplecast.toml` in the current directory (or the file that `--config` names).
The setting `page_cap` is the flag `--page-cap`, the variable `RIPPLECAST_PAGE_CAP`, and `page_cap = 600` in the file.
A list is a TOML array, or text with commas. A command's `--help` lists the flags that it takes; variables and the
file work for all commands. Commands that read tables start from the settings that made those tables.

Stored data depends on the settings marked *fixed*: [`reconfigure`](replay.md#changing-a-fixed-setting) changes them."""
_GROUPS = {
    "Input": IngestSettings,
    "Network utility": NetworkSettings,
    "Forecasts": FeedbackSettings,
    "Connection to Kafka": ConnectionSettings,
    "Schema Registry": SchemaRegistrySettings,
    "Topics and groups": TopicSettings,
    "Worker": WorkerSettings,
    "HTTP": HttpSettings,
    "Other": Settings,
}


def render_settings_page() -> str:
    """Return the Markdown of the page, with one table per settings group."""
    lines, listed_names = [_INTRODUCTION], set()
    for title, group in _GROUPS.items():
        lines += ["", f"## {title}", "", "| setting | default | meaning |", "| --- | --- | --- |"]
        for field in (field for field in fields(group) if field.name not in listed_names):
            listed_names.add(field.name)
            default = f"`{text}`" if (text := format_default(field)) else ""
            flag = f" Its flag is `{field.metadata['flag']}`." if field.metadata["flag"] else ""
            description = (
                field.metadata["description"].replace("|", r"\|") + flag + " *Fixed.*" * field.metadata["stored"]
            )
            lines.append(f"| `{field.name}` | {default} | {description} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(render_settings_page(), end="")
