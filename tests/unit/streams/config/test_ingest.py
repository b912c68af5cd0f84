import pytest

from ripplecast.core.errors import SettingError
from ripplecast.streams.config.settings import create_settings


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"map": "user=uid"}, "'user' is not a field"),
        ({"map": "posts.ts=at"}, "'posts' is not a stream"),
        ({"set": "clicks.brand_id=acme"}, "'brand_id' is not a field"),
        ({"set": "kind"}, "FIELD=VALUE"),
        ({"set": "type=post"}, "'post' is not a type"),
        ({"where": "event"}, "COLUMN=VALUE"),
        ({"encoding": "rot13"}, "is not a text encoding"),
        ({"extra_topics": "posts=db.posts"}, "KIND=TOPIC"),
        ({"extra_topics": "efforts=brand-feedback"}, "an input topic already"),
        ({"extra_topics": "efforts=db.posts", "map": "db.post:ts=at"}, "not one of the extra_topics"),
        ({"extra_topics": "efforts=db.posts", "map": "db.posts:time=at"}, "'time' is not a field"),
        ({"preset": "excel"}, "choose from segment"),
        ({"timezone": "Mars/Olympus"}, "is not a zone"),
        ({"network_rules": "fb.me"}, "HOST=NETWORK"),
    ],
)
def test_invalid_ingest_settings_raise_setting_error(overrides, message):
    with pytest.raises(SettingError, match=message):
        create_settings(**overrides)


def test_topic_with_items_of_its_own_uses_no_others():
    settings = create_settings(extra_topics="efforts=a,efforts=b", map="ts=at,a:effort_id=id", set="kind=x:y")
    selected = [settings.select_topic(topic) for topic in ("a", "b", None)]
    assert [(item.map, item.set) for item in selected] == [(("effort_id=id",), ()), *[(("ts=at",), ("kind=x:y",))] * 2]
