"""Facebook's page webhook, and the files of four export tools."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import polars as pl

from ..validation.mapping import FieldMapping, FieldSource, coalesce_columns
from .preset import Preset

# Any other item with a `post_id` is a post: an album, event, link, milestone, note, photo, status, video and so on.
_NON_POST_ITEMS = ("comment", "reaction", "like", "mention", "tag")
# Rfacebook and fb_scrape_public write comments with nearly the header of posts, but without a `type` column.
_IS_TYPED_POST = pl.col("type").ne_missing("comment")


_BoundedScalar = Annotated[str, msgspec.Meta(max_length=32)] | Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _WebhookChange(msgspec.Struct):
    field: str = ""
    value: msgspec.Raw = msgspec.Raw(b"null")


class _WebhookEntry(msgspec.Struct):
    id: _BoundedScalar  # `id` and `time` are bounded because splitting copies them for every change
    time: _BoundedScalar | None = None
    changes: list[_WebhookChange] = []


class _WebhookDelivery(msgspec.Struct, omit_defaults=True):
    entry: list[_WebhookEntry]
    received_at: _BoundedScalar | float | None = None


def _split_webhook_delivery(message: bytes) -> list[bytes]:
    """Return one delivery per feed change, so that an orphaned or rejected change stores only its own bytes."""
    delivery = msgspec.json.decode(message, type=_WebhookDelivery)
    return [
        msgspec.json.encode(_WebhookDelivery([_WebhookEntry(entry.id, entry.time, [change])], delivery.received_at))
        for entry in delivery.entry
        for change in entry.changes
        if change.field == "feed"
    ]


def build_facebook_webhook_preset() -> Preset:
    """Return the preset for deliveries of a page's `feed` field."""
    page_column, prefix = "entry.0.id", "entry.0.changes.0.value."
    item, post_id, comment_id = (pl.col(prefix + name) for name in ("item", "post_id", "comment_id"))
    author_id = coalesce_columns(prefix + "from.id", prefix + "sender_id")
    is_added, is_removed = pl.col(prefix + "verb") == "add", pl.col(prefix + "verb").is_in(["remove", "delete"])
    common_fields: dict[str, FieldSource] = {
        "effort_id": prefix + "post_id",
        "brand_id": page_column,
        "ts": coalesce_columns(prefix + "created_time", "entry.0.time"),
        "kind": prefix + "item",
        "text": prefix + "message",
        "deleted": pl.when(is_removed).then(True),
    }
    # Visitors can also post on a page, and a scheduled post is delivered before it is published.
    is_page_post = (author_id == pl.col(page_column)).fill_null(True) & pl.col(prefix + "published").ne_missing("0")
    is_post = ~item.is_in(_NON_POST_ITEMS) & post_id.is_not_null() & is_page_post
    targets_post = (
        comment_id.is_null() & (pl.col(prefix + "parent_id") == post_id).fill_null(True) & post_id.is_not_null()
    )
    is_reaction = item.is_in(["reaction", "like"]) & targets_post
    feedback_fields = {**common_fields, "user_id": author_id}
    # A user has one reaction per post, even if it is redelivered.
    reaction_id = pl.concat_str(pl.lit("reaction"), post_id, author_id, separator=":")
    reaction_fields = {**feedback_fields, "kind": pl.lit("reaction"), "event_id": reaction_id}
    is_event = is_added | is_removed
    mappings = [
        FieldMapping("efforts", common_fields, is_event & is_post),
        FieldMapping("feedback", {**feedback_fields, "event_id": comment_id}, is_event & (item == "comment")),
        FieldMapping("feedback", reaction_fields, is_event & is_reaction),
    ]
    return Preset(mappings, splitter=_split_webhook_delivery, signature=(page_column,))


def build_rfacebook_preset() -> Preset:
    """Return the preset for the posts and comments of the R package Rfacebook."""
    post_fields = {
        "effort_id": "id",
        "brand_id": "from_id",
        "ts": "created_time",
        "kind": "type",
        "text": "message",
        "feedback_total": "comments_count",
    }
    comment_fields = {
        "effort_id": "post_id",
        "brand_id": "post_from_id",
        "ts": "comment_created_time",
        "user_id": "comment_from_id",
        "text": "comment_message",
    }
    return Preset([FieldMapping("efforts", post_fields, _IS_TYPED_POST), _build_comment_mapping(comment_fields)])


def build_minimaxir_preset(timezone: str) -> Preset:
    """Return the preset for facebook-page-post-scraper. `timezone` is the setting."""

    def add_utc_offset(column: str) -> pl.Expr:
        """The scraper writes UTC−05:00 all year. An explicit `timezone` means that its user changed that."""
        return pl.col(column) if timezone else pl.col(column).str.replace(r"^[^+]* [\d:]+$", "${0}-05:00")

    post_fields: dict[str, FieldSource] = {
        "effort_id": "status_id",
        "brand_id": _extract_page_id("status_id"),
        "ts": add_utc_offset("status_published"),
        "kind": "status_type",
        "text": "status_message",
        "feedback_total": "num_comments",
    }
    comment_fields: dict[str, FieldSource] = {
        "effort_id": "status_id",
        "ts": add_utc_offset("comment_published"),
        "user_id": "comment_author",
        "text": "comment_message",
        "event_id": "comment_id",
    }
    return Preset([FieldMapping("efforts", post_fields), _build_comment_mapping(comment_fields)])


def build_netvizz_preset() -> Preset:
    """Return the preset for Netvizz's comments file, which holds the posts too."""
    post_fields: dict[str, FieldSource] = {
        "effort_id": "post_id",
        "brand_id": _extract_page_id("post_id"),
        "ts": "post_published",
        "text": "post_text",
    }
    comment_fields = {
        "effort_id": "post_id",
        "ts": "comment_published",
        "user_id": "comment_by",
        "text": "comment_message",
        "event_id": "comment_id",
    }
    return Preset([FieldMapping("efforts", post_fields), _build_comment_mapping(comment_fields)])


def build_fb_scrape_public_preset() -> Preset:
    """Return the preset for the posts of fb_scrape_public."""
    post_fields: dict[str, FieldSource] = {
        "effort_id": "post_id",
        "brand_id": _extract_page_id("post_id"),
        "ts": "created_time",
        "kind": "type",
        "text": "message",
    }
    return Preset([FieldMapping("efforts", post_fields, _IS_TYPED_POST)])


def _extract_page_id(post_id_column: str) -> pl.Expr:
    """A Facebook post id has the form PAGEID_NUMBER."""
    return pl.col(post_id_column).str.extract(r"^([^_]+)_")


def _build_comment_mapping(fields: Mapping[str, FieldSource]) -> FieldMapping:
    return FieldMapping("feedback", {**fields, "kind": pl.lit("comment")})
