"""Each preset, on events in its vendor's format."""

import json

import pytest

from ripplecast.core.errors import InvalidInputError, SettingError
from support.ingest import START_MS, decode_messages, decode_to_frames, ingest_files, ingest_paths
from support.real_logs import require_real_log

START_ISO = "2024-01-01T00:00:00.000Z"
SEGMENT_EVENTS = [
    {"type": "identify", "userId": "u", "timestamp": START_ISO, "traits": {}},
    {"type": "page", "messageId": "m1", "userId": None, "anonymousId": "a", "timestamp": START_ISO, "name": "Home"}
    | {"properties": {"url": "https://a.com/x?utm_source=y", "category": ["Docs"]}},
    {"type": "page", "messageId": "m2", "userId": "u", "anonymousId": "a", "originalTimestamp": START_ISO}
    | {"context": {"page": {"url": "https://b.com/"}}},
    {"type": "track", "event": "Order Completed", "messageId": "m3", "userId": "u", "timestamp": START_ISO},
    {"type": "track", "event": "Promotion Clicked", "messageId": "m4", "userId": "", "anonymousId": "a"}
    | {"timestamp": START_ISO, "properties": {"promotion_id": "p1", "category": "Golf"}},
]


def index_by_event_id(rows):
    return {row.pop("event_id"): row for row in rows}


@pytest.mark.parametrize("preset", ["segment", "rudderstack"])
def test_segment_preset_maps_page_and_click_events(tmp_path, preset):
    expected = {
        "m1": {"ts": START_MS, "user_id": "a", "network": "a.com", "page": "https://a.com/x"},
        "m2": {"ts": START_MS, "user_id": "u", "network": "b.com", "page": "https://b.com/"},
        "m4": {"ts": START_MS, "user_id": "a", "category": "Golf", "ad_id": "p1"},
    }
    visits, clicks = (decode_messages(stream, SEGMENT_EVENTS, preset=preset) for stream in ("visits", "clicks"))
    assert (index_by_event_id(visits.rows + clicks.rows), visits.rejects, clicks.rejects) == (expected, [], [])
    assert index_by_event_id(ingest_files(tmp_path, {"events.jsonl": SEGMENT_EVENTS}, preset=preset).rows) == expected
    assert decode_messages("clicks", SEGMENT_EVENTS, preset=preset, click_events="Order Completed").get_column(
        "event_id"
    ) == ["m3"]


def test_segment_preset_maps_identify_and_alias_calls():
    events = [
        {"type": "identify", "userId": "u", "anonymousId": "a"},
        {"type": "identify", "anonymousId": "a"},
        {"type": "alias", "userId": "u", "previousId": "old", "anonymousId": "a"},
        {"type": "alias", "userId": "u", "previousId": "u"},
    ]
    expected = [{"user_id": "u", "previous_id": "a"}, {"user_id": "u", "previous_id": "old"}]
    assert decode_messages("visits", events, preset="segment") == (expected, [], [])


def build_snowplow_line(event, event_id, **cells):
    """Return an enriched event. Each key of `cells` is `c` and an index into Snowplow's 131 columns."""
    cells_by_index = {3: "2024-01-01 00:00:09.000", 5: event, 6: event_id, 15: "cookie", 124: "2024-01-01 00:00:00.000"}
    cells_by_index |= {int(name[1:]): value for name, value in cells.items()}
    return "\t".join(cells_by_index.get(index, "") for index in range(131)).encode()


def test_snowplow_preset_maps_page_views_and_ad_clicks(tmp_path):
    ad = {"targetUrl": "https://Golf.com/buy", "bannerId": "b1", "campaignId": "c1"}
    wrapped = {"data": {"schema": "iglu:com.snowplowanalytics.snowplow/ad_click/jsonschema/1-0-0", "data": ad}}
    lines = [
        build_snowplow_line("page_view", "1", c29="https://a.com/x", c30='"A" title', c12="u"),
        build_snowplow_line("page_ping", "2", c29="https://a.com/x"),
        build_snowplow_line("unstruct", "3", c58=json.dumps(wrapped), c126="ad_click"),
        build_snowplow_line("struct", "4", c53="Golf", c54="ad_click", c55="b2", c124="", c126="event"),
        b"truncated\tline",
    ]
    expected = {
        "1": {"ts": START_MS, "user_id": "u", "network": "a.com", "page": "https://a.com/x"},
        "3": {"ts": START_MS, "user_id": "cookie", "ad_id": "b1", "ad_domain": "golf.com", "campaign": "c1"},
        "4": {"ts": START_MS + 9000, "user_id": "cookie", "category": "Golf", "ad_id": "b2"},
    }
    overrides = {"preset": "snowplow", "timezone": "Asia/Tokyo"}
    assert (
        index_by_event_id(
            decode_messages("visits", lines, **overrides).rows + decode_messages("clicks", lines, **overrides).rows
        )
        == expected
    )
    result = ingest_files(tmp_path, {"part-00000": b"\n".join(lines)}, **overrides)
    assert (index_by_event_id(result.rows), [reject["position"] for reject in result.rejects]) == (expected, [5])


