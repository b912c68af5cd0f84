"""Validation of the feedback settings."""

import pytest

from ripplecast.core.errors import SettingError
from ripplecast.streams.config.settings import create_settings


@pytest.mark.parametrize(
    "overrides", [{"horizons": "1h,10min"}, {"horizons": "soon"}, {"brand_timezones": "acme=Mars/Base"}]
)
def test_invalid_setting_error_names_the_setting(overrides):
    with pytest.raises(SettingError, match=next(iter(overrides))):
        create_settings(**overrides)
