import json
import subprocess

import msgspec
import pytest
import urllib3
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from local_kafka import find_free_port

from ripplecast.core.errors import RipplecastError
from ripplecast.streams.client.publishing import resend_dead_letters
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.kafka.connection import create_client
from ripplecast.streams.kafka.topics import build_permissions
from support.brokers import create_broker
from support.commands import wait_until
from support.deployment import Deployment
from support.faults import get_shard_owners
from support.polls import build_live_breakout
from support.token_issuer import create_unsigned_token, run_token_issuer
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = pytest.mark.kafka
PASSWORD = "a-password-that-no-log-may-show"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A private CA from plain `openssl req -new -x509`, and one certificate for both the broker and its clients."""
    directory = tmp_path_factory.mktemp("certificates")
    (directory / "extensions").write_text("subjectAltName=IP:127.0.0.1\n")
    for arguments in (
        "req -new -x509 -nodes -days 1 -subj /CN=ca -keyout ca.key -out ca.pem",
        "req -new -nodes -subj /CN=test -keyout key.pem -out request.pem",
        "x509 -req -in request.pem -CA ca.pem -CAkey ca.key -set_serial 1 -days 1 -extfile extensions -out cert.pem",
        "pkey -in key.pem -aes128 -passout pass:phrase -out encrypted-key.pem",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)
    (directory / "keystore.pem").write_text((directory / "key.pem").read_text() + (directory / "cert.pem").read_text())
    (directory / "password").write_text(PASSWORD + "\n")
    return directory


@pytest.fixture(scope="module")
def secured_broker(tmp_path_factory, certificates):
    """A broker whose second listener requires TLS, a client certificate and SASL. The first is for the admin."""
    scram_user = f"SCRAM-SHA-512=[name=worker,password={PASSWORD}]"
    kafka = create_broker(tmp_path_factory.mktemp("kafka"), format_options=["-S", scram_user])
    kafka.secured_address = f"127.0.0.1:{find_free_port()}"
    package = "org.apache.kafka.common.security"
    kafka.properties |= {
        "listeners": f"{kafka.properties['listeners']},SASL_SSL://{kafka.secured_address}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{package}.scram.ScramLoginModule required;",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{package}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "3600000",  # enforces a token's expiry
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:oauth-worker",
    }
    with kafka:
        yield kafka


@pytest.fixture
def client_settings(secured_broker, certificates):
    files = {"tls_ca_file": "ca.pem", "tls_cert_file": "cert.pem", "tls_key_file": "key.pem"}
    paths = {name: str(certificates / file) for name, file in (files | {"sasl_password_file": "password"}).items()}
    return {"broker": secured_broker.secured_address, "sasl_user": "worker", **paths}


@pytest.fixture
def secured_deployment(secured_broker, client_settings, tmp_path):
    with Deployment(secured_broker.address, tmp_path) as deployment:
        yield deployment, client_settings


def test_connection_error_names_its_cause(client_settings, certificates, tmp_path):
    def connect(**overrides):
        create_client(KafkaAdminClient, create_settings(**client_settings | overrides)).close()

    connect()
    (tmp_path / "wrong").write_text("wrong")
    (tmp_path / "expired").write_text(create_unsigned_token("worker", -600))
    for overrides, expected_message in [
        ({"sasl_password_file": str(tmp_path / "wrong")}, "rejected the SCRAM-SHA-512 credentials"),
        ({"sasl_mechanism": "OAUTHBEARER", "sasl_token_file": str(tmp_path / "expired")}, "check the token"),
        ({"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer SCRAM-SHA-256"),
        ({"tls_ca_file": None}, "is not trusted.*unable to get local issuer"),
        ({"broker": client_settings["broker"].replace("127.0.0.1", "localhost")}, "is not trusted.*Hostname mismatch"),
        ({"tls_cert_file": None, "tls_key_file": None}, "tls_cert_file"),
        ({"tls_key_file": str(certificates / "encrypted-key.pem")}, "is encrypted"),
    ]:
        with pytest.raises(RipplecastError, match=expected_message):
            connect(broker_timeout_s=3, **overrides)


def test_worker_stays_exact_across_expired_oauth_tokens(secured_deployment):
    deployment, client_settings = secured_deployment
    traffic = TrafficGenerator(15)
    with run_token_issuer(PASSWORD, lifetime_s=8) as issuer:
        oauth = {"sasl_mechanism": "OAUTHBEARER", "sasl_user": "oauth-worker", "sasl_token_url": issuer.url}
        worker = deployment.add_worker().start(**client_settings | oauth)
        deployment.send_events(traffic.generate_events(500))
        token_count = len(issuer.tokens)
        wait_until(lambda: len(issuer.tokens) >= token_count + 3)  # every connection's first token has expired
        deployment.send_events(traffic.generate_events(500))
        assert_exactly_once(worker, traffic)
    assert not any(secret in worker.read_log() for secret in (PASSWORD, *issuer.tokens))


def grant_permissions(deployment, permissions):
    deployment.admin.create_acls(
        [
            ACL("User:worker", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)
            for permission in permissions
            for resource in [ResourcePattern(ResourceType[permission["resource"]], permission["name"])]
            for operation in permission["operations"]
        ]
    )


def wait_for_rejections(worker, count, **headers):
    """Return the health of `worker`, once its rejections add up to `count`."""

    def get_complete_health():
        status, body = worker.http_get("/api/health", **headers)
        return status == 200 and sum(item["count"] for item in json.loads(body)["rejections"]) == count and body

    return json.loads(wait_until(get_complete_health))


def test_dead_letters_are_counted_and_never_show_an_erased_user(secured_deployment):
    deployment, client_settings = secured_deployment
    deployment.overrides["session_timeout_s"] = 60  # a busy machine must not cost the worker its membership
    deployment.create_topics()
    permissions = json.loads(deployment.run_command("topics", "--json").stdout)["permissions"]
    read_permission = {"resource": "TOPIC", "name": deployment.topic_names.dead_letters, "operations": ["READ"]}
    grant_permissions(deployment, [permission for permission in permissions if permission != read_permission])
    worker = deployment.add_worker().start(**client_settings)
    events = [("clicks", {"user_id": user, "category": "c", "ts": f"soon {user}"}) for user in ("erased", "kept")]
    deployment.send_events(events)
    health = wait_for_rejections(worker, 2)
    assert any("Without READ" in note for note in health["notes"])
    assert "soon erased" in str(health)
    assert "check the id" in worker.run_command("forget", "erased", expected_status=1).stderr
    assert "soon erased" not in worker.http_get("/api/health")[1]

    worker.stop()
    grant_permissions(deployment, [read_permission])
    worker.start(**client_settings)
    deployment.send_events(events)
    health = wait_for_rejections(worker, 4)
    (rejection,) = health["rejections"]
    assert rejection["source"] == deployment.topic_names.inputs["clicks"]
    assert rejection["reason"].startswith("ts is not a time")
    download = urllib3.request("GET", f"{worker.url}/api/rejected", timeout=120).data.decode()
    assert sorted(json.loads(line)["redacted"] for line in download.splitlines()) == [False, False, True, True]
    assert all("soon kept" in text and "soon erased" not in text for text in (download, str(health)))
    assert sum("erased" in letter.get("original", "") for letter in deployment.read_messages("dead_letters")) == 1
    assert resend_dead_letters(download.encode().splitlines(), deployment.settings) == 2


def test_printed_permissions_suffice_over_scram_and_tls(secured_deployment, tmp_path):
    deployment, client_settings = secured_deployment
    deployment.overrides |= {"create_topics": False, "snapshot_dir": str(tmp_path / "snapshots")}
    deployment.overrides |= {"token_file": str(tmp_path / "token"), "snapshot_interval_s": 1, "log_level": "debug"}
    deployment.run_command("topics", "--create")
    unauthorized = deployment.run_command("worker", expected_status=1, state=tmp_path / "unused", **client_settings)
    assert "Authorization" in unauthorized.stderr

    permissions = json.loads(deployment.run_command("topics", "--json").stdout)["permissions"]
    grant_permissions(deployment, permissions)
    traffic = TrafficGenerator(14)
    first = deployment.add_worker().start(refit_interval_s=1, **client_settings)
    deployment.send_events([*traffic.generate_events(4000), ("clicks", b"bad")])
    second = deployment.add_worker().start(refit_interval_s=1, **client_settings)
    wait_until(lambda: len(get_shard_owners(deployment)) == 2)
    assert_exactly_once(second, traffic)
    journal = (deployment.topic_names.journals["feedback"], 0)
    wait_until(lambda: deployment.cluster.get_start_offsets([journal])[journal] and deployment.read_messages("utility"))

    token = (tmp_path / "token").read_text().strip()
    assert first.http_get("/metrics")[0] == 401
    assert first.http_get("/metrics", Authorization=f"Bearer {token}")[0] == 200
    for log in (first.read_log(), second.read_log()):
        assert not any(text in log for text in (PASSWORD, token, "Authorization"))


def test_unverifiable_journal_is_refused_and_an_untrimmable_one_is_reported(secured_deployment):
    deployment, client_settings = secured_deployment
    deployment.overrides["create_topics"] = False
    deployment.create_topics()
    permissions = msgspec.to_builtins(build_permissions(deployment.settings))

    def grant_all_except(*operations):
        allowed = [item | {"operations": set(item["operations"]) - set(operations)} for item in permissions]
        grant_permissions(deployment, allowed)

    grant_all_except("DESCRIBE_CONFIGS", "DELETE")
    error = deployment.run_command("topics", "--check", expected_status=1, **client_settings).stderr
    assert f"{deployment.topic_names.journals['clicks']}: grant DESCRIBE_CONFIGS" in error
    grant_all_except("DELETE")
    traffic, worker = TrafficGenerator(16), deployment.add_worker().start(snapshot_interval_s=1, **client_settings)
    deployment.send_events(traffic.generate_events(300))
    assert_exactly_once(worker, traffic)
    wait_until(lambda: "lacks the DELETE permission" in worker.http_get("/api/health")[1])


def test_worker_runs_without_permission_for_the_alerts_topic(secured_deployment):
    deployment, client_settings = secured_deployment
    deployment.overrides |= {"horizons": "1h,4h", "partitions": 1}
    deployment.run_command("topics", "--create")
    topic, permissions = deployment.topic_names.alerts, msgspec.to_builtins(build_permissions(deployment.settings))
    grant_permissions(deployment, [item for item in permissions if item["name"] != topic])
    worker = deployment.add_worker().start(**client_settings)
    wait_until(lambda: "lacks the permission for it" in worker.http_get("/api/health")[1])
    grant_permissions(deployment, [{"resource": "TOPIC", "name": topic, "operations": ["DESCRIBE"]}])
    wait_until(lambda: "alerts are not sent" not in worker.http_get("/api/health")[1])
    deployment.send_events(build_live_breakout())
    wait_until(lambda: f"Kafka rejected a message for {topic}" in worker.http_get("/api/health")[1])
    deployment.wait_until_processed()