def build_feed_change(item, verb="add", author="9", **value):
    value |= {"item": item, "verb": verb, "post_id": "1_5", "from": {"id": author}, "created_time": START_MS // 1000}
    return {"field": "feed", "value": value}


def test_facebook_webhook_preset_maps_additions_and_removals(tmp_path):
    first_changes = [
        build_feed_change("photo", author="1", message="New!", published=1),
        build_feed_change("status", author="1", published=0),
        build_feed_change("post", message="a visitor's post"),
        build_feed_change("comment", comment_id="5_7", parent_id="1_5", message="Nice"),
        build_feed_change("comment", "edited", comment_id="5_7", parent_id="1_5", message="Very nice"),
        build_feed_change("comment", "remove", comment_id="5_7", parent_id="1_5"),
    ]
    second_changes = [
        build_feed_change("reaction", parent_id="1_5", reaction_type="love"),
        build_feed_change("reaction", "edit", parent_id="1_5", reaction_type="wow"),
        build_feed_change("reaction", "remove", parent_id="1_5", reaction_type="wow"),
        build_feed_change("reaction", parent_id="1_5", comment_id="5_7", reaction_type="like"),
        build_feed_change("reaction", parent_id="5_7", reaction_type="like"),
        build_feed_change("comment", comment_id="5_8") | {"field": "mention"},
    ]
    delivery = {
        "object": "page",
        "entry": [{"id": "1", "time": 1704067209, "changes": changes} for changes in (first_changes, second_changes)],
    }
    common_fields = {"ts": START_MS, "effort_id": "1_5", "brand_id": "1"}
    expected = [
        common_fields | {"is_effort": True, "kind": "photo", "text": "New!"},
        common_fields | {"user_id": "9", "kind": "comment", "text": "Nice", "event_id": "5_7"},
        common_fields | {"user_id": "9", "kind": "comment", "event_id": "5_7", "deleted": True},
        common_fields | {"user_id": "9", "kind": "reaction", "event_id": "reaction:1_5:9"},
        common_fields | {"user_id": "9", "kind": "reaction", "event_id": "reaction:1_5:9", "deleted": True},
    ]
    result = decode_messages("feedback", [delivery, {"entry": 5}], preset="facebook-webhook")
    assert result.rows == expected
    assert result.reasons == ["the event has the wrong shape: Expected `array`, got `int` - at `$.entry`"]
    rows = ingest_files(
        tmp_path, {"hooks.jsonl": [delivery | {"received_at": START_ISO}]}, preset="facebook-webhook"
    ).rows
    assert [row.pop("received_at") for row in rows] == [START_MS] * 5
    assert sorted(map(sorted, map(dict.items, rows))) == sorted(map(sorted, map(dict.items, expected)))


def test_each_webhook_change_stores_only_its_own_bytes():
    changes = [build_feed_change("comment", comment_id=f"5_{index}", message="x" * 100) for index in range(2000)]
    delivery = {"entry": [{"id": "1", "changes": [*changes, build_feed_change("comment", author="\0")]}]}
    rows, rejects = decode_to_frames("feedback", [delivery], preset="facebook-webhook")
    assert (len(rows), rejects["position"].to_list()) == (2000, [100])
    assert max(map(len, [*rows["original"], *rejects["original"]])) < 400
    assert decode_messages("feedback", [rows["original"][7]], preset="facebook-webhook").get_column("event_id") == [
        "5_7"
    ]


POST = {"ts": START_MS, "is_effort": True, "effort_id": "1_5", "brand_id": "1", "kind": "photo", "text": "New"}
COMMENT = {"ts": START_MS + 1000, "user_id": "9", "effort_id": "1_5", "kind": "comment", "text": "Nice"}
NETVIZZ_HEADER = (
    "position post_id post_by post_text post_published comment_id comment_by comment_message comment_published\n"
)
EXPORTS = {
    "rfacebook": (
        {
            "posts.csv": "from_id,from_name,message,created_time,type,id,comments_count\n"
            "1,A,New,1704067200.0,photo,1_5,1.0",
            "comments.csv": "comment_from_id,comment_created_time,comment_message,post_id,post_from_id\n"
            "9,2024-01-01T00:00:01+0000,Nice,1_5,1",
        },
        [POST, COMMENT | {"brand_id": "1"}],
    ),
    "minimaxir": (
        {
            "statuses.csv": "status_id,status_message,status_type,status_published,num_comments\n"
            "1_5,New,photo,2023-12-31 19:00:00,1",
            "comments.csv": "comment_id,status_id,parent_id,comment_message,comment_author,comment_published\n"
            "5_7,1_5,,Nice,9,2023-12-31 19:00:01",
        },
        [POST, COMMENT | {"event_id": "5_7"}],
    ),
    "netvizz": (
        {
            "page.tab": (
                NETVIZZ_HEADER
                + "".join(
                    f'0_0 1_5 x "New" {START_ISO} 5_{index} 9 Nice 2024-01-01T00:00:0{index}+0000\n' for index in (1, 2)
                )
            ).replace(" ", "\t")
        },
        [
            {name: value for name, value in POST.items() if name != "kind"},
            COMMENT | {"event_id": "5_1"},
            COMMENT | {"event_id": "5_2", "ts": START_MS + 2000},
        ],
    ),
    "fb-scrape-public": (
        {
            "out.csv": '"from","from_id","message","type","created_time","post_id"\n' * 2
            + f'"A","_1","New","photo","{START_ISO}","1_5"'
        },
        [POST | {"incomplete": True}],
    ),
}


@pytest.mark.parametrize("preset", EXPORTS)
def test_export_presets_map_posts_and_comments(tmp_path, preset):
    files, expected = EXPORTS[preset]
    assert ingest_files(tmp_path, files, preset=preset)[:2] == (expected, [])


def test_explicit_timezone_disables_minimaxir_offset(tmp_path):
    assert (
        ingest_files(tmp_path, EXPORTS["minimaxir"][0], preset="minimaxir", timezone="UTC").rows[0]["ts"]
        == START_MS - 18_000_000
    )


def test_mismatched_preset_error_suggests_matching_preset(tmp_path):
    with pytest.raises(InvalidInputError, match=r"not in the format of minimaxir, but .* --preset netvizz"):
        ingest_files(tmp_path, EXPORTS["netvizz"][0], preset="minimaxir")


def test_comment_export_without_type_column_is_not_read_as_posts(tmp_path):
    with pytest.raises(InvalidInputError, match="not in the format of rfacebook"):
        ingest_files(
            tmp_path,
            {"c.csv": f"from_id,from_name,message,created_time,id\n9,B,Nice,{START_ISO},5_7\n"},
            preset="rfacebook",
        )


def test_map_overrides_preset_field(tmp_path):
    assert (
        ingest_files(tmp_path, EXPORTS["rfacebook"][0], preset="rfacebook", map=["brand_id=from_name"]).rows[0][
            "brand_id"
        ]
        == "A"
    )


@pytest.mark.parametrize(
    ("preset", "pattern", "effort_count", "feedback_count"),
    [
        ("rfacebook", "rf*", 29, 29),
        ("minimaxir", "mini*", 29, 29),
        ("netvizz", "net*", 1, 29),
        ("fb-scrape-public", "fb*", 28, 0),
    ],
)
def test_real_exports_are_read_without_rejects(tmp_path, preset, pattern, effort_count, feedback_count):
    result = ingest_paths(list(require_real_log("exports").glob(pattern)), tmp_path, preset=preset)
    effort_flags = result.get_column("is_effort")
    assert (effort_flags.count(True), effort_flags.count(None), result.rejects) == (effort_count, feedback_count, [])


def test_snowplow_map_reads_any_enriched_column_and_refuses_others():
    line = build_snowplow_line("page_view", "1", c29="https://a.com/x", c1="web")
    assert decode_messages("visits", [line], preset="snowplow", map=["network=platform"]).get_column("network") == [
        "web"
    ]
    with pytest.raises(SettingError, match="'platfrom' is not a column"):
        decode_messages("visits", [line], preset="snowplow", map=["network=platfrom"])


@pytest.mark.parametrize("time", ["2024-01-01 00:00:00", "2024-01-01 01:00:00.000+01:00", START_MS])
def test_snowplow_table_export_times_are_utc_unless_they_have_an_offset(tmp_path, time):
    text = f"app_id,event,domain_userid,page_url,collector_tstamp\nshop,page_view,u,/a,{time}\n"
    assert ingest_files(tmp_path, {"events.csv": text}, preset="snowplow", timezone="Asia/Tokyo").get_column("ts") == [
        START_MS
    ]


def test_facebook_webhook_preset_accepts_every_post_type():
    changes = [build_feed_change(item, author="1") for item in ("album", "event", "milestone", "mention")]
    result = decode_messages("feedback", [{"entry": [{"id": "1", "changes": changes}]}], preset="facebook-webhook")
    assert result.get_column("kind") == ["album", "event", "milestone"]


def test_access_log_preset_reads_page_views_of_people(tmp_path):
    template = '{} [01/Jan/2024:01:00:00 +0100] "{}" {} 512 "-" "{}"'
    requests = [
        ("2001:db8::1 - -", "GET /a?utm_source=x HTTP/2.0", 200, r"Browser \"1\""),
        ("shop.example.com:443 192.0.2.1 - ann", "GET /b HTTP/1.1", 304, "Browser"),
        ("192.0.2.1 - -", "GET /app.js?v=2 HTTP/1.1", 200, "Browser"),
        ("192.0.2.1 - -", "POST /a HTTP/1.1", 200, "Browser"),
        ("192.0.2.1 - -", "GET /gone HTTP/1.1", 404, "Browser"),
        ("192.0.2.1 - -", r"\x16\x03", 400, "-"),
        ("192.0.2.2 - -", "GET /a HTTP/1.1", 200, "Mozilla/5.0 (compatible; Examplebot/2.1)"),
    ]
    lines = [template.format(*request).encode() for request in requests] + [b"garbage"]
    expected = [
        {"ts": START_MS, "user_id": "2001:db8::1", "network": "site", "page": "/a?utm_source=x"},
        {"ts": START_MS, "user_id": "ann", "network": "example.com", "page": "https://shop.example.com/b"},
    ]
    for result in (
        decode_messages("visits", lines, preset="access-log"),
        ingest_files(tmp_path, {"access.log.1": b"\n".join(lines)}, preset="access-log"),
    ):
        assert sorted(result.rows, key=lambda row: row["user_id"]) == expected
        assert [reject["original"] for reject in result.rejects] == [b"garbage"]


def test_ga4_preset_reads_page_views_promotions_and_logins(tmp_path):
    def build_event(name, user_id=None, **parameters):
        entries = [
            {"key": key, "value": {"string_value": value, "int_value": None}} for key, value in parameters.items()
        ]
        return {"event_name": name, "event_timestamp": str(START_MS * 1000), "event_params": entries} | {
            "user_id": user_id,
            "user_pseudo_id": "1.2",
        }

    events = [
        build_event("page_view", page_title="A", page_location="https://a.com/x"),
        build_event("scroll", page_location="https://a.com/x"),
        build_event("login", "ann"),
        build_event("select_promotion", "ann", promotion_id="p1", category="Tea"),
    ]
    rows = ingest_files(tmp_path, {"events.json": events}, preset="ga4").rows
    assert [row.pop("ts") for row in rows] == [START_MS] * 3
    assert sorted(rows, key=lambda row: sorted(row)) == [
        {"user_id": "ann", "category": "Tea", "ad_id": "p1"},
        {"user_id": "1.2", "network": "a.com", "page": "https://a.com/x"},
        {"user_id": "ann", "previous_id": "1.2"},
    ]


def test_reddit_preset_matches_comments_to_submissions(tmp_path):
    common = {"subreddit": "tea", "created_utc": START_MS // 1000}
    files = {
        "RS.ndjson": [common | {"id": "x1", "title": "Best pot?", "selftext": "[removed]", "num_comments": 1}],
        "RC.ndjson": [common | {"id": "c1", "link_id": "t3_x1", "author": "[deleted]", "body": "Clay"}],
    }
    target = {"ts": START_MS, "effort_id": "x1", "brand_id": "tea"}
    rows = ingest_files(tmp_path, files, preset="reddit").rows
    assert sorted(rows, key=lambda row: row["text"]) == [
        target | {"is_effort": True, "text": "Best pot?"},
        target | {"kind": "comment", "text": "Clay", "event_id": "c1"},
    ]


def build_change(operation, table, row, *, with_schema=False):
    change = {"before": row if operation in "ud" else None, "after": None if operation == "d" else row, "op": operation}
    change["source"] = {"table": table, "ts_ms": START_MS + 9}
    return {"schema": {}, "payload": change} if with_schema else change


@pytest.mark.parametrize("with_schema", [False, True])
def test_debezium_preset_reads_inserts_updates_and_deletes(tmp_path, with_schema):
    post = {"post": "e", "brand_id": "b", "ts": START_MS * 1000}
    comment = post | {"id": 7, "text": "Nice"}
    changes = [
        ("r", "efforts", post),
        ("c", "feedback", comment),
        ("u", "feedback", comment | {"text": "Edited"}),
        ("d", "feedback", comment | {"ts": None, "text": "__debezium_unavailable_value"}),
        ("d", "efforts", post),
        ("t", "efforts", None),
    ]
    messages = [*(build_change(*change, with_schema=with_schema) for change in changes), None]
    target, overrides = (
        {"ts": START_MS, "effort_id": "e", "brand_id": "b"},
        {"preset": "debezium", "map": ["effort_id=post"]},
    )
    expected = [
        target | {"is_effort": True},
        target | {"text": "Nice", "event_id": "feedback:7"},
        target | {"ts": START_MS + 9, "event_id": "feedback:7", "deleted": True},
        target | {"is_effort": True, "deleted": True},
    ]
    assert decode_messages("feedback", messages, **overrides) == (expected, [], [])
    for name in ("feedback.jsonl", "changes.jsonl"):
        assert ingest_files(tmp_path, {name: [*messages[1:4], None]}, **overrides)[:2] == (expected[1:3], [])


def test_debezium_preset_counts_a_changed_click_once_and_reads_flattened_rows():
    click = {"id": 1, "user_id": "u", "ts": START_MS}
    messages = [
        *(build_change(operation, "ads", click) for operation in "cud"),
        click | {"id": 2, "__deleted": "false"},
    ]
    assert decode_messages("clicks", messages, preset="debezium").get_column("event_id") == ["ads:1", "2"]


POLLS = {
    "meta": {
        "data": [
            {"id": "b_e", "created_time": "2024-01-01T00:00:00+0000", "message": "A & B", "shares": {"count": 1}}
            | {
                "reactions": {"data": [], "summary": {"total_count": 5}},
                "comments": {"data": [], "summary": {"total_count": 0}},
            }
        ]
    },
    "youtube": {
        "items": [
            {"id": "b_e", "snippet": {"publishedAt": START_ISO, "channelId": "b", "title": "A & B"}}
            | {"statistics": {"viewCount": "90", "likeCount": "5", "favoriteCount": "0", "commentCount": "0"}}
        ]
    },
    "bluesky": {
        "feed": [
            {
                "post": {"uri": "b_e", "author": {"did": "b"}, "record": {"createdAt": START_ISO, "text": "A & B"}}
                | counters
            }
            | reason
            for counters, reason in [
                ({"likeCount": 5, "replyCount": 0, "repostCount": 1}, {}),
                ({"likeCount": 99}, {"reason": {"$type": "app.bsky.feed.defs#reasonRepost"}}),
            ]
        ]
    },
    "mastodon": {"id": "b_e", "created_at": START_ISO, "account": {"acct": "b"}, "content": "<p>A &amp; B</p>"}
    | {"reblog": None, "favourites_count": 5, "replies_count": 0, "reblogs_count": 1},
}


@pytest.mark.parametrize("preset", POLLS)
def test_counter_preset_reads_post_and_counts(tmp_path, preset):
    poll, target = POLLS[preset] | {"polled_at": START_MS + 1000}, {"effort_id": "b_e", "brand_id": "b"}
    expected_counts = {"like": 5, "comment": 0} | ({"view": 90} if preset == "youtube" else {"share": 1})
    for result in (
        decode_messages("feedback", [poll], preset=preset),
        ingest_files(tmp_path, {"polls.jsonl": [poll]}, preset=preset),
    ):
        effort, *counts = result.rows
        assert effort == target | {"ts": START_MS, "is_effort": True, "text": "A & B"}
        assert {row.pop("kind"): row.pop("count") for row in counts} == expected_counts
        assert (counts, result.rejects) == ([target | {"ts": START_MS + 1000}] * 3, [])
    assert decode_messages("feedback", [POLLS[preset]], preset=preset).reasons[0].startswith("polled_at is missing")
