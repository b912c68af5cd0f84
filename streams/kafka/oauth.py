"""Access tokens for SASL OAUTHBEARER (RFC 7628): from a file, an OAuth 2.0 token endpoint, or AWS IAM."""

import asyncio
import threading
import time
from functools import cache
from urllib.parse import quote_plus, urlencode

import aiokafka.abc
import aiokafka.errors
import kafka.net.sasl.oauth
import msgspec
import urllib3

from ...core.errors import BrokerError, RipplecastError, SettingError
from ..config.kafka import ConnectionSettings
from .secrets import read_secret

_REUSED_LIFETIME_FRACTION = 0.5  # the broker may close a connection when its token expires
_MAX_RESPONSE_BYTES = 2**20


class _TokenResponse(msgspec.Struct):
    """RFC 6749, sections 5.1 and 5.2."""

    access_token: str = ""
    expires_in: float = 0
    error: str = "no access_token"


class TokenProvider(kafka.net.sasl.oauth.AbstractTokenProvider):  # type: ignore[misc]
    """kafka-python's token provider for `settings`. It is thread-safe."""

    def __init__(self, settings: ConnectionSettings) -> None:
        self._settings = settings
        self._token, self._refresh_at = "", 0.0
        self._lock = threading.Lock()

    def token(self) -> str:
        """Return an unexpired token. Blocking. Clients call this for each new connection."""
        if self._settings.sasl_token_file:
            return read_secret(self._settings.sasl_token_file)
        with self._lock:
            if (now := time.time()) >= self._refresh_at:
                fetch_token = _sign_aws_token if self._settings.sasl_aws_region else _request_token
                self._token, lifetime_s = fetch_token(self._settings)
                self._refresh_at = now + lifetime_s * _REUSED_LIFETIME_FRACTION
            return self._token

    def extensions(self) -> dict[str, str]:
        """Return the SASL extensions to send with the token."""
        return dict(extension.split("=", 1) for extension in self._settings.sasl_extensions)


class AsyncTokenProvider(aiokafka.abc.AbstractTokenProvider):  # type: ignore[misc]
    """Adapts `provider` to aiokafka and Faust."""

    def __init__(self, provider: TokenProvider) -> None:
        self._provider = provider

    async def token(self) -> str:
        """Return an unexpired token. A failure is raised as a connection error, which aiokafka retries."""
        try:
            return await asyncio.to_thread(self._provider.token)
        except RipplecastError as error:
            raise aiokafka.errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        """Return the SASL extensions to send with the token."""
        return self._provider.extensions()


@cache
def get_token_provider(settings: ConnectionSettings) -> TokenProvider:
    """Return the provider that all clients with `settings` share, so that they share one token."""
    return TokenProvider(settings)


def _request_token(settings: ConnectionSettings) -> tuple[str, float]:
    """Return a token and its lifetime in seconds, by the client credentials grant (RFC 6749, section 4.4)."""
    url, client_id = str(settings.sasl_token_url), str(settings.sasl_user)
    secret = read_secret(str(settings.sasl_password_file))
    headers = urllib3.make_headers(basic_auth=f"{quote_plus(client_id)}:{quote_plus(secret)}")
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    form = {"grant_type": "client_credentials"} | ({"scope": settings.sasl_scope} if settings.sasl_scope else {})
    # The issuer's CA is usually public, and the brokers' private, so both are trusted.
    context = urllib3.util.create_urllib3_context(verify_flags=0)
    context.load_default_certs()
    if settings.tls_ca_file:
        context.load_verify_locations(settings.tls_ca_file)
    try:
        with urllib3.PoolManager(ssl_context=context, retries=False, timeout=settings.broker_timeout_s) as pool:
            response = pool.request("POST", url, body=urlencode(form), headers=headers, preload_content=False)
            body = response.read(_MAX_RESPONSE_BYTES)
    except urllib3.exceptions.HTTPError as error:
        raise BrokerError(f"cannot reach sasl_token_url {url}: {error.__cause__ or error}") from None
    try:
        result = msgspec.json.decode(body, type=_TokenResponse, strict=False)
    except msgspec.DecodeError:
        result = _TokenResponse(error="not a token response")
    if response.status != 200 or not result.access_token:
        raise BrokerError(f"sasl_token_url {url} issued no token: HTTP status {response.status}, {result.error}")
    return result.access_token, result.expires_in


def _sign_aws_token(settings: ConnectionSettings) -> tuple[str, float]:
    """Return an Amazon MSK token and its lifetime in seconds, signed with the default AWS credentials."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
    except ImportError:
        raise SettingError("sasl_aws_region needs the msk extra: install with `pip install '.[msk]'`") from None
    try:
        token, expires_at_ms = MSKAuthTokenProvider.generate_auth_token(settings.sasl_aws_region)
    except Exception as error:  # without credentials, the signer raises AttributeError
        raise BrokerError(f"cannot sign a token for sasl_aws_region; check the AWS credentials ({error})") from None
    return token, expires_at_ms / 1000 - time.time()
