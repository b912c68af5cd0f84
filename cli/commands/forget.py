"""`ripplecast forget`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core.errors import NotFoundError, StateConflictError, UnavailableError
from ...streams.config.settings import Settings
from ..options import KAFKA_SETTING_NAMES, pass_shards
from ..output import print_line

if TYPE_CHECKING:
    from ...streams.processing.queries import ShardReader


@click.command("forget")
@click.argument("user_id")
@click.option("--missing-ok", is_flag=True, help="Succeed even if the tables do not know the user.")
@pass_shards(*KAFKA_SETTING_NAMES)
def forget_command(
    user_id: str, missing_ok: bool, shards: ShardReader, state_directory: Path | None, settings: Settings
) -> None:
    """Erase a user from the tables, and drop their future events. This cannot be undone.

    An id that the tables do not know is erased too, in case its events are on their way, but the command fails.

    \b
    Examples:
      ripplecast forget u1234
      ripplecast forget u1234 --state out/state
    """
    from ...streams.client.erasure import erase_user_in_cluster
    from ...streams.replay.maintenance import erase_user_in_state

    is_known = missing_ok or _may_know_user(shards, settings, user_id)
    if state_directory:
        erase_user_in_state(state_directory, user_id, settings)
    else:
        erase_user_in_cluster(user_id, shards, settings)
    if not is_known:
        raise NotFoundError(
            f"no visit, tie, click or reaction of {user_id!r} was found: check the id."
            " Its erasure is recorded all the same, and any other event with it is dropped"
        )
    print_line(
        f"{user_id} is erased from every table. docs/operations.md lists the remaining copies and when they expire."
    )


def _may_know_user(shards: ShardReader, settings: Settings, user_id: str) -> bool:
    """Return whether `shards` hold `user_id` or its erasure. A shard that cannot say must not prevent an erasure."""
    from ...core.ids import hash_name
    from ...streams.processing.status import ERASURE_QUERIES
    from ...streams.service.query_service import QueryService

    service = QueryService(shards, settings)
    with suppress(UnavailableError, StateConflictError):
        return bool(
            service.count_known_users([user_id])
            or service.get_user_reactions(user_id)
            or shards.query_shard(0, ERASURE_QUERIES["clicks"], hash_name(user_id))
        )
    return True
