"""The `user` query, which combines the clicks, feedback and visits streams."""

import msgspec

from ..config.networks import NetworkSettings
from ..feedback.queries.users import Reactions, get_user_reactions
from ..networks.prediction import Prediction, predict_user
from ..networks.queries import LATEST_WINDOW, Window, get_user_clicks
from ..processing.queries import ShardReader


class User(msgspec.Struct):
    """A user's clicks in a window, reaction times to efforts, and predicted click shares."""

    user_id: str
    since: str | None
    until: str | None
    clicks: int
    counts: dict[str, int]
    shares: dict[str, float]
    """By ad set, as a fraction of the clicks that belong to an ad set."""
    reactions: Reactions | None
    prediction: Prediction | None


def get_user(
    shards: ShardReader,
    settings: NetworkSettings,
    user_id: str,
    window: Window = LATEST_WINDOW,
    *,
    predict: bool = False,
) -> User:
    """Return the activity of `user_id`, counting the clicks in `window`.

    `predict` is opt-in because a prediction reads the clicks of all the user's neighbours.
    """
    return User(
        **msgspec.structs.asdict(get_user_clicks(shards, settings, user_id, window)),
        reactions=get_user_reactions(shards, user_id),
        prediction=predict_user(shards, user_id) if predict else None,
    )
