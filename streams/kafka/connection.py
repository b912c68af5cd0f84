"""Connection options for every Kafka client, and the diagnosis of a failed connection."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from kafka.errors import KafkaError, SaslAuthenticationFailedError, UnsupportedSaslMechanismError

from ...core.errors import BrokerError, InvalidInputError
from ..config.kafka import ConnectionSettings
from .secrets import read_secret

MAX_MESSAGE_BYTES = 8 * 2**20

# kafka-python retries a failed bootstrap until its timeout, and reports the cause only to this logger.
_BOOTSTRAP_LOGGER = logging.getLogger("kafka.net.manager")


class _ConnectionErrorRecorder(logging.Handler):
    """Collects the exceptions that are logged as arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[Exception] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.errors += [argument for argument in record.args or () if isinstance(argument, Exception)]


def build_client_options(settings: ConnectionSettings) -> dict[str, Any]:
    """Return the keyword arguments that give an aiokafka client the bootstrap servers, TLS and SASL of `settings`."""
    transport = "SSL" if settings.uses_tls else "PLAINTEXT"
    options: dict[str, Any] = {"bootstrap_servers": list(settings.broker), "security_protocol": transport}
    if settings.uses_tls:
        options["ssl_context"] = _create_tls_context(settings)
    if settings.uses_sasl:
        options |= {"security_protocol": f"SASL_{transport}", "sasl_mechanism": settings.sasl_mechanism}
    if settings.sasl_mechanism == "OAUTHBEARER":
        from .oauth import AsyncTokenProvider, get_token_provider

        options["sasl_oauth_token_provider"] = AsyncTokenProvider(get_token_provider(settings))
    elif settings.sasl_password_file:
        options["sasl_plain_username"] = settings.sasl_user
        options["sasl_plain_password"] = read_secret(settings.sasl_password_file)
    return options


def create_client(client_class: Any, settings: ConnectionSettings, **options: Any) -> Any:
    """Connect a kafka-python client of `client_class`, passing it the additional `options`."""
    options = build_client_options(settings) | options
    if settings.sasl_mechanism == "OAUTHBEARER":
        from .oauth import get_token_provider

        options["sasl_oauth_token_provider"] = get_token_provider(settings)
        options["sasl_oauth_token_provider"].token()  # raises the issuer's error, which the client would only log
    recorder = _ConnectionErrorRecorder()
    _BOOTSTRAP_LOGGER.addHandler(recorder)
    try:
        return client_class(**options, bootstrap_timeout_ms=settings.broker_timeout_s * 1000)
    except KafkaError as error:
        raise BrokerError(_describe_connection_failure([*recorder.errors, error], settings)) from None
    finally:
        _BOOTSTRAP_LOGGER.removeHandler(recorder)


@contextmanager
def translate_kafka_errors() -> Iterator[None]:
    """Re-raise kafka-python's errors as `BrokerError`."""
    try:
        yield
    except KafkaError as error:
        raise BrokerError(f"Kafka: {error}") from None


def _describe_connection_failure(errors: list[Exception], settings: ConnectionSettings) -> str:
    """Name the most specific cause among `errors`, oldest first, and the settings that could correct it."""
    kafka = f"Kafka at {', '.join(settings.broker)}"
    for error in errors:
        cause = str(error.args[0] if error.args else error)
        if isinstance(error, SaslAuthenticationFailedError):
            credentials = "the token" if settings.sasl_mechanism == "OAUTHBEARER" else "sasl_user and its password"
            return f"{kafka} rejected the {settings.sasl_mechanism} credentials: check {credentials} ({cause})"
        if isinstance(error, UnsupportedSaslMechanismError):
            return f"{kafka} does not offer {settings.sasl_mechanism}: check sasl_mechanism ({cause})"
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return f"the certificate of {kafka} is not trusted: check tls_ca_file and the host in broker ({cause})"
        if "ALERT" in cause:
            return f"{kafka} rejected the TLS handshake: check tls_cert_file and tls_key_file ({cause})"
    return f"cannot reach {kafka}: {errors[0]}; check broker, and that tls and the SASL settings match its listener"


def _create_tls_context(settings: ConnectionSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
        if settings.tls_cert_file:
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, _reject_encrypted_key)
    except OSError as error:
        raise InvalidInputError(
            f"cannot load tls_ca_file, tls_cert_file or tls_key_file"
            f" ({settings.tls_ca_file}, {settings.tls_cert_file}, {settings.tls_key_file}): {error}"
        ) from None
    # Like Kafka's own clients, accept a private CA that lacks extensions that RFC 5280 asks for, such as key usage.
    # The chain, the dates and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _reject_encrypted_key() -> NoReturn:
    """Replace OpenSSL's password prompt, which would block a worker."""
    raise InvalidInputError("the key of tls_cert_file is encrypted: decrypt it with `openssl pkey`")
