"""The entry point: registers the commands, and maps errors to a one-line message and an exit status."""

import sys
from typing import NoReturn

import click

from ..core.errors import RipplecastError, SettingError
from .commands.advise import advise_command
from .commands.exports import audience_command, edges_command
from .commands.forecast import forecast_command
from .commands.forget import forget_command
from .commands.generate import demo_command, generate_command
from .commands.inspect import inspect_command
from .commands.publish import publish_command, resend_command
from .commands.query import query_group
from .commands.reconfigure import reconfigure_command, seed_command
from .commands.recover import recover_command
from .commands.refit import refit_command
from .commands.replay import replay_command
from .commands.retrain import retrain_command
from .commands.schema import schema_command
from .commands.score import score_command
from .commands.serve import serve_command
from .commands.tail import tail_command
from .commands.topics import topics_command
from .commands.totals import totals_command
from .commands.worker import worker_command
from .output import print_line
from .runtime import tune_process

EXIT_STATUS_BY_ERROR: dict[type[Exception], int] = {
    click.UsageError: 2,
    SettingError: 2,
    click.ClickException: 1,
    RipplecastError: 1,
    OSError: 1,
    click.Abort: 130,  # 128 + SIGINT
}
"""The most specific base class of an error determines the status. Any other error is a bug and prints a traceback."""

_COMMANDS = [
    advise_command,
    audience_command,
    demo_command,
    edges_command,
    forecast_command,
    forget_command,
    generate_command,
    inspect_command,
    publish_command,
    query_group,
    reconfigure_command,
    recover_command,
    refit_command,
    replay_command,
    resend_command,
    retrain_command,
    schema_command,
    score_command,
    seed_command,
    serve_command,
    tail_command,
    topics_command,
    totals_command,
    worker_command,
]


@click.group(
    "ripplecast", commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="ripplecast")
def ripplecast() -> None:
    """Learn which user networks predict ad clicks, and forecast the feedback on brand posts.

    \b
    Examples:
      ripplecast demo                      run it on a synthetic log
      ripplecast replay logs/ --out out    run it on your files
      ripplecast worker                    run it live on Kafka
    """


def main() -> None:
    """Run the command named in `sys.argv`."""
    tune_process()
    try:
        ripplecast(standalone_mode=False)
    except tuple(EXIT_STATUS_BY_ERROR) as error:
        _exit_with_error(error)


def get_exit_status(error: Exception) -> int:
    """Return the exit status of `error`, an instance of a class in `EXIT_STATUS_BY_ERROR`."""
    return next(EXIT_STATUS_BY_ERROR[base] for base in type(error).__mro__ if base in EXIT_STATUS_BY_ERROR)


def _exit_with_error(error: Exception) -> NoReturn:
    match error:
        case click.Abort():
            pass
        case click.exceptions.NoArgsIsHelpError():
            error.show()
        case click.ClickException():
            print_line(f"ripplecast: {error.format_message()}", stderr=True)
        case _:
            print_line(f"ripplecast: {error}", stderr=True)
    sys.exit(get_exit_status(error))
