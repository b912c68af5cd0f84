"""Options and decorators shared by commands. Heavy modules are imported at call time to keep `--help` fast."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from ..core.time import parse_duration
from ..streams.config.settings import Settings, create_settings, load_overrides

if TYPE_CHECKING:
    from ..streams.processing.queries import ShardReader

type Command = Callable[..., None]
type CommandDecorator = Callable[[Command], Command]

DIRECTORY = click.Path(file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
KAFKA_SETTING_NAMES = ("broker", "prefix")  # the other Kafka settings come from the file or the environment
_LOG_FILE_KINDS = ("visits", "ties", "aliases", "clicks", "efforts", "feedback", "counts")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
feedback_kind_option = click.option(
    "--feedback-kind", metavar="KIND", help="Count only this kind of feedback, such as share."
)


def parse_duration_option(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """The callback of an option whose `text` is a duration such as 3h. Return it in seconds."""
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


class _LogPath(click.ParamType):
    """A file, directory, glob or URL. A URL is copied to a temporary directory until the command ends."""

    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if re.match(r"[a-z][a-z0-9]+://", str(value)):
            from ..streams.ingest.remote_files import download_url

            context = click.get_current_context()
            path = download_url(value, Path(context.with_resource(TemporaryDirectory(prefix="ripplecast-"))))
            context.meta[str(path)] = value
            return path
        if not Path(value).exists() and not re.search(r"[*?[]", str(value)):
            self.fail(f"{value} does not exist.", param, ctx)
        return Path(value)


def get_log_argument(path: Path) -> str:
    """Return `path`, from `pass_log_paths`, as the user gave it: the URL if it is a downloaded copy."""
    return str(click.get_current_context().meta.get(str(path), path))


def add_window_options(command: Command) -> Command:
    """Add `--since` and `--until` to `command`."""
    since = click.option("--since", metavar="TIME", help="The window's start, on the hour.")
    until = click.option("--until", metavar="TIME", help="The window's exclusive end, on the hour.")
    return since(until(command))


def pass_log_paths(command: Command) -> Command:
    """Add PATH... and an option per event kind, such as `--visits FILE`, and pass `paths` and `paths_by_kind`."""

    @wraps(command)
    def wrapper(paths: tuple[Path, ...], **arguments: Any) -> None:
        paths_by_kind = {kind: files for kind in _LOG_FILE_KINDS if (files := arguments.pop(kind))}
        if not paths and not paths_by_kind:
            raise click.UsageError("PATH is missing: give at least one file or directory")
        command(paths=paths, paths_by_kind=paths_by_kind, **arguments)

    for kind in reversed(_LOG_FILE_KINDS):
        description = f"A file, directory, glob or URL of {kind}, regardless of its name."
        click.option(f"--{kind}", type=_LogPath(), multiple=True, help=description)(wrapper)
    return click.argument("paths", metavar="PATH...", nargs=-1, type=_LogPath())(wrapper)


def pass_settings(*setting_names: str) -> CommandDecorator:
    """Add `--config` and an option for each of `setting_names`, and pass the command `settings`."""

    def decorator(command: Command) -> Command:
        @wraps(command)
        def wrapper(overrides: dict[str, Any], **arguments: Any) -> None:
            command(settings=create_settings(**overrides), **arguments)

        return pass_overrides(*setting_names)(wrapper)

    return decorator


def pass_shards(*setting_names: str) -> CommandDecorator:
    """Extend `pass_settings` with `--state`, and pass `shards`, `state_directory` and `settings`.

    `shards` reads the state directory if one is given, and otherwise queries the running workers. `settings` are those
    stored with the shards, with the user's overrides applied.
    """

    def decorator(command: Command) -> Command:
        @wraps(command)
        def wrapper(state_directory: Path | None, overrides: dict[str, Any], **arguments: Any) -> None:
            with _open_shards(state_directory, create_settings(**overrides)) as shards:
                from ..streams.processing.status import resolve_settings

                settings = resolve_settings(shards, overrides)
                command(shards=shards, state_directory=state_directory, settings=settings, **arguments)

        description = "Read this state directory instead of querying a worker."
        click.option("--state", "state_directory", type=DIRECTORY, help=description)(wrapper)
        return pass_overrides(*setting_names, "worker_url", "token_file")(wrapper)

    return decorator


def pass_query_service(*setting_names: str) -> CommandDecorator:
    """Add the options of `pass_shards`, and pass the command only `service`, a `QueryService`."""

    def decorator(command: Command) -> Command:
        @wraps(command)
        def wrapper(shards: ShardReader, state_directory: Path | None, settings: Settings, **arguments: Any) -> None:
            from ..streams.service.query_service import QueryService

            command(service=QueryService(shards, settings), **arguments)

        return pass_shards(*setting_names)(wrapper)

    return decorator


def get_setting_names(*groups: type[Any]) -> list[str]:
    """Return the names of the settings declared by the dataclasses in `groups`."""
    return [field.name for group in groups for field in fields(group)]


def format_setting_options(settings: Settings, setting_fields: Iterable[Field[Any]]) -> list[str]:
    """Return the command-line arguments for those `setting_fields` that do not have their default in `settings`."""
    arguments = []
    for field in setting_fields:
        if (value := getattr(settings, field.name)) != field.default:
            items = value if field.metadata["repeated"] else [",".join(value) if isinstance(value, tuple) else value]
            arguments += [argument for item in items for argument in (_get_flag(field), str(item))]
    return arguments


def format_default(field: Field[Any]) -> str:
    """Format the default of the setting `field` as a user would write it; empty if there is none."""
    match field.default:
        case tuple(items):
            return ",".join(map(str, items))
        case bool(is_enabled):
            return "on" if is_enabled else "off"
        case float(number):
            return f"{number:g}"
    return "" if field.default is None else str(field.default)


def pass_overrides(*setting_names: str) -> CommandDecorator:
    """Add the options of `pass_settings`, and pass `overrides`: only the values that the user gave, by name."""
    """Add the settings' options, and pass `overrides`: the values from flags, the environment and the file."""
    fields_by_name = {field.name: field for field in fields(Settings)}

    def decorator(command: Command) -> Command:
        @wraps(command)
        def wrapper(config: Path | None, **arguments: Any) -> None:
            flags = {name: value for name in setting_names if (value := arguments.pop(name)) not in (None, ())}
            command(overrides=load_overrides(flags, config), **arguments)

        for name in reversed(setting_names):
            _create_setting_option(fields_by_name[name])(wrapper)
        description = "A settings file, instead of ./ripplecast.toml."
        return click.option("--config", type=EXISTING_FILE, help=description)(wrapper)

    return decorator


def _get_flag(field: Field[Any]) -> str:
    return str(field.metadata["flag"] or "--" + field.name.replace("_", "-"))


def _create_setting_option(field: Field[Any]) -> CommandDecorator:
    flag = _get_flag(field)
    is_boolean, default = isinstance(field.default, bool), format_default(field)
    return click.option(
        f"{flag}/--no-{flag[2:]}" if is_boolean else flag,
        field.name,
        default=None,
        multiple=field.metadata["repeated"],
        metavar=None if is_boolean else _get_metavar(field),
        help=field.metadata["description"] + (f" [default: {default}]" if default else ""),
    )


def _get_metavar(field: Field[Any]) -> str:
    by_suffix = {"file": "FILE", "dir": "DIR", "url": "URL", "s": "SECONDS"}
    return by_suffix.get(field.name.rpartition("_")[2], "N" if isinstance(field.default, int | float) else "VALUE")


def _open_shards(state_directory: Path | None, settings: Settings) -> AbstractContextManager[ShardReader]:
    if state_directory:
        from ..streams.service.directory_reader import DirectoryShardReader

        return DirectoryShardReader(state_directory)
    from ..streams.client.remote_reader import RemoteShardReader

    return nullcontext(RemoteShardReader(settings.worker_url, settings))
