"""No Docker engine is needed: the services' own settings and commands run as processes, on loopback."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from local_kafka import KAFKA_VERSION, find_free_port

from support.brokers import create_broker
from support.commands import build_environment, wait_until
from support.real_logs import REPOSITORY_ROOT

COMPOSE_TEXT = (REPOSITORY_ROOT / "docker-compose.yml").read_text()
PROCESS_OPTIONS = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}


def test_ports_bind_to_loopback_and_kafka_is_the_tested_version():
    services = yaml.safe_load(COMPOSE_TEXT)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:9092:9092", "127.0.0.1:6066:6066"]
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


class HostRunner:
    """Runs a service's command on this host, with its paths under `directory`."""

    def __init__(self, directory):
        self._directory = directory
        (directory / "data").mkdir()

    def rewrite_paths(self, text):
        return re.sub(r"(?<=[ \"])/(?=data|logs|snapshots)", f"{self._directory}/", text)

    def start_command(self, service, command):
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        environment = build_environment() | path | service["environment"]
        return subprocess.Popen(command, env=environment, cwd=self._directory / "data", **PROCESS_OPTIONS)


class ImageRunner:
    """Runs a service's command in a buildah `container`, as the image's user, with its volumes under `directory`."""

    def __init__(self, directory, container):
        self._directory, self._container = directory, container

    def rewrite_paths(self, text):
        return text.replace("${LOGS:-demo-log}", "demo-log")

    def start_command(self, service, command):
        options = [f"--env={name}={value}" for name, value in service["environment"].items()]
        for volume in service.get("volumes", []):
            name, target, *_ = volume.split(":")
            if not (self._directory / name).exists():  # like Docker, start a volume as a copy of its mount point
                root = subprocess.check_output(["buildah", "mount", self._container], text=True).strip()
                subprocess.run(["cp", "-a", root + target, self._directory / name], check=True)
            options.append(f"--volume={self._directory}/{volume}")
        return subprocess.Popen(["buildah", "run", *options, self._container, "--", *command], **PROCESS_OPTIONS)


@pytest.fixture(params=["host", "image"])
def runner(request, tmp_path):
    if request.param == "host":
        yield HostRunner(tmp_path)
        return
    if not (image := os.environ.get("RIPPLECAST_TEST_IMAGE")):
        pytest.skip("`make test-image` runs this")
    container = subprocess.check_output(["buildah", "from", "--pull-never", image], text=True).strip()
    yield ImageRunner(tmp_path, container)
    subprocess.run(["buildah", "rm", container], check=True)


def load_local_services(runner, directory):
    """Return the services with free loopback ports, and with Kafka's data under `directory`."""
    ports = {port: str(find_free_port()) for port in ("19092", "9092", "9093", "6066")}
    text = re.sub(r"\b(19092|9092|9093|6066)\b", lambda port: ports[port[0]], COMPOSE_TEXT)
    text = re.sub(r"\b(0\.0\.0\.0|(kafka|worker)(?=:\d{5}))", "127.0.0.1", text)
    text = runner.rewrite_paths(text).replace(" /var/lib", f" {directory}/var/lib").replace("$$", "$")
    return yaml.safe_load(text)["services"]


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
    process.kill()


@pytest.mark.kafka
def test_services_publish_the_demo_log_once_and_print_forecasts(runner, tmp_path):
    services = load_local_services(runner, tmp_path)
    kafka = create_broker(tmp_path / "var/lib/kafka")
    variables = services["kafka"]["environment"]
    kafka.properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value for name, value in variables.items()
    }

    def start_service(name, command=None):
        process = stack.enter_context(runner.start_command(services[name], command or services[name]["command"]))
        stack.callback(lambda: process.poll() is None and kill_process_tree(process))
        return process

    def run_service(name, command=None):
        process = start_service(name, command)
        output, _ = process.communicate()
        return process.returncode, output

    with kafka, ExitStack() as stack:
        worker = start_service("worker")
        health_check = services["worker"]["healthcheck"]["test"][1:]
        wait_until(lambda: worker.poll() is not None or run_service("worker", health_check)[0] == 0)
        assert worker.poll() is None
        assert run_service("generate")[0] == 0
        assert "Published" in run_service("publish")[1]
        assert run_service("publish") == (0, "")
        assert "so far" in start_service("forecasts").stdout.readline()
