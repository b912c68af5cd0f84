"""Reddit's dumps, and the counters of posts as the APIs of Meta, YouTube, Bluesky and Mastodon return them."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from ...config.ingest import IngestSettings, parse_assignments
from ...schema.events import KIND_COUNT_PREFIX, RECEIVED_AT_FIELD
from ..validation.mapping import FieldMapping, FieldSource, coalesce_columns
from .preset import Preset

_MISSING_POLL_TIME_MESSAGE = (
    "polled_at is missing: add the time of each poll to its response, or --map counts.ts=COLUMN"
)
_HTML_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'"}


def build_reddit_preset() -> Preset:
    """Return the preset for submissions and comments, one per record, as in the Pushshift dumps."""
    link_id = pl.col("link_id")
    common_fields: dict[str, FieldSource] = {"brand_id": "subreddit", "ts": "created_utc"}
    body = pl.when(~pl.col("selftext").is_in(["", "[deleted]", "[removed]"])).then("selftext")
    submission_fields: dict[str, FieldSource] = {
        "effort_id": pl.col("id").str.strip_prefix("t3_"),
        "text": pl.concat_str("title", body, separator="\n", ignore_nulls=True),
        "feedback_total": pl.when(~pl.col("num_comments").str.starts_with("-")).then("num_comments"),
    }
    comment_fields: dict[str, FieldSource] = {
        "effort_id": link_id.str.strip_prefix("t3_"),
        "user_id": "author",
        "kind": pl.lit("comment"),
        "text": pl.when(~pl.col("body").is_in(["[deleted]", "[removed]"])).then("body"),
        "event_id": "id",
    }
    mappings = [
        FieldMapping("efforts", common_fields | submission_fields, pl.col("title").is_not_null() & link_id.is_null()),
        FieldMapping("feedback", common_fields | comment_fields, link_id.is_not_null()),
    ]
    return Preset(mappings, signature=("subreddit", "created_utc"))


def build_meta_preset(settings: IngestSettings) -> Preset:
    """Return the preset for the Graph API's Facebook posts and Instagram media, alone or in a `data` list."""
    get_value = _create_getter("data.", "")
    post_id = get_value("id")
    effort_fields = {
        "effort_id": post_id,
        "brand_id": pl.coalesce(post_id.str.extract(r"^([^_]+)_"), get_value("from.id", "owner.id", "username")),
        "ts": get_value("created_time", "timestamp"),
        "kind": get_value("status_type", "media_type"),
        "text": get_value("message", "caption"),
    }
    counts = {
        "like": get_value("reactions.summary.total_count", "likes.summary.total_count", "like_count"),
        "comment": get_value("comments.summary.total_count", "comments_count"),
        "share": get_value("shares.count"),
    }
    return _build_counter_preset(effort_fields, counts, settings)


def build_youtube_preset(settings: IngestSettings) -> Preset:
    """Return the preset for the Data API's videos with `snippet` and `statistics`, alone or in an `items` list."""
    get_value = _create_getter("items.", "")
    effort_fields = {
        "effort_id": get_value("id"),
        "brand_id": get_value("snippet.channelId"),
        "ts": get_value("snippet.publishedAt"),
        "category": get_value("snippet.categoryId"),
        "text": get_value("snippet.title"),
    }
    counts = {kind: get_value(f"statistics.{kind}Count") for kind in ("view", "like", "comment")}
    return _build_counter_preset(effort_fields, counts, settings)


def build_bluesky_preset(settings: IngestSettings) -> Preset:
    """Return the preset for a `postView`, alone or in the response of `getPosts` or `getAuthorFeed`."""
    get_value = _create_getter("posts.", "feed.post.", "post.", "")
    effort_fields = {
        "effort_id": get_value("uri"),
        "brand_id": get_value("author.did"),
        "ts": get_value("record.createdAt", "indexedAt"),
        "text": get_value("record.text"),
    }
    names = {"like": "likeCount", "comment": "replyCount", "share": "repostCount", "quote": "quoteCount"}
    counts = {kind: get_value(name) for kind, name in names.items()}
    is_repost = _create_getter("feed.", "")("reason.$type").str.ends_with("#reasonRepost")
    return _build_counter_preset(effort_fields, counts, settings, is_repost)


def build_mastodon_preset(settings: IngestSettings) -> Preset:
    """Return the preset for a `Status`, alone or in a `statuses` list."""
    get_value = _create_getter("statuses.", "")
    text = get_value("content").str.replace_all(r"</p>|<br ?/?>", "\n").str.replace_all("<[^>]*>", "")
    effort_fields = {
        "effort_id": get_value("id"),
        "brand_id": get_value("account.acct"),
        "ts": get_value("created_at"),
        "text": text.str.replace_many(_HTML_ENTITIES),
    }
    names = {"like": "favourites_count", "comment": "replies_count", "share": "reblogs_count", "quote": "quotes_count"}
    counts = {kind: get_value(name) for kind, name in names.items()}
    return _build_counter_preset(effort_fields, counts, settings, get_value("reblog.id").is_not_null())


def _create_getter(*prefixes: str) -> Callable[..., pl.Expr]:
    """Return a function that gives the first non-null of its paths under any of `prefixes`."""
    return lambda *paths: pl.coalesce(prefix + path for path in paths for prefix in prefixes)


def _build_counter_preset(
    effort_fields: Mapping[str, pl.Expr],
    counts: Mapping[str, pl.Expr],
    settings: IngestSettings,
    is_repost: pl.Expr | None = None,
) -> Preset:
    """Return a preset that reads each polled post as an effort and its `counts` by kind.

    A post that `is_repost` is another account's, and is skipped.
    """
    is_post = effort_fields["effort_id"].is_not_null()
    if is_repost is not None:
        is_post &= ~is_repost.fill_null(False)
    has_count = is_post & pl.any_horizontal(count.is_not_null() for count in counts.values())
    poll_time = coalesce_columns("polled_at", RECEIVED_AT_FIELD)
    count_fields = {name: effort_fields[name] for name in ("effort_id", "brand_id")} | {"ts": poll_time}
    count_fields |= {KIND_COUNT_PREFIX + kind: count for kind, count in counts.items()}
    mappings: Sequence[FieldMapping] = [
        FieldMapping("efforts", effort_fields, is_post & effort_fields["ts"].is_not_null()),
        FieldMapping("counts", count_fields, has_count),
    ]
    if "ts" not in parse_assignments(settings.map + settings.set, "counts"):
        mappings = [FieldMapping("counts", {}, has_count & poll_time.is_null(), _MISSING_POLL_TIME_MESSAGE), *mappings]
    return Preset(mappings, signature=(pl.coalesce(counts.values()),))
