"""`ripplecast topics`."""

import click

from ...core.errors import StateConflictError
from ...streams.config.kafka import TopicSettings
from ...streams.config.settings import Settings
from ..options import get_setting_names, json_option, pass_settings
from ..output import print_json, print_line, print_table


@click.command("topics")
@click.option("--check", is_flag=True, help="Fail unless the cluster's topics meet a worker's requirements.")
@click.option("--create", is_flag=True, help="Create the missing topics, then check.")
@json_option
@pass_settings("broker", *get_setting_names(TopicSettings), "snapshot_dir")
def topics_command(check: bool, create: bool, as_json: bool, settings: Settings) -> None:
    """Print, check or create the topics, and print the minimum permissions that a worker needs.

    \b
    Examples:
      ripplecast topics --no-create-topics
      ripplecast topics --create --replication 3 --broker kafka-1:9092
    """
    from ...streams.kafka.admin import open_cluster_admin
    from ...streams.kafka.topics import build_alerts_topic_spec, build_permissions, build_topic_specs

    required_specs, permissions = build_topic_specs(settings), build_permissions(settings)
    specs = [*required_specs, build_alerts_topic_spec(settings)]
    if check or create:
        with open_cluster_admin(settings) as admin:
            if create:
                admin.create_missing_topics(specs, settings.replication)
            if mismatches := admin.find_topic_mismatches(required_specs):
                raise StateConflictError("; ".join(mismatches))
    if as_json:
        return print_json({"topics": specs, "permissions": permissions})
    if check or create:
        return print_line(f"All {len(required_specs)} required topics are as a worker needs them.")
    print_table(
        "Topics",
        ["name", "role", "partitions", "required", "advised"],
        (
            (spec.name, spec.role, spec.partitions, _format_config(spec.required), _format_config(spec.advised))
            for spec in specs
        ),
    )
    print_table(
        "A worker's permissions",
        ["on", "name", "operations"],
        (
            (permission.resource.lower(), permission.name, ", ".join(permission.operations))
            for permission in permissions
        ),
    )


def _format_config(config: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in config.items())
