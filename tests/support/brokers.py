"""Fixtures for a real Kafka broker on loopback."""

import os

import pytest
from local_kafka import LocalKafka, find_missing_tools

from support.deployment import Deployment


def create_broker(directory, **options):
    """Return a broker that is not started yet. Without Java or Maven, skip the test, or fail it in CI."""
    if missing := find_missing_tools():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"real Kafka needs {' and '.join(missing)} on PATH")
    return LocalKafka(directory, **options)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with create_broker(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka


@pytest.fixture
def deployment(broker, tmp_path):
    with Deployment(broker.address, tmp_path) as deployment:
        yield deployment
