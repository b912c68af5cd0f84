"""The audience message, and the parts of a fit that concern audiences. Those are public, and hold no user id."""

import msgspec

from ...models.networks.ranking.results import RankerParameters
from .network_options import AdSet


class AudienceMember(msgspec.Struct):
    """A user's expected clicks in the category in the next period, and their ratio to the average user's."""

    user_id: str
    score: float
    lift: float


class AudienceMessage(msgspec.Struct):
    """One message of the topic of audiences: the top `users` of `category`, by descending score."""

    category: str
    as_of: str
    users: list[AudienceMember]
    schema_version: int = 1


class FittedRanker(msgspec.Struct):
    """The audience ranker. It scores the `ad_sets` for periods of `period_hours`."""

    ad_set: AdSet
    ad_sets: list[str]
    period_hours: int
    networks: list[str]
    """The networks whose walk is a feature of its own."""
    parameters: RankerParameters


class BotTotals(msgspec.Struct):
    """The number of users who were left out as bots, and of their events."""

    users: int = 0
    clicks: int = 0
    visits: int = 0


class TextAssignments(msgspec.Struct):
    """The sorted ids of texts and the id of each one's category, as little-endian 64-bit integers."""

    text_ids: bytes
    category_ids: bytes
    category_names: list[str]
    examples_file: str
    """The `categories_file` that was read, for a later fit that is given none."""


class TextCategories(msgspec.Struct):
    """The outcome of assigning categories to the stored clicks that have an `ad_text` and no category."""

    labelled_texts: int
    unlabelled_clicks: int
    assigned_clicks: int
    coverage: float
    precision: float | None
    """Cross-validated, among the texts above the confidence threshold; None if the classifier assigned nothing."""
    assignments: TextAssignments | None = None
    """Only on its way to the clicks shard, which stores it under a key of its own."""


class TimeOutliers(msgspec.Struct):
    """The `count` events of a stream that lie far outside the rest. Hours are half-open ranges, counted from 1970."""

    count: int
    plausible_hours: tuple[int, int]
    stored_hours: tuple[int, int]
