import base64
from urllib.parse import parse_qs, urlsplit

import pytest

from ripplecast.core.errors import BrokerError
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.kafka.oauth import TokenProvider
from support.token_issuer import run_token_issuer

SECRET = "a:secret with+symbols%"


def create_provider(**overrides):
    return TokenProvider(create_settings(tls=True, sasl_mechanism="OAUTHBEARER", **overrides))


@pytest.fixture
def client_settings(tmp_path):
    (tmp_path / "secret").write_text(SECRET)
    return {"sasl_user": "worker", "sasl_password_file": str(tmp_path / "secret"), "sasl_scope": "kafka read"}


@pytest.mark.parametrize(("lifetime_s", "expected_request_count"), [(3600, 1), (0, 3)])
def test_token_is_reused_only_during_its_lifetime(client_settings, lifetime_s, expected_request_count):
    with run_token_issuer(SECRET, lifetime_s) as issuer:
        provider = create_provider(sasl_token_url=issuer.url, **client_settings)
        assert [provider.token() for _ in range(3)][-1] == issuer.tokens[-1]
    assert issuer.forms == [{"grant_type": "client_credentials", "scope": "kafka read"}] * expected_request_count


def test_issuer_error_is_reported(client_settings):
    with run_token_issuer("another secret", 60) as issuer, pytest.raises(BrokerError, match="401, invalid_client"):
        create_provider(sasl_token_url=issuer.url, **client_settings).token()


def test_rotated_token_file_is_read_again(tmp_path):
    provider = create_provider(sasl_token_file=str(tmp_path / "token"), sasl_extensions="logicalCluster=lkc-1=a")
    for token in ("first", "second"):
        (tmp_path / "token").write_text(token + "\n")
        assert provider.token() == token
    assert provider.extensions() == {"logicalCluster": "lkc-1=a"}


def test_aws_token_is_signed_for_the_region(monkeypatch):
    """Signing is a local computation, and these variables keep the signer from looking for other credentials."""
    variables = {"ACCESS_KEY_ID": "testing", "SECRET_ACCESS_KEY": "testing", "EC2_METADATA_DISABLED": "true"}
    for name, value in (variables | {"CONFIG_FILE": "/dev/null", "SHARED_CREDENTIALS_FILE": "/dev/null"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    token = create_provider(sasl_aws_region="eu-west-1").token()
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    assert query["X-Amz-Credential"][0].endswith("/eu-west-1/kafka-cluster/aws4_request")
