"""Features computed when an effort is registered."""

from ripplecast.state.tables.efforts import EffortVersion
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.feedback.efforts import create_feature_logs
from ripplecast.streams.feedback.layout import get_layout


def test_local_hour_uses_brand_timezone():
    settings, summer_noon_ms = create_settings(brand_timezones="acme=Europe/Warsaw,*=Asia/Kolkata"), 1_719_835_200_000
    feature_logs = create_feature_logs(
        [EffortVersion(summer_noon_ms, brand_id) for brand_id in ("acme", "other")], get_layout((3600,)), settings
    )
    assert feature_logs.local_hour.tolist() == [14, 17.5]
