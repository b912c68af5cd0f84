import pytest

from ripplecast.core.errors import SettingError
from ripplecast.streams.config.settings import create_settings, load_overrides

OAUTH = {"sasl_mechanism": "OAUTHBEARER", "tls": True}
CLIENT = {"sasl_user": "worker", "sasl_password_file": "secret"}


def test_variables_that_kubernetes_injects_for_a_service_are_ignored(monkeypatch):
    injected = {"PORT": "tcp://10.0.0.7:6066", "PORT_6066_TCP_PORT": "6066", "SERVICE_HOST": "10.0.0.7"}
    for name, value in injected.items():
        monkeypatch.setenv(f"RIPPLECAST_{name}", value)
    assert create_settings(**load_overrides({})).port == 6066
    monkeypatch.setenv("RIPPLECAST_PORT", "7000")
    assert create_settings(**load_overrides({})).port == 7000


@pytest.mark.parametrize("name", ["worker_url", "advertised_url"])
@pytest.mark.parametrize(
    "url", ["localhost:6066", "http://", "http://[::1", "http://a:b:c", "http://a:70000", "ftp://a", "http://a b"]
)
def test_malformed_url_is_rejected(name, url):
    with pytest.raises(SettingError, match=f"{name} must be http://HOST"):
        create_settings(**{name: url})


def test_ordinary_addresses_are_accepted():
    create_settings(broker="kafka_1,kafka-2.example.:9092,[::1]:9093", worker_url="https://[::1]:8443/ripplecast/")


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"broker": "a:b:c"}, "broker must be HOST:PORT"),
        ({"broker": ""}, "broker must be HOST:PORT"),
        ({"tls_key_file": "key.pem"}, "needs tls_cert_file"),
        ({"sasl_token_file": "token"}, "need sasl_mechanism = OAUTHBEARER"),
        (OAUTH, "exactly one of"),
        (OAUTH | {"sasl_token_file": "token", "tls": False}, "token in the clear"),
        (OAUTH | {"sasl_token_file": "token", "sasl_extensions": "name"}, "NAME=VALUE"),
        (OAUTH | {"sasl_token_url": "https://issuer.invalid"}, "client id"),
        (OAUTH | CLIENT | {"sasl_token_url": "http://issuer.invalid"}, "use https"),
    ],
)
def test_incomplete_or_unsafe_connection_is_rejected(overrides, expected_message):
    with pytest.raises(SettingError, match=expected_message):
        create_settings(**overrides)
