"""Settings of the worker and the Kafka clients."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from .addresses import is_loopback, parse_host, validate_url
from .fields import declare_setting

Count = Annotated[int, Meta(ge=1, le=1024)]
Seconds = Annotated[float, Meta(gt=0)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


@dataclass(frozen=True, kw_only=True)
class ConnectionSettings:
    """How clients reach and authenticate to Kafka."""

    broker: tuple[str, ...] = declare_setting(("127.0.0.1:9092",), "Kafka's bootstrap servers, as HOST:PORT.")
    broker_timeout_s: Seconds = declare_setting(15.0, "How long to wait for a broker at start-up.")
    tls: bool = declare_setting(False, "Use TLS for Kafka. Any of the TLS files turns it on too.")
    tls_ca_file: str | None = declare_setting(None, "PEM certificates to trust, instead of the system's.")
    tls_cert_file: str | None = declare_setting(None, "A PEM client certificate.")
    tls_key_file: str | None = declare_setting(None, "The client certificate's key, if it is not in the same file.")
    sasl_mechanism: Mechanism = declare_setting("SCRAM-SHA-512", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.")
    sasl_user: str | None = declare_setting(None, "The SASL user, or the OAuth client id. Setting it turns SASL on.")
    sasl_password_file: str | None = declare_setting(
        None, "A file that holds the SASL password, or the OAuth client secret."
    )
    sasl_token_url: str | None = declare_setting(None, "OAUTHBEARER: a token endpoint for client credentials.")
    sasl_scope: str | None = declare_setting(None, "OAUTHBEARER: the scope to request from that endpoint.")
    sasl_token_file: str | None = declare_setting(None, "OAUTHBEARER: a file with a token, read for each connection.")
    sasl_aws_region: str | None = declare_setting(None, "OAUTHBEARER: sign Amazon MSK IAM tokens for this region.")
    sasl_extensions: tuple[str, ...] = declare_setting((), "OAUTHBEARER: SASL extensions, each as NAME=VALUE.")

    @property
    def uses_tls(self) -> bool:
        """Whether `tls` or any certificate file is set."""
        return bool(self.tls or self.tls_ca_file or self.tls_cert_file)

    @property
    def uses_sasl(self) -> bool:
        """Whether a SASL user or a source of tokens is set."""
        return bool(self.sasl_user) or self.sasl_mechanism == "OAUTHBEARER"

    def validate_connection_settings(self) -> None:
        """Raise `ValueError` for a malformed `broker`, and for incomplete or unsafe TLS and SASL settings."""
        if not self.broker or not all(map(parse_host, self.broker)):
            raise ValueError(f"broker must be HOST:PORT, or several with commas, not {','.join(self.broker)!r}")
        if self.tls_key_file and not self.tls_cert_file:
            raise ValueError("tls_key_file needs tls_cert_file")
        if bool(self.sasl_user) != bool(self.sasl_password_file):
            raise ValueError("sasl_user and sasl_password_file go together")
        if self.sasl_user and self.sasl_mechanism == "PLAIN" and not self.uses_tls:
            raise ValueError("SASL PLAIN would send the password in the clear: turn on tls")
        self._validate_oauth_settings()

    def _validate_oauth_settings(self) -> None:
        source_count = sum(map(bool, (self.sasl_token_url, self.sasl_token_file, self.sasl_aws_region)))
        if self.sasl_mechanism != "OAUTHBEARER":
            if source_count or self.sasl_scope or self.sasl_extensions:
                raise ValueError("the settings for tokens need sasl_mechanism = OAUTHBEARER")
            return
        if source_count != 1:
            raise ValueError("OAUTHBEARER needs exactly one of sasl_token_url, sasl_token_file and sasl_aws_region")
        if not self.uses_tls:
            raise ValueError("SASL OAUTHBEARER would send the token in the clear: turn on tls")
        if not all(re.fullmatch(r"[A-Za-z]+=[ -~]+", extension) for extension in self.sasl_extensions):
            raise ValueError("each of sasl_extensions must be NAME=VALUE, in ASCII, with only letters in NAME")
        if url := self.sasl_token_url:
            if not is_loopback(validate_url("sasl_token_url", url)) and not url.startswith("https:"):
                raise ValueError("sasl_token_url would receive the client secret in the clear: use https")
            if not self.sasl_user:
                raise ValueError(
                    "sasl_token_url needs the client id in sasl_user, and its secret in sasl_password_file"
                )


@dataclass(frozen=True, kw_only=True)
class TopicSettings:
    """The names and sizes of topics and consumer groups."""

    prefix: str = declare_setting("", "Put before the name of every topic and group.")
    visits_topic: str = declare_setting("page-visits", "Input: visits and ties.")
    clicks_topic: str = declare_setting("ad-clicks", "Input: clicks.")
    feedback_topic: str = declare_setting("brand-feedback", "Input: efforts, feedback and counts.")
    extra_topics: tuple[str, ...] = declare_setting(
        (),
        "KIND=TOPIC: another input topic, such as efforts=db.posts. KIND is that of its events without a type.",
        repeated=True,
        flag="--extra-topic",
    )
    forecasts_topic: str = declare_setting("feedback-forecasts", "Output: forecasts.")
    alerts_topic: str = declare_setting("feedback-alerts", "Output: breakouts. A worker also runs without it.")
    utility_topic: str = declare_setting("network-utility", "Output: network weights.")
    audiences_topic: str | None = declare_setting(None, "Output: each category's top users. Off unless it is named.")
    audience_size: Annotated[int, Meta(ge=1, le=20_000)] = declare_setting(
        1000, "Users in each audience on that topic."
    )
    dead_letters_topic: str = declare_setting("dead-letters", "Output: rejected events.")
    visits_journal: str = declare_setting("ripplecast-visits-journal", "Internal: blocks of visits.")
    clicks_journal: str = declare_setting("ripplecast-clicks-journal", "Internal: blocks of clicks.")
    feedback_journal: str = declare_setting("ripplecast-feedback-journal", "Internal: blocks of feedback.")
    control_topic: str = declare_setting(
        "ripplecast-control", "Internal: erasures, starting points and fixed settings."
    )
    group: str = declare_setting("ripplecast", "The consumer group of the Faust agents.")
    intake_group: str = declare_setting(
        "ripplecast-intake", "Intake's groups: this, then -visits, -clicks or -feedback."
    )
    generation: Annotated[int, Meta(ge=1)] = declare_setting(
        1, "Raised by `reconfigure`. Above 1, it is appended to the names of the internal topics and the groups."
    )
    create_topics: bool = declare_setting(True, "Create the topics that are missing.")
    partitions: Count = declare_setting(4, "Partitions of the input and output topics that Ripplecast creates.")
    replication: Count | None = declare_setting(
        None, "Replicas of each created topic; 3 unless there are fewer brokers."
    )
    shards: Count = declare_setting(4, "Shards of the visits and of the clicks. Only `reconfigure` changes it.")
    feedback_shards: Count = declare_setting(1, "Shards of the feedback. Only `reconfigure` changes it.")


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    """The HTTP server, and how clients reach it."""

    host: str = declare_setting("127.0.0.1", "The address to serve HTTP on. Any but loopback needs a token.")
    port: Annotated[int, Meta(ge=0, le=65535)] = declare_setting(6066, "The port to serve HTTP on.")
    token_file: str | None = declare_setting(
        None, "A file with the HTTP token. A server generates one if it is missing."
    )
    advertised_url: str | None = declare_setting(
        None, "Where other workers reach this one; by default, its address on the route to Kafka and its port."
    )
    worker_url: str = declare_setting("http://127.0.0.1:6066", "The worker that commands query.")
    query_memory_mb: Annotated[int, Meta(ge=1)] = declare_setting(
        4096, "The most resident memory, in MiB, of the process that runs a worker's analytical queries."
    )

    def validate_http_settings(self) -> None:
        """Raise `ValueError` for a malformed URL."""
        validate_url("worker_url", self.worker_url)
        if self.advertised_url:
            validate_url("advertised_url", self.advertised_url)


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    """The worker's state, watermark, periodic jobs and timeouts."""

    state: str = declare_setting("ripplecast-state", "The worker's state directory.")
    start_from: str = declare_setting(
        "earliest", "Where a first start reads from: earliest, latest or a time.", flag="--from"
    )
    lateness_s: Annotated[float, Meta(ge=0)] = declare_setting(
        10.0, "The minimum time that a checkpoint waits for events out of order."
    )
    max_lateness_s: Annotated[float, Meta(ge=0, le=86_400)] = declare_setting(
        7200.0, "The maximum time that a checkpoint waits for a feed that is regularly late."
    )
    idle_s: Seconds = declare_setting(
        2.0, "How long an input partition must deliver nothing before the watermark ignores it."
    )
    linger_ms: Annotated[int, Meta(ge=1, le=400)] = declare_setting(
        40, "The minimum time for which feedback is batched into a block."
    )
    refit_interval_s: Annotated[float, Meta(ge=0)] = declare_setting(900.0, "Time between network fits; 0 for none.")
    pool_interval_s: Seconds = declare_setting(10.0, "Time between merges of the feedback shards' models.")
    sweep_interval_s: Seconds = declare_setting(86_400.0, "Time between retention passes.")
    snapshot_dir: str | None = declare_setting(
        None, "A shared directory or object-store URL for snapshots, instead of Kafka."
    )
    snapshot_interval_s: Seconds = declare_setting(
        900.0, "The minimum time between a shard's snapshots, and the longest that an erasure waits for one."
    )
    session_timeout_s: Seconds = declare_setting(20.0, "How long an unresponsive worker keeps its shards.")
    watchdog_s: Seconds = declare_setting(300.0, "A worker that is stuck for this long exits, to be restarted.")
    log_level: Literal["debug", "info", "warning", "error"] = declare_setting("info", "debug, info, warning or error.")


@dataclass(frozen=True, kw_only=True)
class KafkaSettings(WorkerSettings, HttpSettings, TopicSettings, ConnectionSettings):
    """Every setting of a deployment on Kafka."""
