"""Web analytics: Segment and RudderStack, Snowplow, Google Analytics 4, and a web server's access log."""

import polars as pl

from ..formats.line_formats import LineFormat
from ..validation.mapping import FieldMapping, FieldSource, coalesce_columns
from .preset import Preset

_SNOWPLOW_COLUMNS = """
    app_id platform etl_tstamp collector_tstamp dvce_created_tstamp event event_id txn_id name_tracker v_tracker
    v_collector v_etl user_id user_ipaddress user_fingerprint domain_userid domain_sessionidx network_userid
    geo_country geo_region geo_city geo_zipcode geo_latitude geo_longitude geo_region_name ip_isp ip_organization
    ip_domain ip_netspeed page_url page_title page_referrer page_urlscheme page_urlhost page_urlport page_urlpath
    page_urlquery page_urlfragment refr_urlscheme refr_urlhost refr_urlport refr_urlpath refr_urlquery
    refr_urlfragment refr_medium refr_source refr_term mkt_medium mkt_source mkt_term mkt_content mkt_campaign
    contexts se_category se_action se_label se_property se_value unstruct_event tr_orderid tr_affiliation tr_total
    tr_tax tr_shipping tr_city tr_state tr_country ti_orderid ti_sku ti_name ti_category ti_price ti_quantity
    pp_xoffset_min pp_xoffset_max pp_yoffset_min pp_yoffset_max useragent br_name br_family br_version br_type
    br_renderengine br_lang br_features_pdf br_features_flash br_features_java br_features_director
    br_features_quicktime br_features_realplayer br_features_windowsmedia br_features_gears br_features_silverlight
    br_cookies br_colordepth br_viewwidth br_viewheight os_name os_family os_manufacturer os_timezone dvce_type
    dvce_ismobile dvce_screenwidth dvce_screenheight doc_charset doc_width doc_height tr_currency tr_total_base
    tr_tax_base tr_shipping_base ti_currency ti_price_base base_currency geo_timezone mkt_clickid mkt_network
    etl_tags dvce_sent_tstamp refr_domain_userid refr_dvce_tstamp derived_contexts domain_sessionid derived_tstamp
    event_vendor event_name event_format event_version event_fingerprint true_tstamp
"""
_MIN_SNOWPLOW_FIELDS = 127  # up to `event_name`

_QUOTED_TEXT = r'(?:[^"\\]|\\.)*'
_ACCESS_LOG_PATTERN = (
    r"^(?:(?P<host>[^ :]+)(?::\d+)? )??(?P<remote_addr>[^ -][^ ]*) [^ ]+ (?P<remote_user>[^ ]+) \[(?P<time>[^\]]+)\] "
    rf'"(?:(?P<method>[A-Z]+) (?P<path>[^ ]+)(?: HTTP/[0-9.]+)?|{_QUOTED_TEXT})" (?P<status>[0-9]{{3}}) [^ ]+'
    rf'(?: "(?P<referer>{_QUOTED_TEXT})" "(?P<user_agent>{_QUOTED_TEXT})")?'
)
_ACCESS_LOG_COLUMNS = (
    "host",
    "remote_addr",
    "remote_user",
    "time",
    "method",
    "path",
    "status",
    "referer",
    "user_agent",
)
_ASSET_PATH_PATTERN = (
    r"(?i)^[^?]*\.(?:css|m?js|map|json|xml|txt|ico|png|jpe?g|gif|svg|webp|avif|woff2?|ttf|otf|eot|mp[34]|webm)(?:\?|$)"
)
_CRAWLER_PATTERN = r"(?i)bot[/;)-]|bot$|crawl|spider|slurp|\+https?://|healthcheck|kube-probe"


def build_segment_preset(click_events: tuple[str, ...]) -> Preset:
    """Return the preset for Segment and RudderStack calls. `click_events` name the `track` calls that are ad clicks."""
    common_fields: dict[str, FieldSource] = {
        "user_id": coalesce_columns("userId", "anonymousId"),
        "ts": coalesce_columns("timestamp", "originalTimestamp", "receivedAt"),
        "event_id": "messageId",
    }
    visit_fields: dict[str, FieldSource] = {
        "page": coalesce_columns("properties.url", "context.page.url"),
        "network": "properties.network",
    }
    click_fields: dict[str, FieldSource] = {
        "category": "properties.category",
        "ad_id": coalesce_columns("properties.ad_id", "properties.promotion_id"),
        "ad_domain": "properties.ad_domain",
        "campaign": coalesce_columns("properties.campaign", "properties.campaign_id"),
        "ad_text": "properties.ad_text",
    }
    is_click = (pl.col("type") == "track") & pl.col("event").is_in(click_events)
    is_alias = pl.col("type") == "alias"
    previous_id = (
        pl.when(is_alias).then(coalesce_columns("previousId", "anonymousId")).otherwise(coalesce_columns("anonymousId"))
    )
    links_ids = (is_alias | (pl.col("type") == "identify")) & (coalesce_columns("userId") != previous_id)
    mappings = [
        FieldMapping("visits", common_fields | visit_fields, pl.col("type") == "page"),
        FieldMapping("aliases", common_fields | {"user_id": "userId", "previous_id": previous_id}, links_ids),
        FieldMapping("clicks", common_fields | click_fields, is_click),
    ]
    return Preset(mappings)


