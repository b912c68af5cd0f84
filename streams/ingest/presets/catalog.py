"""Every preset by name."""

from collections.abc import Callable

from ...config.ingest import IngestSettings
from . import analytics, debezium, facebook, social
from .preset import Preset

PRESET_BUILDERS: dict[str, Callable[[IngestSettings], Preset]] = {
    "segment": lambda settings: analytics.build_segment_preset(settings.click_events),
    "rudderstack": lambda settings: analytics.build_segment_preset(settings.click_events),
    "snowplow": lambda settings: analytics.build_snowplow_preset(settings.click_events),
    "ga4": lambda settings: analytics.build_ga4_preset(settings.click_events),
    "access-log": lambda _: analytics.build_access_log_preset(),
    "debezium": lambda _: debezium.build_debezium_preset(),
    "facebook-webhook": lambda _: facebook.build_facebook_webhook_preset(),
    "rfacebook": lambda _: facebook.build_rfacebook_preset(),
    "minimaxir": lambda settings: facebook.build_minimaxir_preset(settings.timezone),
    "netvizz": lambda _: facebook.build_netvizz_preset(),
    "fb-scrape-public": lambda _: facebook.build_fb_scrape_public_preset(),
    "reddit": lambda _: social.build_reddit_preset(),
    "meta": social.build_meta_preset,
    "youtube": social.build_youtube_preset,
    "bluesky": social.build_bluesky_preset,
    "mastodon": social.build_mastodon_preset,
}


def build_selected_presets(settings: IngestSettings) -> list[Preset]:
    """Return the presets that `settings.preset` names, in that order."""
    return [PRESET_BUILDERS[name](settings) for name in dict.fromkeys(settings.preset)]
