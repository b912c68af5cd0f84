"""`ripplecast schema`."""

import click

from ..output import print_json


@click.command("schema")
@click.argument("name", required=False)
@click.option("--json", is_flag=True, expose_value=False, hidden=True)  # accepted, but the output is always JSON
def schema_command(name: str | None) -> None:
    """Print the JSON Schema of one event or message, or of all.

    NAME is visit, tie, alias, click, effort, feedback, count, forecast, utility or dead-letter.

    \b
    Examples:
      ripplecast schema effort
      ripplecast schema forecast > forecast.schema.json
    """
    from ...streams.schema.json_schemas import SCHEMA_TYPES, build_json_schema

    if not name:
        return print_json({schema_name: build_json_schema(schema_name) for schema_name in SCHEMA_TYPES})
    if name not in SCHEMA_TYPES:
        raise click.UsageError(f"there is no schema called {name}; choose from {', '.join(SCHEMA_TYPES)}")
    print_json(build_json_schema(name))