def build_snowplow_preset(click_events: tuple[str, ...]) -> Preset:
    """Return the preset for Snowplow's enriched events. `click_events` name the ad clicks."""

    def extract_ad_property(name: str) -> pl.Expr:
        return pl.col("unstruct_event").str.json_path_match(f"$.data.data.{name}")

    common_fields: dict[str, FieldSource] = {
        "user_id": coalesce_columns("user_id", "domain_userid", "network_userid"),
        "ts": coalesce_columns("derived_tstamp", "collector_tstamp").str.replace(
            r"^[\d-]+[ T][\d:.]+$", "${0}Z"
        ),  # always UTC
        "event_id": "event_id",
    }
    click_fields: dict[str, FieldSource] = {
        "category": "se_category",
        "ad_id": pl.coalesce(extract_ad_property("bannerId"), "se_label"),
        "ad_domain": extract_ad_property("targetUrl").str.extract(r"^(?:\w+:)?//([^/?#:]+)").str.to_lowercase(),
        "campaign": extract_ad_property("campaignId"),
    }
    is_click = pl.col("event_name").is_in(click_events) | pl.col("se_action").is_in(click_events)
    mappings = [
        FieldMapping("visits", {**common_fields, "page": "page_url"}, pl.col("event") == "page_view"),
        FieldMapping("clicks", common_fields | click_fields, is_click),
    ]
    description = f"a Snowplow event of at least {_MIN_SNOWPLOW_FIELDS} tab-separated fields"
    return Preset(mappings, line_format=LineFormat(description, _SNOWPLOW_COLUMNS.split(), _split_enriched_events))


def build_ga4_preset(click_events: tuple[str, ...]) -> Preset:
    """Return the preset for the BigQuery export of Google Analytics 4. `click_events` name the ad clicks."""

    def get_parameter(*names: str) -> pl.Expr:
        """A promotion's parameters may be on its item, and a flattened export has them as columns."""
        return coalesce_columns(*(prefix + name for name in names for prefix in ("event_params.", "items.0.", "")))

    event_name, user_id = pl.col("event_name"), coalesce_columns("user_id", "user_pseudo_id")
    common_fields: dict[str, FieldSource] = {"user_id": user_id, "ts": "event_timestamp"}
    click_fields: dict[str, FieldSource] = {
        "category": get_parameter("category", "item_category"),
        "ad_id": get_parameter("ad_id", "promotion_id"),
        "ad_domain": get_parameter("ad_domain", "link_domain"),
        "campaign": get_parameter("promotion_name"),
        "ad_text": get_parameter("ad_text", "link_text"),
    }
    # `select_promotion` is GA4's name for the event that Segment calls Promotion Clicked.
    click_names = [*click_events, *(["select_promotion"] if "Promotion Clicked" in click_events else [])]
    links_ids = event_name.is_in(["login", "sign_up"]) & (user_id != pl.col("user_pseudo_id"))
    mappings = [
        FieldMapping("visits", common_fields | {"page": get_parameter("page_location")}, event_name == "page_view"),
        FieldMapping("aliases", common_fields | {"previous_id": "user_pseudo_id"}, links_ids),
        FieldMapping("clicks", common_fields | click_fields, event_name.is_in(click_names)),
    ]
    return Preset(mappings, signature=("user_pseudo_id",))


def build_access_log_preset() -> Preset:
    """Return the preset for the common and combined log formats of Apache and nginx, with or without a virtual host."""
    path = pl.col("path")
    fields: dict[str, FieldSource] = {
        "user_id": coalesce_columns("remote_user", "remote_addr"),
        "page": pl.coalesce(pl.when(path.str.starts_with("/")).then("//" + pl.col("host") + path), path),
        "ts": "time",
    }
    is_page_view = (
        (pl.col("method") == "GET")
        & pl.col("status").is_in(["200", "304"])
        & ~path.str.contains(_ASSET_PATH_PATTERN)
        & ~pl.col("user_agent").str.contains(_CRAWLER_PATTERN).fill_null(False)
    )
    line_format = LineFormat(
        "a request in the common or combined log format", _ACCESS_LOG_COLUMNS, _split_request_lines
    )
    return Preset([FieldMapping("visits", fields, is_page_view)], signature=("remote_addr",), line_format=line_format)


def _split_enriched_events(lines: pl.Series) -> pl.Series:
    cells = lines.str.split("\t").to_frame()
    return cells.select(pl.when(pl.first().list.len() >= _MIN_SNOWPLOW_FIELDS).then(pl.first())).to_series()


def _split_request_lines(lines: pl.Series) -> pl.Series:
    groups = lines.str.extract_groups(_ACCESS_LOG_PATTERN).struct.unnest()
    return groups.select(pl.when(pl.col("time").is_not_null()).then(pl.concat_list(_ACCESS_LOG_COLUMNS))).to_series()
