"""How files and messages are read."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ..schema.events import EVENT_FIELDS, KIND_COUNT_PREFIX, RECEIVED_AT_FIELD, TYPE_TAGS, EventKind
from .fields import declare_setting

PresetName = Literal[
    "segment",
    "rudderstack",
    "snowplow",
    "facebook-webhook",
    "rfacebook",
    "minimaxir",
    "netvizz",
    "fb-scrape-public",
    "access-log",
    "ga4",
    "debezium",
    "reddit",
    "meta",
    "youtube",
    "bluesky",
    "mastodon",
]
_FILTER_PATTERN = re.compile(rf"(?:({'|'.join(EVENT_FIELDS)})\.)?(.+?)(!?[=~])(.*)", re.DOTALL)
_TOPIC_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,249}")
_TOPIC_SCOPED_SETTINGS = ("map", "set", "where", "preset")


class RowFilter(NamedTuple):
    """One item of `where`. `kind` is empty if it applies to every event kind."""

    kind: str
    column: str
    operator: str
    value: str


@dataclass(frozen=True, kw_only=True)
class IngestSettings:
    """How columns map to event fields, and how their values are parsed."""

    map: tuple[str, ...] = declare_setting(
        (),
        "[STREAM.]FIELD=COLUMN: read a field from another column, such as created, user.id or Date+Time.",
        repeated=True,
    )
    set: tuple[str, ...] = declare_setting(
        (), "[STREAM.]FIELD=VALUE: give a field one value in every event.", repeated=True
    )
    where: tuple[str, ...] = declare_setting(
        (),
        "[STREAM.]COLUMN=VALUE: read only the rows that match. Also != (differs), ~ (contains) and !~.",
        repeated=True,
    )
    preset: tuple[str, ...] = declare_setting(
        (), f"Read another product's format: {', '.join(get_args(PresetName))}.", repeated=True
    )
    click_events: tuple[str, ...] = declare_setting(
        ("Ad Clicked", "Promotion Clicked", "ad_click"),
        "The names of the Segment, RudderStack, Snowplow and GA4 events that are ad clicks.",
    )
    timezone: str = declare_setting(
        "", "The zone of times that name none, such as Europe/Warsaw. By default it is UTC."
    )
    date_order: Literal["dmy", "mdy"] | None = declare_setting(
        None, "How to read 01/02/2024: dmy (day first) or mdy (month first)."
    )
    encoding: str = declare_setting("", "The encoding of text files, such as cp1250. By default it is detected.")
    network_rules: tuple[str, ...] = declare_setting(
        (),
        "HOST=NETWORK: the network of pages on a host and its subdomains, or *=NETWORK for all other pages.",
        repeated=True,
        flag="--network-rule",
    )
    categories_file: str = declare_setting(
        "", "A table of categories by ad_id, campaign or ad_domain, for clicks that come without one."
    )

    def select_topic(self, topic: str | None) -> Self:
        """Return the settings of the extra input `topic` or, given None, of files and the main topics.

        An item of `map`, `set`, `where` or `preset` that starts with `TOPIC:` is that topic's own. A topic that has
        any uses no others.
        """
        items = {name: list(map(_split_topic, getattr(self, name))) for name in _TOPIC_SCOPED_SETTINGS}
        scopes = {scope for pairs in items.values() for scope, _ in pairs}
        if not scopes - {None}:
            return self
        selected_scope = topic if topic in scopes else None
        changes: dict[str, Any] = {
            name: tuple(item for scope, item in pairs if scope == selected_scope) for name, pairs in items.items()
        }
        return replace(self, **changes)

    def validate_ingest_settings(self, extra_topics: tuple[str, ...]) -> None:
        """Raise `ValueError` for a malformed mapping, rule or item of `extra_topics`, or an unknown name."""
        topics = parse_extra_topics(extra_topics)
        for name in _TOPIC_SCOPED_SETTINGS:
            for topic, item in map(_split_topic, getattr(self, name)):
                if topic and topic not in topics:
                    raise ValueError(f"{name}: {topic!r} is not one of the extra_topics")
                _validate_item(name, item)
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding {self.encoding!r} is not a text encoding such as cp1250") from None
        for rule in self.network_rules:
            if not all(part.strip() for part in rule.partition("=")):
                raise ValueError(f"network_rules: {rule!r} is not HOST=NETWORK, such as fb.me=facebook.com")
        try:
            ZoneInfo(self.timezone or "UTC")
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(f"timezone {self.timezone!r} is not a zone such as Europe/Warsaw") from None


def parse_assignments(items: tuple[str, ...], kind: EventKind) -> dict[str, list[str]]:
    """Return the values that `items` of `map` or `set` give each field of `kind`. Items that name it take priority."""
    general: dict[str, list[str]] = {}
    stream_specific: dict[str, list[str]] = {}
    for stream, field, value in map(_split_assignment, items):
        if stream in ("", kind) and (field in _get_assignable_fields(kind) or field.startswith(KIND_COUNT_PREFIX)):
            (stream_specific if stream else general).setdefault(field, []).append(value)
    return general | stream_specific


def parse_row_filters(items: tuple[str, ...]) -> list[RowFilter]:
    """Parse the `items` of `where`, or raise `ValueError`."""
    filters = []
    for item in items:
        if not (match := _FILTER_PATTERN.fullmatch(item.strip())):
            raise ValueError(f"where: {item!r} is not [STREAM.]COLUMN=VALUE, or the same with !=, ~ or !~")
        filters.append(RowFilter(*(part.strip() for part in match.groups(""))))
    return filters


def parse_extra_topics(items: tuple[str, ...]) -> dict[str, EventKind]:
    """Return the default event kind of each topic in the `items` of `extra_topics`, or raise `ValueError`."""
    kinds_by_topic = {}
    for item in items:
        kind, _, topic = map(str.strip, item.partition("="))
        if kind not in EVENT_FIELDS or not _TOPIC_PATTERN.fullmatch(topic):
            raise ValueError(f"extra_topics: {item!r} is not KIND=TOPIC, with a KIND of {', '.join(EVENT_FIELDS)}")
        if topic in kinds_by_topic:
            raise ValueError(f"extra_topics: {topic!r} is listed twice")
        kinds_by_topic[topic] = kind
    return kinds_by_topic


def _split_topic(item: str) -> tuple[str | None, str]:
    topic, separator, rest = item.partition(":")
    return (topic, rest) if separator and _TOPIC_PATTERN.fullmatch(topic) else (None, item)


def _validate_item(name: str, item: str) -> None:
    if name == "where":
        parse_row_filters((item,))
    elif name != "preset":
        _validate_assignment(name, item)
    elif item not in get_args(PresetName):
        raise ValueError(f"there is no preset {item!r}; choose from {', '.join(get_args(PresetName))}")


def _split_assignment(item: str) -> tuple[str, str, str]:
    target, _, value = item.partition("=")
    stream, _, field = target.strip().partition(".") if "." in target else ("", "", target.strip())
    if stream == "counts" and field and field not in _get_assignable_fields("counts"):
        field = KIND_COUNT_PREFIX + field.removeprefix(KIND_COUNT_PREFIX)
    return stream, field, value.strip()


def _get_assignable_fields(kind: EventKind) -> tuple[str, ...]:
    return (*EVENT_FIELDS[kind], RECEIVED_AT_FIELD, "type")


def _validate_assignment(name: str, item: str) -> None:
    stream, field, value = _split_assignment(item)
    if not value:
        raise ValueError(f"{name}: {item!r} is not [STREAM.]FIELD={'COLUMN' if name == 'map' else 'VALUE'}")
    if stream and stream not in EVENT_FIELDS:
        raise ValueError(f"{name}: {stream!r} is not a stream; choose from {', '.join(EVENT_FIELDS)}")
    known_fields = {
        field: None for kind in EVENT_FIELDS if stream in ("", kind) for field in _get_assignable_fields(kind)
    }
    if field not in known_fields and not (name == "map" and stream == "counts" and field):
        raise ValueError(f"{name}: {field!r} is not a field; choose from {', '.join(known_fields)}")
    if name == "set" and field == "type" and value not in TYPE_TAGS.values():
        raise ValueError(f"set: {value!r} is not a type; choose from {', '.join(TYPE_TAGS.values())}")
