"""The events that producers send. The readers' field lists and the JSON Schemas both come from these types."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from . import limits

EventKind = Literal["visits", "ties", "aliases", "clicks", "efforts", "feedback", "counts"]

Id = Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_BYTES)] | int
Time = Annotated[str | float, Meta(description="ISO 8601, or Unix seconds or milliseconds")]
Count = Annotated[int, Meta(ge=0, le=limits.MAX_COUNT)]
SignedCount = Annotated[int, Meta(ge=-limits.MAX_COUNT, le=limits.MAX_COUNT)]  # a score can be negative
Text = Annotated[str, Meta(max_length=limits.MAX_TEXT_BYTES)]


class Visit(Struct):
    """A user opened a page."""

    user_id: Id
    page: Annotated[str, Meta(min_length=1, max_length=limits.MAX_PAGE_BYTES)] | int
    ts: Time
    network: Id | None = None
    event_id: Id | None = None


class Tie(Struct, tag="tie"):
    """A declared, undirected link between two users."""

    user_id: Id
    peer_id: Id
    network: Id
    weight: Annotated[float, Meta(gt=0, le=limits.MAX_WEIGHT)] | None = None
    ts: Time | None = None
    event_id: Id | None = None


class Alias(Struct, tag="alias"):
    """Two ids are one person, for all their events, earlier and later."""

    user_id: Id
    previous_id: Id
    ts: Time | None = None
    event_id: Id | None = None


class Click(Struct):
    """A user clicked an ad."""

    user_id: Id
    ts: Time
    category: Id | None = None
    ad_id: Id | None = None
    ad_domain: Id | None = None
    campaign: Id | None = None
    ad_text: Text | None = None
    event_id: Id | None = None


class Effort(Struct, tag="effort"):
    """A brand's post. Sent again, it is an update. With `deleted`, it is retracted."""

    effort_id: Id
    brand_id: Id
    ts: Time
    category: Id | None = None
    kind: Id | None = None
    text: Text | None = None
    fans: Count | None = None
    feedback_total: Count | None = None
    incomplete: bool | None = None
    deleted: bool | None = None
    event_id: Id | None = None


class Feedback(Struct, tag="feedback"):
    """A comment, reaction or share on an effort. In a file it may lack `brand_id`.

    With `deleted`, it retracts the feedback that has the same `event_id`.
    """

    effort_id: Id
    brand_id: Id
    ts: Time
    user_id: Id | None = None
    kind: Id | None = None
    text: Text | None = None
    deleted: bool | None = None
    event_id: Id | None = None


class FeedbackCount(Struct, tag="count"):
    """An effort's cumulative total at `ts`: `count` of one `kind`, or `counts` by kind.

    In a file it may lack `brand_id`.
    """

    effort_id: Id
    brand_id: Id
    ts: Time
    count: SignedCount | None = None
    kind: Id | None = None
    counts: Annotated[dict[str, SignedCount | None], Meta(max_length=limits.MAX_COUNT_KINDS)] | None = None


EVENT_CLASSES: dict[EventKind, type[Struct]] = {
    "visits": Visit,
    "ties": Tie,
    "aliases": Alias,
    "clicks": Click,
    "efforts": Effort,
    "feedback": Feedback,
    "counts": FeedbackCount,
}
STREAM_BY_KIND: dict[EventKind, Literal["visits", "clicks", "feedback"]] = {
    "visits": "visits",
    "ties": "visits",
    "aliases": "visits",
    "clicks": "clicks",
    "efforts": "feedback",
    "feedback": "feedback",
    "counts": "feedback",
}
TYPE_TAGS: dict[EventKind, str] = {
    "visits": "visit",
    "ties": "tie",
    "aliases": "alias",
    "efforts": "effort",
    "feedback": "feedback",
    "counts": "count",
}
EVENT_FIELDS = {kind: event.__struct_fields__ for kind, event in EVENT_CLASSES.items()}
REQUIRED_FIELDS = {
    kind: tuple(field.name for field in structs.fields(event) if field.required)
    for kind, event in EVENT_CLASSES.items()
}
REQUIRED_FILE_FIELDS: dict[EventKind, tuple[str, ...]] = {
    **REQUIRED_FIELDS,
    "feedback": ("effort_id", "ts"),
    "counts": ("effort_id", "ts"),
}
RECEIVED_AT_FIELD = "received_at"
"""When the event reached the user. Any row of a file may have it; on Kafka it is ignored."""
KIND_COUNT_PREFIX = "counts."
"""Starts the name of a field that holds the count of one kind, such as `counts.like`."""
